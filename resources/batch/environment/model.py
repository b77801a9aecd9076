"""The schema of muster_batch_compute_environment."""

from typing import ClassVar, Literal

from resources.batch.base import NAME, check_namespace, same_object
from resources.batch.environment.compute import Compute
from resources.common.aws.base import AwsModel
from resources.common.aws.mapping import Names
from tfplugin import Model, ProviderError, arg, at_most_one, between, block, config_validator, matches, output

_PREFIX = matches(r"[\w-]{1,102}", "up to 102 letters, digits, hyphens and underscores")


class AccessEntry(Model):
    desired_state: Literal["ENABLED", "DISABLED", "INHERIT_FROM_CLUSTER"] = arg(
        "Whether Batch should keep an entry. It acts only once all environments on the cluster agree.",
        default="INHERIT_FROM_CLUSTER",
    )


class Eks(Model):
    eks_cluster_arn: str = arg("The EKS cluster's ARN.", requires_replace=True)
    kubernetes_namespace: str = arg(
        "The namespace that Batch runs pods in.", requires_replace=True, validator=check_namespace
    )
    access_entry: AccessEntry | None = block(
        "Whether Batch keeps an EKS access entry for itself.", computed=True, as_list=True
    )


class Ecs(Model):
    container_insights: Literal["ENABLED", "ENHANCED", "DISABLED"] = arg(
        "Whether Container Insights sends metrics to CloudWatch.", default="DISABLED"
    )


class UpdatePolicy(Model):
    job_execution_timeout_minutes: int = arg(
        "For how many minutes running jobs may continue.", default=30, validator=between(1, 7200)
    )
    terminate_jobs_on_update: bool = arg("Whether running jobs are terminated at once.", default=False)


class Environment(AwsModel, docs={"id": "The environment's name."}):
    """The instances or Fargate capacity that the jobs of a queue run on.

    Changing the instances' settings is an infrastructure update: Batch replaces the instances and keeps the
    environment. That needs the service-linked role (leave `service_role` unset) and an `allocation_strategy` other
    than `BEST_FIT`. Without them, such a change replaces the environment.

    A destroy or a replacement disables the environment, and waits for the jobs that run on it. It fails if they are
    still running at the delete timeout, unless `force_destroy` is set.
    """

    API_NAMES: ClassVar[Names] = {
        "name": "computeEnvironmentName",
        "arn": "computeEnvironmentArn",
        "unmanaged_vcpus": "unmanagedvCpus",
        "name_prefix": None,
        "compute_environment_name": None,
        "compute_environment_name_prefix": None,
    }

    name: str = arg(
        "The environment's name. Default: a generated one.", computed=True, requires_replace=True, validator=NAME
    )
    name_prefix: str = arg(
        "The start of a generated name, instead of `name`. With `create_before_destroy`, this lets you replace an "
        "environment that a queue uses.",
        computed=True,
        requires_replace=True,
        validator=_PREFIX,
        replace_doc="unless it had no prefix, and its name starts with the new one",
    )
    compute_environment_name: str = arg(
        "The older name of `name`. Set one or the other.", computed=True, validator=NAME, alias_of="name"
    )
    compute_environment_name_prefix: str = arg(
        "The older name of `name_prefix`. Set one or the other.",
        computed=True,
        validator=_PREFIX,
        alias_of="name_prefix",
    )
    type: Literal["MANAGED", "UNMANAGED"] = arg("Whether Batch provides the compute, or you do.", requires_replace=True)
    state: Literal["ENABLED", "DISABLED"] = arg("Whether the environment starts jobs.", default="ENABLED")
    service_role: str = arg(
        "The role that Batch acts as. Default: its service-linked role.",
        computed=True,
        semantic_equals=same_object,
        replace_doc="if it is between the service-linked role and one of your own",
    )
    unmanaged_vcpus: int = arg(
        "An unmanaged environment's size in vCPUs, for fair shares.", computed=True, validator=between(0)
    )
    force_destroy: bool = arg(
        "Let a destroy, a replacement or an infrastructure update terminate the jobs that run on the environment, "
        "or go ahead without the permission to list them. For a destroy or a replacement, set it in an earlier apply.",
        default=False,
        local=True,
    )
    compute_resources: Compute | None = block(
        "The compute of the environment. `MANAGED` needs it, and `UNMANAGED` takes none.", as_list=True
    )
    eks_configuration: Eks | None = block("Runs jobs on an EKS cluster.", as_list=True)
    ecs_settings: Ecs | None = block("Settings of the ECS cluster behind it.", computed=True, as_list=True)
    update_policy: UpdatePolicy | None = block(
        "What an infrastructure update of `EC2` or `SPOT` does to running jobs. Without it, such an update fails "
        "while jobs run. Removing it restores Batch's defaults.",
        computed=True,
        as_list=True,
    )
    arn: str = output("The environment's ARN.", use_state_for_unknown=True)
    ecs_cluster_arn: str | None = output("The ECS cluster behind it.", use_state_for_unknown=True)
    uuid: str | None = output("Batch's own identifier for it.")
    status: str = output("Its status: `VALID` or `INVALID`, unless it is being changed.")
    status_reason: str | None = output("Why it has that status.")

    @property
    def is_ec2(self) -> bool:
        return bool(self.compute_resources and self.compute_resources.is_ec2)

    @config_validator
    def one_name(self) -> None:
        at_most_one(self, "name", "name_prefix")

    @config_validator
    def resources_fit_type(self) -> None:
        if self.type == "MANAGED" and self.compute_resources is None:
            summary = "A MANAGED environment needs this block."
            raise ProviderError(summary, "Add it.", code="missing_argument", at="compute_resources")
        for name, kind in (("compute_resources", "MANAGED"), ("unmanaged_vcpus", "UNMANAGED")):
            if self.type != kind and getattr(self, name) is not None:
                raise ProviderError(f"It is only for the type {kind}.", "Remove it.", code="not_applicable", at=name)

    @config_validator
    def eks_has_a_strategy(self) -> None:
        compute = self.compute_resources
        if self.eks_configuration and compute and compute.is_ec2 and not compute.allocation_strategy:
            at = ("compute_resources", 0, "allocation_strategy")
            hint = "Set it, for example to BEST_FIT_PROGRESSIVE."
            raise ProviderError("An environment on EKS needs it.", hint, code="missing_argument", at=at)
