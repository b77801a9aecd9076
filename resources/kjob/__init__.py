"""The kjob resource types. The tables refer to handlers by name, so that importing this package loads none."""

RESOURCES: dict[str, str] = {
    "kjob_application_profile": "resources.kjob.profile:ProfileResource",
    "kjob_job_template": "resources.kjob.templates:JobTemplateResource",
    "kjob_pod_template": "resources.kjob.templates:PodTemplateResource",
    "kjob_ray_cluster_template": "resources.kjob.templates:RayClusterTemplateResource",
    "kjob_ray_job_template": "resources.kjob.templates:RayJobTemplateResource",
    "kjob_run": "resources.kjob.run.handler:KjobRunResource",
    "kjob_volume_bundle": "resources.kjob.volume_bundle:VolumeBundleResource",
}
DATA_SOURCES: dict[str, str] = {"kjob_application_profile": "resources.kjob.profile:ProfileDataSource"}
ACTIONS: dict[str, str] = {"kjob_start_run": "resources.kjob.run.action:KjobStartRunAction"}
