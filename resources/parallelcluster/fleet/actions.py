"""Implements the actions that stop and start a compute fleet."""

from typing import ClassVar, TypeVar

from resources.clients import Clients
from resources.clients.pcluster import Pcluster
from resources.parallelcluster import health
from resources.parallelcluster.arguments import CLUSTER_NAME, RegionalModel
from resources.parallelcluster.cluster.model import RemoteCluster
from resources.parallelcluster.compute_fleet import TARGET_STATUS, ComputeFleet
from tfplugin import Action, Cancelled, Context, Plan, ProviderError, Timeouts, arg, known


class FleetActionModel(RegionalModel):
    cluster_name: str = arg("The cluster's name.", validator=CLUSTER_NAME)
    wait: bool = arg("Wait until the fleet has reached the new status.", default=True)


class StopFleetModel(FleetActionModel):
    """Stops a cluster's compute fleet, which terminates its running jobs. With AWS Batch, disables it."""


class StartFleetModel(FleetActionModel):
    """Starts a cluster's compute fleet. With AWS Batch, enables it."""


T = TypeVar("T", bound=FleetActionModel)


class FleetAction(Action[T, Clients]):
    timeouts = Timeouts(invoke="3h")
    for_slurm: ClassVar[str]
    for_batch: ClassVar[str]

    def invoke(self, ctx: Context[T], new: T) -> None:
        api = Pcluster(self.api, ctx, new.region)
        cluster, fleet = RemoteCluster(api, new.cluster_name).describe_unverified(), ComputeFleet(api, new.cluster_name)
        request = self.for_batch if (cluster.get("scheduler") or {}).get("type") == "awsbatch" else self.for_slurm
        if request == self.for_slurm and cluster.get("computeFleetStatus") != TARGET_STATUS[request]:
            health.require_ready(cluster)
        ctx.progress(f"Asking for the compute fleet of {new.cluster_name} to be {TARGET_STATUS[request]}.")
        fleet.request(request)
        try:
            if new.wait:
                fleet.wait(ctx, request)
        except Cancelled:
            raise ProviderError(
                "Interrupted.",
                f"The request was sent, so the fleet will still become {TARGET_STATUS[request]}.",
                code="interrupted",
            ) from None


class StopFleetAction(FleetAction[StopFleetModel]):
    for_slurm, for_batch = "STOP_REQUESTED", "DISABLED"

    def validate_plan(self, ctx: Context[StopFleetModel], plan: Plan[StopFleetModel]) -> None:
        cluster = plan.new.cluster_name if known(plan.new, "cluster_name") else "a cluster"
        ctx.warn(
            f"The apply will stop the compute fleet of {cluster}.",
            "Its running jobs will be terminated.",
            code="fleet_will_stop",
        )


class StartFleetAction(FleetAction[StartFleetModel]):
    for_slurm, for_batch = "START_REQUESTED", "ENABLED"
