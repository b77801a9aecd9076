"""Kinds of object, and where the API serves them."""

from typing import Any, NamedTuple
from urllib.parse import quote

from tfplugin import ProviderError

Object = dict[str, Any]


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str
    older: str = ""
    """The version to use where the cluster does not serve `api_version`."""

    def versions(self) -> list["Kind"]:
        return [self._replace(api_version=each, older="") for each in (self.api_version, self.older) if each]

    def path(self, namespace: str | None, name: str | None = None) -> str:
        """`namespace` is None for a kind that has none."""
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        scope = "" if namespace is None else f"/namespaces/{_segment(namespace)}"
        return f"{root}{scope}/{self.plural}" + ("" if name is None else f"/{_segment(name)}")

    def label(self, namespace: str | None, name: str | None) -> str:
        return f"{self.name} {'/'.join(filter(None, (namespace, name)))}"


POD = Kind("v1", "Pod", "pods")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
JOB = Kind("batch/v1", "Job", "jobs")


def _kueue(name: str, plural: str) -> Kind:
    return Kind("kueue.x-k8s.io/v1beta2", name, plural, older="kueue.x-k8s.io/v1beta1")


CLUSTER_QUEUE = _kueue("ClusterQueue", "clusterqueues")
LOCAL_QUEUE = _kueue("LocalQueue", "localqueues")
RESOURCE_FLAVOR = _kueue("ResourceFlavor", "resourceflavors")
PRIORITY_CLASS = _kueue("WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOAD = _kueue("Workload", "workloads")


def condition(holder: Object, kind: str, status: str | None = None) -> Object:
    """The condition of this type in an object's `status`, if it has that value. Otherwise empty."""
    found = (each for each in holder.get("conditions") or () if each.get("type") == kind)
    return next((each for each in found if status in (None, each.get("status"))), {})


def why(holder: Object) -> str:
    """The reason and the message of a condition, an event or a status, on one line."""
    return ": ".join(" ".join(str(holder[key]).split())[:1000] for key in ("reason", "message") if holder.get(key))


def _segment(text: str) -> str:
    if not text.strip("."):
        raise ProviderError(f"{text!r} is not the name of a Kubernetes object or namespace.")
    return quote(text, safe="")
