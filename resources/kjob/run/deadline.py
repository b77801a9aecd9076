"""A run's time limit, as Kubernetes enforces it without Kueue. Pure."""

from resources.clients.kube import Object

LATE_SECONDS = 60
"""For a RayJob to show that it has failed, before it is deleted."""


def impose(root: Object, mode: str, limit: int) -> None:
    """A Job's clock starts when it is admitted. That of a Slurm job is each Pod's, as is an array element's."""
    if limit and mode != "RayCluster":
        spec = root["spec"]["template"]["spec"] if mode == "Slurm" else root["spec"]
        spec["activeDeadlineSeconds"] = min(limit, spec.get("activeDeadlineSeconds") or limit)


def timer(made: Object, limit: int) -> Object | None:
    """For Ray, whose work no field stops: a Job with no Pods that removes itself, and so what it owns, at the limit.

    What the server has suspended is Kueue's, which knows when the clock starts.
    """
    spec, name = made["spec"], made["metadata"]["name"]
    takes_its_cluster = spec.get("shutdownAfterJobFinishes") and not spec.get("clusterSelector")
    if not limit or made["kind"] not in ("RayCluster", "RayJob") or spec.get("suspend") or takes_its_cluster:
        return None
    pod = {"restartPolicy": "Never", "containers": [{"name": "never-runs", "image": "none"}]}
    return {
        "metadata": {"name": f"time-limit-{name[-52:].lstrip('.-')}"},
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": limit + LATE_SECONDS * (made["kind"] == "RayJob"),
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": pod},
        },
    }


def owned_by(made: Object, timer: Object) -> Object:
    """The patch that gives the timer its power."""
    owner = {"apiVersion": "batch/v1", "kind": "Job"} | {key: timer["metadata"][key] for key in ("name", "uid")}
    return {"metadata": {"uid": made["metadata"]["uid"], "ownerReferences": [owner]}}
