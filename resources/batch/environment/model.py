"""The arguments of a compute environment."""

from typing import ClassVar, Literal

from resources.batch.base import NAME, same_object
from resources.common.aws import AwsObject
from resources.common.mapping import Names
from tfplugin import Model, Problem, arg, at_most_one, between, block, exactly_one, length, matches, output, rule

INSTANCE_FIELDS = (
    "allocation_strategy",
    "bid_percentage",
    "ec2_configuration",
    "ec2_key_pair",
    "image_id",
    "instance_role",
    "instance_type",
    "launch_template",
    "placement_group",
    "tags",
)
"""Those that describe EC2 instances. Changing one is an infrastructure update."""

Strategy = Literal[
    "BEST_FIT",
    "BEST_FIT_PROGRESSIVE",
    "BEST_FIT_PROGRESSIVE_ORDERED",
    "SPOT_CAPACITY_OPTIMIZED",
    "SPOT_PRICE_CAPACITY_OPTIMIZED",
    "SPOT_CAPACITY_OPTIMIZED_PRIORITIZED",
]


class Image(Model):
    image_type: str = arg("Such as `ECS_AL2023` or `EKS_AL2023_NVIDIA`. Default: Amazon Linux 2023.", computed=True)
    image_id_override: str = arg('An AMI to use for this type. To take it back, set `""`.', computed=True)
    image_kubernetes_version: str = arg("The Kubernetes version of an EKS image.", computed=True)


class LaunchTemplate(Model):
    launch_template_id: str = arg("The template's id.", default="")
    launch_template_name: str = arg("The template's name, instead of its id.", default="")
    version: str = arg(
        "A number, `$Latest` or `$Default`. Batch resolves the last two only at a create or an infrastructure update.",
        computed=True,
    )

    @rule
    def one_template(self) -> None:
        exactly_one(self, "launch_template_id", "launch_template_name")


class Compute(Model):
    API_NAMES: ClassVar[Names] = {
        "min_vcpus": "minvCpus",
        "max_vcpus": "maxvCpus",
        "desired_vcpus": "desiredvCpus",
        "instance_type": "instanceTypes",
        "update_to_latest_image_version": None,
    }

    type: Literal["EC2", "SPOT", "FARGATE", "FARGATE_SPOT"] = arg("What jobs run on.")
    max_vcpus: int = arg("The most vCPUs to run.", check=between(0))
    min_vcpus: int = arg("The vCPUs to keep even without jobs.", default=0, check=between(0))
    desired_vcpus: int = arg(
        "The vCPUs to start with. Batch then scales by itself, which is no drift and is not recorded here. "
        "A new value is sent only if it is above what is running.",
        computed=True,
        check=between(0),
        same=lambda stored, wanted: wanted == 0,
    )
    subnets: set[str] = arg("Subnet ids, all of one VPC.", check=length(1))
    security_group_ids: set[str] = arg("Needed unless the launch template has some.", default=set())
    allocation_strategy: Strategy | None = arg(
        "How instance types are chosen. Default: `BEST_FIT`, which rules out infrastructure updates.",
        default=None,
        implied="BEST_FIT",
    )
    instance_type: set[str] = arg("Types, families or `optimal`. They are sent in alphabetical order.", default=set())
    instance_role: str = arg("The ARN or name of the instances' profile.", default="", same=same_object)
    bid_percentage: int = arg(
        "The highest Spot price, as a percentage of the On-Demand price. 0 acts as 100.",
        default=0,
        check=between(0, 100),
        same=lambda a, b: (a or 100) == (b or 100),
    )
    spot_iam_fleet_role: str = arg("The role for Spot with `BEST_FIT`.", default="", replace=True, same=same_object)
    ec2_key_pair: str = arg("A key pair for SSH.", default="")
    image_id: str = arg("An AMI. AWS prefers `ec2_configuration`.", default="")
    placement_group: str = arg("A placement group, for multi-node jobs.", default="")
    tags: dict[str, str] = arg("Tags for the instances. `default_tags` are not added.", default={})
    update_to_latest_image_version: bool = arg(
        "Move to Batch's newest AMI at each infrastructure update. Turning it on starts one.", default=False
    )
    ec2_configuration: list[Image] = block(
        "Chooses the AMI. Without a block, Batch keeps what it has.", key="image_type", max_items=2
    )
    launch_template: LaunchTemplate | None = block("A launch template for the instances.", as_list=True)

    @property
    def is_fargate(self) -> bool:
        return self.type.startswith("FARGATE")

    @rule
    def ordered_limits(self) -> None:
        if self.min_vcpus > self.max_vcpus:
            raise Problem(f"It is above max_vcpus ({self.max_vcpus}).", "Lower it.", at="min_vcpus")

    @rule
    def desired_within_limit(self) -> None:
        if (self.desired_vcpus or 0) > self.max_vcpus:
            raise Problem(f"It is above max_vcpus ({self.max_vcpus}).", "Lower it.", at="desired_vcpus")

    @rule
    def fargate_has_no_instances(self) -> None:
        others = ("min_vcpus", "desired_vcpus", "spot_iam_fleet_role", "update_to_latest_image_version")
        for name in (*INSTANCE_FIELDS, *others) if self.is_fargate else ():
            if getattr(self, name):
                raise Problem(f"It does not apply to {self.type}.", "Remove it.", at=name)

    @rule
    def fargate_network(self) -> None:
        for name, most in (("security_group_ids", 5), ("subnets", 16)) if self.is_fargate else ():
            if not 0 < (count := len(getattr(self, name))) <= most:
                raise Problem(f"It has {count} elements.", f"Fargate takes 1 to {most}.", at=name)


class Eks(Model):
    eks_cluster_arn: str = arg("The EKS cluster's ARN.")
    kubernetes_namespace: str = arg("The namespace that Batch runs pods in.")


class UpdatePolicy(Model):
    job_execution_timeout_minutes: int = arg("How long running jobs may go on.", default=30, check=between(1, 7200))
    terminate_jobs_on_update: bool = arg("Terminate running jobs at once.", default=False)


class Environment(AwsObject):
    """The instances or Fargate capacity that the jobs of a queue run on.

    Changing what the instances are like is an infrastructure update: Batch replaces the instances and
    keeps the environment. It needs the service-linked role (leave `service_role` unset) and an
    `allocation_strategy` other than `BEST_FIT`. Without them, such a change replaces the environment.
    """

    API_NAMES: ClassVar[Names] = {
        "name": "computeEnvironmentName",
        "arn": "computeEnvironmentArn",
        "unmanaged_vcpus": "unmanagedvCpus",
        "name_prefix": None,
        "compute_environment_name": None,
    }

    name: str = arg("Its name, which is also its `id`. Default: a new one.", computed=True, replace=True, check=NAME)
    name_prefix: str = arg(
        "Starts a generated name. With `create_before_destroy`, this lets an environment be replaced under a queue.",
        computed=True,
        replace=True,
        check=matches(r"[\w-]{1,102}", "up to 102 letters, digits, hyphens and underscores"),
    )
    compute_environment_name: str = arg("", computed=True, check=NAME, alias_of="name")
    type: Literal["MANAGED", "UNMANAGED"] = arg("Whether Batch provides the compute, or you do.", replace=True)
    state: Literal["ENABLED", "DISABLED"] = arg("A disabled environment starts no jobs.", default="ENABLED")
    service_role: str = arg(
        "The role that Batch acts as. Default: its service-linked role. "
        "A change between that and a role of your own replaces the environment.",
        computed=True,
        same=same_object,
    )
    unmanaged_vcpus: int = arg("An unmanaged environment's size, for fair shares.", computed=True, check=between(0))
    compute_resources: Compute | None = block("The compute of a managed environment.", as_list=True)
    eks_configuration: Eks | None = block("Runs jobs on an EKS cluster.", as_list=True, replace=True)
    update_policy: UpdatePolicy | None = block(
        "What an infrastructure update does to running jobs. Without a block, Batch keeps what it has.", as_list=True
    )
    arn: str = output("The environment's ARN.", stable=True)
    ecs_cluster_arn: str | None = output("The ECS cluster behind it.", stable=True)
    uuid: str | None = output("Batch's own identifier for it.")
    status: str = output("`VALID` or `INVALID`, once it is at rest.")
    status_reason: str | None = output("Why it has that status.")

    @rule
    def one_name(self) -> None:
        at_most_one(self, "name", "name_prefix")

    @rule
    def resources_fit_type(self) -> None:
        if self.type == "MANAGED" and self.compute_resources is None:
            raise Problem("A MANAGED environment needs this block.", "Add it.", at="compute_resources")
        for name, kind in (("compute_resources", "MANAGED"), ("unmanaged_vcpus", "UNMANAGED")):
            if self.type != kind and getattr(self, name) is not None:
                raise Problem(f"It is only for the type {kind}.", "Remove it.", at=name)
