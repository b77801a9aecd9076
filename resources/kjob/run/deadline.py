"""A run's time limit, as Kubernetes enforces it without Kueue. Pure."""

from resources.clients.kube import Object


def impose(root: Object, mode: str, limit: int) -> None:
    """A Job's clock starts when it is admitted. That of a Slurm job is each Pod's, as is an array element's."""
    if limit and mode != "RayCluster":
        spec = root["spec"]["template"]["spec"] if mode == "Slurm" else root["spec"]
        spec["activeDeadlineSeconds"] = min(limit, spec.get("activeDeadlineSeconds") or limit)
        shut_down_after(root)  # or the work would go on, marked as failed


def shut_down_after(root: Object) -> None:
    """A RayJob's own cluster outlives it, unless its spec says otherwise."""
    if "rayClusterSpec" in root["spec"] and "deletionStrategy" not in root["spec"]:
        root["spec"]["shutdownAfterJobFinishes"] = True


def outlives(root: Object) -> bool:
    """Whether this RayJob has failed at its limit, but goes on in someone else's cluster until it is deleted."""
    return bool(root["spec"].get("clusterSelector")) and root.get("status", {}).get("reason") == "DeadlineExceeded"


def timer(made: Object, limit: int) -> Object | None:
    """A RayCluster has no deadline. This Job has no Pods, and at the limit removes itself, and so what it owns.

    What the server has suspended is Kueue's, which knows when the clock starts.
    """
    if not limit or made["kind"] != "RayCluster" or made["spec"].get("suspend"):
        return None
    image = made["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0].get("image")  # one that policies allow
    pod = {"restartPolicy": "Never", "containers": [{"name": "never-runs", "image": image}]}
    return {
        "metadata": {"name": f"time-limit-{made['metadata']['name'][-52:].lstrip('.-')}"},
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": limit,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": pod},
        },
    }


def owned_by(made: Object, timer: Object) -> Object:
    """The patch that gives the timer its power."""
    owner = {"apiVersion": "batch/v1", "kind": "Job"} | {key: timer["metadata"][key] for key in ("name", "uid")}
    return {"metadata": {"uid": made["metadata"]["uid"], "ownerReferences": [owner]}}
