"""Makes Kubernetes enforce a run's time limit, also without Kueue. These functions make no requests."""

from resources.clients.kube import Object
from resources.kjob.run.labels import TIME_LABEL
from resources.kjob.run.values import MAX_INT32

BEFORE_RETRY_SECONDS = 9
"""A Job replaces a failed Pod after 10 seconds at the earliest."""
START_SECONDS = 30
"""The time allowed for a Job's Pods to get their nodes, and for the kubelet to report their end."""
KUEUE_LEAD_SECONDS = 5
"""Kueue's clock starts a little earlier than a Job's."""


def set_deadline(root: Object, mode: str, limit: int) -> None:
    """Set activeDeadlineSeconds. A Job's counts from its admission, and a Pod's from when it has a node."""
    if not limit or mode in ("RayCluster", "Slurm"):  # slurm/schedule.py sets that mode's
        return
    lower(root["spec"]["template"]["spec"] if root["kind"] == "Job" else root["spec"], limit)
    if mode == "Job":
        _back_up_pod_deadline(root, limit)
    elif mode == "Interactive":
        _postpone_kueue(root, limit + grace_seconds(root["spec"]) + START_SECONDS)
    shut_down_after_job(root)  # otherwise the work would continue after the RayJob has failed


def _back_up_pod_deadline(job: Object, limit: int) -> None:
    """Give the Job a slightly later deadline than its Pods, for those that start late or would be retried.

    A Pod that reaches its own deadline is kept, with its log. At the Job's deadline, or at Kueue's, it is deleted.
    """
    spec, pod = job["spec"], job["spec"]["template"]["spec"]
    in_one_go = spec.get("backoffLimit") == 0 and spec.get("completions", 1) <= spec.get("parallelism", 1)
    lower(spec, limit + (grace_seconds(pod) + START_SECONDS if in_one_go else BEFORE_RETRY_SECONDS))
    _postpone_kueue(job, spec["activeDeadlineSeconds"] + KUEUE_LEAD_SECONDS)


def lower(spec: Object, seconds: int) -> None:
    """Set the deadline of a Job or a Pod, unless it has an earlier one."""
    spec["activeDeadlineSeconds"] = min(seconds, spec.get("activeDeadlineSeconds") or seconds)


def _postpone_kueue(root: Object, seconds: int) -> None:
    root["metadata"]["labels"][TIME_LABEL] = str(min(seconds, MAX_INT32))


def grace_seconds(pod: Object) -> int:
    return int(pod.get("terminationGracePeriodSeconds", 30))


def shut_down_after_job(root: Object) -> None:
    """Make a RayJob delete its own cluster when it finishes, unless it has a deletionStrategy."""
    if "rayClusterSpec" in root["spec"] and "deletionStrategy" not in root["spec"]:
        root["spec"]["shutdownAfterJobFinishes"] = True


def outlives_deadline(root: Object) -> bool:
    """Return whether this RayJob has exceeded its limit, but keeps running on a shared cluster until it is deleted."""
    return bool(root["spec"].get("clusterSelector")) and root.get("status", {}).get("reason") == "DeadlineExceeded"


def build_timer_job(created: Object, limit: int) -> Object | None:
    """Return a Job that enforces a RayCluster's time limit, or None if the run needs none.

    A RayCluster has no deadline field. The Job has no Pods and deletes itself at the limit, along with the cluster,
    which it owns. A suspended cluster needs none: Kueue manages it, and knows when its clock starts.
    """
    if not limit or created["kind"] != "RayCluster" or created["spec"].get("suspend"):
        return None
    image = created["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0].get(
        "image"
    )  # one that policies allow
    pod = {"restartPolicy": "Never", "containers": [{"name": "never-runs", "image": image}]}
    return {
        "metadata": {"name": f"time-limit-{created['metadata']['name'][-52:].lstrip('.-')}"},
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": limit,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": pod},
        },
    }


def owner_patch(created: Object, timer: Object) -> Object:
    """Return the patch that makes the timer Job the cluster's owner."""
    owner = {"apiVersion": "batch/v1", "kind": "Job"} | {key: timer["metadata"][key] for key in ("name", "uid")}
    return {"metadata": {"uid": created["metadata"]["uid"], "ownerReferences": [owner]}}
