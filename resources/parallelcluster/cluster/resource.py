"""Implements the cluster resource."""

import contextlib
from collections.abc import Iterator

from resources.clients.pcluster import Json, Pcluster
from resources.parallelcluster import health, listing
from resources.parallelcluster.account import ManagedStacks, UnreadableConfigurations
from resources.parallelcluster.arguments import CLUSTER_NAME, region_in, split_import_id
from resources.parallelcluster.cluster import defaults, destructive_changes, plan_checks, replacement
from resources.parallelcluster.cluster.model import CONFIGURATION, ClusterModel, RemoteCluster
from resources.parallelcluster.cluster.replacement import ReplacementTracker
from resources.parallelcluster.cluster.unquoted_values import require_as_typed
from resources.parallelcluster.cluster.update import ClusterUpdate
from resources.parallelcluster.compute_fleet import ComputeFleet
from resources.parallelcluster.remote import RemoteStack, checksum
from resources.parallelcluster.stacks import StackResource
from tfplugin import (
    Context,
    ListResult,
    Operation,
    Plan,
    Timeouts,
    UnknownValueError,
    cli_flag,
    clone,
    known,
    make_unknown,
)

HEAD_NODE = ("head_node_instance_id", "head_node_private_ip", "head_node_public_ip")
_REPLACED = "storage checked"


class ClusterResource(StackResource[ClusterModel]):
    timeouts = Timeouts(create="3h", update="3h", delete="3h")
    moves_from = ("aws-parallelcluster_cluster",)
    import_id_format = "CLUSTER_NAME[@REGION]"
    identity, list_config = listing.BY_CLUSTER_NAME, listing.ClusterFilter
    name_field, document_field = "cluster_name", CONFIGURATION

    def on_config_validated(self, config: ClusterModel) -> None:
        self.api.get(ReplacementTracker).validate(config)

    def modify_plan(self, ctx: Context[ClusterModel], plan: Plan[ClusterModel]) -> None:
        old, new = plan.old, plan.new
        self.api.get(ReplacementTracker).plan(plan.config)
        replacement.plan(plan)
        defaults.plan_override(self.api.settings, plan)
        if old is not None:
            forced = not known(new, "force_update") or new.force_update
            if old.fleet_restart_pending:
                make_unknown(new, "fleet_restart_pending")
            if forced and (not old.force_update or plan.changed(CONFIGURATION)):
                make_unknown(new, *HEAD_NODE)  # a forced update can replace it
            if not known(new, CONFIGURATION):
                make_unknown(new, "storage_deleted_on_destroy")
            elif plan.changed(CONFIGURATION):
                new.list_storage()
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[ClusterModel], plan: Plan[ClusterModel]) -> None:
        old, existing = plan.old, plan.replaced or plan.old
        new = defaults.resolve(self.api.settings, plan.new, plan.config, existing.id if existing else None)
        unreadable = self.api.get(UnreadableConfigurations).get(existing.cloudformation_stack_arn) if existing else None
        if plan.replaced and not replacement.is_exempt(ctx, plan.replaced) and _REPLACED not in plan.private:
            plan.private[_REPLACED] = "yes"  # the second plan of a replacement sees the state from before the refresh
            replacement.check_plan(plan.replaced, new, unreadable)
        if known(new, CONFIGURATION) and plan.changed(CONFIGURATION):
            require_as_typed(new.cluster_configuration, old.cluster_configuration if old else None)
        if old is None or plan.replace_attributes:
            self._validate_create(ctx, plan, new)
            return
        if old.fleet_restart_pending:
            ctx.warn(
                f"The apply will start the compute fleet of {old.id}, which an earlier apply left stopped.",
                code="fleet_will_restart",
            )
        if plan.changed(CONFIGURATION):
            destructive_changes.check_update_losses(ctx, self._with_protection(old), new, unreadable)
            remote = self.remote(ctx, clone(old))
            is_known = known(plan.config) and known(new, *defaults.ARGUMENTS)
            if is_known and new.plan_check != "off":
                plan_checks.check_update(remote, old, new)
            elif known(new, CONFIGURATION):
                if not is_known:
                    detail = "An argument is not known until the apply."
                    ctx.warn(
                        f"The change to cluster {old.id} was not checked with a dry run.",
                        detail,
                        code="dry_run_skipped",
                    )
                plan_checks.warn_may_stop(remote, new)
                if new.plan_check != "off":
                    plan_checks.check_schema(remote, new)

    def validate_destroy(self, ctx: Context[ClusterModel], old: ClusterModel) -> None:
        if not ctx.replacing:
            self.api.get(ReplacementTracker).plan_delete(old)
        with contextlib.suppress(UnknownValueError):  # the delete checks again
            self._require_unprotected(ctx, old, "replace" if ctx.replacing else "destroy")
        destructive_changes.warn_deletion(ctx, old, "replaced" if ctx.replacing else "destroyed")

    def create(self, ctx: Context[ClusterModel], new: ClusterModel) -> None:
        new.stored_configuration_sha256, new.fleet_restart_pending = checksum(new.cluster_configuration), False
        new.create_failed = False
        new.list_storage()
        self.create_stack(ctx, new, self.remote(ctx, new), "create-cluster", new.request())
        self.api.get(ManagedStacks).add(new.cloudformation_stack_arn)
        self.api.get(ReplacementTracker).create(ctx.config)

    def mark_failed(self, new: ClusterModel) -> None:
        new.create_failed = True

    def read(self, ctx: Context[ClusterModel], state: ClusterModel) -> None:
        remote = self.remote(ctx, state)
        found = self.refresh(remote, state)
        self.api.get(ManagedStacks).add(state.cloudformation_stack_arn)
        # After an edit that it considers a no-op, ParallelCluster keeps its older text. That is not drift.
        if (text := remote.configuration(found)) is not None and checksum(text) != state.stored_configuration_sha256:
            state.cluster_configuration, state.stored_configuration_sha256 = text, checksum(text)
            state.fleet_restart_pending = state.fleet_restart_pending or _left_stopped(remote, found)
        self.api.get(UnreadableConfigurations)[state.cloudformation_stack_arn] = remote.unreadable
        state.fleet_restart_pending = bool(state.fleet_restart_pending) and not _is_running(found)
        state.list_storage()
        if stuck := health.rollback_error(found):
            ctx.warn(stuck.summary, stuck.detail, code=stuck.code)

    def update(self, ctx: Context[ClusterModel], old: ClusterModel, new: ClusterModel) -> None:
        defaults.record_override(new, ctx.config)
        resolved = defaults.resolve(self.api.settings, new, ctx.config, old.id)
        protected = defaults.is_protected(self.api.settings, old) or resolved.deletion_protection
        ClusterUpdate(ctx, self.remote(ctx, old), old, resolved, protected=protected).run(new)
        replacement.forget(old)

    def delete(self, ctx: Context[ClusterModel], old: ClusterModel) -> None:
        remote = self.remote(ctx, old)
        found, allowed = remote.describe(), self.api.get(ReplacementTracker).allowed_in_delete(ctx, old)
        self._require_unprotected(ctx, old, "destroy" if allowed is None else "replace")
        if allowed is not None and not replacement.is_exempt(ctx, old):
            remote.api.require_one_api()
            replacement.check_delete(ctx, remote, found, old, allowed)
        if old.cluster_status == "UPDATE_IN_PROGRESS":  # CloudFormation cannot delete a stack in that state
            remote.wait_stable(ctx)
        remote.api.call("delete-cluster", **remote.name_parameter)
        remote.wait_deleted()
        replacement.forget(old)

    def import_state(self, state: ClusterModel, import_id: str) -> None:
        name, region = split_import_id(import_id, CLUSTER_NAME)
        state.id = state.cluster_name = name
        state.region, state.create_failed = region or "", False

    def list_resources(self, ctx: Operation, where: listing.ClusterFilter) -> Iterator[ListResult]:
        return listing.clusters(Pcluster(self.api, ctx, where.region), where)

    def make_remote(self, api: Pcluster, model: ClusterModel) -> RemoteCluster:
        return RemoteCluster(api, model.cluster_name or model.id)

    def lasting_stack(self, state: ClusterModel) -> str | None:
        return state.cloudformation_stack_arn

    def _require_unprotected(self, ctx: Context[ClusterModel], old: ClusterModel, verb: str) -> None:
        if not replacement.is_exempt(ctx, old) and defaults.is_protected(self.api.settings, old):
            raise destructive_changes.protected_error(old, verb)

    def _with_protection(self, old: ClusterModel) -> ClusterModel:
        resolved = clone(old)
        try:
            resolved.deletion_protection = defaults.is_protected(self.api.settings, old)
        except UnknownValueError:
            make_unknown(resolved, "deletion_protection")
        return resolved

    def _validate_create(self, ctx: Context[ClusterModel], plan: Plan[ClusterModel], new: ClusterModel) -> None:
        """Dry-run a create, unless an earlier plan of this replacement did. `new` has the provider's defaults."""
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
            plan_checks.check_create(self.make_remote(Pcluster(self.api, ctx, region), new), new, replaced)
            return
        if replaced:
            ctx.warn(
                f"The cluster that replaces {replaced.id} could not be checked.",
                "Its arguments are not known until the apply, which may destroy this cluster and then fail to create "
                f"the new one. To have it checked, first apply what it depends on, with {cli_flag('target')}.",
                code="replacement_unchecked",
            )
        if known(new, CONFIGURATION, "plan_check"):
            name = new.cluster_name if known(new, "cluster_name") else "(not named yet)"
            api = Pcluster(self.api, ctx, region_in(new.cluster_configuration))
            plan_checks.check_schema(RemoteCluster(api, name), new)


def _is_running(found: Json) -> bool:
    return found.get("computeFleetStatus") in ("RUNNING", "ENABLED")


def _left_stopped(remote: RemoteStack, found: Json) -> bool:
    """Return whether an update that the state has no record of stopped the fleet, and it has not changed since."""
    if not remote.stopped_at or _is_running(found):
        return False
    return ComputeFleet(remote.api, remote.name).describe().get("lastStatusUpdatedTime") in (None, remote.stopped_at)
