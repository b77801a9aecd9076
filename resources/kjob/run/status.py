"""Derives a run's status from its root object and its Pods. These functions make no requests."""

import re
from typing import NamedTuple

from resources.clients.kube import Object, describe_reason, find_condition
from resources.common.log_text import clean_log
from resources.common.runs.model import Phase
from resources.kjob.run.pods import NEVER_RAN, containers, crash, describe_state, disruption

PHASES: dict[str, Phase] = {"Succeeded": "succeeded", "Failed": "failed", "Ready": "ready", "Stopping": "stopping"}
"""Every other status is live."""

_PERMANENT = ("InvalidImageName", "ErrImageNeverPull")
_BLOCKED = (*_PERMANENT, "ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError")
_RAY_LOG = r",? last available logs[^:]*:\s*"
NO_OPERATOR = "the Ray operator has not started to reconcile it"


class Blocker(NamedTuple):
    """Something that keeps a run from starting. `pod` and `container` are empty if it affects the whole run."""

    pod: str
    container: str
    cause: str
    permanent: bool
    """Whether waiting cannot help."""
    hint: str = ""


class Status(NamedTuple):
    """The value of the `status` attribute, with the reason for it."""

    name: str
    reason: str = ""
    output: str = ""
    """What the status quotes of the job's log. It must stay out of `reason`, which plans print."""


def from_root(root: Object, cancelled: bool) -> Status:
    """Return the run's status. Work that exits cleanly because it was `cancelled` has not succeeded."""
    read = {"Pod": _pod, "Job": _job, "RayJob": _ray_job, "RayCluster": _ray_cluster}[root["kind"]]
    found = read(root.get("status") or {})
    if root["kind"] == "Pod" and disruption(root) and not cancelled:  # it will soon be gone, and its log with it
        return Status("Failed")
    if root["metadata"].get("deletionTimestamp") and (cancelled or found.name not in ("Succeeded", "Failed")):
        return Status("Stopping")
    if found.name == "Pending" and is_suspended(root):
        return Status("Suspended", "it is suspended, waiting for its queue to admit it")
    return found


def is_suspended(root: Object) -> bool:
    return bool(root["spec"].get("suspend") or root["spec"].get("schedulingGates"))


def is_missing_pods(job: Object) -> bool:
    """Return whether the Job has fewer Pods than it wants."""
    spec, job_status = job["spec"], job.get("status") or {}
    given_up = job_status.get("failed", 0) if "backoffLimitPerIndex" in spec else 0
    left = spec.get("completions", spec.get("parallelism", 1)) - job_status.get("succeeded", 0) - given_up
    return bool(job_status.get("active", 0) < min(spec.get("parallelism", 1), left))


def _pod(status: Object) -> Status:
    if (phase := status.get("phase")) in ("Succeeded", "Failed"):
        return Status(phase)
    return Status(
        "Ready" if find_condition(status, "Ready", "True") else "Running" if phase == "Running" else "Pending"
    )


def _job(status: Object) -> Status:
    if failed := find_condition(status, "Failed", "True"):
        return Status("Failed", describe_reason(failed))
    return Status(
        "Succeeded" if find_condition(status, "Complete", "True") else "Running" if status.get("ready") else "Pending"
    )


def _ray_job(status: Object) -> Status:
    deployment, job = status.get("jobDeploymentStatus"), status.get("jobStatus")
    message, *output = re.split(rf"{_RAY_LOG}|\n", clean_log(status.get("message") or ""), maxsplit=1)
    reason = describe_reason(status | {"message": message})
    if deployment in ("Failed", "ValidationFailed") or (deployment == "Complete" and job in ("FAILED", "STOPPED")):
        return Status("Failed", reason or f"the Ray job is {job or deployment}", "".join(output))
    if deployment is None:
        return Status("Pending", NO_OPERATOR)
    refused = describe_reason(find_condition(status.get("rayClusterStatus") or {}, "ReplicaFailure", "True"))
    return Status({"Complete": "Succeeded", "Running": "Running"}.get(deployment, "Pending"), reason or refused)


def _ray_cluster(status: Object) -> Status:
    if status.get("state") == "failed":
        return Status("Failed", describe_reason(status))
    provisioned = find_condition(status, "RayClusterProvisioned", "True") and find_condition(
        status, "HeadPodReady", "True"
    )
    if status.get("state") == "ready" or provisioned:
        return Status("Ready")
    if not status:
        return Status("Pending", NO_OPERATOR)
    return Status(
        "Pending", describe_reason(status) or describe_reason(find_condition(status, "ReplicaFailure", "True"))
    )


def split_stored_reason(reason: str) -> tuple[str, str]:
    """Return a stored `status_reason` without the job's output, and that output. Earlier releases joined them."""
    if found := re.search(_RAY_LOG, reason):
        return reason[: found.start()], reason[found.end() :]
    found = re.search(r"(exited with code -?\d+ \((\w+)): (.*)\)$", reason)
    if found and found[2] not in NEVER_RAN:
        return f"{reason[: found.end(1)]})", found[3]
    return reason, ""


def describe_pending(pods: list[Object]) -> str:
    """Describe what keeps one of these Pods from starting, or return an empty string."""
    for pod in pods:
        unscheduled = find_condition(pod.get("status", {}), "PodScheduled", "False")
        for state in (unscheduled, *(each.get("state", {}).get("waiting", {}) for each in containers(pod))):
            if state.get("reason") not in (None, "PodInitializing"):
                return f"Pod {pod['metadata']['name']} is waiting: {describe_state(state)}"
    return ""


def find_blockers(pods: list[Object]) -> dict[str, Blocker]:
    """Return a blocker for each of the template's containers that cannot start, by a key that outlasts its Pod.

    A container that has started in another Pod is left out. The fault is then temporary or limited to one node, which
    is no reason to cancel the other Pods' work.
    """
    found, started = {}, set()
    for pod in pods:
        meta = pod["metadata"]
        for container in containers(pod):
            name, state = container["name"], container.get("state", {})
            key, waiting = f"{meta.get('labels', {}).get('ray.io/group', '')}/{name}", state.get("waiting", {})
            lead = f"container {name} of Pod {meta['name']}"
            if waiting.get("reason") in _BLOCKED:
                cause = f"{lead} cannot start: {describe_state(waiting)}"
                found[key] = Blocker(meta["name"], name, cause, waiting["reason"] in _PERMANENT)
            elif _crash_loops(pod, container):
                cause = f"{lead} keeps exiting, and has been restarted {container['restartCount']} times"
                if (last := crash(pod, name)) and last.container == name:
                    cause = f"{last.cause}, and has been restarted {container['restartCount']} times"
                found[key] = Blocker(meta["name"], name, cause, permanent=False)
            elif state and not waiting:
                started.add(key)
    return {key: each for key, each in found.items() if key not in started}


def _crash_loops(pod: Object, container: Object) -> bool:
    """Return whether the container keeps restarting without a limit. A Job's Pods have its backoffLimit."""
    unlimited = "job-name" not in pod["metadata"].get("labels", {})
    idle = "running" not in container.get("state", {})
    return unlimited and container.get("restartCount", 0) > 1 and not container.get("ready") and idle
