"""The muster_batch_job_queue resource."""

from typing import ClassVar, Literal

from resources.batch.base import NAME, BatchResource, same_object
from resources.batch.stale_reads import STALE_SECONDS
from resources.clients.aws import batch
from resources.common.aws.base import AwsModel, best_effort, safety_check
from resources.common.aws.mapping import Json, Names, from_api, to_api
from resources.common.dropped_settings import warn_of_unsupported
from tfplugin import (
    ApiError,
    Context,
    Model,
    Plan,
    ProviderError,
    Timeouts,
    arg,
    between,
    block,
    config_validator,
    differs,
    exactly_one,
    known,
    output,
)

_TERMINATES_JOBS = "Batch terminates every job in a queue that is deleted, running ones included."
_HINT = "Let them finish, terminate them, or apply force_destroy = true first."


class EnvironmentOrder(Model):
    order: int = arg("The environment's position. Batch tries the lowest first.", validator=between(0))
    compute_environment: str = arg("The environment's ARN or name.", semantic_equals=same_object)


class TimeLimit(Model):
    action: Literal["CANCEL", "TERMINATE"] = arg("What to do with the job. `TERMINATE` is for service jobs.")
    max_time_seconds: int = arg("For how many seconds the job may be stuck.", validator=between(600, 86400))
    reason: str = arg("The cause to act on, such as `CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY`.")
    state: Literal["RUNNABLE"] = arg("The state that the job is stuck in.")


def _same_environments(a: list[str], b: list[str]) -> bool:
    return len(a) == len(b) and all(map(same_object, a, b))


def _same_orders(a: list[EnvironmentOrder], b: list[EnvironmentOrder]) -> bool:
    first, second = (sorted(entries, key=lambda entry: entry.order) for entries in (a, b))
    return len(a) == len(b) and not any(map(differs, first, second))


def _same_limits(a: list[TimeLimit], b: list[TimeLimit]) -> bool:
    first, second = (sorted(limits, key=lambda limit: limit.reason) for limits in (a, b))
    return len(a) == len(b) and not any(map(differs, first, second))


class Queue(AwsModel, docs={"id": "The queue's ARN."}):
    """Holds jobs until one of its compute environments can run them.

    Batch terminates the jobs of a queue that is deleted. So the queue is destroyed or replaced only while it has no
    unfinished jobs, unless `force_destroy` is set.
    """

    API_NAMES: ClassVar[Names] = {
        "name": "jobQueueName",
        "arn": "jobQueueArn",
        "compute_environments": None,
        "job_state_time_limit_action": "jobStateTimeLimitActions",
    }

    name: str = arg("The queue's name.", requires_replace=True, validator=NAME)
    priority: int = arg(
        "Of queues that share an environment, the one with the highest priority goes first.",
        validator=between(0, 2**31 - 1),
    )
    state: Literal["ENABLED", "DISABLED"] = arg("Whether the queue takes new jobs.", default="ENABLED")
    scheduling_policy_arn: str | None = arg(
        "The ARN of a fair-share policy. Without one, jobs run first in, first out.",
        default=None,
        replace_doc="if it adds or removes the policy; one can be swapped for another",
    )
    job_queue_type: Literal["ECS", "ECS_FARGATE", "ECS_MANAGED_INSTANCES", "EKS"] = arg(
        "The kind of compute environments that the queue has. Default: Batch detects it.",
        computed=True,
        requires_replace_if=lambda old, new: old is not None,
        replace_doc="if the queue has a type already",
    )
    force_destroy: bool = arg(
        "Allow a destroy or a replacement while the queue has unfinished jobs, which Batch then terminates, or "
        "without the permission to list them. Set it in an earlier apply.",
        default=False,
        local=True,
    )
    compute_environment_order: list[EnvironmentOrder] = block(
        "The compute environments that run its jobs: all EC2 and Spot, or all Fargate. Give this or "
        "`compute_environments`.",
        semantic_equals=_same_orders,
    )
    compute_environments: list[str] | None = arg(
        "The older form of `compute_environment_order`: ARNs or names, in the order to try them.",
        default=None,
        semantic_equals=_same_environments,
    )
    job_state_time_limit_action: list[TimeLimit] = block(
        "A rule that cancels a job which blocks the queue.", semantic_equals=_same_limits
    )
    arn: str = output("The queue's ARN.", use_state_for_unknown=True)

    @config_validator
    def one_list(self) -> None:
        exactly_one(self, "compute_environment_order", "compute_environments")

    @config_validator
    def distinct_orders(self) -> None:
        if len({entry.order for entry in self.compute_environment_order}) < len(self.compute_environment_order):
            raise ProviderError(
                "Two blocks have the same order.",
                "Give each block a different `order`.",
                code="duplicate_order",
                at="compute_environment_order",
            )


class QueueResource(BatchResource[Queue]):
    kind = batch.QUEUE
    timeouts = Timeouts(create="10m", update="10m", delete="10m")
    moves_from = ("aws_batch_job_queue",)
    import_id_format = "ARN or NAME"

    def modify_plan(self, ctx: Context[Queue], plan: Plan[Queue]) -> None:
        super().modify_plan(ctx, plan)
        if plan.old:
            will_have = not known(plan.new, "scheduling_policy_arn") or bool(plan.new.scheduling_policy_arn)
            plan.requires_replace("scheduling_policy_arn", will_have != bool(plan.old.scheduling_policy_arn))

    def validate_plan(self, ctx: Context[Queue], plan: Plan[Queue]) -> None:
        self.require_free_name(ctx, plan)
        with best_effort("read the queue"):
            if plan.replaced and self.find(ctx, plan.replaced).get("serviceEnvironmentOrder"):
                warn_of_unsupported(ctx, "The new job queue", "serviceEnvironmentOrder")

    def is_replacement_for(self, stored: Queue, new: Queue) -> bool:
        return not differs(stored, new, "name", "region")

    def validate_destroy(self, ctx: Context[Queue], old: Queue) -> None:
        """Warn about unfinished jobs. They do not fail the plan, since they may finish or be destroyed before it."""
        fate = f"The job queue {old.name} will be {'replaced' if ctx.replacing else 'destroyed'}"
        if old.force_destroy:
            detail = f"{_TERMINATES_JOBS} force_destroy allows that."
            ctx.warn(f"{fate}, and its jobs will be terminated.", detail, code="jobs_will_be_terminated")
            return
        with best_effort("list the queue's jobs"):
            if jobs := self._live_jobs(ctx, old):
                detail = f"If they are still there by then, the apply fails and keeps the queue. {_HINT}"
                ctx.warn(f"{fate}, but it has unfinished jobs: {jobs}.", detail, code="has_jobs")

    def create(self, ctx: Context[Queue], new: Queue) -> None:
        request = to_api(new) | {"computeEnvironmentOrder": _order(new)}
        new.id = new.arn = self.create_named(ctx, new, "create_job_queue", request)
        ctx.save(new)
        self.require_valid(self.wait_stable(ctx, new))

    def read(self, ctx: Context[Queue], state: Queue) -> None:
        found = self.find_after_delete(ctx, state)
        from_api(state, found)
        state.id = state.arn
        state.compute_environment_order.sort(key=lambda entry: entry.order)
        if state.compute_environments:
            state.compute_environments = [entry.compute_environment for entry in state.compute_environment_order]
            state.compute_environment_order = []
        self.tags.read(state, found.get("tags"))
        self.warn_if_invalid(ctx, found)

    def update(self, ctx: Context[Queue], old: Queue, new: Queue) -> None:
        request: Json = {}
        for name in ("priority", "state", "scheduling_policy_arn", "job_state_time_limit_action"):
            if differs(old, new, name):
                request |= to_api(new, name) or {"jobStateTimeLimitActions": []}  # the only one that can be emptied
        if _order_changes(old, new):
            request["computeEnvironmentOrder"] = _order(new)
        self.find(ctx, old)
        self.update_tags(ctx, old, new)
        if request:
            self.require_valid(self.update_and_wait(ctx, old, "update_job_queue", {"jobQueue": old.arn, **request}))

    def delete(self, ctx: Context[Queue], old: Queue) -> None:
        found = self.wait_stable(ctx, old)
        if found.get("status") != "DELETING":
            address = {"jobQueue": found["jobQueueArn"]}
            self._require_idle(ctx, old)
            with self.disabled(ctx, old, found, "update_job_queue", address):
                self._require_idle(ctx, old)  # it accepted jobs until it was disabled
                self.send_delete(ctx, old, "delete_job_queue", address)
        self.wait_deleted(ctx, old)

    def _require_idle(self, ctx: Context[Queue], old: Queue) -> None:
        """Fail if the queue has unfinished jobs. Wait a moment first: a listing may show a job that has just ended."""
        is_consistent = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))

        def poll() -> bool | None:
            if (jobs := self._live_jobs(ctx, old)) and is_consistent():
                summary = f"The job queue {old.name} has unfinished jobs: {jobs}."
                raise ProviderError(summary, f"{_TERMINATES_JOBS} {_HINT}", code="has_jobs")
            return None if jobs else True

        if not old.force_destroy:
            ctx.wait_until(f"the jobs of the queue {old.name}", poll)

    def _live_jobs(self, ctx: Context[Queue], old: Queue) -> str:
        """Return the names of the first few unfinished jobs, or "" if there are none."""
        try:
            with safety_check(f"whether the job queue {old.name} has unfinished jobs", "batch:ListJobs"):
                return batch.format_jobs(batch.live_jobs(self.service(ctx, old), self.key(old)))
        except ApiError as error:
            if batch.is_missing(error):
                return ""
            raise


def _environment_orders(queue: Queue) -> list[EnvironmentOrder]:
    listed = [
        EnvironmentOrder(order=i, compute_environment=each) for i, each in enumerate(queue.compute_environments or [])
    ]
    return listed or queue.compute_environment_order


def _order(queue: Queue) -> list[Json]:
    return [to_api(entry) for entry in _environment_orders(queue)]


def _order_changes(old: Queue, new: Queue) -> bool:
    """Return whether the environments or their order change. `compute_environments` has an order but no numbers."""
    if not new.compute_environments:
        return not _same_orders(_environment_orders(old), _environment_orders(new))
    before = [entry.compute_environment for entry in sorted(_environment_orders(old), key=lambda entry: entry.order)]
    return not _same_environments(before, new.compute_environments)
