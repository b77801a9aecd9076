"""The statuses that a kubelet and the Ray operator write. tests/node compares them with the real ones."""

import datetime
from typing import NamedTuple


class Outcome(NamedTuple):
    """What becomes of a pod, a RayJob or a RayCluster."""

    exit_code: int | None = 0
    """None: it is ready, and keeps running. A container that exits is restarted if its pod's restartPolicy says so."""
    log: str | dict = ""
    """For every container, or by container name."""
    waiting: str = ""
    """It stays pending for this reason: `Unschedulable`, or a container's, such as `ImagePullBackOff`."""
    message: str = ""
    """Why it waits, or the reason for a container's exit, such as `OOMKilled`, or a RayJob's message."""
    container: str = ""
    """The one container, perhaps an init container, that exits or waits like this. The others succeed."""
    termination_message: str = ""
    ignores_sigterm: bool = False
    """If it is stopped while it runs, it lasts for the pod's grace period and is then killed."""


def now():
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def unschedulable(message):
    return {
        "phase": "Pending",
        "conditions": [_condition("PodScheduled", False, "Unschedulable") | {"message": message}],
    }


def is_restarted(pod, outcome):
    policy = pod["spec"].get("restartPolicy", "Always")
    in_init = any(each["name"] == outcome.container for each in pod["spec"].get("initContainers", ()))
    if outcome.waiting or outcome.exit_code is None:
        return False
    return policy != "Never" if outcome.exit_code else policy == "Always" and not in_init


def pod_status(pod, outcome, started_at, restarts=0, *, stopped=False):
    """With `stopped`, the pod has been deleted or is past its deadline, and its containers have ended."""
    spec, initialized, inits = pod["spec"], outcome.waiting not in ("ContainerCreating", "PodInitializing"), []
    has_sandbox, again = initialized, is_restarted(pod, outcome)
    blocked = {"waiting": {"reason": "PodInitializing" if spec.get("initContainers") else "ContainerCreating"}}
    own = {"waiting": {"reason": outcome.waiting, "message": outcome.message}} if outcome.waiting else _state(outcome)
    finishes = not (outcome.waiting or outcome.exit_code is None or again)

    def status(container, state, *, done=False):
        looping = again and state is own
        last = own if looping else {}
        state = {"waiting": {"reason": "CrashLoopBackOff"}} if looping else state
        if stopped and "terminated" not in state:
            killed = _state(Outcome(137 if outcome.ignores_sigterm else 143))
            state = last or (killed if "running" in state else _state(Outcome(137, message="ContainerStatusUnknown")))
        return {
            **{key: container[key] for key in ("name", "image")},
            "imageID": "",
            "ready": done or "running" in state,
            "started": "running" in state,
            "restartCount": restarts if looping else 0,
            "state": state,
            "lastState": last,
        }

    for container in spec.get("initContainers", ()):
        if not initialized:
            inits.append(status(container, blocked))
        elif container["name"] == outcome.container:
            initialized = outcome.exit_code == 0 and not outcome.waiting
            inits.append(status(container, own, done=initialized) | {"ready": initialized})
        elif container.get("restartPolicy") == "Always":  # a sidecar, which is stopped when the others have ended
            inits.append(status(container, _state(Outcome(143 if finishes else None))))
        else:
            inits.append(status(container, _state(Outcome(0)), done=True))
    others = _state(Outcome(0 if finishes else None))
    containers = [
        status(each, blocked if not initialized else own if outcome.container in ("", each["name"]) else others)
        for each in spec["containers"]
    ]
    if finishes or stopped:
        failed = outcome.exit_code != 0 or outcome.waiting
        phase = "Failed" if failed else "Succeeded"
    else:
        phase = "Running" if initialized and not outcome.waiting else "Pending"
    ended, ready = phase in ("Succeeded", "Failed"), all(each["ready"] for each in containers)
    unready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase, "ContainersNotReady")
    unready = "ContainersNotReady" if outcome.waiting else unready
    initialized = initialized or not inits
    why = "PodCompleted" if phase == "Succeeded" else None if initialized else "ContainersNotInitialized"
    conditions = [
        *(each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == "DisruptionTarget"),
        _condition("PodReadyToStartContainers", has_sandbox and not ended),
        _condition("Initialized", initialized, why),
        *(_condition(each, ready, None if ready else unready) for each in ("Ready", "ContainersReady")),
        _condition("PodScheduled", True),
    ]
    return {
        "phase": phase,
        "startTime": started_at,
        "conditions": conditions,
        "initContainerStatuses": inits,
        "containerStatuses": containers,
    }


def ray_status(item, outcome):
    """None removes a field."""
    suspended = item["spec"].get("suspend")
    if item["kind"] == "RayCluster":  # one whose containers keep failing is never called failed, only not ready
        ready = not (suspended or outcome.waiting or outcome.exit_code)
        conditions = [_condition(each, ready, "Sandbox") for each in ("HeadPodReady", "RayClusterProvisioned")]
        return {
            "state": "suspended" if suspended else "ready" if ready else None,
            "conditions": [each | {"message": outcome.message} for each in conditions],
        }
    if suspended:
        return {"jobDeploymentStatus": "Suspended", "jobStatus": None, "rayClusterName": None, "jobId": None}
    name = item["metadata"]["name"]
    cluster = item["spec"].get("clusterSelector", {}).get("ray.io/cluster", f"{name}-bcdfg")
    common = {"jobId": f"{name}-hjklm", "rayClusterName": cluster, "startTime": now(), "message": outcome.message}
    if outcome.waiting:
        return common | {"jobDeploymentStatus": "Initializing"}
    if outcome.exit_code is None:
        return common | {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}
    if outcome.exit_code:
        return common | {
            "jobDeploymentStatus": "Failed",
            "jobStatus": "FAILED",
            "reason": "AppFailed",
            "endTime": now(),
        }
    return common | {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "endTime": now()}


def _state(outcome):
    if outcome.exit_code is None:
        return {"running": {"startedAt": now()}}
    reason = outcome.message or ("Error" if outcome.exit_code else "Completed")
    end = {"exitCode": outcome.exit_code, "reason": reason, "message": outcome.termination_message}
    return {"terminated": end | {"startedAt": now(), "finishedAt": now()}}


def _condition(kind, holds, reason=None):
    return {"type": kind, "status": str(bool(holds)), "lastTransitionTime": now()} | (
        {"reason": reason} if reason else {}
    )
