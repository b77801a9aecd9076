"""The cluster resource."""

import contextlib
from collections.abc import Iterator

from resources.clients.pcluster import Json, Pcluster
from resources.parallelcluster import cluster_check, cluster_losses, defaults, health, listing, replacement
from resources.parallelcluster.account import ManagedStacks, Unreadable
from resources.parallelcluster.arguments import CLUSTER_NAME, region_in, split_import_id
from resources.parallelcluster.cluster_model import AT, Cluster, RemoteCluster
from resources.parallelcluster.cluster_update import Update
from resources.parallelcluster.fleet import Fleet
from resources.parallelcluster.free_text import require_as_typed
from resources.parallelcluster.remote import Remote, checksum
from resources.parallelcluster.replacement import Replacements
from resources.parallelcluster.stacks import StackResource
from tfplugin import Context, ListResult, Operation, Plan, Timeouts, UnknownValueError, clone, known, make_unknown

HEAD_NODE = ("head_node_instance_id", "head_node_private_ip", "head_node_public_ip")
_REPLACED = "storage checked"


class ClusterResource(StackResource[Cluster]):
    timeouts = Timeouts(create="3h", update="3h", delete="3h")
    moves_from = ("aws-parallelcluster_cluster",)
    import_id_format = "CLUSTER_NAME[@REGION]"
    identity, list_config = listing.BY_CLUSTER_NAME, listing.ClusterFilter
    name_field, document_field = "cluster_name", AT

    def on_config_validated(self, config: Cluster) -> None:
        self.api.get(Replacements).validate(config)

    def modify_plan(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        old, new = plan.old, plan.new
        self.api.get(Replacements).plan(plan.config)
        replacement.plan(plan)
        defaults.plan_override(self.api.settings, plan)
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
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[Cluster], plan: Plan[Cluster]) -> None:
        old, existing = plan.old, plan.replaced or plan.old
        new = defaults.resolve(self.api.settings, plan.new, plan.config, existing.id if existing else None)
        unreadable = self.api.get(Unreadable).get(existing.cloudformation_stack_arn) if existing else None
        if plan.replaced and not replacement.is_exempt(ctx, plan.replaced) and _REPLACED not in plan.private:
            plan.private[_REPLACED] = "yes"  # the second plan of a replacement sees the state from before the refresh
            replacement.review(plan.replaced, new, unreadable)
        if known(new, AT) and plan.changed(AT):
            require_as_typed(new.cluster_configuration, old.cluster_configuration if old else None)
        if old is None or plan.replace_attributes:
            self._review_create(ctx, plan, new)
            return
        if old.fleet_restart_pending:
            ctx.warn(f"The apply will start the compute fleet of {old.id}, which an earlier apply left stopped.")
        if plan.changed(AT):
            cluster_losses.review_update(ctx, self._with_protection(old), new, unreadable)
            remote = self.remote(ctx, clone(old))
            is_known = known(plan.config) and known(new, *defaults.ARGUMENTS)
            if is_known and new.plan_check != "off":
                cluster_check.check_update(remote, old, new)
            elif known(new, AT):
                if not is_known:
                    detail = "An argument is not known until the apply."
                    ctx.warn(f"The change to cluster {old.id} got no dry run.", detail)
                cluster_check.warn_may_stop(remote, new)
                if new.plan_check != "off":
                    cluster_check.check_schema(remote, new)

    def validate_destroy(self, ctx: Context[Cluster], old: Cluster) -> None:
        if not ctx.replacing:
            self.api.get(Replacements).plan_delete(old)
        with contextlib.suppress(UnknownValueError):  # the delete checks again
            self._require_unprotected(ctx, old, "replace" if ctx.replacing else "destroy")
        cluster_losses.review_end(ctx, old, "replaced" if ctx.replacing else "destroyed")

    def create(self, ctx: Context[Cluster], new: Cluster) -> None:
        new.stored_configuration_sha256, new.fleet_restart_pending = checksum(new.cluster_configuration), False
        new.create_failed = False
        new.list_storage()
        self.build(ctx, new, self.remote(ctx, new), "create-cluster", new.request())
        self.api.get(ManagedStacks).add(new.cloudformation_stack_arn)
        self.api.get(Replacements).create(ctx.config)

    def mark_failed(self, new: Cluster) -> None:
        new.create_failed = True

    def read(self, ctx: Context[Cluster], state: Cluster) -> None:
        remote = self.remote(ctx, state)
        found = self.refresh(remote, state)
        self.api.get(ManagedStacks).add(state.cloudformation_stack_arn)
        # After an edit that it sees as no change, ParallelCluster keeps its older text. That is no drift.
        if (text := remote.configuration(found)) is not None and checksum(text) != state.stored_configuration_sha256:
            state.cluster_configuration, state.stored_configuration_sha256 = text, checksum(text)
            state.fleet_restart_pending = state.fleet_restart_pending or _left_stopped(remote, found)
        self.api.get(Unreadable)[state.cloudformation_stack_arn] = remote.unreadable
        state.fleet_restart_pending = bool(state.fleet_restart_pending) and not _is_running(found)
        state.list_storage()
        if stuck := health.stuck(found):
            ctx.warn(stuck.summary, stuck.detail)

    def update(self, ctx: Context[Cluster], old: Cluster, new: Cluster) -> None:
        defaults.record_override(new, ctx.config)
        resolved = defaults.resolve(self.api.settings, new, ctx.config, old.id)
        protected = defaults.is_protected(self.api.settings, old) or resolved.deletion_protection
        Update(ctx, self.remote(ctx, old), old, resolved, protected=protected).run(new)
        replacement.forget(old)

    def delete(self, ctx: Context[Cluster], old: Cluster) -> None:
        remote = self.remote(ctx, old)
        found, allowed = remote.describe(), self.api.get(Replacements).allowed_in_delete(ctx, old)
        self._require_unprotected(ctx, old, "destroy" if allowed is None else "replace")
        if allowed is not None and not replacement.is_exempt(ctx, old):
            remote.api.require_one_api()
            replacement.check_delete(ctx, remote, found, old, allowed)
        if old.cluster_status == "UPDATE_IN_PROGRESS":  # CloudFormation deletes no stack in that state
            remote.settled(ctx)
        remote.api.call("delete-cluster", **remote.named)
        remote.wait_deleted()
        replacement.forget(old)

    def import_state(self, state: Cluster, import_id: str) -> None:
        name, region = split_import_id(import_id, CLUSTER_NAME)
        state.id = state.cluster_name = name
        state.region, state.create_failed = region or "", False

    def list_resources(self, ctx: Operation, where: listing.ClusterFilter) -> Iterator[ListResult]:
        return listing.clusters(Pcluster(self.api, ctx, where.region), where)

    def address(self, api: Pcluster, model: Cluster) -> RemoteCluster:
        return RemoteCluster(api, model.cluster_name or model.id)

    def lasting_stack(self, state: Cluster) -> str | None:
        return state.cloudformation_stack_arn

    def _require_unprotected(self, ctx: Context[Cluster], old: Cluster, verb: str) -> None:
        if not replacement.is_exempt(ctx, old) and defaults.is_protected(self.api.settings, old):
            raise cluster_losses.refuse_protected(old, verb)

    def _with_protection(self, old: Cluster) -> Cluster:
        resolved = clone(old)
        try:
            resolved.deletion_protection = defaults.is_protected(self.api.settings, old)
        except UnknownValueError:
            make_unknown(resolved, "deletion_protection")
        return resolved

    def _review_create(self, ctx: Context[Cluster], plan: Plan[Cluster], new: Cluster) -> None:
        """`new` has the provider's defaults."""
        replaced, checked_already = plan.replaced, "checked" in plan.private
        plan.private["checked"] = "yes"
        off = known(new, "plan_check") and new.plan_check == "off"
        if not checked_already and (replaced or not off):
            with contextlib.suppress(UnknownValueError):
                Pcluster(self.api, ctx, None).require_one_api(if_reachable=True)
        if checked_already or off:
            return
        if known(plan.config) and known(new, "plan_check"):
            region = plan.config.region or region_in(new.cluster_configuration)
            cluster_check.check_create(self.address(Pcluster(self.api, ctx, region), new), new, replaced)
            return
        if replaced:
            ctx.warn(
                f"The cluster that replaces {replaced.id} could not be checked.",
                "It is not known until the apply, which may destroy this one and then fail to make the next. "
                "To have it checked, apply what it depends on first, with -target.",
            )
        if known(new, AT, "plan_check"):
            name = new.cluster_name if known(new, "cluster_name") else "(not named yet)"
            api = Pcluster(self.api, ctx, region_in(new.cluster_configuration))
            cluster_check.check_schema(RemoteCluster(api, name), new)


def _is_running(found: Json) -> bool:
    return found.get("computeFleetStatus") in ("RUNNING", "ENABLED")


def _left_stopped(remote: Remote, found: Json) -> bool:
    """Whether an update that the state knows nothing of stopped the fleet, and nobody has touched it since."""
    if not remote.stopped_at or _is_running(found):
        return False
    return Fleet(remote.api, remote.name).describe().get("lastStatusUpdatedTime") in (None, remote.stopped_at)
