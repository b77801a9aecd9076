"""Implements the action muster_kjob_start_run, which starts a run without storing it in the state."""

from resources.common.runs.action import RunAction
from resources.kjob.run import values
from resources.kjob.run.handler import KjobRunResource
from resources.kjob.run.model import KjobRun
from tfplugin import ProviderError, arg, config_validator


class Start(KjobRun):
    """Launches from a kjob application profile, as `kjobctl create` does, and by default waits. Ctrl-C cancels the run.

    Its objects stay in the cluster for as long as their template says. Since no destroy will follow, a RayJob's own
    cluster is shut down when the job finishes, and the modes that never finish by themselves need `time`.

    An argument whose description starts with the names of modes applies only to those modes.
    """

    wait: bool = arg(
        "Wait until the run has finished, or for Interactive and RayCluster until it is ready, and fail if it fails.",
        default=True,
        local=True,
    )
    stream_container: list[str] | None = arg(
        "The containers whose logs a failure shows. Default: one that failed, else the first that runs the work.",
        default=None,
        local=True,
    )

    @config_validator
    def validate_time_limit_is_set(self) -> None:
        if self.mode in ("Interactive", "RayCluster") and not values.time_limit(self.time or "0"):
            raise ProviderError(
                f"A run in the mode {self.mode} never finishes by itself, and no destroy "
                "deletes what an action starts.",
                "Set time, or use the resource muster_kjob_run.",
                code="time_limit_required",
                at="time",
            )

    @config_validator
    def validate_time_limit_is_enforceable(self) -> None:
        if self.raycluster and values.time_limit(self.time or "0") and not self.wait:
            raise ProviderError(
                "On a shared raycluster, muster can enforce the time limit only while it waits for the job.",
                "Remove wait = false, or use the resource muster_kjob_run.",
                code="wait_required",
                at="wait",
            )


class KjobStartRunAction(RunAction[Start]):
    resource = KjobRunResource
