"""Declares and validates the arguments that ParallelCluster's types share."""

import re
from collections.abc import Callable
from typing import Any, Literal

from resources.clients.pcluster import Json
from resources.common.aws import base
from resources.common.documents import load_mapping
from resources.settings.clusters import CLUSTER_NAME_PATTERN
from tfplugin import Model, ProviderError, UniqueIds, arg, each, matches, output

CLUSTER_NAME = matches(CLUSTER_NAME_PATTERN, "2 to 60 letters, digits and hyphens, starting with a letter")
IMAGE_ID = matches(r"[a-zA-Z][a-zA-Z0-9-]{1,127}", "2 to 128 letters, digits and hyphens, starting with a letter")
REGION = matches(f"({base.REGION_PATTERN})?", "a region's name in lower case, such as us-east-1")
_SUPPRESSOR = matches(r"(?i:ALL|type:)[A-Za-z0-9]*(,type:[A-Za-z0-9]+)*", '"ALL", or "type:" and a validator\'s name')
ENDPOINT_DOC = "The address of the ParallelCluster API that it was last read from. Null under `pcluster_cli`."


class RegionalModel(Model):
    region: str | None = arg(
        "The AWS region. Default: that of the ParallelCluster API.", default=None, validator=REGION
    )


class StackModel(Model):
    """The attributes of clusters and images, which ParallelCluster builds from YAML as a CloudFormation stack."""

    region: str = arg(
        "The AWS region. Default: the configuration's `Region`, else that of the ParallelCluster API.",
        computed=True,
        requires_replace=True,
        validator=REGION,
    )
    rollback_on_failure: bool | None = arg(
        "Delete what a failed create has created. Unset means false, which keeps the "
        "instance and its logs for debugging.",
        default=None,
        local=True,
    )
    suppress_validators: list[str] | None = arg(
        'Validators to skip: `"ALL"`, or entries such as `"type:KeyPairValidator"`.',
        default=None,
        validator=each(_SUPPRESSOR),
        local=True,
    )
    validation_failure_level: Literal["INFO", "WARNING", "ERROR"] | None = arg(
        "The lowest level of finding that fails validation. Unset means `ERROR`.", default=None, local=True
    )
    id: str = output("Its name.", use_state_for_unknown=True)
    version: str = output("The ParallelCluster version that created it.", use_state_for_unknown=True)
    cloudformation_stack_arn: str = output("The ARN of its CloudFormation stack.", use_state_for_unknown=True)
    api_endpoint: str | None = output(ENDPOINT_DOC, use_state_for_unknown=True)

    @property
    def account(self) -> str | None:
        return base.account_of(self.cloudformation_stack_arn)

    @property
    def ids(self) -> UniqueIds:
        return (self.cloudformation_stack_arn,)

    @property
    def release(self) -> tuple[int, ...]:
        """The major and minor numbers of `version`, such as (3, 8). With no version, a recent one is assumed."""
        return tuple(map(int, re.findall(r"\d+", self.version or "")[:2])) or (4, 0)

    def flatten(self, found: Json) -> None:
        """Set the outputs from ParallelCluster's description of the object."""
        self.region, self.version = found["region"], found["version"]
        self.cloudformation_stack_arn = found.get("cloudformationStackArn") or self.cloudformation_stack_arn

    def validation(self) -> dict[str, Any]:
        """Return the request's parameters that control the validators."""
        words = [word for entry in self.suppress_validators or [] for word in entry.split(",")]
        suppress = ["ALL" if word.upper() == "ALL" else f"type:{word[5:]}" for word in words]
        return {"suppressValidators": sorted(set(suppress)), "validationFailureLevel": self.validation_failure_level}


def region_in(configuration: str | None) -> str | None:
    region = load_mapping(configuration).get("Region") if configuration else None
    return str(region) if region else None


def check_one_region(region: str | None, configuration: str) -> None:
    if region and (written := region_in(configuration)) and written != region:
        raise ProviderError(
            f"region is {region}, but the configuration's Region is {written}.",
            "Make them agree.",
            code="region_mismatch",
            at="region",
        )


def split_import_id(import_id: str, check_name: Callable[[str], object]) -> tuple[str, str | None]:
    name, region = base.split_import_id(import_id)
    check_name(name)
    return name, region
