"""The EMR on EKS types. Each table names its handlers as strings, so that importing this package imports none."""

RESOURCES: dict[str, str] = {
    "emrcontainers_job_run": "resources.emr.job_run:SparkRunResource",
    "emrcontainers_job_template": "resources.emr.job_template:TemplateResource",
    "emrcontainers_managed_endpoint": "resources.emr.managed_endpoint:EndpointResource",
    "emrcontainers_virtual_cluster": "resources.emr.virtual_cluster:VirtualClusterResource",
}
DATA_SOURCES: dict[str, str] = {
    "emrcontainers_virtual_cluster": "resources.emr.virtual_cluster_data_source:VirtualClusterDataSource",
}
ACTIONS: dict[str, str] = {"emrcontainers_start_job_run": "resources.emr.start_action:StartSparkRunAction"}
