"""Lists the API server's default values, so that writing a default and omitting it compare as equal.

A table maps the key of an object ("" at the top) to its fields' defaults. A cluster may have more
defaults than these: a refresh that finds a difference asks the server before it reports one.
"""

from collections.abc import Mapping
from typing import Any

Defaults = Mapping[str, Mapping[str, Any]]

CRD: Defaults = {
    "ports": {"protocol": "TCP"},
    "grpc": {"service": ""},
    "fileKeyRef": {"optional": False},
    "azureDisk": {"fsType": "ext4", "readOnly": False},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"},
    "scaleIO": {"fsType": "xfs", "storageMode": "ThinProvisioned"},
}
RAY_CLUSTER: Defaults = {
    **CRD,
    "workerGroupSpecs": {"replicas": 0, "minReplicas": 0, "maxReplicas": 2147483647, "numOfHosts": 1},
}
RAY_JOB: Defaults = {
    **RAY_CLUSTER,
    "": {"submissionMode": "K8sJobMode", "backoffLimit": 0, "ttlSecondsAfterFinished": 0},
    "condition": {"ttlSeconds": 0},
}

_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_PROBE = {"initialDelaySeconds": 0, "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1}
POD: Defaults = {
    **CRD,
    "": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE | {"failureThreshold": 3}),
    **dict.fromkeys(("configMap", "downwardAPI", "projected", "secret"), {"defaultMode": 0o644}),  # noqa: RUF024
    "ports": {"protocol": "TCP", "hostPort": 0},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "spec": {"volumeMode": "Filesystem"},
}

_OMITTED_IF_EMPTY = ("metadata", "resources", "limits", "requests", "nodeSelector")
_POD_OMITTED_IF_FALSE = ("hostIPC", "hostNetwork", "hostPID", "readOnly", "stdin", "stdinOnce", "tty")
_FREE_FORM_MAPS = (
    *("annotations", "clusterSelector", "headServiceAnnotations", "labels", "limits", "matchLabels", "metadata"),
    *("nodeSelector", "options", "overhead", "rayStartParams", "requests", "userAnnotations", "volumeAttributes"),
)


def without(defaults: Defaults, value: Any, parent: str = "") -> Any:
    """Return the value without the fields that are set to their defaults."""
    if isinstance(value, list):
        return [without(defaults, item, parent) for item in value]
    if not isinstance(value, dict) or parent in _FREE_FORM_MAPS:
        return value
    fields = {key: without(defaults, item, key) for key, item in value.items()}
    implied = dict(defaults.get(parent, {}))
    if defaults is POD:
        implied |= _implied_in_pod(parent, fields)
        if alias := fields.pop("serviceAccount", None):  # the server keeps both spellings
            fields.setdefault("serviceAccountName", alias)
    return {
        key: item
        for key, item in fields.items()
        if item != []
        and not (item == {} and key in _OMITTED_IF_EMPTY)
        and not (item == "" and key == "name")
        and not (key in implied and item == implied[key] and type(item) is type(implied[key]))
    }


def _implied_in_pod(parent: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return a Pod's further defaults. It drops most empty strings and false, but an empty storage class is a value."""
    implied: dict[str, Any] = dict.fromkeys(_POD_OMITTED_IF_FALSE, False)
    implied |= {key: "" for key, item in fields.items() if item == "" and key != "storageClassName"}
    if parent in ("containers", "initContainers") and "imagePullPolicy" not in implied:
        name, pinned, _ = str(fields.get("image", "")).rpartition("/")[2].partition("@")
        floating = name.endswith(":latest") or (":" not in name and not pinned)
        implied["imagePullPolicy"] = "Always" if floating else "IfNotPresent"
    return implied
