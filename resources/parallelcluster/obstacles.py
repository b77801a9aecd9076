"""What stands in the way of a cluster's update, in the words of ParallelCluster 3.8 to 3.16."""

from collections.abc import Callable

from resources.clients.pcluster import Json, Refused
from resources.common.documents import load_mapping
from resources.parallelcluster import outline
from resources.parallelcluster.cluster_model import AT, Cluster
from resources.parallelcluster.defaults import BLOCK
from resources.parallelcluster.dry_runs import dry_run
from resources.parallelcluster.remote import Remote
from tfplugin import ProviderError

NO_CHANGES = "No changes found"
NEW_CLUSTER = (
    "It needs a new cluster, and muster never replaces one unasked. Undo the change, or ask for a replacement with a "
    "new cluster_name or `terraform apply -replace=ADDRESS`. A replacement deletes the head node's disk, with /home "
    "unless that is on shared storage. It is refused while it would delete shared storage that "
    "allow_storage_deletion does not name."
)

_WORDS = {
    "fleet": ("All compute nodes must be stopped", "requires the compute fleet to be stopped"),
    "login": ("All login nodes must be stopped", "not supported when login nodes"),
    "capacity": ("Max vCPUs can not be lower",),
}
_EITHER = ("compute or login nodes", "All login and compute nodes")
"""These do not say which of the two is running."""
_ADVICE = {
    "fleet": "It needs a stopped compute fleet. To stop the fleet, update, and start it again in one apply, set "
    f"stop_fleet_for_update = true on the cluster or in {BLOCK}. Running jobs end.",
    "login": "It needs stopped login nodes. Set the pool's Count to 0 and apply that first.",
    "capacity": "Wait until AWS Batch has scaled down, then apply again.",
    "other": NEW_CLUSTER,
}


def of(refusal: Refused, found: Json) -> set[str]:
    """For the cluster `found`: its `fleet`, its `login` nodes, AWS Batch's `capacity`, or something `other`."""
    result = set()
    for error in refusal.answer.get("updateValidationErrors") or []:
        message = str(error.get("message"))
        if any(words in message for words in _EITHER):
            result |= _running(found) or {"login"}  # its nodes may be starting, and not counted yet
        else:
            result |= {kind for kind, said in _WORDS.items() if any(each in message for each in said)} or {"other"}
    return result


def needs_stop(refusal: Refused, found: Json, new: Cluster) -> bool:
    """Whether the refused update needs a stopped fleet, and would then go through."""
    kinds = of(refusal, found)
    return "fleet" in kinds and (kinds == {"fleet"} or (new.force_update and not isinstance(refusal, MovedMount)))


def explain(refusal: Refused, found: Json, *, stopping: bool) -> ProviderError:
    """With `stopping`, the user has already allowed the fleet to be stopped."""
    kinds = of(refusal, found)
    advice = [_ADVICE[kind] for kind in sorted(kinds & {"other"} or kinds) if not (stopping and kind == "fleet")]
    if "same ParallelCluster version" in refusal.message:
        advice.append("Use an API of that version, or set the provider's pcluster_cli to a pcluster of that version.")
    detail = "\n\n".join(filter(None, [refusal.detail, change_set(refusal.answer), *advice]))
    return ProviderError(refusal.summary, detail, at=AT)


def change_set(answer: Json) -> str:
    lines = [
        f"- {each.get('parameter')}: {each.get('currentValue')} -> {each.get('requestedValue')}"
        for each in answer.get("changeSet") or []
    ]
    return "\n".join(["Change set:", *lines]) if lines else ""


class MovedMount(Refused):
    """From 3.9 on, ParallelCluster crashes on a changed MountDir while nodes run, even in a forced update."""


def moved_mounts(found: Json, before: str | None, new: Cluster) -> dict[str, object]:
    """The old MountDir of each storage for which ParallelCluster would crash."""
    if new.release < (3, 9) or not before or not _running(found):
        return {}
    was, will = (outline.named(load_mapping(each), "SharedStorage") for each in (before, new.cluster_configuration))
    held = {name: each.get("MountDir") for name, each in was.items() if name in will}
    return {name: mount for name, mount in held.items() if will[name].get("MountDir") != mount}


def ask(
    remote: Remote,
    found: Json,
    before: str | None,
    new: Cluster,
    run: Callable[[Remote, str, Json], Json] = dry_run,
) -> Json:
    """Dry-run an update from `before`. A moved mount is judged here, and ParallelCluster judges the rest."""
    request = new.request()
    if not (moved := moved_mounts(found, before, new)):
        return run(remote, "update-cluster", request)
    document = load_mapping(new.cluster_configuration)
    for name, mount in moved.items():
        outline.named(document, "SharedStorage")[name]["MountDir"] = mount
    request["clusterConfiguration"] = outline.dump(document)
    request["suppressValidators"] += ["type:DuplicateMountDirValidator", "type:OverlappingMountDirValidator"]
    try:
        answer = run(remote, "update-cluster", request)
    except Refused as refusal:
        if NO_CHANGES not in refusal.message and not of(refusal, found):
            raise
        answer = refusal.answer
    errors = [
        {"parameter": f"SharedStorage[{name}].MountDir", "message": _WORDS[kind][0]}
        for name in moved
        for kind in sorted(_running(found))
    ]
    errors += [] if new.force_update else answer.get("updateValidationErrors") or []
    raise MovedMount(answer | {"message": "Update failure", "updateValidationErrors": errors})


def _running(found: Json) -> set[str]:
    pools = found.get("loginNodes") or []
    pools = [pools] if isinstance(pools, dict) else pools  # one object before 3.11
    running = {
        "fleet": found.get("computeFleetStatus") not in ("STOPPED", "DISABLED"),
        "login": any(pool.get("healthyNodes") or pool.get("unhealthyNodes") for pool in pools),
    }
    return {kind for kind, applies in running.items() if applies}
