"""Kubernetes, through raw calls to its API server."""

from resources.clients.kube.client import Kube
from resources.clients.kube.cluster import Cluster
from resources.clients.kube.errors import Conflict, NoSuchKind
from resources.clients.kube.kinds import CONFIG_MAP, JOB, POD, SECRET, SERVICE, Kind, Object

__all__ = [
    "CONFIG_MAP",
    "JOB",
    "POD",
    "SECRET",
    "SERVICE",
    "Cluster",
    "Conflict",
    "Kind",
    "Kube",
    "NoSuchKind",
    "Object",
]
