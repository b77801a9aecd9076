"""Workload priority classes."""

from resources.clients.kube import PRIORITY_CLASS, Object
from resources.common.kube_objects import ClusterWide, ClusterWideResource
from resources.kueue.quotas import INT32
from tfplugin import arg, length


class PriorityClass(ClusterWide):
    """What a run names as its `priority`: its place in the queue, and whom it may preempt. Pods' priorities stay."""

    value: int = arg("The priority. A higher one goes first.", check=INT32)
    description: str | None = arg("When to use it, in up to 2,048 characters.", default=None, check=length(0, 2048))


class PriorityClassResource(ClusterWideResource[PriorityClass]):
    kind = PRIORITY_CLASS

    def content(self, model: PriorityClass) -> Object:
        return {"value": model.value, "description": model.description or ""}

    def absorb(self, state: PriorityClass, live: Object) -> None:
        state.value, state.description = live.get("value", 0), live.get("description") or None
