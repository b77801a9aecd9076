"""Kinds of object, and where the API serves them."""

from typing import Any, NamedTuple
from urllib.parse import quote

from tfplugin import Problem

Object = dict[str, Any]


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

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
JOB = Kind("batch/v1", "Job", "jobs")


def _segment(text: str) -> str:
    if not text.strip("."):
        raise Problem(f"{text!r} is not the name of a Kubernetes object or namespace.")
    return quote(text, safe="")
