"""Implements the cluster and list_clusters data sources."""

import re
from typing import Any, TypedDict

from resources.clients import Clients
from resources.clients.pcluster import Json, Pcluster, RefusedError
from resources.parallelcluster.arguments import CLUSTER_NAME, RegionalModel
from resources.parallelcluster.cluster.model import RemoteCluster
from resources.parallelcluster.go_format import descending, go_time, log_stream, stack_event, strings
from resources.parallelcluster.logs import LogStreamsModel
from tfplugin import Context, DataSource, ProviderError, arg, each, matches, output


class SchedulerMetadata(TypedDict):
    name: str
    version: str


class Scheduler(TypedDict):
    type: str
    metadata: SchedulerMetadata


class LoginPool(TypedDict):
    poolName: str
    status: str
    address: str
    scheme: str
    healthyNodes: int
    unhealthyNodes: int


class _ClusterFields(TypedDict):
    clusterName: str
    clusterStatus: str
    region: str
    version: str
    cloudformationStackArn: str
    scheduler: Scheduler


class ClusterSummary(_ClusterFields):
    cloudformationStackStatus: str


class ClusterDetails(_ClusterFields):
    cloudFormationStackStatus: str
    clusterConfiguration: str
    computeFleetStatus: str
    creationTime: str
    lastUpdatedTime: str
    headNode: dict[str, str]
    loginNodes: list[LoginPool]
    failures: list[dict[str, str]]
    tags: list[dict[str, str]]


def expand_filters(filters: list[dict[str, str]]) -> list[str]:
    """Expand filters such as `{ Name = "node-type", Values = "HeadNode" }` or `{ node-type = "HeadNode" }`."""
    expanded = []
    for given in filters:
        entry = {key.lower(): value for key, value in given.items()}
        pairs = [(entry["name"], entry["values"])] if entry.keys() == {"name", "values"} else entry.items()
        for name, values in pairs:
            if name.lower() not in ("private-dns-name", "node-type") or not re.fullmatch(r"[\w.,-]+", values, re.ASCII):
                raise ProviderError(
                    f"{name[:80]!r} = {values[:80]!r} is not a filter.",
                    'Write { Name = "private-dns-name", Values = "ip-10-0-0-1" } or { Name = "node-type", '
                    'Values = "HeadNode" }.',
                    code="invalid_filter",
                )
            expanded.append(f"Name={name.lower()},Values={values}")
    return expanded


class ClusterDataSourceModel(LogStreamsModel):
    """A cluster, with its log streams and stack events."""

    cluster_name: str = arg("The cluster's name.", validator=CLUSTER_NAME)
    filters: list[dict[str, str]] | None = arg(
        'Which log streams to list: `{ Name = "private-dns-name", Values = "ip-10-0-0-1" }`, or '
        '`{ Name = "node-type", Values = "HeadNode" }`.',
        default=None,
        validator=expand_filters,
    )
    cluster: ClusterDetails = output(
        "The cluster, as the API's `DescribeCluster` gives it. `clusterConfiguration` holds the YAML."
    )
    log_streams: list[dict[str, str]] = output("Its CloudWatch log streams; empty if logging is off.")
    stack_events: list[dict[str, str]] = output("Its stack's events, newest first.")


class ClusterDataSource(DataSource[ClusterDataSourceModel, Clients]):
    def read(self, ctx: Context[ClusterDataSourceModel], state: ClusterDataSourceModel) -> None:
        api = Pcluster(self.api, ctx, state.region)
        remote = RemoteCluster(api, state.cluster_name)
        found = remote.describe()
        state.cluster = _flatten_details(found, remote.configuration(found))
        try:
            filters = expand_filters(state.filters or [])
            pages = api.pages("list-cluster-log-streams", "logStreams", **remote.name_parameter, filters=filters)
            streams = state.limited(ctx, pages)
        except RefusedError as refusal:
            if "logging is not enabled" not in refusal.message:
                raise
            streams = []
        state.log_streams = [log_stream(stream) for stream in streams]
        state.stack_events = [
            stack_event(e) for e in api.pages("get-cluster-stack-events", "events", **remote.name_parameter)
        ]


def _flatten_details(found: Json, configuration: str | None) -> Any:
    head, pools = found.get("headNode"), found.get("loginNodes")
    return found | {
        "clusterConfiguration": configuration,
        "creationTime": go_time(found.get("creationTime")),
        "lastUpdatedTime": go_time(found.get("lastUpdatedTime")),
        "headNode": head and strings(head, ["launchTime"]),
        "loginNodes": [pools] if isinstance(pools, dict) else pools,  # one object before 3.11
        **{key: found.get(key) and [strings(item) for item in found[key]] for key in ("failures", "tags")},
    }


class ClusterListModel(RegionalModel):
    """The clusters of a region."""

    cluster_status: list[str] | None = arg(
        "List only clusters with one of these statuses, such as `CREATE_COMPLETE`.",
        default=None,
        validator=each(matches(r"[A-Za-z_]+", "a status such as CREATE_COMPLETE")),
    )
    clusters: list[ClusterSummary] = arg(
        "The clusters, as the API's `ListClusters` gives them, in descending order of name.",
        computed=True,
        settable=False,
    )


class ClusterListDataSource(DataSource[ClusterListModel, Clients]):
    def read(self, ctx: Context[ClusterListModel], state: ClusterListModel) -> None:
        statuses = sorted({status.upper() for status in state.cluster_status or []})
        found = Pcluster(self.api, ctx, state.region).pages("list-clusters", "clusters", clusterStatus=statuses)
        state.clusters = descending(found, "clusterName")
