"""The cluster resource."""

from collections.abc import Iterator

from resources.clients.pcluster import Json, Pcluster
from resources.parallelcluster import cluster_check, cluster_losses, health, listing
from resources.parallelcluster.account import ManagedStacks
from resources.parallelcluster.arguments import CLUSTER_NAME, region_in, split_import_id
from resources.parallelcluster.cluster_model import AT, Cluster, RemoteCluster
from resources.parallelcluster.cluster_update import Update
from resources.parallelcluster.fleet import Fleet
from resources.parallelcluster.free_text import require_as_typed
from resources.parallelcluster.stacks import Remote, StackResource, checksum
from tfplugin import Context, Listed, Operation, Plan, Timeouts, clone, known, make_unknown

HEAD_NODE = ("head_node_instance_id", "head_node_private_ip", "head_node_public_ip")


class ClusterResource(StackResource[Cluster]):
    timeouts = Timeouts(create="3h", update="3h", delete="3h")
    moves_from = ("aws-parallelcluster_cluster",)
    import_form = "CLUSTER_NAME[@REGION]"
    identity, filters = listing.BY_CLUSTER_NAME, listing.ClusterFilter
    name_field, document_field = "cluster_name", AT

    def plan(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        old, new = plan.old, plan.new
        if old is not None:
            forced = not known(new, "force_update") or new.force_update
            if old.fleet_restart_pending:
                make_unknown(new, "fleet_restart_pending")
            if forced and (not old.force_update or plan.changed(AT)):
                make_unknown(new, *HEAD_NODE)  # a forced update can replace it
            if not known(new, AT):
                make_unknown(new, "storage_deleted_on_destroy")
            elif plan.changed(AT):
                new.list_storage()
        super().plan(ctx, plan)

    def review(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        old, new = plan.old, plan.new
        if known(new, AT) and plan.changed(AT):
            require_as_typed(new.cluster_configuration, old.cluster_configuration if old else None)
        if old is None or plan.replacing:
            self._review_create(ctx, plan)
            return
        if old.fleet_restart_pending:
            ctx.warn(f"The apply will start the compute fleet of {old.id}, which an earlier apply left stopped.")
        if plan.changed(AT):
            cluster_losses.review_update(ctx, old, new)
            remote = self.remote(ctx, clone(old))
            if known(plan.config) and new.plan_check != "off":
                cluster_check.check_update(remote, new)
            elif known(new, AT):
                if not known(plan.config):
                    ctx.warn(
                        f"The change to cluster {old.id} got no dry run.", "An argument is not known until the apply."
                    )
                cluster_check.warn_may_stop(remote, new)

    def review_destroy(self, ctx: Context[Cluster], old: Cluster) -> None:
        cluster_losses.require_unprotected(old, "replace" if ctx.replacing else "destroy")
        cluster_losses.review_end(ctx, old, "replaced" if ctx.replacing else "destroyed")

    def create(self, ctx: Context[Cluster], new: Cluster) -> None:
        new.stored_configuration_sha256, new.fleet_restart_pending = checksum(new.cluster_configuration), False
        new.list_storage()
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
        state.list_storage()
        if stuck := health.stuck(found):
            ctx.warn(stuck.summary, stuck.detail)

    def update(self, ctx: Context[Cluster], old: Cluster, new: Cluster) -> None:
        Update(ctx, self.remote(ctx, old), old, new).run()

    def delete(self, ctx: Context[Cluster], old: Cluster) -> None:
        remote = self.remote(ctx, old)
        remote.describe()
        cluster_losses.require_unprotected(old, "destroy")
        if old.cluster_status == "UPDATE_IN_PROGRESS":  # CloudFormation deletes no stack in that state
            remote.settled(ctx)
        remote.api.call("delete-cluster", **remote.named)
        remote.wait_deleted()

    def locate(self, state: Cluster, import_id: str) -> None:
        name, region = split_import_id(import_id, CLUSTER_NAME)
        state.id = state.cluster_name = name
        state.region = region or ""

    def listing(self, ctx: Operation, where: listing.ClusterFilter) -> Iterator[Listed]:
        return listing.clusters(Pcluster(self.api, ctx, where.region), where)

    def address(self, api: Pcluster, model: Cluster) -> RemoteCluster:
        return RemoteCluster(api, model.cluster_name or model.id)

    def lasting_stack(self, state: Cluster) -> str | None:
        return state.cloudformation_stack_arn

    def _review_create(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        new, replaced, checked_already = plan.new, plan.replaces, "checked" in plan.notes
        plan.notes["checked"] = "yes"
        if checked_already or (known(new, "plan_check") and new.plan_check == "off"):
            return
        if known(plan.config):
            region = plan.config.region or region_in(new.cluster_configuration)
            cluster_check.check_create(self.address(Pcluster(self.api, ctx, region), new), new, replaced)
        elif replaced:
            ctx.warn(
                f"The cluster that replaces {replaced.id} could not be checked.",
                "It is not known until the apply, which may destroy this one and then fail to make the next. "
                "To have it checked, apply what it depends on first, with -target.",
            )


def _is_running(found: Json) -> bool:
    return found.get("computeFleetStatus") in ("RUNNING", "ENABLED")


def _left_stopped(remote: Remote, found: Json) -> bool:
    """Whether an update that the state knows nothing of stopped the fleet, and nobody has touched it since."""
    if not remote.stopped_at or _is_running(found):
        return False
    return Fleet(remote.api, remote.name).describe().get("lastStatusUpdatedTime") in (None, remote.stopped_at)
