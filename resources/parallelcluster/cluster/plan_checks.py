"""Dry-runs a cluster's configuration in the plan. What is certain to fail is an error; the rest follows plan_check."""

import contextlib

from resources.clients.pcluster import Json, RefusedError
from resources.common.documents import clean
from resources.parallelcluster import api_stack, dry_runs, health, storage
from resources.parallelcluster.arguments import region_in
from resources.parallelcluster.cluster import queues, update_policies
from resources.parallelcluster.cluster.defaults import DEFAULTS_BLOCK
from resources.parallelcluster.cluster.destructive_changes import warn_unsent
from resources.parallelcluster.cluster.model import CONFIGURATION, ClusterModel
from resources.parallelcluster.dry_runs import dry_run_with_fallback, will_fail, with_unused_name
from resources.parallelcluster.remote import RemoteStack
from tfplugin import ProviderError, cli_flag, clone, in_replace_command


def check_create(remote: RemoteStack, new: ClusterModel, replaced: ClusterModel | None) -> None:
    """Dry-run a create. A replacement destroys the old cluster first, so its refusal is an error even under "warn"."""
    request, name_is_taken = new.request(), replaced is not None and replaced.id == remote.name
    if replaced and storage.attaches_volumes(replaced.cluster_configuration):  # they are in use until it is deleted
        request["suppressValidators"] = [*request["suppressValidators"], "type:SharedEbsVolumeIdValidator"]
    try:
        try:
            response = dry_run_with_fallback(
                remote, "create-cluster", with_unused_name(remote, request) if name_is_taken else request
            )
        except RefusedError as refusal:
            if "already exists" not in refusal.message:
                raise
            hint = "Unless this plan replaces it, import it or rename it."
            remote.ctx.warn(f"The {remote.title} already exists.", hint, code="already_exists")
            response = dry_run_with_fallback(remote, "create-cluster", with_unused_name(remote, request))
    except RefusedError as refusal:
        if dry_runs.breaks_schema(refusal):
            raise will_fail(remote, refusal) from refusal
        if replaced and not replaced.create_failed:
            hint = (
                f"The cluster {replaced.id} would be destroyed, and its replacement would fail. Correct the "
                f"configuration. If this apply creates what is missing, apply that first with {cli_flag('target')}, "
                f'or set plan_check = "off" on the cluster or in {DEFAULTS_BLOCK}.'
            )
            raise ProviderError(
                refusal.summary, f"{refusal.detail}\n\n{hint}".strip(), code=refusal.code, at=CONFIGURATION
            ) from refusal
        _report(remote, new, ProviderError(refusal.summary, refusal.detail, code=refusal.code, at=CONFIGURATION))
    except ProviderError as error:
        return _report(remote, new, error)
    else:
        remote.show_findings(response)
    return _check_api_stack(remote, new, api_stack.cluster_needs(new.cluster_configuration))


def check_update(remote: RemoteStack, old: ClusterModel, new: ClusterModel) -> None:
    """Dry-run an update, and report in the plan what the apply would do or fail at."""
    before = old.cluster_configuration
    if (region := region_in(new.cluster_configuration)) and region != old.region:
        detail = f'To replace it with a cluster there, set region = "{region}" too.'
        error = ProviderError(
            f"The cluster is in {old.region}, but its configuration's Region is {region}.",
            detail,
            code="region_mismatch",
        )
        return _refuse_in_place(remote, error)
    try:
        found = remote.describe_unverified()
    except ProviderError as error:
        return _report_unchecked(remote, new, error)
    if found["clusterStatus"].endswith("_IN_PROGRESS") or health.rollback_error(found) or health.head_node_error(found):
        check_schema(remote, new)  # an update's dry run would not get that far
    try:
        _preview_update(remote, found, before, new)
    except RefusedError as refusal:
        if dry_runs.breaks_schema(refusal):
            raise will_fail(remote, refusal) from refusal
        if final := _needs_new_cluster(remote, refusal, found, before, new):
            return _refuse_in_place(remote, update_policies.explain(final, found, stopping=new.stop_fleet_for_update))
        _report(remote, new, update_policies.explain(refusal, found, stopping=new.stop_fleet_for_update))
    except ProviderError as error:
        return _report_unchecked(remote, new, error)
    if before:
        needs = api_stack.cluster_needs(new.cluster_configuration).minus(api_stack.cluster_needs(before))
        _check_api_stack(remote, new, needs)
    return None


def check_schema(remote: RemoteStack, new: ClusterModel) -> None:
    dry_runs.check_schema(remote, "create-cluster", clean(new.cluster_configuration))


def warn_may_stop(remote: RemoteStack, new: ClusterModel) -> None:
    """Warn that the fleet may be stopped, when no dry run has shown whether it will be."""
    if new.stop_fleet_for_update:
        detail = (
            "stop_fleet_for_update is set, and no dry run has shown whether the update needs that. "
            "Running jobs would be terminated."
        )
        remote.ctx.warn(f"The apply may stop the compute fleet of {remote.title}.", detail, code="fleet_may_stop")


def _preview_update(remote: RemoteStack, found: Json, before: str | None, new: ClusterModel) -> None:
    """Warn of the update's effects. Raise `RefusedError` if the apply would be refused with the present arguments."""
    warn = remote.ctx.warn
    health.require_ready(found)
    try:
        response = update_policies.dry_run_update(remote, found, before, new, dry_run_with_fallback)
    except RefusedError as refusal:
        response = refusal.response
        stops = new.stop_fleet_for_update and update_policies.needs_stop(refusal, found, new)
        if "_IN_PROGRESS" in refusal.message:
            warn(
                f"The {remote.title} is busy, so its update was not checked.",
                "The apply will wait for it.",
                code="cluster_busy",
            )
            warn_may_stop(remote, new)
        elif update_policies.NO_CHANGES in refusal.message:
            if not new.force_update and not queues.reordered(before, new.cluster_configuration):
                warn_unsent(remote.ctx, remote.title)
        elif (
            new.force_update
            and update_policies.blockers_of(refusal, found)
            and not isinstance(refusal, update_policies.MountDirChangeError)
        ):
            detail = (
                f"Jobs may be terminated, and the head node may be replaced, which deletes its disk.\n{refusal.detail}"
            )
            warn(
                f"force_update overrides ParallelCluster's update policies for {remote.title}.",
                detail,
                code="update_forced",
            )
        elif not stops:
            raise
        if stops:
            detail = f"stop_fleet_for_update is set. Running jobs will be terminated.\n{refusal.detail}"
            warn(
                f"The apply will stop the compute fleet of {remote.title}, then start it again.",
                detail,
                code="fleet_will_stop",
            )
    remote.show_findings(response)
    if changes := update_policies.change_set(response):
        warn(f"The {remote.title} will be updated.", changes, code="change_set")


def _needs_new_cluster(
    remote: RemoteStack, refusal: RefusedError, found: Json, before: str | None, new: ClusterModel
) -> RefusedError | None:
    """Return the refusal that shows that the change needs a new cluster, or None.

    ParallelCluster stops at a failed validator before it checks that, so this then repeats the dry run without them.
    """
    if new.force_update:
        return None
    if dry_runs.failed_validators(refusal):
        (unvalidated := clone(new)).suppress_validators = ["ALL"]
        with contextlib.suppress(ProviderError):
            try:
                update_policies.dry_run_update(remote, found, before, unvalidated)
            except RefusedError as second:
                refusal = second
    return refusal if "other" in update_policies.blockers_of(refusal, found) else None


def _refuse_in_place(remote: RemoteStack, error: ProviderError) -> None:
    """Refuse the update. Under -replace only warn, because the CLI plans an update first and may then discard it."""
    if not in_replace_command():
        raise will_fail(remote, error)
    summary = f"The apply of {remote.title} will fail, unless -replace names it. {error.summary}"
    remote.ctx.warn(summary, error.detail, code=error.code)


def _check_api_stack(remote: RemoteStack, new: ClusterModel, needs: api_stack.RequiredPermissions) -> None:
    try:
        api_stack.check(remote.api, remote.title, needs)
    except api_stack.ApiStackError as error:
        raise will_fail(remote, error) from error
    except ProviderError as error:
        _report(remote, new, error)


def _report_unchecked(remote: RemoteStack, new: ClusterModel, error: ProviderError) -> None:
    _report(remote, new, error)
    warn_may_stop(remote, new)


def _report(remote: RemoteStack, new: ClusterModel, error: ProviderError) -> None:
    if new.plan_check == "error":
        raise error
    dry_runs.warn_may_fail(remote, error)
