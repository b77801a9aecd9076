"""Computes `pod_resources` for the plan of a new run, from its arguments, its profile and its template."""

import threading

from resources.clients import Clients
from resources.clients.kube import Cluster, Kind, Kube, Object
from resources.common.runs.marks import digest
from resources.kjob.planned import PlannedContent
from resources.kjob.run import build, pod_resources
from resources.kjob.run.flags import Flags
from resources.kjob.run.model import KjobRun
from resources.kjob.run.pod_resources import PodResources
from tfplugin import ApiError, NotFoundError, Operation, PlannedValues, ProviderError, UnknownValueError, known, log

_SIZING_FLAGS = (
    *("profile", "mode", "request", "raycluster", "script", "ignore_unknown_flags", "worker_container", "nodes"),
    *("ntasks", "ntasks_per_node", "cpus_per_task", "gpus_per_task", "gres", "node_resources"),
    *("mem", "mem_per_task", "mem_per_cpu", "mem_per_gpu"),
)
"""The arguments that can change a Pod's size. Any other may be unknown."""


class ResourcesPreview:
    """Reads each profile and template once for all runs. Get it with `clients.get(ResourcesPreview)`."""

    def __init__(self, clients: Clients) -> None:
        self._cluster, self._planned = clients.get(Cluster), clients.get(PlannedContent)
        self._values, self._lock = PlannedValues("KjobPodResources"), threading.Lock()
        self._read: dict[tuple[Kind, str, str], Object | None] = {}
        self._unreachable = False

    def compute(self, ctx: Operation, run: KjobRun) -> dict[str, PodResources] | None:
        """Return None if it cannot be known yet. The apply reports whatever error is the reason for that."""
        self._values.begin()
        if not known(run, "namespace", *_SIZING_FLAGS):
            return None
        given = {name: getattr(run, name) for name in _SIZING_FLAGS}

        def from_template() -> dict[str, PodResources] | None:
            try:
                root = build.sized_root(Flags(**given), lambda kind, name: self._fetch(ctx, kind, run.namespace, name))
                return pod_resources.by_role(root)
            except (ProviderError, UnknownValueError) as error:
                log.info("the resources of a run of %s are not known yet: %s", run.profile, error)
                return None

        try:
            address = self._cluster.configured_identity.address
        except (ProviderError, UnknownValueError):
            return from_template()
        return self._values.once(digest([address, run.namespace, given]), from_template)

    def _fetch(self, ctx: Operation, kind: Kind, namespace: str, name: str) -> Object:
        key = kind, namespace, name
        with ctx.locked(self._lock, "the profile of another run"):
            if key not in self._planned and key not in self._read and not self._unreachable:
                self._read[key] = None
                try:
                    kube = Kube(self._cluster, ctx, best_effort=not self._values.is_saved_plan)
                    self._read[key] = kube.find(kind, namespace, name)
                except ProviderError as error:
                    self._unreachable = not (isinstance(error, ApiError) and error.status in (403, 404))
                    raise
        if not (found := self._planned.get(key, self._read.get(key))):
            raise NotFoundError(f"The content of {kind.label(namespace, name)} is not known.")
        return found
