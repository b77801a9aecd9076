"""The Kubernetes client. It works on plain dictionaries, and imports the kubernetes package at its first request."""

from resources.clients.kube.client import Kube, in_any_version
from resources.clients.kube.cluster import Cluster
from resources.clients.kube.errors import Conflict, NoSuchKind
from resources.clients.kube.kinds import (
    CLUSTER_QUEUE,
    CONFIG_MAP,
    EVENT,
    JOB,
    LOCAL_QUEUE,
    POD,
    PRIORITY_CLASS,
    RESOURCE_FLAVOR,
    SECRET,
    SERVICE,
    WORKLOAD,
    Kind,
    Object,
    condition,
    why,
)

__all__ = [
    "CLUSTER_QUEUE",
    "CONFIG_MAP",
    "EVENT",
    "JOB",
    "LOCAL_QUEUE",
    "POD",
    "PRIORITY_CLASS",
    "RESOURCE_FLAVOR",
    "SECRET",
    "SERVICE",
    "WORKLOAD",
    "Cluster",
    "Conflict",
    "Kind",
    "Kube",
    "NoSuchKind",
    "Object",
    "condition",
    "in_any_version",
    "why",
]
