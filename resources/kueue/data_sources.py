"""The data sources for cluster queues and local queues, which report a queue's quota and its usage."""

from typing import TypedDict

from resources.clients import Clients
from resources.clients.kube import CLUSTER_QUEUE, LOCAL_QUEUE, Cluster, Kube, Object
from resources.common.kube.names import dns_label, dns_subdomain
from resources.kueue import versions
from resources.kueue.base import read_active
from tfplugin import ApiError, Context, DataSource, Model, arg, output


class QuotaUsage(TypedDict):
    flavor: str
    resource: str
    nominal_quota: str | None
    borrowing_limit: str | None
    lending_limit: str | None
    reserved: str
    used: str
    borrowed: str | None


class QueueData(Model):
    name: str = arg("The queue's name.", validator=dns_subdomain)
    id: str = output("Its name.")
    uid: str = output("The identifier that the cluster gave it.")
    labels: dict[str, str] = output("All of its labels.")
    annotations: dict[str, str] = output("All of its annotations.")
    active: bool | None = output("Whether it can admit Workloads. Null until Kueue has reported a status.")
    inactive_reason: str | None = output("Why it is not `active`. Otherwise null.")
    stop_policy: str = output("Whether it is stopped: `None`, `Hold` or `HoldAndDrain`.")
    pending_workloads: int = output("How many Workloads wait for quota.")
    reserving_workloads: int = output("How many Workloads hold quota, admitted or not.")
    admitted_workloads: int = output("How many Workloads are admitted and have not finished.")
    quotas: list[QuotaUsage] = output(
        "One entry for each `flavor` and `resource`, with quantities. `nominal_quota`, `borrowing_limit` and "
        "`lending_limit` are the cluster queue's. `reserved` is what this queue's Workloads hold, and `used` is the "
        "part that admitted ones hold. `borrowed` is what a cluster queue has borrowed."
    )


class ClusterQueueData(QueueData):
    """A cluster queue's quota, and how much of it is in use."""

    cohort_name: str | None = output("Its cohort.")


class LocalQueueData(QueueData, docs={"id": "Its namespace and name, as `NAMESPACE/NAME`."}):
    """A local queue's use of its cluster queue's quota. The quota is null if you may not read the cluster queue."""

    namespace: str = arg("Its namespace.", default="default", validator=dns_label)
    cluster_queue: str | None = output("The cluster queue whose quota it uses.")


class ClusterQueueDataSource(DataSource[ClusterQueueData, Clients]):
    def read(self, ctx: Context[ClusterQueueData], state: ClusterQueueData) -> None:
        live = Kube(self.api.get(Cluster), ctx).get(CLUSTER_QUEUE, None, state.name)
        state.id, state.cohort_name = state.name, versions.spec_of(live).get("cohortName")
        _describe(state, live, live)


class LocalQueueDataSource(DataSource[LocalQueueData, Clients]):
    def read(self, ctx: Context[LocalQueueData], state: LocalQueueData) -> None:
        kube = Kube(self.api.get(Cluster), ctx)
        live = kube.get(LOCAL_QUEUE, state.namespace, state.name)
        state.id, state.cluster_queue = f"{state.namespace}/{state.name}", versions.spec_of(live).get("clusterQueue")
        try:
            pool = kube.find(CLUSTER_QUEUE, None, state.cluster_queue) if state.cluster_queue else None
        except ApiError as error:
            if error.status != 403:
                raise
            pool = None
        _describe(state, live, pool or {})


def _describe(state: QueueData, live: Object, pool: Object) -> None:
    meta, status = live["metadata"], live.get("status") or {}
    state.uid, state.labels, state.annotations = meta["uid"], meta.get("labels", {}), meta.get("annotations", {})
    state.stop_policy = versions.spec_of(live).get("stopPolicy", "None")
    read_active(state, live)
    for word in ("pending", "reserving", "admitted"):
        setattr(state, f"{word}_workloads", status.get(f"{word}Workloads", 0))
    groups = versions.spec_of(pool).get("resourceGroups") or ()
    limits = _by_pair([flavor for group in groups for flavor in group["flavors"]])
    reserved, used = _by_pair(status.get("flavorsReservation") or []), _by_pair(versions.usage_of(status))
    state.quotas = [
        QuotaUsage(
            flavor=pair[0],
            resource=pair[1],
            nominal_quota=limits.get(pair, {}).get("nominalQuota"),
            borrowing_limit=limits.get(pair, {}).get("borrowingLimit"),
            lending_limit=limits.get(pair, {}).get("lendingLimit"),
            reserved=reserved.get(pair, {}).get("total", "0"),
            used=used.get(pair, {}).get("total", "0"),
            borrowed=reserved.get(pair, {}).get("borrowed", "0") if live is pool else None,
        )
        for pair in limits | reserved | used
    ]


def _by_pair(flavors: list[Object]) -> dict[tuple[str, str], dict[str, str]]:
    """Index quotas by flavor and resource, with each quantity as a string."""
    return {
        (flavor["name"], each["name"]): {key: str(value) for key, value in each.items()}
        for flavor in flavors
        for each in flavor.get("resources") or ()
    }
