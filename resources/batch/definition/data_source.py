"""The muster_batch_job_definition data source."""

import json
from typing import ClassVar, Literal

from resources.batch.attempts import AttemptTimeout, Retries
from resources.batch.base import NAME
from resources.batch.data_sources import BatchDataModel, BatchDataSource
from resources.batch.definition.data_source_types import Eks, Nodes
from resources.batch.definition.model import Definition
from resources.clients.aws import batch
from resources.common.aws.base import region_of
from resources.common.aws.mapping import Names
from tfplugin import Context, NotFoundError, arg, at_most_one, between, config_validator, exactly_one, matches, output


class DefinitionData(
    BatchDataModel,
    docs={
        "id": "The revision's ARN.",
        "region": "The AWS region to look in. Default: that of `arn`, else the provider's.",
    },
):
    """Looks up a revision of a job definition: by its ARN, by name and number, or the latest of a name."""

    API_NAMES: ClassVar[Names] = {"name": "jobDefinitionName", "arn": None, "container_properties": None}

    arn: str = arg(
        "The revision's ARN; without the `:REVISION`, it finds the latest. Set this or `name`.",
        computed=True,
        validator=matches(r"arn:\S+:job-definition/[\w-]+(:\d+)?", "a job definition's ARN"),
    )
    name: str = arg("The definition's name. Set this or `arn`.", computed=True, validator=NAME)
    revision: int = arg("With `name`, the revision. Default: the latest.", computed=True, validator=between(1))
    status: Literal["ACTIVE", "INACTIVE"] = arg(
        "The status that the revision must have. Default: `ACTIVE` for the latest, else any.", computed=True
    )
    arn_prefix: str = output("The ARN without the revision.")
    type: str = output("The kind of job: `container` or `multinode`.")
    container_orchestration_type: str | None = output("What runs its containers: `ECS` or `EKS`.")
    container_properties: str | None = output("The container, as JSON.")
    eks_properties: Eks | None = output(
        "The pod, on EKS: the API's `EksProperties`, with its names in snake case.", as_list=True
    )
    node_properties: Nodes | None = output(
        "The nodes of a `multinode` job: the API's `NodeProperties`, with its names in snake case.", as_list=True
    )
    parameters: dict[str, str] = output("Default values for the placeholders of the command.")
    retry_strategy: Retries | None = output("When a failed job is tried again.", as_list=True)
    scheduling_priority: int | None = output("Orders the jobs of one share.")
    timeout: AttemptTimeout | None = output("How long a job may run.", as_list=True)

    @config_validator
    def one_key(self) -> None:
        exactly_one(self, "arn", "name")
        at_most_one(self, "arn", "revision")


class DefinitionDataSource(BatchDataSource[DefinitionData]):
    def read(self, ctx: Context[DefinitionData], state: DefinitionData) -> None:
        state.region = state.region or region_of(state.arn or "") or ""
        name, _, number = (state.name or state.arn.rpartition("/")[2]).partition(":")
        service, status = self.service(ctx, state), state.status
        if number:
            revisions = batch.describe(service, batch.DEFINITION, jobDefinitions=[state.arn])
        elif state.revision:
            revisions = batch.describe(service, batch.DEFINITION, jobDefinitionName=name)
        else:
            status = status or "ACTIVE"
            revisions = batch.describe(service, batch.DEFINITION, jobDefinitionName=name, status=status)
        fits = [e for e in revisions if state.revision in (None, e["revision"]) and status in (None, e.get("status"))]
        if not fits:
            which = " ".join(str(part) for part in (status, "revision", number or state.revision) if part)
            raise NotFoundError(
                f"The job definition {name} has no {which}.", "Check its name, the region and the account."
            )
        found = max(fits, key=lambda each: each["revision"])
        if status == "ACTIVE" and not (number or state.revision):
            prefix = found["jobDefinitionArn"].rpartition(":")[0]
            for made in ctx.recently_written(Definition):
                if made.arn_prefix == prefix and made.revision > found["revision"]:
                    raise NotFoundError(f"Batch does not show {made.arn}, which this apply has registered.")
        self.flatten(state, found, batch.DEFINITION)
        state.arn, state.arn_prefix = state.arn or state.id, state.id.rpartition(":")[0]
        container = found.get("containerProperties")
        state.container_properties = json.dumps(container, sort_keys=True) if container else None
