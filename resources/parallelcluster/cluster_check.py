"""Dry runs of a cluster's configuration, and what they mean for the user."""

import os

from resources.clients.pcluster import Json, Refused
from resources.parallelcluster import health, storage
from resources.parallelcluster.cluster_losses import NEW_CLUSTER, warn_unsent
from resources.parallelcluster.cluster_model import AT, Cluster
from resources.parallelcluster.stacks import Remote
from tfplugin import Problem, Transient

NO_CHANGES = "No changes found"

_CURES = {
    "fleet": "It needs a stopped compute fleet. Set stop_fleet_for_update = true to stop the fleet, update, "
    "and start it again in one apply; running jobs end.",
    "login": "It needs stopped login nodes. Set the pool's Count to 0 and apply that first.",
    "other": f"It needs a new cluster, or the step named above: a cluster is never replaced unasked. {NEW_CLUSTER}",
}
_SLOW = (
    "API Gateway ends a call after about 30 seconds. Name the slow validators in suppress_validators, or set the "
    "provider's pcluster_cli, which has no such limit."
)


class CutOff(Problem):
    """The dry run takes longer than the gateway allows, and would do so again."""


def obstacles(refusal: Refused, found: Json) -> set[str]:
    """What stands in the way of an update of the cluster `found`: its `fleet`, `login` nodes, or something `other`."""
    pools = found.get("loginNodes") or []
    pools = [pools] if isinstance(pools, dict) else pools  # one object before 3.11
    running = {
        "fleet": found.get("computeFleetStatus") != "STOPPED",
        "login": any(pool.get("healthyNodes") or pool.get("unhealthyNodes") for pool in pools),
    }
    result = set()
    for error in refusal.answer.get("updateValidationErrors") or []:
        message = str(error.get("message"))
        kinds = {"fleet": "All compute nodes must be stopped" in message, "login": "login nodes" in message}
        if "compute or login nodes" in message and any(running.values()):  # the message does not say which
            kinds = running
        result |= {kind for kind, applies in kinds.items() if applies} or {"other"}
    return result


def explain(refusal: Refused, found: Json, *, stopping: bool) -> Problem:
    """With `stopping`, the user has already allowed the fleet to be stopped."""
    cures = [_CURES[kind] for kind in sorted(obstacles(refusal, found)) if not (stopping and kind == "fleet")]
    if "same ParallelCluster version" in refusal.message:
        cures.append("Use an API of that version, or set the provider's pcluster_cli to a pcluster of that version.")
    detail = "\n\n".join(filter(None, [refusal.detail, _change_set(refusal.answer), *cures]))
    return Problem(refusal.summary, detail, at=AT)


def needs_stop(refusal: Refused, found: Json, new: Cluster) -> bool:
    """Whether the refused update needs a stopped fleet, and would then go through."""
    kinds = obstacles(refusal, found)
    return "fleet" in kinds and (new.force_update or kinds == {"fleet"})


def dry_run(remote: Remote, operation: str, request: Json) -> Json:
    try:
        return remote.ctx.retry(
            lambda: remote.submit(operation, request | {"dryrun": True}),
            when=lambda error: error.status != 504,
            seconds=5,
        )
    except Transient as error:
        if error.status == 504:
            raise CutOff(f"The dry run of {remote.title} was cut off.", _SLOW, at=AT) from error
        raise


def check_create(remote: Remote, new: Cluster, replaced: Cluster | None) -> None:
    """A replacement destroys first, so what its create would be refused for is an error under "warn" too."""
    request, taken = new.request(), replaced is not None and replaced.id == remote.name
    if replaced and storage.attaches_volumes(replaced.cluster_configuration):  # which are not free until it has gone
        request["suppressValidators"] = [*request["suppressValidators"], "type:SharedEbsVolumeIdValidator"]
    try:
        try:
            answer = _answer(remote, "create-cluster", _renamed(remote, request) if taken else request)
        except Refused as refusal:
            if "already exists" not in refusal.message:
                raise
            cure = "Unless this plan replaces it, import it or rename it."
            remote.ctx.warn(f"The {remote.title} already exists.", cure)
            answer = _answer(remote, "create-cluster", _renamed(remote, request))
    except Refused as refusal:
        if replaced is None or replaced.cluster_status == "CREATE_FAILED":
            return _report(remote, new, Problem(refusal.summary, refusal.detail, at=AT))
        cure = (
            f"The cluster {replaced.id} would be destroyed first, and none made. Correct the configuration. If this "
            'apply makes what is missing, apply that first with -target, or set plan_check = "off".'
        )
        raise Problem(refusal.summary, f"{refusal.detail}\n\n{cure}".strip(), at=AT) from refusal
    except Problem as problem:
        return _report(remote, new, problem)
    return remote.show_findings(answer)


def check_update(remote: Remote, new: Cluster) -> None:
    """Show at plan what the apply would meet."""
    try:
        _check_update(remote, new)
    except Problem as problem:
        _report(remote, new, problem)
        if not isinstance(problem.__cause__, Refused):
            warn_may_stop(remote, new)


def warn_may_stop(remote: Remote, new: Cluster) -> None:
    """In place of a dry run's verdict."""
    if new.stop_fleet_for_update:
        detail = "stop_fleet_for_update is set, and no dry run has told whether it must. Running jobs would end."
        remote.ctx.warn(f"The apply may stop the compute fleet of {remote.title}.", detail)


def _check_update(remote: Remote, new: Cluster) -> None:
    warn, found = remote.ctx.warn, remote.peek()
    health.require_ready(found)
    try:
        answer = _answer(remote, "update-cluster", new.request())
    except Refused as refusal:
        answer, kinds = refusal.answer, obstacles(refusal, found)
        if "_IN_PROGRESS" in refusal.message:
            warn(f"The {remote.title} is busy, so its update was not checked.", "The apply will wait for it.")
            warn_may_stop(remote, new)
        elif NO_CHANGES in refusal.message:
            if not new.force_update:
                warn_unsent(remote.ctx, remote.title)
        elif new.force_update and kinds:
            detail = f"Jobs may end, and the head node may be replaced.\n{refusal.detail}"
            warn(f"force_update overrides ParallelCluster's objections for {remote.title}.", detail)
        elif not (new.stop_fleet_for_update and kinds == {"fleet"}):
            raise explain(refusal, found, stopping=new.stop_fleet_for_update) from refusal
        if new.stop_fleet_for_update and needs_stop(refusal, found, new):
            detail = f"stop_fleet_for_update is set. Running jobs will end.\n{refusal.detail}"
            warn(f"The apply will stop the compute fleet of {remote.title}, then start it again.", detail)
    remote.show_findings(answer)
    if changes := _change_set(answer):
        warn(f"The {remote.title} will be updated.", changes)


def _answer(remote: Remote, operation: str, request: Json) -> Json:
    """The validators are what takes long. Without them, a dry run still checks the schema and the update policies."""
    try:
        return dry_run(remote, operation, request)
    except CutOff as cut:
        if "ALL" in request["suppressValidators"]:
            raise
        remote.ctx.warn(f"ParallelCluster's validators did not check {remote.title}: they take too long.", cut.detail)
        return dry_run(remote, operation, request | {"suppressValidators": ["ALL"]})


def _renamed(remote: Remote, request: Json) -> Json:
    """Under a free name, since a taken one is refused before anything is checked. Validators mind its length."""
    return request | {"clusterName": f"x{os.urandom(30).hex()}"[: max(len(remote.name), 8)]}


def _report(remote: Remote, new: Cluster, problem: Problem) -> None:
    if new.plan_check == "error":
        raise problem
    summary = f"The apply of {remote.title} may fail. {problem.summary}"
    remote.ctx.warn(summary, f"{problem.detail}\n\nThis comes from a check at plan; see plan_check.".strip())


def _change_set(answer: Json) -> str:
    lines = [
        f"- {each.get('parameter')}: {each.get('currentValue')} -> {each.get('requestedValue')}"
        for each in answer.get("changeSet") or []
    ]
    return "\n".join(["Change set:", *lines]) if lines else ""
