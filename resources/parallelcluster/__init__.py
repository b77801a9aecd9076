"""The AWS ParallelCluster types. The tables refer to handlers by name, so that importing this package loads none."""

RESOURCES = {
    "cluster": "resources.parallelcluster.cluster.resource:ClusterResource",
    "compute_fleet_status": "resources.parallelcluster.fleet.resource:FleetStatusResource",
    "image": "resources.parallelcluster.image.resource:ImageResource",
}
DATA_SOURCES = {
    "cluster": "resources.parallelcluster.cluster.data_sources:ClusterDataSource",
    "compute_fleet_status": "resources.parallelcluster.fleet.resource:FleetStatusDataSource",
    "image": "resources.parallelcluster.image.data_sources:ImageDataSource",
    "list_clusters": "resources.parallelcluster.cluster.data_sources:ClusterListDataSource",
    "list_images": "resources.parallelcluster.image.data_sources:ImageListDataSource",
    "list_official_images": "resources.parallelcluster.image.data_sources:OfficialImageListDataSource",
}
ACTIONS = {
    "start_compute_fleet": "resources.parallelcluster.fleet.actions:StartFleetAction",
    "stop_compute_fleet": "resources.parallelcluster.fleet.actions:StopFleetAction",
}
