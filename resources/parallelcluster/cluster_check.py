"""Dry runs of a cluster's configuration, and what they mean for the user."""

from resources.clients.pcluster import Json, Refused
from resources.parallelcluster.cluster_model import Cluster
from resources.parallelcluster.stacks import Remote
from tfplugin import Problem

AT = "cluster_configuration"
NO_CHANGES = "No changes found"

_CURES = {
    "fleet": "It needs a stopped compute fleet. Set stop_fleet_for_update = true to stop the fleet, update, "
    "and start it again in one apply; running jobs end.",
    "login": "It needs stopped login nodes. Set the pool's Count to 0 and apply that first.",
    "other": "It needs a new cluster, or the step named above. Undo that change or give the cluster a new "
    "cluster_name; a cluster is never replaced unasked.",
}


def obstacles(refusal: Refused) -> set[str]:
    """What stands in the way of an update: the running `fleet`, `login` nodes, or something `other`."""
    found = set()
    for error in refusal.answer.get("updateValidationErrors") or []:
        message = str(error.get("message"))
        kinds = {"fleet": "All compute nodes must be stopped" in message, "login": "login nodes" in message}
        found |= {kind for kind, applies in kinds.items() if applies} or {"other"}
    return found


def explain(refusal: Refused, *, stopping: bool) -> Problem:
    """With `stopping`, the user has already allowed the fleet to be stopped."""
    cures = [_CURES[kind] for kind in sorted(obstacles(refusal)) if not (stopping and kind == "fleet")]
    if "same ParallelCluster version" in refusal.message:
        cures.append("Use an API of that version, or set the provider's pcluster_cli to a pcluster of that version.")
    detail = "\n\n".join(filter(None, [refusal.detail, _change_set(refusal.answer), *cures]))
    return Problem(refusal.summary, detail, at=AT)


def must_stop_fleet(remote: Remote, new: Cluster) -> bool:
    """Whether the update needs a stopped fleet, and would then go through."""
    try:
        _dry_run(remote, "update-cluster", new.request())
    except Refused as refusal:
        return "fleet" in obstacles(refusal) and (new.force_update or obstacles(refusal) == {"fleet"})
    return False


def check(remote: Remote, new: Cluster, *, creating: bool) -> None:
    """Show at plan what the apply would meet."""
    try:
        _check(remote, new, creating)
    except Problem as problem:
        if new.plan_check == "error":
            raise
        summary = f"The apply of {remote.title} may fail. {problem.summary}"
        remote.ctx.warn(summary, f"{problem.detail}\n\nThis comes from a dry run; see plan_check.".strip(), at=AT)


def _check(remote: Remote, new: Cluster, creating: bool) -> None:
    warn = remote.ctx.warn
    try:
        answer = _dry_run(remote, "create-cluster" if creating else "update-cluster", new.request())
    except Refused as refusal:
        answer = refusal.answer
        if creating and "already exists" in refusal.message:  # as it does before each replacement
            warn(f"The {remote.title} already exists.", "Unless this plan replaces it, import it or rename it.")
        elif "_IN_PROGRESS" in refusal.message:
            warn(f"The {remote.title} is busy, so its update was not checked.", "The apply will wait for it.")
        elif new.force_update and obstacles(refusal):
            warn(f"force_update overrides ParallelCluster's objections for {remote.title}.", refusal.detail, at=AT)
        elif new.stop_fleet_for_update and obstacles(refusal) == {"fleet"}:
            detail = f"stop_fleet_for_update is set. Running jobs will end.\n{refusal.detail}"
            warn(f"The apply will stop the compute fleet of {remote.title}, then start it again.", detail, at=AT)
        elif NO_CHANGES not in refusal.message:
            raise explain(refusal, stopping=new.stop_fleet_for_update) from refusal
    remote.show_findings(answer)
    if changes := _change_set(answer):
        warn(f"The {remote.title} will be updated.", changes, at=AT)


def _dry_run(remote: Remote, operation: str, request: Json) -> Json:
    return remote.ctx.retry(lambda: remote.api.once(operation, **request, dryrun=True), seconds=5)


def _change_set(answer: Json) -> str:
    lines = [
        f"- {each.get('parameter')}: {each.get('currentValue')} -> {each.get('requestedValue')}"
        for each in answer.get("changeSet") or []
    ]
    return "\n".join(["Change set:", *lines]) if lines else ""
