"""kjob on Kubernetes. The tables name each handler, so that importing this package loads none."""

RESOURCES: dict[str, str] = {
    "kjob_application_profile": "resources.kjob.profile:ProfileResource",
    "kjob_job_template": "resources.kjob.templates:JobTemplateResource",
    "kjob_pod_template": "resources.kjob.templates:PodTemplateResource",
    "kjob_ray_cluster_template": "resources.kjob.templates:RayClusterTemplateResource",
    "kjob_ray_job_template": "resources.kjob.templates:RayJobTemplateResource",
    "kjob_run": "resources.kjob.run.handler:KjobRunResource",
    "kjob_volume_bundle": "resources.kjob.volume_bundle:BundleResource",
}
DATA_SOURCES: dict[str, str] = {"kjob_application_profile": "resources.kjob.profile:ProfileLookup"}
ACTIONS: dict[str, str] = {"kjob_start_run": "resources.kjob.run.start:StartKjobRun"}
