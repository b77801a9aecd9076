"""Kueue's queues. The tables name each handler, so that importing this package loads none."""

RESOURCES: dict[str, str] = {
    "kueue_cluster_queue": "resources.kueue.cluster_queue:ClusterQueueResource",
    "kueue_local_queue": "resources.kueue.local_queue:LocalQueueResource",
    "kueue_resource_flavor": "resources.kueue.flavor:FlavorResource",
    "kueue_workload_priority_class": "resources.kueue.priority_class:PriorityClassResource",
}
DATA_SOURCES: dict[str, str] = {
    "kueue_cluster_queue": "resources.kueue.lookups:ClusterQueueLookup",
    "kueue_local_queue": "resources.kueue.lookups:LocalQueueLookup",
}
