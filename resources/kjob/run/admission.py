"""Decides whether Kueue can ever admit a pending Workload, from the messages of Kueue 0.15 to 0.19."""

import contextlib
import re
from fractions import Fraction

from resources.clients.kube import CLUSTER_QUEUE, LOCAL_QUEUE, Kube, Object, describe_reason, find_condition
from resources.common.kube import quantity
from tfplugin import ApiError, ProviderError

_NAME = r"([a-z0-9](?:[a-z0-9.-]*[a-z0-9])?)"
_QUEUE = rf"(Local|Cluster)Queue {_NAME} (doesn't exist|not found|is terminating or missing|is inactive|is stopped)"
_INVALID = (
    r"namespace doesn't match ClusterQueue selector|resource \S+ unavailable in ClusterQueue"
    r"|^resources validation failed|^resources didn't satisfy LimitRange|^failed to assign flavors"
)
_WRONG_FLAVOR = (
    rf"untolerated taint .*? in flavor {_NAME}",
    rf"flavor {_NAME} (?:doesn't match node affinity|not found)",
    rf'Flavor "{_NAME}" (?:does not support|supports only|does not contain the requested level)',
)
_OVER_MAXIMUM = rf"insufficient quota for \S+ in flavor {_NAME}, ([^,;]*maximum capacity \([^)]*\))"


def permanent_rejection(workload: Object) -> str:
    """Return Kueue's message if the Workload cannot be admitted however much quota becomes free, or an empty string."""
    waiting = find_condition(workload.get("status") or {}, "QuotaReserved", "False")
    message: str = waiting.get("message", "")
    if workload.get("spec", {}).get("active") is False:
        return ""
    if queue := re.fullmatch(_QUEUE, message):
        stopped = queue[3] == "is stopped" or (queue[1], queue[3]) == ("Local", "is inactive")
        return "" if stopped else message
    _, *parts = re.split(r"couldn't assign flavors to pod set (\S+): ", message)
    reasons = zip(parts[::2], parts[1::2], strict=True)
    pod_sets = {each.get("name"): each for each in workload.get("spec", {}).get("podSets") or ()}
    never = (
        waiting.get("reason") in ("Inadmissible", "Misconfigured")
        or re.search(_INVALID, message)
        or any(_fits_no_flavor(pod_sets.get(name, {}), text) for name, text in reasons)
    )
    return describe_reason({"message": message}) if never else ""


def confirm_rejection(kube: Kube, namespace: str, message: str) -> str:
    """Check a rejection that names a queue against that queue. Return the full cause, or "" to keep waiting.

    Kueue calls a cluster queue inactive both when it is broken and when it was stopped on purpose. And it leaves an
    outdated message on a Workload until that reaches the front of its queue.
    """
    if not (named := re.fullmatch(_QUEUE, message)):
        return message
    kind, scope = (LOCAL_QUEUE, namespace) if named[1] == "Local" else (CLUSTER_QUEUE, None)
    try:
        queue = kube.find(kind, scope, named[2])
    except ApiError as error:
        if error.status == 403 and named[3] != "is inactive":
            return message
        raise
    if queue is None or "deletionTimestamp" in queue["metadata"]:
        return message
    inactive = find_condition(queue.get("status") or {}, "Active", "False")
    stopped = (queue.get("spec") or {}).get("stopPolicy", "None") != "None"
    return (
        f"ClusterQueue {named[2]} is inactive: {describe_reason(inactive)}"
        if inactive and not (stopped or scope)
        else ""
    )


def _fits_no_flavor(pod_set: Object, reasons: str) -> bool:
    """Return whether Kueue's reasons rule out every flavor. A flavor that is only busy is worth waiting for."""
    ruled_out = {name for pattern in _WRONG_FLAVOR for name in re.findall(pattern, reasons)}
    ruled_out |= {name for name, amounts in re.findall(_OVER_MAXIMUM, reasons) if _too_large(pod_set, amounts)}
    return bool(ruled_out) and ruled_out >= set(re.findall(rf'[Ff]lavor "?{_NAME}', reasons))


def _too_large(pod_set: Object, amounts: str) -> bool:
    """Return whether even the Workload's smallest size exceeds the flavor's capacity.

    Kueue may admit as few as `minCount` Pods, as for an array, but its message gives the request of all of them.
    """
    if not pod_set.get("minCount"):
        return True
    with contextlib.suppress(ProviderError, ValueError):
        *others, wanted, most = (Fraction(quantity.parse(each)) for each in re.findall(r"\d[\w.]*", amounts))
        return bool(sum(others) + wanted * pod_set["minCount"] / pod_set["count"] > most)
    return False
