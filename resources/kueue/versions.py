"""Converts between Kueue's v1beta2, which the models follow, and v1beta1."""

from resources.clients.kube import Object

_STOP = "MayStopSearch"
_OLD_STOPS = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}


def is_old(body: Object) -> bool:
    return str(body["apiVersion"]).endswith("/v1beta1")


def spec_of(live: Object) -> Object:
    """Return a queue's spec in the form of v1beta2."""
    spec = dict(live.get("spec") or {})
    if "cohort" in spec:
        spec["cohortName"] = spec.pop("cohort")
    if names := spec.pop("admissionChecks", None):
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": name} for name in names]}
    if choices := spec.get("flavorFungibility"):
        spec["flavorFungibility"] = {key: _STOP if it == _OLD_STOPS.get(key) else it for key, it in choices.items()}
    return spec


def for_api_version(body: Object) -> Object:
    """Convert a body's spec from v1beta2 to the body's own `apiVersion`."""
    if not is_old(body):
        return body
    spec = dict(body["spec"])
    if "cohortName" in spec:
        spec["cohort"] = spec.pop("cohortName")
    if choices := spec.get("flavorFungibility"):
        spec["flavorFungibility"] = {key: _OLD_STOPS[key] if it == _STOP else it for key, it in choices.items()}
    return body | {"spec": spec}


def usage_of(status: Object) -> list[Object]:
    """Return a queue's usage. In v1beta1, a local queue has it under another key."""
    return status.get("flavorsUsage") or status.get("flavorUsage") or []
