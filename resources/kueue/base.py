"""The base classes of Kueue's resources, and the parts that cluster queues and local queues share."""

import contextlib
from typing import Any, Literal, TypeVar

from resources.clients.kube import Kind, Object, describe_reason, find_condition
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
"""If a new queue has no status after this long, Kueue's controller is assumed not to be running."""
IN_USE = "kueue.x-k8s.io/resource-in-use"

_QUANTITIES = ("nominalQuota", "borrowingLimit", "lendingLimit", "weight")
_NOT_IN_SPEC = ("name", "namespace", "labels", "annotations", "id", "uid", "kubernetes_cluster")


def _as_text(value: Any, key: str = "") -> Any:
    """Turn quantities into strings, since a manifest may write one as a number."""
    if isinstance(value, dict):
        return {name: _as_text(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return str(value) if key in _QUANTITIES else value


class SpecResource(ObjectResource[N]):
    """A resource whose arguments are the fields of `spec`. Fields that the model lacks are left as they are."""

    timeouts = Timeouts(create="2m", update="2m", delete="5m")

    def expand(self, model: N) -> Object:
        return {"spec": to_api(model, *self._own(model))}

    def flatten(self, state: N, live: Object) -> None:
        from_api(state, _as_text(versions.spec_of(live)), *self._own(state))

    def merge(self, live: Object, model: N) -> Object:
        managed = {key for _, key in mapped(type(model), self._own(model))}
        rest = {key: value for key, value in versions.spec_of(live).items() if key not in managed}
        return live | {"spec": rest | self.expand(model)["spec"]}

    def convert_to_version(self, body: Object) -> Object:
        return versions.for_api_version(body)

    def list_all(self, ctx: Context[N], kind: Kind) -> list[Object]:
        """List a kind in every namespace. Return [] if the request fails."""
        with contextlib.suppress(ProviderError):
            return self.kube(ctx, best_effort=True).list(kind, None)
        return []

    def _own(self, model: N) -> list[str]:
        return [name for name, each in fields(model).items() if name not in _NOT_IN_SPEC and not each.is_output]


class Queue(Model):
    stop_policy: Literal["None", "Hold", "HoldAndDrain"] = arg(
        "Stops the queue. `Hold` admits nothing more, and `HoldAndDrain` also evicts what is running.", default="None"
    )
    fair_sharing: FairSharing | None = arg("Its share, if Kueue has fair sharing enabled.", default=None)
    wait: bool = arg("Wait until the queue is active, and fail the apply if it is not.", default=True, local=True)
    active: bool | None = output("Whether it can admit Workloads. Null until Kueue has reported a status.")
    inactive_reason: str | None = output("Why it is not `active`. Otherwise null.")


class ClusterQueueBase(ClusterObjectModel, Queue):
    pass


class LocalQueueBase(ObjectModel, Queue):
    pass


Q = TypeVar("Q", bound=ClusterQueueBase | LocalQueueBase)


def read_active(state: Any, live: Object) -> Object:
    """Set `active` and `inactive_reason` from the Active condition, and return that condition."""
    found = find_condition(live.get("status") or {}, "Active")
    state.active = found.get("status") == "True" if found else None
    state.inactive_reason = describe_reason(found) if state.active is False else None
    return found


def unless_default(found: Any, declared: object) -> Any:
    """Return None for a nested object that the configuration omits and that the server has filled with defaults."""
    return found if found is None or declared is not None or differs(found, type(found)()) else None


def fair_sharing_as_declared(found: FairSharing | None, declared: FairSharing | None) -> FairSharing | None:
    """Return the live setting. No setting and the default weight are the same, so they keep the declared spelling."""
    spelt: FairSharing | None = unless_default(found or (declared and FairSharing()), declared)
    return spelt


def counted(number: int, state: str) -> str:
    return f"{number} {state} Workload{'s' if number != 1 else ''}"


class QueueResource(SpecResource[Q]):
    def is_stopped_on_purpose(self, ctx: Context[Q], state: Q) -> bool:
        return state.stop_policy != "None"

    def flatten(self, state: Q, live: Object) -> None:
        declared = state.fair_sharing
        super().flatten(state, live)
        state.fair_sharing = fair_sharing_as_declared(state.fair_sharing, declared)
        read_active(state, live)

    def validate_plan(self, ctx: Context[Q], plan: Plan[Q]) -> None:
        if plan.old and plan.changed("stop_policy") and plan.new.stop_policy == "HoldAndDrain":
            admitted = self.read_status(ctx, plan.old).get("admittedWorkloads")
            running = "its Workloads" if admitted is None else counted(admitted, "admitted")
            if admitted != 0:
                detail = "Their Pods are deleted, and start again once the queue admits them. Hold lets them finish."
                summary = f"{self.kind.name} {plan.old.id} will evict {running}."
                ctx.warn(summary, detail, code="workloads_will_be_evicted", at="stop_policy")
        super().validate_plan(ctx, plan)

    def read_status(self, ctx: Context[Q], state: Q) -> Object:
        """Return the queue's status, or {} if the request fails."""
        with contextlib.suppress(ProviderError):
            return self.kube(ctx, best_effort=True).get(self.kind, scope(state), state.name).get("status") or {}
        return {}

    def after_write(self, ctx: Context[Q], new: Q, live: Object) -> None:
        read_active(new, live)
        if not new.wait:
            return
        label, silent = f"{self.kind.name} {new.id}", ctx.grace_period(SILENT_SECONDS)

        def settled() -> bool | None:
            now = ctx.retry_not_found(lambda: self._get(ctx, new))
            found = read_active(new, now)
            if not found:
                return False if silent() else None
            current = found.get("observedGeneration", 0) in (0, now["metadata"]["generation"])
            return True if current and (new.active or self.is_stopped_on_purpose(ctx, new)) else None

        try:
            if not ctx.wait_until(f"{label} to be active", settled, longest=2):
                detail = "It admits nothing until Kueue's controller runs."
                ctx.warn(f"Kueue has not given {label} a status.", detail, code="controller_not_running")
        except (OperationTimeoutError, Cancelled) as error:
            ctx.save(new)
            if not new.inactive_reason:
                raise
            hint = "Create what it lacks, and refer to that resource so that it is created first. Or set wait = false."
            raise ProviderError(f"{label} is not active: {new.inactive_reason}", hint, code="queue_inactive") from error
