"""Warns of or refuses the updates and destroys that delete a cluster's data or terminate its jobs."""

from collections.abc import Collection, Sequence

from resources.parallelcluster import storage
from resources.parallelcluster.cluster import queues
from resources.parallelcluster.cluster.defaults import DEFAULTS_BLOCK
from resources.parallelcluster.cluster.model import CONFIGURATION, ClusterModel
from tfplugin import Operation, ProviderError, known, under_pulumi

ANY_STORAGE = "*"
KEEP_DATA = "To keep the data, undo this change, give that storage `DeletionPolicy: Retain`, and apply that first."
_COPY_HOME = "The file system that holds /home cannot be retained: copy its data elsewhere first."
_UNPROTECT = (
    "set deletion_protection = false on the cluster and apply that alone first. If the cluster does not set it, "
    f"turn it off in {DEFAULTS_BLOCK}."
)


def protected_error(cluster: ClusterModel, verb: str) -> ProviderError:
    tainted = "" if under_pulumi() else " If the cluster is tainted, `untaint` it first, or the change has no effect."
    return ProviderError(
        f"Refusing to {verb} cluster {cluster.id}: deletion_protection is on.",
        f"To go ahead, {_UNPROTECT}{tainted}",
        code="deletion_protection",
        at="deletion_protection",
    )


def warn_deletion(ctx: Operation, old: ClusterModel, outcome: str) -> None:
    lines = ["Its jobs are terminated, and its nodes' own disks are deleted, including the head node's."]
    lines += [f"- {each.removal_outcome}." for each in storage.managed(old.cluster_configuration)]
    if old.cluster_configuration is None:
        lines.append("Its configuration could not be read. Any storage that it manages follows its DeletionPolicy.")
    ctx.warn(f"The cluster {old.id} will be {outcome}.", "\n".join(lines), code="cluster_will_be_deleted")


def how_to_allow(cluster: str, names: Sequence[str]) -> str:
    own, shared = (", ".join(f'"{prefix}{name}"' for name in names) for prefix in ("", f"{cluster}/"))
    return (
        f"add {own} to allow_storage_deletion on the cluster. If the cluster does not set that argument, as in a "
        f"module, add {shared} to allow_storage_deletion in {DEFAULTS_BLOCK}."
    )


def not_allowed(removed: Sequence[storage.Storage], allowed: Collection[str]) -> list[storage.Storage]:
    return [each for each in removed if each.loses_data and each.name not in allowed and ANY_STORAGE not in allowed]


def how_to_keep(lost: Sequence[storage.Storage], advice: str = KEEP_DATA) -> list[str]:
    """Return advice on keeping the data of the storage that would be deleted."""
    lines = [advice] if any(not each.is_internal for each in lost) else []
    if any(each.is_internal for each in lost):
        lines.append(_COPY_HOME)
    return lines


def unchecked_error(cluster: str, verb: str, cause: str) -> ProviderError:
    return ProviderError(
        f"Refusing to {verb} cluster {cluster}: muster cannot check whether that would delete its storage.",
        f"Its configuration cannot be read from ParallelCluster's S3 bucket. {cause} Reading it needs s3:GetObject and "
        "s3:GetObjectVersion for the API's role (with pcluster_cli, for yours), and a bucket policy and network that "
        "admit this machine.\n\n"
        f"To go ahead and let any of its storage be deleted, {how_to_allow(cluster, [ANY_STORAGE])}",
        code="storage_unchecked",
    )


def require_consent(new: ClusterModel, before: str, *, protected: bool) -> list[storage.StorageRemoval]:
    """Refuse an update from `before` that deletes data without consent. Return the storage that it removes."""
    removals = list(storage.removals(before, new.cluster_configuration, forced=new.force_update))
    if lost := not_allowed([each.storage for each in removals], () if protected else new.allow_storage_deletion):
        allow = how_to_allow(new.cluster_name, [each.name for each in lost])
        delete = (
            f"deletion_protection is on. To delete the data, {_UNPROTECT} Then" if protected else "To delete the data,"
        )
        lines = [*(str(each) for each in removals if each.storage in lost), "", *how_to_keep(lost), f"{delete} {allow}"]
        summary = f"Refusing to update cluster {new.cluster_name}: that would delete its shared storage."
        raise ProviderError(summary, "\n".join(lines), code="storage_deletion", at=CONFIGURATION)
    return removals


def require_override(new: ClusterModel, cause: str, *, protected: bool) -> None:
    """Refuse to update a cluster whose configuration cannot be read, unless deleting any storage is allowed."""
    if protected or ANY_STORAGE not in new.allow_storage_deletion:
        refusal = unchecked_error(new.cluster_name, "update", cause)
        if protected:
            refusal.detail += f" That has no effect while deletion_protection is on, so also {_UNPROTECT}"
        raise refusal


def check_update_losses(ctx: Operation, old: ClusterModel, new: ClusterModel, unreadable: str | None) -> None:
    """Check an update for lost data and jobs. It makes no request, so it runs under every plan_check.

    The provider's `cluster_defaults` must already be filled into `old` and `new`. `unreadable` is the reason why the
    configuration cannot be read from S3, if the refresh found that. The state may then still have an older copy.
    """
    title, before = f"cluster {old.id}", old.cluster_configuration
    needed = (CONFIGURATION, "force_update", "allow_storage_deletion", "deletion_protection")
    if before is None or not known(new, *needed) or not known(old, "deletion_protection"):
        stops = not known(new, "stop_fleet_for_update") or new.stop_fleet_for_update
        cause = "Its present configuration could not be read"
        if before is not None:
            cause = "Some of its new arguments are not known until the apply"
        ctx.warn(
            f"The change to {title} could not be checked.",
            f"{cause}. Running jobs may be terminated if it has QueueUpdateStrategy: TERMINATE"
            f"{' or stop_fleet_for_update stops the compute fleet' if stops else ''}. "
            "The apply refuses to delete storage that allow_storage_deletion does not name.",
            code="update_unchecked",
        )
        return
    protected = old.deletion_protection or new.deletion_protection
    if unreadable:
        require_override(new, unreadable, protected=protected)
    if removals := require_consent(new, before, protected=protected):
        ctx.warn(
            f"The update removes shared storage from {title}.", "\n".join(map(str, removals)), code="storage_removed"
        )
    if names := queues.terminated(before, new.cluster_configuration, old.release):
        ctx.warn(
            f"The update terminates running jobs in these queues of {title}: {', '.join(names)}.",
            "QueueUpdateStrategy is TERMINATE, so their nodes are terminated at once. DRAIN lets the jobs finish.",
            code="jobs_terminated",
        )


def warn_unsent(ctx: Operation, title: str) -> None:
    ctx.warn(
        f"This edit is not sent to {title}.",
        "ParallelCluster finds nothing to update in it, as when only QueueUpdateStrategy changes. The edit is sent "
        "with the next real update. To send it now, set force_update = true for one apply.",
        code="edit_not_sent",
    )
