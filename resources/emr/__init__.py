"""EMR on EKS. The tables name each handler, so that importing this package loads none."""

RESOURCES: dict[str, str] = {
    "emrcontainers_job_run": "resources.emr.job_run:SparkRunResource",
    "emrcontainers_job_template": "resources.emr.job_template:TemplateResource",
    "emrcontainers_managed_endpoint": "resources.emr.managed_endpoint:EndpointResource",
    "emrcontainers_virtual_cluster": "resources.emr.virtual_cluster:ClusterResource",
}
DATA_SOURCES: dict[str, str] = {
    "emrcontainers_virtual_cluster": "resources.emr.cluster_lookup:ClusterLookup",
}
ACTIONS: dict[str, str] = {"emrcontainers_start_job_run": "resources.emr.start:StartSparkRun"}
