"""The muster_kueue_workload_priority_class resource."""

from resources.clients.kube import PRIORITY_CLASS, Object
from resources.common.kube.objects import ClusterObjectModel, ClusterObjectResource
from resources.kueue.quotas import INT32
from tfplugin import arg, length


class PriorityClass(ClusterObjectModel):
    """A priority that a run can name. It sets the order in the queue and who is preempted, but not Pods' priority."""

    value: int = arg("The priority. A higher one goes first.", validator=INT32)
    description: str | None = arg("When to use it, in up to 2,048 characters.", default=None, validator=length(0, 2048))


class PriorityClassResource(ClusterObjectResource[PriorityClass]):
    kind = PRIORITY_CLASS

    def expand(self, model: PriorityClass) -> Object:
        return {"value": model.value, "description": model.description or ""}

    def flatten(self, state: PriorityClass, live: Object) -> None:
        state.value, state.description = live.get("value", 0), live.get("description") or None
