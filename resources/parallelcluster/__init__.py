"""AWS ParallelCluster. The tables name each handler, so that importing this package loads none."""

RESOURCES = {
    "cluster": "resources.parallelcluster.cluster:ClusterResource",
    "compute_fleet_status": "resources.parallelcluster.fleet_status:FleetResource",
    "image": "resources.parallelcluster.image:ImageResource",
}
DATA_SOURCES = {
    "cluster": "resources.parallelcluster.cluster_data:ClusterLookup",
    "compute_fleet_status": "resources.parallelcluster.fleet_status:FleetLookup",
    "image": "resources.parallelcluster.image_data:ImageLookup",
    "list_clusters": "resources.parallelcluster.cluster_data:ClusterListLookup",
    "list_images": "resources.parallelcluster.image_data:ImageListLookup",
    "list_official_images": "resources.parallelcluster.image_data:OfficialImageListLookup",
}
ACTIONS = {
    "start_compute_fleet": "resources.parallelcluster.fleet_actions:StartFleet",
    "stop_compute_fleet": "resources.parallelcluster.fleet_actions:StopFleet",
}
