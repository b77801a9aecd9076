"""The `compute_resources` block, with validators for the combinations that Batch refuses."""

import itertools
from typing import ClassVar, Literal

from resources.batch.base import same_object
from resources.batch.environment.managed import ManagedInstances
from resources.common.aws.mapping import Names
from resources.common.aws.tags import check_tags
from tfplugin import Model, ProviderError, arg, at_most_one, between, block, config_validator, exactly_one, length

INSTANCE_FIELDS = (
    "allocation_strategy",
    "bid_percentage",
    "ec2_configuration",
    "ec2_key_pair",
    "image_id",
    "instance_role",
    "instance_type",
    "launch_template",
    "ordered_instance_types",
    "placement_group",
    "tags",
)
"""The arguments that describe EC2 instances. Changing one is an infrastructure update."""
ORDERED = ("BEST_FIT_PROGRESSIVE_ORDERED", "SPOT_CAPACITY_OPTIMIZED_PRIORITIZED")
_NO_UPDATE = "if it needs an infrastructure update, and the environment cannot have one"
_BUNDLES = {"optimal", "default_x86_64", "default_arm64"}

Strategy = Literal[
    "BEST_FIT",
    "BEST_FIT_PROGRESSIVE",
    "BEST_FIT_PROGRESSIVE_ORDERED",
    "SPOT_CAPACITY_OPTIMIZED",
    "SPOT_PRICE_CAPACITY_OPTIMIZED",
    "SPOT_CAPACITY_OPTIMIZED_PRIORITIZED",
]
Userdata = Literal["EKS_BOOTSTRAP_SH", "EKS_NODEADM"]


class Image(Model):
    image_type: str = arg(
        "The kind of AMI, such as `ECS_AL2023` or `EKS_AL2023_NVIDIA`. Default: Amazon Linux 2023.", computed=True
    )
    image_id_override: str = arg('An AMI to use for this type. To stop using it, set `""`.', computed=True)
    image_kubernetes_version: str = arg("The Kubernetes version of an EKS image.", computed=True)


class TemplateReference(Model):
    launch_template_id: str = arg("The template's id.", default="")
    launch_template_name: str = arg("The template's name, instead of its id.", default="")

    @config_validator
    def one_template(self) -> None:
        exactly_one(self, "launch_template_id", "launch_template_name")


class Override(TemplateReference):
    target_instance_types: set[str] = arg("The types or families that get this template.", validator=length(1))
    version: str = arg("The template's version: a number, `$Latest` or `$Default`.", default="$Default")
    userdata_type: Userdata | None = arg(
        "How a custom EKS image joins its cluster.", default=None, null_means="EKS_BOOTSTRAP_SH"
    )


class LaunchTemplate(TemplateReference):
    version: str = arg(
        "The template's version: a number, `$Latest` or `$Default`. Batch resolves the last two only at a create or "
        "an infrastructure update.",
        computed=True,
    )
    userdata_type: Userdata = arg(
        "How a custom EKS image joins its cluster: `EKS_NODEADM` for Amazon Linux 2023.",
        computed=True,
        null_means="EKS_BOOTSTRAP_SH",
    )
    overrides: list[Override] = block(
        "Other templates for some instance types.", computed=True, unordered=True, max_items=10
    )

    @config_validator
    def distinct_targets(self) -> None:
        for a, b in itertools.combinations(self.targets, 2):
            if _overlap(a, b):
                summary = f"The targets {a} and {b} overlap."
                raise ProviderError(summary, "Remove one.", code="overlapping_targets", at="overrides")

    @property
    def targets(self) -> list[str]:
        return sorted(target for each in self.overrides for target in each.target_instance_types)


def _check_delay(minutes: int) -> None:
    if minutes and not 20 <= minutes <= 10080:
        hint = "Use a number from 20 to 10080, or 0 for no delay."
        raise ProviderError(f"{minutes} is out of range.", hint, code="out_of_range")


class Scaling(Model):
    min_scale_down_delay_minutes: int = arg(
        "How long an idle instance is kept, and billed: 0, or 20 to 10080.", default=0, validator=_check_delay
    )


class Compute(Model):
    API_NAMES: ClassVar[Names] = {
        "min_vcpus": "minvCpus",
        "max_vcpus": "maxvCpus",
        "desired_vcpus": "desiredvCpus",
        "instance_type": "instanceTypes",
        "ordered_instance_types": "instanceTypes",
        "update_to_latest_image_version": None,
    }

    type: Literal["EC2", "SPOT", "FARGATE", "FARGATE_SPOT", "ECS_MANAGED_INSTANCES"] = arg(
        "What jobs run on.",
        replace_doc="unless it is between `EC2` and `SPOT`, and an infrastructure update is possible",
    )
    max_vcpus: int = arg("The most vCPUs to run.", validator=between(0))
    min_vcpus: int = arg("The vCPUs to keep even without jobs.", default=0, validator=between(0))
    desired_vcpus: int = arg(
        "The vCPUs to start with. Batch then scales by itself, which does not count as drift and is not stored here. "
        "A new value is sent only if it is above what is running.",
        computed=True,
        validator=between(0),
        semantic_equals=lambda stored, wanted: wanted == 0,
    )
    subnets: set[str] = arg(
        "Subnet ids, all of one VPC. Needed, except for `ECS_MANAGED_INSTANCES`.",
        default=set(),
        replace_doc=_NO_UPDATE,
    )
    security_group_ids: set[str] = arg(
        "The ids of security groups. Needed, except with a launch template that has some, and for "
        "`ECS_MANAGED_INSTANCES`.",
        default=set(),
        replace_doc=_NO_UPDATE,
    )
    allocation_strategy: Strategy | None = arg(
        "How instance types are chosen. Default: `BEST_FIT`, which rules out infrastructure updates.",
        default=None,
        null_means="BEST_FIT",
        replace_doc=_NO_UPDATE,
    )
    instance_type: set[str] = arg(
        "Instance types, families or `optimal`, in no order. `EC2` and `SPOT` need this or `ordered_instance_types`.",
        default=set(),
        replace_doc=_NO_UPDATE,
    )
    ordered_instance_types: list[str] = arg(
        f"In place of `instance_type`, for `{ORDERED[0]}` and `{ORDERED[1]}`: the preferred type first.",
        default=[],
        replace_doc=_NO_UPDATE,
    )
    instance_role: str = arg(
        "The ARN or name of the instances' profile. `EC2` and `SPOT` need it.",
        default="",
        semantic_equals=same_object,
        replace_doc=_NO_UPDATE,
    )
    bid_percentage: int = arg(
        "The highest Spot price, as a percentage of the On-Demand price. 0 acts as 100.",
        default=0,
        validator=between(0, 100),
        semantic_equals=lambda a, b: (a or 100) == (b or 100),
        replace_doc=_NO_UPDATE,
    )
    spot_iam_fleet_role: str = arg(
        "The Spot Fleet role. `SPOT` with `BEST_FIT` needs it.",
        default="",
        requires_replace=True,
        semantic_equals=same_object,
    )
    ec2_key_pair: str = arg("A key pair for SSH.", default="", replace_doc=_NO_UPDATE)
    image_id: str = arg("An AMI. AWS prefers `ec2_configuration`.", default="", replace_doc=_NO_UPDATE)
    placement_group: str = arg("A placement group, for multi-node jobs.", default="", replace_doc=_NO_UPDATE)
    tags: dict[str, str] = arg(
        "Tags for the instances. `default_tags` are not added.", default={}, replace_doc=_NO_UPDATE
    )
    capacity_tags: dict[str, str] = arg(
        "Tags for the instances of `ECS_MANAGED_INSTANCES`.",
        default={},
        validator=check_tags,
        replace_doc="if it removes the last tag",
    )
    update_to_latest_image_version: bool = arg(
        "Move to Batch's newest AMI at each infrastructure update. Turning it on starts one.", default=False
    )
    ec2_configuration: list[Image] = block(
        "Chooses the AMI. Without a block, Batch keeps what it has.",
        key="image_type",
        max_items=2,
        replace_doc=_NO_UPDATE,
    )
    launch_template: LaunchTemplate | None = block(
        "A launch template for the instances.", as_list=True, replace_doc=_NO_UPDATE
    )
    scaling_policy: Scaling | None = block("When idle instances are terminated.", computed=True, as_list=True)
    managed_instances_provider: ManagedInstances | None = block(
        "The instances of `ECS_MANAGED_INSTANCES`, which needs this block.", as_list=True
    )

    @property
    def is_ec2(self) -> bool:
        """Whether Batch itself runs instances."""
        return self.type in ("EC2", "SPOT")

    @config_validator
    def ordered_limits(self) -> None:
        if self.min_vcpus > self.max_vcpus:
            raise self._above_maximum("min_vcpus")

    @config_validator
    def desired_within_limit(self) -> None:
        if (self.desired_vcpus or 0) > self.max_vcpus:
            raise self._above_maximum("desired_vcpus")

    @config_validator
    def fields_fit_type(self) -> None:
        others = ("min_vcpus", "desired_vcpus", "spot_iam_fleet_role", "update_to_latest_image_version")
        inapplicable = [] if self.is_ec2 else [*INSTANCE_FIELDS, *others, "scaling_policy"]
        if self.type == "ECS_MANAGED_INSTANCES":
            inapplicable += ["subnets", "security_group_ids"]
        else:
            inapplicable += ["managed_instances_provider", "capacity_tags"]
        for name in inapplicable:
            if getattr(self, name):
                raise ProviderError(f"It does not apply to {self.type}.", "Remove it.", code="not_applicable", at=name)

    @config_validator
    def has_a_network(self) -> None:
        self._require("managed_instances_provider" if self.type == "ECS_MANAGED_INSTANCES" else "subnets")

    @config_validator
    def fargate_network(self) -> None:
        for name, most in (("security_group_ids", 5), ("subnets", 16)) if self.type.startswith("FARGATE") else ():
            if not 0 < (count := len(getattr(self, name))) <= most:
                raise ProviderError(
                    f"It has {count} elements.", f"Fargate takes 1 to {most}.", code="invalid_length", at=name
                )

    @config_validator
    def has_instance_types(self) -> None:
        at_most_one(self, "instance_type", "ordered_instance_types")
        if self.is_ec2 and not self.ordered_instance_types:
            self._require("instance_type")

    @config_validator
    def has_a_profile(self) -> None:
        if self.is_ec2:
            self._require("instance_role")

    @config_validator
    def has_security_groups(self) -> None:
        if self.is_ec2 and not self.launch_template:
            self._require("security_group_ids", "Set it, or give a launch_template that has some.")

    @config_validator
    def strategy_fits_type(self) -> None:
        strategy = self.allocation_strategy or "BEST_FIT"
        only_for = "SPOT" if strategy.startswith("SPOT") else "EC2" if strategy in ORDERED else None
        if self.is_ec2 and only_for not in (None, self.type):
            hint = "Choose another strategy, or that type."
            summary = f"{strategy} is only for the type {only_for}."
            raise ProviderError(summary, hint, code="not_applicable", at="allocation_strategy")
        if self.type == "SPOT" and strategy == "BEST_FIT":
            self._require("spot_iam_fleet_role", "Set it, or choose an allocation_strategy other than BEST_FIT.")

    @config_validator
    def strategy_uses_order(self) -> None:
        if self.is_ec2 and self.ordered_instance_types and self.allocation_strategy not in ORDERED:
            hint = f"Use instance_type, or the strategy {' or '.join(ORDERED)}."
            summary = "The allocation strategy ignores the order of instance types."
            raise ProviderError(summary, hint, code="not_applicable", at="ordered_instance_types")

    @config_validator
    def overrides_have_instances(self) -> None:
        types = {*self.instance_type, *self.ordered_instance_types}
        for target in self.launch_template.targets if self.launch_template else ():
            if target in _BUNDLES or not (types & _BUNDLES or any(_overlap(target, each) for each in types)):
                hint = "Name a type or a family that the environment has."
                summary = f"An override cannot have the target {target[:80]}."
                raise ProviderError(summary, hint, code="invalid_override_target", at="launch_template")

    def _require(self, name: str, hint: str = "Set it.") -> None:
        if not getattr(self, name):
            raise ProviderError(f"The type {self.type} needs it.", hint, code="missing_argument", at=name)

    def _above_maximum(self, name: str) -> ProviderError:
        return ProviderError(f"It is above max_vcpus ({self.max_vcpus}).", "Lower it.", code="out_of_range", at=name)


def _overlap(a: str, b: str) -> bool:
    """Return whether two instance types or families have a type in common."""
    return a in (b, b.partition(".")[0]) or b == a.partition(".")[0]
