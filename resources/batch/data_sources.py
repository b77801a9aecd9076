"""The data sources for compute environments, job queues and scheduling policies."""

from typing import ClassVar, TypeVar

from resources.batch.base import NAME
from resources.batch.environment.model import UpdatePolicy
from resources.batch.policy import FairShare
from resources.batch.queue import EnvironmentOrder, TimeLimit
from resources.clients.aws import batch
from resources.common.aws.base import AwsDataSource, RegionalModel, region_of
from resources.common.aws.mapping import Json, Names, from_api
from resources.common.aws.tags import Tags
from tfplugin import Context, ProviderError, arg, config_validator, matches, output


class BatchDataModel(RegionalModel, docs={"id": "Its ARN."}):
    tags: dict[str, str] = arg("Its tags.", computed=True, settable=False)


F = TypeVar("F", bound=BatchDataModel)


class BatchDataSource(AwsDataSource[F]):
    service_name = "batch"

    def flatten(self, state: F, found: Json, kind: batch.BatchObjectType) -> None:
        from_api(state, found)
        state.id, state.tags = found[kind.arn], Tags(self.api).visible(found.get("tags"))


class EnvironmentData(BatchDataModel):
    """Looks up a compute environment by its name."""

    API_NAMES: ClassVar[Names] = {
        "name": "computeEnvironmentName",
        "compute_environment_name": None,
        "arn": "computeEnvironmentArn",
        "unmanaged_vcpus": "unmanagedvCpus",
    }

    name: str = arg("The environment's name.", computed=True, validator=NAME, documented_required=True)
    compute_environment_name: str = arg(
        "The older name of `name`. Set one or the other.", computed=True, validator=NAME, alias_of="name"
    )
    arn: str = output("Its ARN.")
    ecs_cluster_arn: str | None = output("The ECS cluster behind it.")
    service_role: str | None = output("The role that Batch acts as.")
    state: str = output("Its state: `ENABLED` or `DISABLED`.")
    status: str = output("Its status, such as `VALID` or `INVALID`.")
    status_reason: str | None = output("Why it has that status.")
    type: str = output("Who provides the compute: `MANAGED` or `UNMANAGED`.")
    unmanaged_vcpus: int | None = output("The size of an unmanaged environment.")
    update_policy: UpdatePolicy | None = output("What an infrastructure update does to running jobs.", as_list=True)

    @config_validator
    def one_name(self) -> None:
        if not self.name:
            raise ProviderError("It is missing.", "Set it.", code="missing_argument", at="name")


class EnvironmentDataSource(BatchDataSource[EnvironmentData]):
    def read(self, ctx: Context[EnvironmentData], state: EnvironmentData) -> None:
        found = batch.find(self.service(ctx, state), batch.ENVIRONMENT, state.name)
        self.flatten(state, found, batch.ENVIRONMENT)


class QueueData(BatchDataModel):
    """Looks up a job queue by its name."""

    API_NAMES: ClassVar[Names] = {
        "name": None,
        "arn": "jobQueueArn",
        "job_state_time_limit_action": "jobStateTimeLimitActions",
    }

    name: str = arg("The queue's name or ARN.")
    arn: str = output("Its ARN.")
    compute_environment_order: list[EnvironmentOrder] = output("Where its jobs run, lowest `order` first.")
    job_state_time_limit_action: list[TimeLimit] = output("The rules that cancel a job which blocks the queue.")
    priority: int = output("Its priority. Of queues that share an environment, the highest goes first.")
    scheduling_policy_arn: str | None = output("Its fair-share policy.")
    state: str = output("Its state: `ENABLED` or `DISABLED`.")
    status: str = output("Its status, such as `VALID` or `INVALID`.")
    status_reason: str | None = output("Why it has that status.")


class QueueDataSource(BatchDataSource[QueueData]):
    def read(self, ctx: Context[QueueData], state: QueueData) -> None:
        self.flatten(state, batch.find(self.service(ctx, state), batch.QUEUE, state.name), batch.QUEUE)
        state.compute_environment_order.sort(key=lambda entry: entry.order)


class PolicyData(BatchDataModel, docs={"region": "The AWS region to look in. Default: that of `arn`."}):
    """Looks up a scheduling policy by its ARN."""

    API_NAMES: ClassVar[Names] = {"fair_share_policy": "fairsharePolicy"}

    arn: str = arg(
        "The policy's ARN.", validator=matches(r"arn:\S+:scheduling-policy/\S+", "a scheduling policy's ARN")
    )
    name: str = output("Its name.")
    fair_share_policy: FairShare | None = output("The shares and how they are weighed.", as_list=True)


class PolicyDataSource(BatchDataSource[PolicyData]):
    def read(self, ctx: Context[PolicyData], state: PolicyData) -> None:
        state.region = state.region or region_of(state.arn) or ""
        self.flatten(state, batch.find(self.service(ctx, state), batch.POLICY, state.arn), batch.POLICY)
