"""Declares the arguments and outputs of muster_kjob_run."""

from resources.common.kube.metadata import NamespacedModel
from resources.common.runs.model import Run
from resources.kjob.run import ray
from resources.kjob.run.flags import Flags, check_mode
from resources.kjob.run.labels import MODE_LABEL, PRIORITY_LABEL, PROFILE_LABEL, QUEUE_LABEL, TIME_LABEL
from resources.kjob.run.pod_resources import PodResources
from resources.kjob.run.slurm.allocation import Allocation
from tfplugin import Key, ProviderError, arg, config_validator, output, seconds

REQUEST_ANNOTATION = "muster/request-id"
MARK_LABEL = "muster/unrecorded"
TTL_ANNOTATION = "muster/ttl-seconds"
RESOURCES_ANNOTATION = "muster/pod-resources"
IN_PLACE = ("labels", "annotations")


_NEVER_IMPORTED = {
    "request_id": "A unique value that marks the request which started the run.",
    "unread_arguments": "Unused: it is for runs that can be imported.",
}


class KjobRun(Run, NamespacedModel, Flags, in_place=IN_PLACE, docs=_NEVER_IMPORTED):
    """One launch from a kjob application profile, as `kjobctl create` makes it: an interactive Pod, a Job,
    a RayJob, a RayCluster or an sbatch script.

    A change of `labels` or `annotations` is made in place. A change of what is launched, or of `triggers`,
    deletes the run and starts a new one. A run that has finished never starts again, even after the cluster
    has removed it. See the guides to [kjob runs](../../guides/kjob-runs.md) and [runs](../../guides/runs.md).

    An argument whose description starts with the names of modes applies only to those modes.
    """

    wait: bool = arg(
        "Wait until the run has finished, or for Interactive and RayCluster until it is ready, and fail the apply "
        "if it fails. Changing this starts nothing.",
        default=True,
        local=True,
    )
    stream_container: list[str] | None = arg(
        "The containers whose logs go into `logs`. Default: one that failed, else the first that runs the work.",
        default=None,
        local=True,
    )
    stuck_timeout: str = arg(
        "With `wait`: for how long the run may be unable to start before it is cancelled, as when its image cannot "
        "be pulled, its Pods are refused or Kueue can never admit it. Waiting for quota, for a node or in a stopped "
        "queue does not count.",
        default="10m",
        validator=seconds,
        local=True,
    )
    id: str = output("Its namespace and name, as `NAMESPACE/NAME`.", use_state_for_unknown=True)
    name: str = output("The name of the Pod, Job, RayJob or RayCluster.", use_state_for_unknown=True)
    status: str | None = output(
        "`Suspended` (as while it waits for Kueue), `Pending`, `Running`, `Ready`, `Succeeded`, `Failed`, `Stopping`, "
        "or `Deleted` if it was deleted before its result was known."
    )
    status_reason: str | None = output("Why the run failed, without any of its output. Otherwise null.")
    pending_reason: str | None = output(
        "Why the run, or a Pod of it, has not started, according to Kueue, the scheduler or "
        "a controller. Otherwise null."
    )
    slurm_job_id: int | None = output(
        "Slurm: `SLURM_JOB_ID`; for an array, `SLURM_ARRAY_JOB_ID`.", use_state_for_unknown=True
    )
    pod_resources: dict[str, PodResources] | None = output(
        "The `cpu`, `memory` and `gpus` that each Pod requests, with all its containers. The key is `main`; for Ray, "
        "`head`, `worker-GROUP` and `submitter`. `cpu` and `memory` are Kubernetes quantities, and null if nothing "
        "requests them. The plan shows it if it can read the template.",
        use_state_for_unknown=True,
    )
    logs: str | None = output(
        "The last 100 lines, and at most 16,000 characters, of one Pod's log, read when the run is first seen "
        "to be ready or to have finished. Null if there is none. Plans hide it; the error of a failed run shows it.",
        sensitive=True,
        masked=False,
    )

    @config_validator
    def validate_mode_flags(self) -> None:
        check_mode(self)

    @config_validator
    def validate_env_on_shared_cluster(self) -> None:
        if self.raycluster:
            ray.check_runtime_variables(self.env or {})

    @config_validator
    def validate_slurm_request(self) -> None:
        """Check the directives. With `ignore_unknown_flags` a stored run may have any, so that is left to the plan."""
        if self.mode == "Slurm" and not (self.ignore_unknown_flags and self.script):
            Allocation(self)

    @config_validator
    def validate_reserved_keys(self) -> None:
        reserved = (
            ("labels", PROFILE_LABEL, "Set profile instead."),
            ("labels", MODE_LABEL, "Set mode instead."),
            ("labels", QUEUE_LABEL, "Set localqueue instead."),
            ("labels", PRIORITY_LABEL, "Set priority instead."),
            ("labels", TIME_LABEL, "Set time instead."),
            ("labels", MARK_LABEL, "Remove it."),
            ("annotations", REQUEST_ANNOTATION, "Remove it."),
            ("annotations", RESOURCES_ANNOTATION, "Remove it."),
        )
        for field, key, hint in reserved:
            if key in (getattr(self, field) or {}):
                raise ProviderError("The provider sets this key.", hint, code="reserved_key", at=(field, Key(key)))
