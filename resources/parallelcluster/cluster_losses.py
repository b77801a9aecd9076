"""What an update or a destroy of a cluster costs in data and jobs, as far as its configurations tell."""

from collections.abc import Collection, Sequence

from resources.parallelcluster import queues, storage
from resources.parallelcluster.cluster_model import AT, Cluster
from resources.parallelcluster.defaults import BLOCK
from tfplugin import Operation, ProviderError, known

ANY_STORAGE = "*"
KEEP_DATA = "To keep the data, undo this change, give that storage `DeletionPolicy: Retain`, and apply that first."
_COPY_HOME = "The file system that holds /home cannot be retained: copy its data elsewhere first."
_UNPROTECT = (
    "set deletion_protection = false on the cluster and apply that alone first. If the cluster does not set it, "
    f"turn it off in {BLOCK}."
)


def refuse_protected(cluster: Cluster, verb: str) -> ProviderError:
    return ProviderError(
        f"Refusing to {verb} cluster {cluster.id}: deletion_protection is on.",
        f"To go ahead, {_UNPROTECT} A tainted cluster takes no new argument until you `untaint` it.",
        at="deletion_protection",
    )


def review_end(ctx: Operation, old: Cluster, fate: str) -> None:
    lines = ["Its jobs end, and its nodes' own disks are deleted, the head node's too."]
    lines += [f"- {each.fate}." for each in storage.managed(old.cluster_configuration)]
    if old.cluster_configuration is None:
        lines.append("Its configuration could not be read. Any storage that it manages follows its DeletionPolicy.")
    ctx.warn(f"The cluster {old.id} will be {fate}.", "\n".join(lines))


def how_to_allow(cluster: str, names: Sequence[str]) -> str:
    own, shared = (", ".join(f'"{prefix}{name}"' for name in names) for prefix in ("", f"{cluster}/"))
    return (
        f"add {own} to allow_storage_deletion on the cluster. If the cluster does not set that argument, as in a "
        f"module, add {shared} to allow_storage_deletion in {BLOCK}."
    )


def not_allowed(doomed: Sequence[storage.Storage], allowed: Collection[str]) -> list[storage.Storage]:
    return [each for each in doomed if each.loses_data and each.name not in allowed and ANY_STORAGE not in allowed]


def how_to_keep(lost: Sequence[storage.Storage], advice: str = KEEP_DATA) -> list[str]:
    internal = [each.is_internal for each in lost]
    return [*[advice] * (not all(internal)), *[_COPY_HOME] * any(internal)]


def refuse_unchecked(cluster: str, verb: str, cause: str) -> ProviderError:
    return ProviderError(
        f"Refusing to {verb} cluster {cluster}: muster cannot check whether that would delete its storage.",
        f"Its configuration cannot be read from ParallelCluster's S3 bucket. {cause} That takes s3:GetObject and "
        "s3:GetObjectVersion for the API's role (with pcluster_cli, for yours), and a bucket policy and network that "
        "admit this machine.\n\n"
        f"To go ahead and let any of its storage be deleted, {how_to_allow(cluster, [ANY_STORAGE])}",
    )


def require_consent(new: Cluster, before: str, *, protected: bool) -> list[storage.Ending]:
    """Refuse an update from `before` that deletes data unasked. Gives the storage that it lets go of."""
    endings = list(storage.endings(before, new.cluster_configuration, forced=new.force_update))
    if lost := not_allowed([each.storage for each in endings], () if protected else new.allow_storage_deletion):
        allow = how_to_allow(new.cluster_name, [each.name for each in lost])
        delete = (
            f"deletion_protection is on. To delete the data, {_UNPROTECT} Then" if protected else "To delete the data,"
        )
        lines = [*(str(each) for each in endings if each.storage in lost), "", *how_to_keep(lost), f"{delete} {allow}"]
        summary = f"Refusing to update cluster {new.cluster_name}: that would delete its shared storage."
        raise ProviderError(summary, "\n".join(lines), at=AT)
    return endings


def require_override(new: Cluster, cause: str, *, protected: bool) -> None:
    """For an update of a cluster whose configuration cannot be read, for this cause."""
    if protected or ANY_STORAGE not in new.allow_storage_deletion:
        refusal = refuse_unchecked(new.cluster_name, "update", cause)
        refusal.detail += " That has no effect while deletion_protection is on." * protected
        raise refusal


def review_update(ctx: Operation, old: Cluster, new: Cluster, unreadable: str | None) -> None:
    """Calls no service, so it holds under every plan_check. Both clusters have the provider's defaults."""
    title, before = f"cluster {old.id}", old.cluster_configuration
    needed = (AT, "force_update", "allow_storage_deletion", "deletion_protection")
    if before is None or not known(new, *needed) or not known(old, "deletion_protection"):
        stops = not known(new, "stop_fleet_for_update") or new.stop_fleet_for_update
        cause = "Its present configuration could not be read" if before is None else "It is not known until the apply"
        ctx.warn(
            f"The change to {title} could not be checked.",
            f"{cause}. Running jobs may end, if it has QueueUpdateStrategy: TERMINATE"
            f"{' or stop_fleet_for_update stops the compute fleet' if stops else ''}. "
            "The apply refuses to delete storage that allow_storage_deletion does not name.",
        )
        return
    protected = old.deletion_protection or new.deletion_protection
    if unreadable:
        require_override(new, unreadable, protected=protected)
    if endings := require_consent(new, before, protected=protected):
        ctx.warn(f"The update takes shared storage from {title}.", "\n".join(map(str, endings)))
    if names := queues.terminated(before, new.cluster_configuration, old.release):
        ctx.warn(
            f"The update ends running jobs in these queues of {title}: {', '.join(names)}.",
            "QueueUpdateStrategy is TERMINATE, so their nodes are terminated at once. DRAIN lets the jobs finish.",
        )


def warn_unsent(ctx: Operation, title: str) -> None:
    ctx.warn(
        f"This edit does not reach {title}.",
        "ParallelCluster finds nothing to update in it, as when only QueueUpdateStrategy changes. The edit is sent "
        "with the next real update. To send it now, set force_update = true for one apply.",
    )
