"""The data sources for compute environments, job queues and scheduling policies."""

from typing import ClassVar, TypeVar

from resources.batch.base import NAME
from resources.batch.environment.model import UpdatePolicy
from resources.batch.policy import FairShare
from resources.batch.queue import Slot, TimeLimit
from resources.clients.aws import batch
from resources.common.aws.base import AwsDataSource, RegionalModel, region_of
from resources.common.aws.mapping import Json, Names, from_api
from resources.common.aws.tags import Tags
from tfplugin import Context, ProviderError, arg, config_validator, matches, output


class Found(RegionalModel, docs={"id": "Its ARN."}):
    tags: dict[str, str] = arg("Its tags.", computed=True, settable=False)


F = TypeVar("F", bound=Found)


class Lookup(AwsDataSource[F]):
    service_name = "batch"

    def assign(self, state: F, found: Json, kind: batch.Kind) -> None:
        from_api(state, found)
        state.id, state.tags = found[kind.arn], Tags(self.api).visible(found.get("tags"))


class FoundEnvironment(Found):
    """Looks up a compute environment by its name."""

    API_NAMES: ClassVar[Names] = {
        "name": "computeEnvironmentName",
        "compute_environment_name": None,
        "arn": "computeEnvironmentArn",
        "unmanaged_vcpus": "unmanagedvCpus",
    }

    name: str = arg("The environment's name.", computed=True, validator=NAME, documented_required=True)
    compute_environment_name: str = arg(
        "The older spelling of `name`, which may stand in its place.", computed=True, validator=NAME, alias_of="name"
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
            raise ProviderError("It is missing.", "Set it.", at="name")


class EnvironmentLookup(Lookup[FoundEnvironment]):
    def read(self, ctx: Context[FoundEnvironment], state: FoundEnvironment) -> None:
        found = batch.find(self.service(ctx, state), batch.ENVIRONMENT, state.name)
        self.assign(state, found, batch.ENVIRONMENT)


class FoundQueue(Found):
    """Looks up a job queue by its name."""

    API_NAMES: ClassVar[Names] = {
        "name": None,
        "arn": "jobQueueArn",
        "job_state_time_limit_action": "jobStateTimeLimitActions",
    }

    name: str = arg("The queue's name or ARN.")
    arn: str = output("Its ARN.")
    compute_environment_order: list[Slot] = output("Where its jobs run, lowest `order` first.")
    job_state_time_limit_action: list[TimeLimit] = output("What ends a job that blocks the queue.")
    priority: int = output("Its priority. Of queues that share an environment, the highest goes first.")
    scheduling_policy_arn: str | None = output("Its fair-share policy.")
    state: str = output("Its state: `ENABLED` or `DISABLED`.")
    status: str = output("Its status, such as `VALID` or `INVALID`.")
    status_reason: str | None = output("Why it has that status.")


class QueueLookup(Lookup[FoundQueue]):
    def read(self, ctx: Context[FoundQueue], state: FoundQueue) -> None:
        self.assign(state, batch.find(self.service(ctx, state), batch.QUEUE, state.name), batch.QUEUE)
        state.compute_environment_order.sort(key=lambda slot: slot.order)


class FoundPolicy(Found, docs={"region": "The AWS region to look in. Default: that of `arn`."}):
    """Looks up a scheduling policy by its ARN."""

    API_NAMES: ClassVar[Names] = {"fair_share_policy": "fairsharePolicy"}

    arn: str = arg(
        "The policy's ARN.", validator=matches(r"arn:\S+:scheduling-policy/\S+", "a scheduling policy's ARN")
    )
    name: str = output("Its name.")
    fair_share_policy: FairShare | None = output("The shares and how they are weighed.", as_list=True)


class PolicyLookup(Lookup[FoundPolicy]):
    def read(self, ctx: Context[FoundPolicy], state: FoundPolicy) -> None:
        state.region = state.region or region_of(state.arn) or ""
        self.assign(state, batch.find(self.service(ctx, state), batch.POLICY, state.arn), batch.POLICY)
