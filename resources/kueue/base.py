"""What Kueue's kinds share, and what its two kinds of queue do."""

import contextlib
from typing import Any, Literal, TypeVar

from resources.clients.kube import Kind, Object, condition, why
from resources.common.aws.mapping import from_api, mapped, to_api
from resources.common.kube.objects import ClusterObjectModel, N, ObjectModel, ObjectResource, scope
from resources.kueue import versions
from resources.kueue.quotas import FairSharing
from tfplugin import (
    Cancelled,
    Context,
    Model,
    OperationTimeoutError,
    Plan,
    ProviderError,
    Timeouts,
    arg,
    differs,
    fields,
    output,
)

SILENT_SECONDS = 15
"""For how long a new queue may have no status before Kueue counts as not running."""
IN_USE = "kueue.x-k8s.io/resource-in-use"

_QUANTITIES = ("nominalQuota", "borrowingLimit", "lendingLimit", "weight")
_NOT_IN_SPEC = ("name", "namespace", "labels", "annotations", "id", "uid", "kubernetes_cluster")


def _as_text(value: Any, key: str = "") -> Any:
    """A manifest may write a quantity as a number."""
    if isinstance(value, dict):
        return {name: _as_text(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return str(value) if key in _QUANTITIES else value


class SpecResource(ObjectResource[N]):
    """Each of the model's own arguments is a field of `spec`. Fields of a later Kueue are left as they are."""

    timeouts = Timeouts(create="2m", update="2m", delete="5m")

    def expand(self, model: N) -> Object:
        return {"spec": to_api(model, *self._own(model))}

    def flatten(self, state: N, live: Object) -> None:
        from_api(state, _as_text(versions.spec_of(live)), *self._own(state))

    def merge(self, live: Object, model: N) -> Object:
        ours = {key for _, key in mapped(type(model), self._own(model))}
        rest = {key: value for key, value in versions.spec_of(live).items() if key not in ours}
        return live | {"spec": rest | self.expand(model)["spec"]}

    def convert_to_version(self, body: Object) -> Object:
        return versions.as_served(body)

    def listed(self, ctx: Context[N], kind: Kind) -> list[Object]:
        """From every namespace. Empty if the cluster does not tell."""
        with contextlib.suppress(ProviderError):
            return self.kube(ctx, best_effort=True).list(kind, None)
        return []

    def _own(self, model: N) -> list[str]:
        return [name for name, each in fields(model).items() if name not in _NOT_IN_SPEC and not each.is_output]


class Queue(Model):
    stop_policy: Literal["None", "Hold", "HoldAndDrain"] = arg(
        "Stops the queue. `Hold` admits nothing more, and `HoldAndDrain` also evicts what is running.", default="None"
    )
    fair_sharing: FairSharing | None = arg("Its share, where Kueue has fair sharing on.", default=None)
    wait: bool = arg("Wait until the queue is active, and fail the apply if it is not.", default=True, local=True)
    active: bool | None = output("Whether it can admit Workloads. Null until Kueue has said.")
    inactive_reason: str | None = output("Why it is not `active`. Otherwise null.")


class WideQueue(ClusterObjectModel, Queue):
    pass


class NamedQueue(ObjectModel, Queue):
    pass


Q = TypeVar("Q", bound=WideQueue | NamedQueue)


def activity(state: Any, live: Object) -> Object:
    """Assign `active` and `inactive_reason`. Returns the condition."""
    found = condition(live.get("status") or {}, "Active")
    state.active = found.get("status") == "True" if found else None
    state.inactive_reason = why(found) if state.active is False else None
    return found


def unless_default(found: Any, declared: object) -> Any:
    """The server fills in a whole part that the configuration leaves out."""
    return found if found is None or declared is not None or differs(found, type(found)()) else None


def counted(number: int, state: str) -> str:
    return f"{number} {state} Workload{'s' * (number != 1)}"


class QueueResource(SpecResource[Q]):
    def is_stopped_on_purpose(self, ctx: Context[Q], state: Q) -> bool:
        return state.stop_policy != "None"

    def flatten(self, state: Q, live: Object) -> None:
        declared = state.fair_sharing
        super().flatten(state, live)
        state.fair_sharing = unless_default(state.fair_sharing or (declared and FairSharing()), declared)
        activity(state, live)

    def validate_plan(self, ctx: Context[Q], plan: Plan[Q]) -> None:
        if plan.old and plan.changed("stop_policy") and plan.new.stop_policy == "HoldAndDrain":
            admitted = self.counts(ctx, plan.old).get("admittedWorkloads")
            running = "its Workloads" if admitted is None else counted(admitted, "admitted")
            if admitted != 0:
                detail = "Their Pods are deleted, and start again once the queue admits them. Hold lets them finish."
                ctx.warn(f"{self.kind.name} {plan.old.id} will evict {running}.", detail, at="stop_policy")
        super().validate_plan(ctx, plan)

    def counts(self, ctx: Context[Q], state: Q) -> Object:
        """The queue's status. Empty if the cluster does not tell."""
        with contextlib.suppress(ProviderError):
            return self.kube(ctx, best_effort=True).get(self.kind, scope(state), state.name).get("status") or {}
        return {}

    def after_write(self, ctx: Context[Q], new: Q, live: Object) -> None:
        activity(new, live)
        if not new.wait:
            return
        label, silent = f"{self.kind.name} {new.id}", ctx.grace_period(SILENT_SECONDS)

        def settled() -> bool | None:
            now = ctx.retry_not_found(lambda: self._get(ctx, new))
            found = activity(new, now)
            if not found:
                return False if silent() else None
            current = found.get("observedGeneration", 0) in (0, now["metadata"]["generation"])
            return True if current and (new.active or self.is_stopped_on_purpose(ctx, new)) else None

        try:
            if not ctx.wait_until(f"{label} to be active", settled, longest=2):
                ctx.warn(f"Kueue has not taken up {label}.", "It admits nothing until Kueue's controller runs.")
        except (OperationTimeoutError, Cancelled) as error:
            ctx.save(new)
            if not new.inactive_reason:
                raise
            hint = "Make what it lacks, and refer to that resource so that it comes first. Or set wait = false."
            raise ProviderError(f"{label} is not active: {new.inactive_reason}", hint) from error
