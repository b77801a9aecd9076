"""Reads from one Pod's status how it has ended, or why it has not started. These functions make no requests."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from resources.clients.kube import Object, describe_reason, find_condition
from resources.common.log_text import clean_log

INDEX = "batch.kubernetes.io/job-completion-index"
"""Both an annotation and a label."""
OOM = "OOMKilled"
NEVER_RAN = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")
"""With any other reason, a container's termination message is its own output."""

_SIGNALLED = (137, 143)
_NO_PROGRAM = (
    r'exec: "([^"]+)": (?:executable file not found|stat .*no such file)',  # runc
    r"executable file `([^`]+)` not found",  # crun
)


class Crash(NamedTuple):
    """A container that has failed."""

    container: str = ""
    cause: str = ""
    output: str = ""
    """Its termination message. It must stay out of `cause`, which plans print."""
    missing_program: str = ""
    stopped: bool = False
    """Whether it only ended on the SIGTERM or SIGKILL that stops a Pod."""
    finished_at: str = ""


def containers(pod: Object) -> Iterator[Object]:
    """Yield the status of each container."""
    for key in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(key) or ()


def index(pod: Object) -> int | None:
    text = pod["metadata"].get("annotations", {}).get(INDEX, "")
    return int(text) if text.isdecimal() else None


def phase(pod: Object) -> str:
    return str(pod.get("status", {}).get("phase", ""))


def is_deleted(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def has_run(pod: Object) -> bool:
    """Return whether the Pod may have a log."""
    return phase(pod) != "Pending" or bool(crash(pod))


def crash(pod: Object, main: str = "") -> Crash | None:
    """Return the container that best explains a failure, of those that have failed and are down.

    That is `main` if it is one of them. Sidecars come last, since they are killed when the others have ended.
    """
    sidecars, found = _sidecars(pod), []
    for container in containers(pod):
        state = container.get("state", {})
        end = state.get("terminated") or ("waiting" in state and container.get("lastState", {}).get("terminated"))
        if end and (end.get("exitCode") or end.get("reason") == OOM):
            found.append(_describe_end(pod, container["name"], end))
    return min(found, key=lambda it: (it.container in sidecars, it.stopped, it.container != main), default=None)


def oom_kill(pod: Object, *, restarted: bool = False) -> Crash | None:
    """Return a container, other than a sidecar, in which the kernel killed a process for lack of memory.

    With cgroup v1 the other processes go on, so the container may still exit with 0. One that has been restarted
    since counts only with `restarted`.
    """
    for container in containers(pod):
        for key in ("state", "lastState") if restarted else ("state",):
            end = container.get(key, {}).get("terminated", {})
            if end.get("reason") == OOM and container["name"] not in _sidecars(pod):
                return _describe_end(pod, container["name"], end)
    return None


def disruption(pod: Object) -> str:
    """Say why Kubernetes has evicted or preempted the Pod, or return an empty string."""
    condition = find_condition(pod.get("status") or {}, "DisruptionTarget", "True")
    if not condition or not (is_deleted(pod) or phase(pod) == "Failed"):  # it may have been called off
        return ""
    verb = "preempted" if condition.get("reason", "").startswith("Preemption") else "evicted"
    return f"Pod {pod['metadata']['name']} was {verb}: {describe_reason(condition).rstrip('.')}"


def describe_state(state: Object) -> str:
    """Return the reason and the message of a container's state, without the runtime's details of a missing program."""
    if program := _missing_program(state):
        return f"{state.get('reason')}: its image has no program {program!r}"
    return describe_reason(state)


def _missing_program(state: Object) -> str:
    found = (re.search(pattern, state.get("message", "")) for pattern in _NO_PROGRAM)
    return next((each[1][:200] for each in found if each), "")


def _describe_end(pod: Object, name: str, end: Object) -> Crash:
    code, reason, lead = end.get("exitCode", 0), end.get("reason"), f"container {name} of Pod {pod['metadata']['name']}"
    found = Crash(name, stopped=code in _SIGNALLED and reason != OOM, finished_at=end.get("finishedAt") or "")
    if reason in NEVER_RAN and (program := _missing_program(end)):
        return found._replace(
            cause=f"{lead} cannot start: its image has no program {program!r}", missing_program=program
        )
    if reason in NEVER_RAN:
        return found._replace(cause=f"{lead} exited with code {code} ({describe_reason(end)})")
    ending = f"exited with code {code}" if code else "ran out of memory, and a process in it was killed"
    cause = f"{lead} {ending}{f' ({reason})' if reason else ''}"
    return found._replace(cause=cause, output=clean_log(end.get("message", "")))


def _sidecars(pod: Object) -> set[str]:
    return {
        each["name"] for each in pod.get("spec", {}).get("initContainers", ()) if each.get("restartPolicy") == "Always"
    }
