"""Declares the Kubernetes kinds of kjob's profiles, templates and volume bundles."""

from resources.clients.kube import Kind

_KJOB = "kjobctl.x-k8s.io/v1alpha1"

APPLICATION_PROFILE = Kind(_KJOB, "ApplicationProfile", "applicationprofiles")
VOLUME_BUNDLE = Kind(_KJOB, "VolumeBundle", "volumebundles")
JOB_TEMPLATE = Kind(_KJOB, "JobTemplate", "jobtemplates")
RAY_JOB_TEMPLATE = Kind(_KJOB, "RayJobTemplate", "rayjobtemplates")
RAY_CLUSTER_TEMPLATE = Kind(_KJOB, "RayClusterTemplate", "rayclustertemplates")
POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates")
