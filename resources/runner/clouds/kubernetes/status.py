"""What a Job and its pods say about a machine."""

import re
from collections.abc import Iterable, Iterator

from resources.clients.kube import Object
from resources.runner.clouds import Marks, Phase, tables

_NO_SUCH_IMAGE = r"InvalidImageName|(ErrImagePull|ImagePullBackOff).*(: not found|manifest unknown)"


def marks_of(job: Object) -> Marks:
    metadata = job["metadata"]
    return Marks(metadata["uid"], metadata["creationTimestamp"], metadata.get("annotations", {}).get(tables.RECORD, ""))


def newest_last(pods: Iterable[Object]) -> list[Object]:
    return sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["status"]["phase"] != "Failed"))


def phase_of(job: Object, pods: list[Object]) -> tuple[Phase, str]:
    """With the cluster's reason. The newest pod is last."""
    status = pods[-1]["status"] if pods else {}
    reason = "; ".join(_reasons(status))
    if end := _condition(job.get("status", {}), "Complete", "Failed", "FailureTarget"):
        return "ended", "max_lifetime is over" if end.get("reason") == "DeadlineExceeded" else reason
    if status.get("phase") == "Succeeded" or (status.get("phase") == "Failed" and not job["spec"].get("backoffLimit")):
        return "ended", reason
    name = job["spec"]["template"]["spec"]["containers"][0]["name"]  # a webhook may add others to the pod, even first
    own: Object = next((each for each in status.get("containerStatuses", []) if each["name"] == name), {})
    if "terminated" in own.get("state", {}) and status.get("phase") != "Failed":
        return "remains", f"its container has ended, but another keeps the pod running: {reason}"
    if _condition(status, "Ready"):
        return "running", reason
    return "stopped" if re.search(_NO_SUCH_IMAGE, reason) else "starting", reason


def _condition(status: Object, *types: str) -> Object | None:
    held = (each for each in status.get("conditions", []) if each["type"] in types and each["status"] == "True")
    return next(held, None)


def _reasons(pod_status: Object) -> Iterator[str]:
    """Why a pod waits or has ended, in the cluster's words."""
    unscheduled = [each for each in pod_status.get("conditions", []) if each["type"] == "PodScheduled"]
    unfinished = [each for each in pod_status.get("initContainerStatuses", []) if not each.get("ready")]
    containers = [*unfinished, *pod_status.get("containerStatuses", [])]
    states = [state for each in containers for state in each.get("state", {}).values()]
    for each in (pod_status, *unscheduled, *states):
        code = f"exit code {each['exitCode']}" if "exitCode" in each else None
        if words := ": ".join(filter(None, (each.get("reason"), each.get("message"), code))):
            yield words
