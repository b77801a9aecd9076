"""The cluster resource."""

from resources.clients.pcluster import Json, Pcluster
from resources.parallelcluster import cluster_check
from resources.parallelcluster.account import ManagedStacks
from resources.parallelcluster.arguments import CLUSTER_NAME, region_in, split_import_id
from resources.parallelcluster.cluster_model import Cluster, RemoteCluster
from resources.parallelcluster.cluster_update import Update
from resources.parallelcluster.fleet import Fleet
from resources.parallelcluster.free_text import require_as_typed
from resources.parallelcluster.stacks import Remote, StackResource, checksum
from tfplugin import Context, Plan, Problem, Timeouts, known, make_unknown

HEAD_NODE = ("head_node_instance_id", "head_node_private_ip", "head_node_public_ip")


class ClusterResource(StackResource[Cluster]):
    timeouts = Timeouts(create="3h", update="3h", delete="3h")
    moves_from = ("aws-parallelcluster_cluster",)
    import_form = "CLUSTER_NAME[@REGION]"

    def plan(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        old, new = plan.old, plan.new
        if old is not None:
            forced = not known(new, "force_update") or new.force_update
            if old.fleet_restart_pending:
                make_unknown(new, "fleet_restart_pending")
            if forced and (not old.force_update or plan.changed("cluster_configuration")):
                make_unknown(new, *HEAD_NODE)  # a forced update can replace it
        super().plan(ctx, plan)

    def review(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        old, new = plan.old, plan.new
        if old is not None and _protected(old):
            plan.notes["protected"] = old.cluster_name  # -replace shows only as the create that follows
        if "protected" in plan.notes and (old is None or plan.replacing):
            raise _refusal(plan.notes["protected"], "replace")
        if old is not None and old.fleet_restart_pending:
            ctx.warn(f"The apply will start the compute fleet of {old.id}, which an earlier apply left stopped.")
        if plan.changed("cluster_configuration"):
            require_as_typed(new.cluster_configuration, old.cluster_configuration if old else None)
        if plan.replacing or new.plan_check == "off":
            return
        if plan.changed("cluster_configuration") and known(plan.config):
            region = plan.config.region or (old.region if old else None) or region_in(new.cluster_configuration)
            cluster_check.check(self.address(Pcluster(self.api, ctx, region), new), new, creating=old is None)

    def review_destroy(self, ctx: Context[Cluster], old: Cluster) -> None:
        if _protected(old):
            raise _refusal(old.id, "destroy")

    def create(self, ctx: Context[Cluster], new: Cluster) -> None:
        new.stored_configuration_sha256, new.fleet_restart_pending = checksum(new.cluster_configuration), False
        self.build(ctx, new, self.remote(ctx, new), "create-cluster", new.request())
        self.api.get(ManagedStacks).add(new.cloudformation_stack_arn)

    def read(self, ctx: Context[Cluster], state: Cluster) -> None:
        remote = self.remote(ctx, state)
        found = self.refresh(remote, state)
        self.api.get(ManagedStacks).add(state.cloudformation_stack_arn)
        # After an edit that it sees as no change, ParallelCluster keeps its older text. That is no drift.
        if (text := remote.configuration(found)) is not None and checksum(text) != state.stored_configuration_sha256:
            state.cluster_configuration, state.stored_configuration_sha256 = text, checksum(text)
            state.fleet_restart_pending = state.fleet_restart_pending or _left_stopped(remote, found)
        state.fleet_restart_pending = bool(state.fleet_restart_pending) and not _is_running(found)

    def update(self, ctx: Context[Cluster], old: Cluster, new: Cluster) -> None:
        Update(ctx, self.remote(ctx, old), old, new).run()

    def delete(self, ctx: Context[Cluster], old: Cluster) -> None:
        remote = self.remote(ctx, old)
        remote.describe()
        if _protected(old):
            raise _refusal(old.id, "destroy")
        if old.cluster_status == "UPDATE_IN_PROGRESS":  # CloudFormation deletes no stack in that state
            remote.settled(ctx)
        remote.api.call("delete-cluster", **remote.named)
        remote.wait_deleted()

    def locate(self, state: Cluster, import_id: str) -> None:
        name, region = split_import_id(import_id, CLUSTER_NAME)
        state.id = state.cluster_name = name
        state.region = region or ""

    def address(self, api: Pcluster, model: Cluster) -> RemoteCluster:
        return RemoteCluster(api, model.cluster_name or model.id)

    def document(self, model: Cluster) -> str | None:
        return model.cluster_configuration

    def lasting_stack(self, state: Cluster) -> str | None:
        return state.cloudformation_stack_arn


def _is_running(found: Json) -> bool:
    return found.get("computeFleetStatus") in ("RUNNING", "ENABLED")


def _left_stopped(remote: Remote, found: Json) -> bool:
    """Whether an update that the state knows nothing of stopped the fleet, and nobody has touched it since."""
    if not remote.stopped_at or _is_running(found):
        return False
    return Fleet(remote.api, remote.name).describe().get("lastStatusUpdatedTime") in (None, remote.stopped_at)


def _protected(cluster: Cluster) -> bool:
    """A failed create is tainted, and no apply could turn its protection off."""
    return cluster.deletion_protection and cluster.cluster_status != "CREATE_FAILED"


def _refusal(name: str, verb: str) -> Problem:
    return Problem(
        f"Refusing to {verb} cluster {name}: deletion_protection is on.",
        "To go ahead, set deletion_protection = false and apply that alone first. If the cluster is tainted, "
        "`untaint` it before that.",
        at="deletion_protection",
    )
