"""muster_batch_job_queue."""

from typing import ClassVar, Literal

from resources.batch.base import NAME, BatchResource, same_object
from resources.batch.staleness import STALE_SECONDS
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

_ENDS_JOBS = "Batch terminates every job in a queue that is deleted, running ones included."
_CURE = "Let them finish or end them, or apply force_destroy = true first."


class Slot(Model):
    order: int = arg("The environment's place in the order. Batch tries the lowest first.", validator=between(0))
    compute_environment: str = arg("The environment's ARN or name.", semantic_equals=same_object)


class TimeLimit(Model):
    action: Literal["CANCEL", "TERMINATE"] = arg("What to do with the job. `TERMINATE` is for service jobs.")
    max_time_seconds: int = arg("For how many seconds the job may be stuck.", validator=between(600, 86400))
    reason: str = arg("The cause to act on, such as `CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY`.")
    state: Literal["RUNNABLE"] = arg("The state that the job is stuck in.")


def _same_environments(a: list[str], b: list[str]) -> bool:
    return len(a) == len(b) and all(map(same_object, a, b))


def _same_slots(a: list[Slot], b: list[Slot]) -> bool:
    first, second = (sorted(slots, key=lambda slot: slot.order) for slots in (a, b))
    return len(a) == len(b) and not any(map(differs, first, second))


def _same_limits(a: list[TimeLimit], b: list[TimeLimit]) -> bool:
    first, second = (sorted(limits, key=lambda limit: limit.reason) for limits in (a, b))
    return len(a) == len(b) and not any(map(differs, first, second))


class Queue(AwsModel, docs={"id": "The queue's ARN."}):
    """Holds jobs until one of its compute environments can run them.

    Batch terminates the jobs of a queue that is deleted. So it is destroyed or replaced only while it has no live
    job, unless `force_destroy` is set.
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
        "What the queue's environments are. Default: what Batch finds them to be.",
        computed=True,
        requires_replace_if=lambda old, new: old is not None,
        replace_doc="if the queue has a type already",
    )
    force_destroy: bool = arg(
        "Let a destroy or a replacement go ahead while the queue has live jobs, which Batch then terminates, or "
        "without the permission to list them. Set it in an earlier apply.",
        default=False,
        local=True,
    )
    compute_environment_order: list[Slot] = block(
        "The compute environments that run its jobs: all EC2 and Spot, or all Fargate. Give this or "
        "`compute_environments`.",
        semantic_equals=_same_slots,
    )
    compute_environments: list[str] | None = arg(
        "The older form of `compute_environment_order`: ARNs or names, in the order to try them.",
        default=None,
        semantic_equals=_same_environments,
    )
    job_state_time_limit_action: list[TimeLimit] = block(
        "Ends a job that blocks the queue.", semantic_equals=_same_limits
    )
    arn: str = output("The queue's ARN.", use_state_for_unknown=True)

    @config_validator
    def one_list(self) -> None:
        exactly_one(self, "compute_environment_order", "compute_environments")

    @config_validator
    def distinct_orders(self) -> None:
        if len({slot.order for slot in self.compute_environment_order}) < len(self.compute_environment_order):
            raise ProviderError("Two blocks have the same order.", "Number them apart.", at="compute_environment_order")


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
        """Live jobs fail only the apply: by then they may have ended, as those of this configuration will have."""
        fate = f"The job queue {old.name} will be {'replaced' if ctx.replacing else 'destroyed'}"
        if old.force_destroy:
            ctx.warn(f"{fate}, and its jobs will be terminated.", f"{_ENDS_JOBS} force_destroy allows that.")
            return
        with best_effort("list the queue's jobs"):
            if jobs := self._live_jobs(ctx, old):
                detail = f"The apply fails, and leaves the queue, unless this plan ends them too. {_CURE}"
                ctx.warn(f"{fate}, but it has live jobs: {jobs}.", detail)

    def create(self, ctx: Context[Queue], new: Queue) -> None:
        request = to_api(new) | {"computeEnvironmentOrder": _order(new)}
        new.id = new.arn = self.create_named(ctx, new, "create_job_queue", request)
        ctx.save(new)
        self.require_valid(self.settle(ctx, new))

    def read(self, ctx: Context[Queue], state: Queue) -> None:
        found = self.refresh_past_delete(ctx, state)
        from_api(state, found)
        state.id = state.arn
        state.compute_environment_order.sort(key=lambda slot: slot.order)
        if state.compute_environments:
            state.compute_environments = [slot.compute_environment for slot in state.compute_environment_order]
            state.compute_environment_order = []
        self.tags.read(state, found.get("tags"))
        self.warn_if_invalid(ctx, found)

    def update(self, ctx: Context[Queue], old: Queue, new: Queue) -> None:
        request: Json = {}
        for name in ("priority", "state", "scheduling_policy_arn", "job_state_time_limit_action"):
            if differs(old, new, name):
                request |= to_api(new, name) or {"jobStateTimeLimitActions": []}  # the only one that can be emptied
        if _moves(old, new):
            request["computeEnvironmentOrder"] = _order(new)
        self.find(ctx, old)
        self.retag(ctx, old, new)
        if request:
            self.require_valid(self.change(ctx, old, "update_job_queue", {"jobQueue": old.arn, **request}))

    def delete(self, ctx: Context[Queue], old: Queue) -> None:
        found = self.settle(ctx, old)
        if found.get("status") != "DELETING":
            address = {"jobQueue": found["jobQueueArn"]}
            self._require_idle(ctx, old)
            with self.disabled(ctx, old, found, "update_job_queue", address):
                self._require_idle(ctx, old)  # until now, it took jobs
                self.remove(ctx, old, "delete_job_queue", address)
        self.await_removal(ctx, old)

    def _require_idle(self, ctx: Context[Queue], old: Queue) -> None:
        """A listing may still show a job that this apply has just ended."""
        caught_up = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))

        def look() -> bool | None:
            if (jobs := self._live_jobs(ctx, old)) and caught_up():
                raise ProviderError(f"The job queue {old.name} has live jobs: {jobs}.", f"{_ENDS_JOBS} {_CURE}")
            return None if jobs else True

        if not old.force_destroy:
            ctx.wait_until(f"the jobs of the queue {old.name}", look)

    def _live_jobs(self, ctx: Context[Queue], old: Queue) -> str:
        """The first few, by name."""
        try:
            with safety_check(f"whether the job queue {old.name} has live jobs", "batch:ListJobs"):
                return batch.name_jobs(batch.live_jobs(self.service(ctx, old), self.key(old)))
        except ApiError as error:
            if batch.is_missing(error):
                return ""
            raise


def _slots(queue: Queue) -> list[Slot]:
    listed = [Slot(order=i, compute_environment=each) for i, each in enumerate(queue.compute_environments or [])]
    return listed or queue.compute_environment_order


def _order(queue: Queue) -> list[Json]:
    return [to_api(slot) for slot in _slots(queue)]


def _moves(old: Queue, new: Queue) -> bool:
    """Whether Batch needs to be told. The older form has an order, but no numbers."""
    if not new.compute_environments:
        return not _same_slots(_slots(old), _slots(new))
    held = [slot.compute_environment for slot in sorted(_slots(old), key=lambda slot: slot.order)]
    return not _same_environments(held, new.compute_environments)
