"""Sets how many of a Slurm run's Pods run at once, how often they are retried, and for how long they may run."""

from resources.clients.kube import Object
from resources.kjob.run import deadline
from resources.kjob.run.labels import QUEUE_LABEL
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.values import MAX_INT32

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
START_SECONDS = 3600
"""The time allowed for a Pod to get a node, or for all of a job's nodes to be up."""
ARRAY_GAP_SECONDS = 60
"""The time allowed between one array element's finish and the next one's start."""


def set_counts(job: Object, allocation: Allocation) -> None:
    """Set the Job's Pod counts and retries. As in Slurm, nothing is retried, and array elements fail independently."""
    spec, nodes = job["spec"], allocation.nodes
    at_once = min(allocation.elements, (allocation.array and allocation.array.limit) or allocation.elements)
    if nodes > 1 and QUEUE_LABEL not in job["metadata"]["labels"]:
        at_once = 1  # the scheduler could fill the cluster with a part of each element, and none would ever start
    spec.update(completions=allocation.pods, parallelism=at_once * nodes, completionMode="Indexed")
    if allocation.array:
        spec.pop("backoffLimit", None)
        spec.setdefault("backoffLimitPerIndex", 0)
        if at_once > 1:  # otherwise Kueue would wait until it has quota for all elements
            job["metadata"]["annotations"].setdefault(MIN_PARALLELISM, str(nodes))
    elif "backoffLimitPerIndex" not in spec:
        spec["backoffLimit"] = min(spec.get("backoffLimit", 0) * nodes, MAX_INT32)  # a failed try fails every node
    if not spec.get("backoffLimit"):
        spec["template"]["spec"]["restartPolicy"] = "Never"


def has_retries(job: Object) -> bool:
    return bool(job["spec"].get("backoffLimitPerIndex", job["spec"].get("backoffLimit")))


def set_time_limits(job: Object, allocation: Allocation) -> None:
    """Set the Pods' deadline. Refuse a template whose own deadline is shorter than the job's time limit."""
    pod = job["spec"]["template"]["spec"]
    for owner in (job["spec"], pod):
        if (allowed := owner.get("activeDeadlineSeconds", allocation.seconds)) < allocation.seconds:
            cause = f"It asks for {allocation.seconds} seconds, but the template terminates the job after {allowed}."
            hint = "Lower time, or raise activeDeadlineSeconds in the template."
            raise allocation.option_error("time", cause, hint, code="time_exceeds_template")
    if limit := _pod_seconds(allocation):
        deadline.lower(pod, limit)


def admitted_seconds(allocation: Allocation) -> int:
    """Return for how long Kueue should let the run hold its quota, or 0 for no limit.

    Kueue counts from admission and sends no --signal, so it must not come before the Pods' own limit. It may admit as
    little as one element at a time.
    """
    rounds = allocation.elements * (_pod_seconds(allocation) + ARRAY_GAP_SECONDS)
    return allocation.seconds and min(rounds + START_SECONDS, MAX_INT32)


def _pod_seconds(allocation: Allocation) -> int:
    """Return a Pod's deadline. On several nodes the entrypoint enforces the time limit, from when all are up.

    A Pod may wait for the others of its job, and in an array until an earlier element has finished.
    """
    if allocation.nodes == 1 or not allocation.seconds:
        return allocation.seconds
    return min(allocation.seconds * (2 if allocation.array else 1) + START_SECONDS, MAX_INT32)
