"""Finds out what blocks a cluster's update, from the update policies' messages in ParallelCluster 3.8 to 3.16."""

from collections.abc import Callable

from resources.clients.pcluster import Json, RefusedError
from resources.common.documents import load_mapping
from resources.parallelcluster import config_sections
from resources.parallelcluster.cluster.defaults import DEFAULTS_BLOCK
from resources.parallelcluster.cluster.model import CONFIGURATION, ClusterModel
from resources.parallelcluster.dry_runs import dry_run
from resources.parallelcluster.redaction import HIDDEN
from resources.parallelcluster.remote import RemoteStack
from tfplugin import ProviderError, replace_command

NO_CHANGES = "No changes found"

_PHRASES = {
    "fleet": ("All compute nodes must be stopped", "requires the compute fleet to be stopped"),
    "login": ("All login nodes must be stopped", "not supported when login nodes"),
    "capacity": ("Max vCPUs can not be lower",),
}
_EITHER = ("compute or login nodes", "All login and compute nodes")
"""These messages do not say which of the two is running."""
_EXPLANATIONS = {
    "other": (
        "needs_new_cluster",
        "ParallelCluster cannot make this change to an existing cluster.",
        "Undo the change, or replace the cluster with a new cluster_name or {replace}. muster never replaces a cluster "
        "by itself. A replacement deletes the head node's disk, with /home unless that is on shared storage. It is "
        "refused while it would delete shared storage that allow_storage_deletion does not name.",
    ),
    "login": (
        "login_nodes_must_be_stopped",
        "This change needs stopped login nodes.",
        "Set the login pool's Count to 0 and apply that first.",
    ),
    "capacity": (
        "batch_capacity_in_use",
        "AWS Batch is using more capacity than this change allows.",
        "Wait until AWS Batch has scaled down, then apply again.",
    ),
    "fleet": (
        "fleet_must_be_stopped",
        "This change needs a stopped compute fleet.",
        "To stop the fleet, update, and start it again in one apply, set stop_fleet_for_update = true on the cluster "
        f"or in {DEFAULTS_BLOCK}. That terminates running jobs.",
    ),
}
"""The code, the cause and the hint for each blocker. Of several blockers, the first here gives the error's code."""


def blockers_of(refusal: RefusedError, found: Json) -> set[str]:
    """Return what blocks the update of the cluster `found`: its `fleet`, its `login` nodes, AWS Batch's `capacity`, or
    something `other`.
    """
    result = set()
    for error in refusal.response.get("updateValidationErrors") or []:
        message = str(error.get("message"))
        if any(words in message for words in _EITHER):
            result |= _running(found) or {"login"}  # its nodes may be starting, and not counted yet
        else:
            result |= {kind for kind, phrases in _PHRASES.items() if any(each in message for each in phrases)} or {
                "other"
            }
    return result


def needs_stop(refusal: RefusedError, found: Json, new: ClusterModel) -> bool:
    """Return whether the refused update needs a stopped fleet, and would then go through."""
    kinds = blockers_of(refusal, found)
    return "fleet" in kinds and (
        kinds == {"fleet"} or (new.force_update and not isinstance(refusal, MountDirChangeError))
    )


def explain(refusal: RefusedError, found: Json, *, stopping: bool) -> ProviderError:
    """Turn a refusal into an error that says what to do. With `stopping`, the user already allows the fleet's stop."""
    blockers = blockers_of(refusal, found)
    kinds = [kind for kind in _EXPLANATIONS if kind in (blockers & {"other"} or blockers)]
    code, summary = _EXPLANATIONS[kinds[0]][:2] if kinds else (refusal.code, refusal.summary)
    replace = replace_command()
    advice = [_EXPLANATIONS[kind][2].format(replace=replace) for kind in kinds if not (stopping and kind == "fleet")]
    if "same ParallelCluster version" in refusal.message:
        advice.append("Use an API of that version, or set the provider's pcluster_cli to a pcluster of that version.")
    detail = "\n\n".join(filter(None, [refusal.detail, change_set(refusal.response), *advice]))
    return ProviderError(summary, detail, code=code, at=CONFIGURATION)


def change_set(response: Json) -> str:
    """Format the redacted change set of a response, or return an empty string if it has none."""
    changes = [
        (it.get("parameter"), it.get("currentValue"), it.get("requestedValue"))
        for it in response.get("changeSet") or []
    ]
    lines = [f"- {parameter}: {_describe_change(old, new)}" for parameter, old, new in changes]
    if any(HIDDEN in change for change in changes):
        lines.append("Values that could be secrets are not shown. See the plan's diff of cluster_configuration.")
    return "\n".join(["Change set:", *lines]) if lines else ""


def _describe_change(old: str, new: str) -> str:
    """ParallelCluster writes `-` for a setting that is absent."""
    if old == "-":
        return "added" if new == HIDDEN else f"added as {new}"
    if new == "-":
        return "removed" if old == HIDDEN else f"removed (was {old})"
    return "changed" if old == new == HIDDEN else f"{old} -> {new}"


class MountDirChangeError(RefusedError):
    """From 3.9 on, ParallelCluster crashes on a changed MountDir while nodes run, even in a forced update."""


def moved_mounts(found: Json, before: str | None, new: ClusterModel) -> dict[str, object]:
    """Return the old MountDir of each storage on which ParallelCluster would crash."""
    if new.release < (3, 9) or not before or not _running(found):
        return {}
    old_storage, new_storage = (
        config_sections.named(load_mapping(each), "SharedStorage") for each in (before, new.cluster_configuration)
    )
    mounts = {name: each.get("MountDir") for name, each in old_storage.items() if name in new_storage}
    return {name: mount for name, mount in mounts.items() if new_storage[name].get("MountDir") != mount}


def dry_run_update(
    remote: RemoteStack,
    found: Json,
    before: str | None,
    new: ClusterModel,
    run: Callable[[RemoteStack, str, Json], Json] = dry_run,
) -> Json:
    """Dry-run an update from `before`. This checks a changed MountDir itself, and ParallelCluster the rest."""
    request = new.request()
    if not (moved := moved_mounts(found, before, new)):
        return run(remote, "update-cluster", request)
    document = load_mapping(new.cluster_configuration)
    for name, mount in moved.items():
        config_sections.named(document, "SharedStorage")[name]["MountDir"] = mount
    request["clusterConfiguration"] = config_sections.dump(document)
    request["suppressValidators"] += ["type:DuplicateMountDirValidator", "type:OverlappingMountDirValidator"]
    try:
        response = run(remote, "update-cluster", request)
    except RefusedError as refusal:
        if NO_CHANGES not in refusal.message and not blockers_of(refusal, found):
            raise
        response = refusal.response
    errors = [
        {"parameter": f"SharedStorage[{name}].MountDir", "message": _PHRASES[kind][0]}
        for name in moved
        for kind in sorted(_running(found))
    ]
    errors += [] if new.force_update else response.get("updateValidationErrors") or []
    raise MountDirChangeError(response | {"message": "Update failure", "updateValidationErrors": errors})


def _running(found: Json) -> set[str]:
    pools = found.get("loginNodes") or []
    pools = [pools] if isinstance(pools, dict) else pools  # one object before 3.11
    running = {
        "fleet": found.get("computeFleetStatus") not in ("STOPPED", "DISABLED"),
        "login": any(pool.get("healthyNodes") or pool.get("unhealthyNodes") for pool in pools),
    }
    return {kind for kind, applies in running.items() if applies}
