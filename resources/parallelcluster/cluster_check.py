"""Checking a cluster's configuration in the plan. What is certain to fail is an error; the rest follows plan_check."""

import contextlib

from resources.clients.pcluster import Json, Refused
from resources.common.documents import clean
from resources.parallelcluster import api_stack, dry_runs, health, obstacles, queues, storage
from resources.parallelcluster.arguments import region_in
from resources.parallelcluster.cluster_losses import warn_unsent
from resources.parallelcluster.cluster_model import AT, Cluster
from resources.parallelcluster.defaults import BLOCK
from resources.parallelcluster.dry_runs import dry_run_in_time, renamed, will_fail
from resources.parallelcluster.remote import Remote
from tfplugin import ProviderError, clone, in_replace_command


def check_create(remote: Remote, new: Cluster, replaced: Cluster | None) -> None:
    """A replacement destroys first, so what its create would be refused for is an error under "warn" too."""
    request, taken = new.request(), replaced is not None and replaced.id == remote.name
    if replaced and storage.attaches_volumes(replaced.cluster_configuration):  # which are not free until it has gone
        request["suppressValidators"] = [*request["suppressValidators"], "type:SharedEbsVolumeIdValidator"]
    try:
        try:
            answer = dry_run_in_time(remote, "create-cluster", renamed(remote, request) if taken else request)
        except Refused as refusal:
            if "already exists" not in refusal.message:
                raise
            advice = "Unless this plan replaces it, import it or rename it."
            remote.ctx.warn(f"The {remote.title} already exists.", advice)
            answer = dry_run_in_time(remote, "create-cluster", renamed(remote, request))
    except Refused as refusal:
        if dry_runs.breaks_schema(refusal):
            raise will_fail(remote, refusal) from refusal
        if replaced and not replaced.create_failed:
            advice = (
                f"The cluster {replaced.id} would be destroyed first, and none made. Correct the configuration. "
                'If this apply makes what is missing, apply that first with -target, or set plan_check = "off" on '
                f"the cluster or in {BLOCK}."
            )
            raise ProviderError(refusal.summary, f"{refusal.detail}\n\n{advice}".strip(), at=AT) from refusal
        _report(remote, new, ProviderError(refusal.summary, refusal.detail, at=AT))
    except ProviderError as problem:
        return _report(remote, new, problem)
    else:
        remote.show_findings(answer)
    return _check_api_stack(remote, new, api_stack.cluster_needs(new.cluster_configuration))


def check_update(remote: Remote, old: Cluster, new: Cluster) -> None:
    """Show at plan what the apply would meet."""
    before = old.cluster_configuration
    if (region := region_in(new.cluster_configuration)) and region != old.region:
        detail = f'To replace it with a cluster there, set region = "{region}" too.'
        problem = ProviderError(f"It is in {old.region}, but its configuration's Region is {region}.", detail)
        return _refuse_in_place(remote, problem)
    try:
        found = remote.peek()
    except ProviderError as problem:
        return _report_unchecked(remote, new, problem)
    if found["clusterStatus"].endswith("_IN_PROGRESS") or health.stuck(found) or health.headless(found):
        check_schema(remote, new)  # an update's dry run would not get that far
    try:
        _show_update(remote, found, before, new)
    except Refused as refusal:
        if dry_runs.breaks_schema(refusal):
            raise will_fail(remote, refusal) from refusal
        if final := _needs_new_cluster(remote, refusal, found, before, new):
            return _refuse_in_place(remote, obstacles.explain(final, found, stopping=new.stop_fleet_for_update))
        _report(remote, new, obstacles.explain(refusal, found, stopping=new.stop_fleet_for_update))
    except ProviderError as problem:
        return _report_unchecked(remote, new, problem)
    if before:
        needs = api_stack.cluster_needs(new.cluster_configuration).beyond(api_stack.cluster_needs(before))
        _check_api_stack(remote, new, needs)
    return None


def check_schema(remote: Remote, new: Cluster) -> None:
    dry_runs.check_schema(remote, "create-cluster", clean(new.cluster_configuration))


def warn_may_stop(remote: Remote, new: Cluster) -> None:
    """In place of a dry run's verdict."""
    if new.stop_fleet_for_update:
        detail = "stop_fleet_for_update is set, and no dry run has told whether it must. Running jobs would end."
        remote.ctx.warn(f"The apply may stop the compute fleet of {remote.title}.", detail)


def _show_update(remote: Remote, found: Json, before: str | None, new: Cluster) -> None:
    """Raises Refused if the apply would not get past the refusal as things are."""
    warn = remote.ctx.warn
    health.require_ready(found)
    try:
        answer = obstacles.ask(remote, found, before, new, dry_run_in_time)
    except Refused as refusal:
        answer = refusal.answer
        stops = new.stop_fleet_for_update and obstacles.needs_stop(refusal, found, new)
        if "_IN_PROGRESS" in refusal.message:
            warn(f"The {remote.title} is busy, so its update was not checked.", "The apply will wait for it.")
            warn_may_stop(remote, new)
        elif obstacles.NO_CHANGES in refusal.message:
            if not new.force_update and not queues.reordered(before, new.cluster_configuration):
                warn_unsent(remote.ctx, remote.title)
        elif new.force_update and obstacles.of(refusal, found) and not isinstance(refusal, obstacles.MovedMount):
            detail = f"Jobs may end, and the head node may be replaced, with its disk.\n{refusal.detail}"
            warn(f"force_update overrides ParallelCluster's objections for {remote.title}.", detail)
        elif not stops:
            raise
        if stops:
            detail = f"stop_fleet_for_update is set. Running jobs will end.\n{refusal.detail}"
            warn(f"The apply will stop the compute fleet of {remote.title}, then start it again.", detail)
    remote.show_findings(answer)
    if changes := obstacles.change_set(answer):
        warn(f"The {remote.title} will be updated.", changes)


def _needs_new_cluster(
    remote: Remote, refusal: Refused, found: Json, before: str | None, new: Cluster
) -> Refused | None:
    """The refusal that says so, if any. A validator's finding keeps ParallelCluster from checking that."""
    if new.force_update:
        return None
    if dry_runs.failed_validators(refusal):
        (unvalidated := clone(new)).suppress_validators = ["ALL"]
        with contextlib.suppress(ProviderError):
            try:
                obstacles.ask(remote, found, before, unvalidated)
            except Refused as second:
                refusal = second
    return refusal if "other" in obstacles.of(refusal, found) else None


def _refuse_in_place(remote: Remote, problem: ProviderError) -> None:
    """Under -replace the CLI first plans an update, which it discards if this is the cluster that it names."""
    if not in_replace_command():
        raise will_fail(remote, problem)
    summary = f"The apply of {remote.title} will fail, unless -replace names it. {problem.summary}"
    remote.ctx.warn(summary, problem.detail)


def _check_api_stack(remote: Remote, new: Cluster, needs: api_stack.Needs) -> None:
    try:
        api_stack.check(remote.api, remote.title, needs)
    except api_stack.Unable as unable:
        raise will_fail(remote, unable) from unable
    except ProviderError as problem:
        _report(remote, new, problem)


def _report_unchecked(remote: Remote, new: Cluster, problem: ProviderError) -> None:
    _report(remote, new, problem)
    warn_may_stop(remote, new)


def _report(remote: Remote, new: Cluster, problem: ProviderError) -> None:
    if new.plan_check == "error":
        raise problem
    dry_runs.warn_may_fail(remote, problem)
