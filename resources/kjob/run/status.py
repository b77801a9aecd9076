"""How a run is doing, from its root object and its Pods. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from resources.clients.kube import Object
from resources.common.runs.model import Phase

PHASES: dict[str, Phase] = {"Succeeded": "succeeded", "Failed": "failed", "Ready": "ready", "Stopping": "stopping"}
"""Every other status is live."""

_FINAL = ("InvalidImageName", "ErrImageNeverPull")
_BLOCKED = (*_FINAL, "ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError")


class Blockage(NamedTuple):
    pod: str
    container: str
    cause: str
    final: bool
    """No amount of waiting helps."""


class Status(NamedTuple):
    word: str
    reason: str = ""


def of(root: Object, cancelled: bool) -> Status:
    """Work that exits cleanly because it was `cancelled` has not succeeded."""
    judge = {"Pod": _pod, "Job": _job, "RayJob": _ray_job, "RayCluster": _ray_cluster}[root["kind"]]
    found = judge(root.get("status") or {})
    if root["metadata"].get("deletionTimestamp") and (cancelled or found.word not in ("Succeeded", "Failed")):
        return Status("Stopping")
    if found.word == "Pending" and (root["spec"].get("suspend") or root["spec"].get("schedulingGates")):
        return Status("Suspended", "it is suspended, as it is until its queue admits it")
    return found


def _pod(status: Object) -> Status:
    if (phase := status.get("phase")) in ("Succeeded", "Failed"):
        return Status(phase, _why(status))
    return Status("Ready" if _condition(status, "Ready") else "Running" if phase == "Running" else "Pending")


def _job(status: Object) -> Status:
    if failed := _condition(status, "Failed"):
        return Status("Failed", _why(failed))
    return Status("Succeeded" if _condition(status, "Complete") else "Running" if status.get("ready") else "Pending")


def _ray_job(status: Object) -> Status:
    deployment, job = status.get("jobDeploymentStatus"), status.get("jobStatus")
    if deployment in ("Failed", "ValidationFailed") or (deployment == "Complete" and job in ("FAILED", "STOPPED")):
        return Status("Failed", _why(status) or f"the Ray job is {job or deployment}")
    if deployment is None:
        return Status("Pending", "the Ray operator has not taken it up")
    return Status({"Complete": "Succeeded", "Running": "Running"}.get(deployment, "Pending"), _why(status))


def _ray_cluster(status: Object) -> Status:
    if status.get("state") == "failed":
        return Status("Failed", _why(status))
    provisioned = _condition(status, "RayClusterProvisioned") and _condition(status, "HeadPodReady")
    if status.get("state") == "ready" or provisioned:
        return Status("Ready")
    return Status("Pending", _why(status) or _why(_condition(status, "ReplicaFailure")))


def _condition(status: Object, kind: str) -> Object:
    return next((c for c in status.get("conditions") or () if (c.get("type"), c.get("status")) == (kind, "True")), {})


def _why(holder: Object) -> str:
    return ": ".join(" ".join(str(holder[key]).split())[:1000] for key in ("reason", "message") if holder.get(key))


def _containers(pod: Object) -> Iterator[Object]:
    for key in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(key) or ()


def crash(pod: Object) -> tuple[str, str] | None:
    """The first container that failed and is not running again, and a clause about it."""
    for container in _containers(pod):
        state = container.get("state", {})
        end = state.get("terminated") or ("waiting" in state and container.get("lastState", {}).get("terminated"))
        if end and end.get("exitCode"):
            name, why = container["name"], f" ({_why(end)})" if _why(end) else ""
            return name, f"container {name} of Pod {pod['metadata']['name']} exited with code {end['exitCode']}{why}"
    return None


def obstacle(pods: list[Object]) -> str:
    """What keeps a Pod from starting."""
    for pod in pods:
        conditions = pod.get("status", {}).get("conditions") or ()
        unscheduled = [c for c in conditions if (c.get("type"), c.get("status")) == ("PodScheduled", "False")]
        for holder in (*unscheduled, *(each.get("state", {}).get("waiting", {}) for each in _containers(pod))):
            if holder.get("reason") not in (None, "PodInitializing"):
                return f"Pod {pod['metadata']['name']} waits: {_why(holder)}"
    return ""


def blockages(pods: list[Object]) -> dict[str, Blockage]:
    """Each of the template's containers that cannot start, by a key that outlasts its Pod.

    One that has started in another Pod is left out: the fault is then a node's or a passing one, and
    no reason to end the work of the rest.
    """
    found, sound = {}, set()
    for pod in pods:
        meta = pod["metadata"]
        for container in _containers(pod):
            name, state = container["name"], container.get("state", {})
            key, waiting = f"{meta.get('labels', {}).get('ray.io/group', '')}/{name}", state.get("waiting", {})
            lead = f"container {name} of Pod {meta['name']}"
            if waiting.get("reason") in _BLOCKED:
                cause = f"{lead} cannot start: {_why(waiting)}"
                found[key] = Blockage(meta["name"], name, cause, waiting["reason"] in _FINAL)
            elif _crash_loops(pod, container):
                cause = f"{lead} keeps exiting, and has been restarted {container['restartCount']} times"
                found[key] = Blockage(meta["name"], name, cause, final=False)
            elif state and not waiting:
                sound.add(key)
    return {key: each for key, each in found.items() if key not in sound}


def _crash_loops(pod: Object, container: Object) -> bool:
    """A Job counts restarts against its own limit. Nothing does so for other Pods."""
    unlimited = "job-name" not in pod["metadata"].get("labels", {})
    idle = "running" not in container.get("state", {})
    return unlimited and container.get("restartCount", 0) > 1 and not container.get("ready") and idle


def witness(pods: list[Object], failed: bool) -> Object | None:
    """The Pod whose log tells most: of those that ended as the run did, the last at the lowest index."""

    def fit(pod: Object) -> tuple[bool, bool, int, str]:
        meta, phase = pod["metadata"], pod.get("status", {}).get("phase")
        index = meta.get("annotations", {}).get("batch.kubernetes.io/job-completion-index", "")
        alike = phase == "Failed" or bool(crash(pod)) if failed else phase == "Succeeded"
        stopped = "deletionTimestamp" in meta  # by the Job, after another Pod failed
        return alike, not stopped, -int(index) if index.isdecimal() else 0, meta.get("creationTimestamp", "")

    return max(pods, key=fit, default=None)
