"""The Kueue types. Each table names its handlers as strings, so that importing this package imports none."""

RESOURCES: dict[str, str] = {
    "kueue_cluster_queue": "resources.kueue.cluster_queue:ClusterQueueResource",
    "kueue_cohort": "resources.kueue.cohort:CohortResource",
    "kueue_local_queue": "resources.kueue.local_queue:LocalQueueResource",
    "kueue_resource_flavor": "resources.kueue.flavor:FlavorResource",
    "kueue_workload_priority_class": "resources.kueue.priority_class:PriorityClassResource",
}
DATA_SOURCES: dict[str, str] = {
    "kueue_cluster_queue": "resources.kueue.data_sources:ClusterQueueDataSource",
    "kueue_local_queue": "resources.kueue.data_sources:LocalQueueDataSource",
}
