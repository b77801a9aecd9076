"""Chooses, among a finished run's Pods, the one whose log to show and those that explain a failure.

These functions make no requests. In the mode Slurm, a Job's index is `position * nodes + node`, where the position is
that of an array's element. Only an element's first node runs the script.
"""

import contextlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

from resources.clients.kube import Object, describe_reason, find_condition
from resources.kjob.run import pods
from resources.kjob.run.flags import Flags
from resources.kjob.run.pods import Crash
from resources.kjob.run.slurm.allocation import Allocation
from tfplugin import ProviderError

MAX_LISTED = 30
_POD_GONE = "a Pod of it no longer exists, as after an eviction, a preemption or a node's drain"


class Diagnosis(NamedTuple):
    pod: Object | None = None
    """The Pod whose log to show."""
    crash: Crash = Crash()
    """What failed in that Pod, if anything did."""
    cause: str = ""


class Layout(NamedTuple):
    """How a run's work is spread over its Pods."""

    main: str = ""
    """The container that does the work, if it is not the first."""
    nodes: int = 1
    """How many Pods work together."""
    array: list[int] | None = None

    @classmethod
    def of(cls, run: Flags, root: Object) -> "Layout":
        if run.mode != "Slurm":
            return cls()
        main = next(iter(run.worker_container or ()), "")
        with contextlib.suppress(ProviderError):  # a stored script may no longer be accepted
            array, total = Allocation(run).array, root["spec"].get("completions", 1)
            return cls(main, max(1, total // len(array.indexes)), array.indexes) if array else cls(main, total)
        return cls(main)


def of_success(found: list[Object], layout: Layout) -> Diagnosis:
    """Show the newest successful Pod at the lowest index, unless its success hides an OOM kill.

    An attempt that failed and was repeated does not count, since the repetition has done all of its work.
    """
    ordered = sorted(found, key=lambda it: (pods.phase(it) == "Succeeded", -_index(it), _created(it)), reverse=True)
    done = {_index(each) for each in ordered if pods.phase(each) == "Succeeded"}
    counted = [it for it in ordered if pods.phase(it) == "Succeeded" or (layout.nodes > 1 and _index(it) not in done)]
    if not (killed := {_index(each): (each, it) for each in reversed(counted) if (it := pods.oom_kill(each))}):
        return Diagnosis(next(iter(ordered), None))
    pod, crash = killed[min(killed)]
    first = pod if layout.nodes == 1 else _first_node(pod, counted, layout)
    cause = "; ".join(filter(None, (crash.cause, _name_elements(killed, layout))))
    return Diagnosis(first, crash if first is pod else Crash(), cause)


def of_failure(
    found: list[Object], root: Object, layout: Layout, *, complete: bool = True, stranded: Collection[int] = ()
) -> Diagnosis:
    """`found` may include the last known state of deleted Pods. With `complete`, it has all that still exist.

    `stranded` are the indexes whose Pods muster has deleted, after another node of their element had failed.
    """
    failed = [each for each in read_indexes(root, "failedIndexes") if each not in stranded]
    attempts = _last_attempts(found, root)
    elements = {each // layout.nodes for each in failed}
    attempts = [each for each in attempts if not elements or _index(each) // layout.nodes in elements]
    worst = max(attempts, key=lambda it: (_blame(it), -_index(it), _created(it)), default=None)
    causes, shown = [], worst
    if worst:
        shown = first = _first_node(worst, attempts, layout)
        if other := _failed_before(first, attempts, layout):
            causes.append(_describe(other, layout))
            shown = first if pods.has_run(first) and not _failed_to_start(other) else other
        causes.append(_describe(first, layout))
    if complete and _has_lost_a_pod(root, attempts, failed, explained=any(causes)):
        causes.insert(0, _POD_GONE)
    if layout.array:
        causes.append(_name_elements(failed, layout))
    elif failed and layout.nodes == 1 and root["spec"].get("completions") != 1:
        causes.append(f"failed indexes: {_enumerate(failed)}")
    crash = shown and pods.crash(shown, layout.main or _first_container(shown))
    return Diagnosis(shown, crash or Crash(), "; ".join(filter(None, causes)))


def of_ray_cluster(found: list[Object]) -> str:
    """Name a Ray node that was lost. Ray repeats its tasks elsewhere, so that matters only if the job has failed."""
    causes = (pods.disruption(each) or (pods.oom_kill(each, restarted=True) or Crash()).cause for each in found)
    return next(filter(None, causes), "")


def read_indexes(root: Object, field: str) -> list[int]:
    """Parse a field of the Job's status, such as `failedIndexes` with `1,3-5`."""
    spans = (each.split("-") for each in (root.get("status") or {}).get(field, "").split(",") if each)
    return [index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)]


def _index(pod: Object) -> int:
    return pods.index(pod) or 0


def _created(pod: Object) -> str:
    return str(pod["metadata"].get("creationTimestamp", ""))


def _first_container(pod: Object) -> str:
    return str(pod["spec"]["containers"][0]["name"])


def _last_attempts(found: list[Object], root: Object) -> list[Object]:
    """Leave out each Pod whose work a later one has taken up."""
    if root["spec"].get("parallelism", 1) > 1 and root["spec"].get("completionMode") != "Indexed":
        return found
    return list(
        {_index(each): each for each in sorted(found, key=lambda it: (pods.has_run(it), _created(it)))}.values()
    )


def _blame(pod: Object) -> int:
    """Return 3 for a Pod that failed by itself, 2 for one that was stopped, 1 if it still runs, and otherwise 0."""
    crash = pods.crash(pod)
    if (
        pods.disruption(pod)
        or (crash and not crash.stopped)
        or (pods.phase(pod) == "Failed" and not pods.is_deleted(pod))
    ):
        return 3
    if pods.phase(pod) == "Succeeded" and not pods.is_deleted(pod):
        return 0
    return 2 if pods.is_deleted(pod) or crash else 1


def _first_node(pod: Object, found: list[Object], layout: Layout) -> Object:
    wanted = _index(pod) // layout.nodes * layout.nodes
    return pod if layout.nodes == 1 else next((each for each in found if _index(each) == wanted), pod)


def _failed_before(first: Object, attempts: list[Object], layout: Layout) -> Object | None:
    """Return another node of the same element whose failure is not just a consequence of the first node's."""
    if layout.nodes == 1:
        return None
    others = [it for it in attempts if it is not first and _index(it) // layout.nodes == _index(first) // layout.nodes]
    if lost := next((each for each in others if pods.disruption(each) or pods.oom_kill(each)), None):
        return lost
    ended = (pods.crash(first) or Crash()).finished_at
    crashes = ((crash, each) for each in others if (crash := pods.crash(each)) and not crash.stopped)
    earlier = [(crash.finished_at, each) for crash, each in crashes if not ended or crash.finished_at < ended]
    if earlier:
        return min(earlier, key=lambda pair: pair[0])[1]
    return None if _blame(first) == 3 else next((each for each in others if _blame(each) == 3), None)


def _failed_to_start(pod: Object) -> bool:
    crash = pods.crash(pod) or Crash()
    return not crash.stopped and any(each["name"] == crash.container for each in pod["spec"].get("initContainers", ()))


def _describe(pod: Object, layout: Layout) -> str:
    """Say why the Pod failed. One that was only stopped by its deletion has no cause of its own."""
    crash = pods.crash(pod, layout.main or _first_container(pod)) or Crash()
    own = pods.disruption(pod) or describe_reason(pod.get("status", {})).rstrip(".")  # such as its time limit
    return "; ".join(filter(None, (own, "" if crash.stopped and pods.is_deleted(pod) else crash.cause)))


def _has_lost_a_pod(root: Object, attempts: list[Object], failed: list[int], *, explained: bool) -> bool:
    """Return whether the Job failed because a Pod was deleted, for a reason that no longer shows."""
    condition = find_condition(root.get("status") or {}, "Failed", "True")
    if root["kind"] != "Job" or condition.get("reason") not in ("BackoffLimitExceeded", "FailedIndexes"):
        return False
    if failed:  # such a Job deletes no Pod itself
        return not set(failed) <= {_index(each) for each in attempts if _blame(each) == 3}
    return not explained and root["spec"]["template"]["spec"].get("restartPolicy") == "Never"


def _name_elements(indexes: Iterable[int], layout: Layout) -> str:
    if not layout.array or not (positions := sorted({each // layout.nodes for each in indexes})):
        return ""
    return f"failed array indexes: {_enumerate([layout.array[it] for it in positions if it < len(layout.array)])}"


def _enumerate(numbers: list[int]) -> str:
    more = f" and {len(numbers) - MAX_LISTED:,} more" if len(numbers) > MAX_LISTED else ""
    return ", ".join(map(str, numbers[:MAX_LISTED])) + more
