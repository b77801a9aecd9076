"""Makes Kubernetes enforce a run's time limit, also without Kueue. These functions make no requests."""

from resources.clients.kube import Object


def set_deadline(root: Object, mode: str, limit: int) -> None:
    """Set activeDeadlineSeconds. A Job's counts from its admission; in the mode Slurm, each Pod has its own."""
    if limit and mode != "RayCluster":
        spec = root["spec"]["template"]["spec"] if mode == "Slurm" else root["spec"]
        spec["activeDeadlineSeconds"] = min(limit, spec.get("activeDeadlineSeconds") or limit)
        shut_down_after_job(root)  # otherwise the work would continue after the RayJob has failed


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
