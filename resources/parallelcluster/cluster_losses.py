"""What an update or a destroy of a cluster costs in data and jobs, as far as its configurations tell."""

from resources.parallelcluster import queues, storage
from resources.parallelcluster.cluster_model import AT, Cluster
from tfplugin import Operation, Problem, known

NEW_CLUSTER = (
    "To get a new cluster in its place, which deletes this one and its managed storage, give it a new cluster_name, "
    "or run `terraform taint` on it and apply."
)


def is_protected(cluster: Cluster) -> bool:
    """A failed create is tainted, and no apply could turn its protection off."""
    return cluster.deletion_protection and cluster.cluster_status != "CREATE_FAILED"


def require_unprotected(cluster: Cluster, verb: str) -> None:
    if is_protected(cluster):
        raise Problem(
            f"Refusing to {verb} cluster {cluster.id}: deletion_protection is on.",
            "To go ahead, set deletion_protection = false and apply that alone first. If the cluster is tainted, "
            "`untaint` it before that.",
            at="deletion_protection",
        )


def review_end(ctx: Operation, old: Cluster, fate: str) -> None:
    lines = ["Its jobs end, and its nodes' own disks are deleted, the head node's too."]
    lines += [f"- {each.fate}." for each in storage.managed(old.cluster_configuration)]
    if old.cluster_configuration is None:
        lines.append("Its configuration could not be read. Any storage that it manages follows its DeletionPolicy.")
    ctx.warn(f"The cluster {old.id} will be {fate}.", "\n".join(lines))


def require_consent(old: Cluster, new: Cluster, before: str) -> list[storage.Ending]:
    """Refuse an update from `before` that deletes data unasked. Gives the storage that it lets go of."""
    endings = list(storage.endings(before, new.cluster_configuration, forced=new.force_update))
    lost = [each for each in endings if each.storage.loses_data]
    summary = f"Refusing to update cluster {old.id}: that would delete its shared storage."
    keep = "To keep the data, undo this change, give that storage `DeletionPolicy: Retain`, and apply that first."
    if lost and (old.deletion_protection or new.deletion_protection):
        cure = (
            "deletion_protection is on. To delete the data, set it to false and apply that alone first, and then name "
            "the storage in allow_storage_deletion."
        )
        raise Problem(summary, "\n".join([*map(str, lost), "", keep, cure]), at=AT)
    if lost := [each for each in lost if each.storage.name not in new.allow_storage_deletion]:
        names = ", ".join(f'"{each.storage.name}"' for each in lost)
        cure = f"To delete the data, add {names} to allow_storage_deletion."
        raise Problem(summary, "\n".join([*map(str, lost), "", keep, cure]), at=AT)
    return endings


def review_update(ctx: Operation, old: Cluster, new: Cluster) -> None:
    """Calls no service, so it holds under every plan_check."""
    title, before = f"cluster {old.id}", old.cluster_configuration
    if before is None or not known(new, AT, "force_update", "allow_storage_deletion", "deletion_protection"):
        stops = not known(new, "stop_fleet_for_update") or new.stop_fleet_for_update
        cause = "Its present configuration could not be read" if before is None else "It is not known until the apply"
        ctx.warn(
            f"The change to {title} could not be checked.",
            f"{cause}. Running jobs may end, if it has QueueUpdateStrategy: TERMINATE"
            f"{' or stop_fleet_for_update stops the compute fleet' if stops else ''}. "
            "The apply refuses to delete storage that allow_storage_deletion does not name.",
        )
        return
    if endings := require_consent(old, new, before):
        ctx.warn(f"The update takes shared storage from {title}.", "\n".join(map(str, endings)))
    if names := queues.terminated(before, new.cluster_configuration):
        ctx.warn(
            f"The update ends running jobs in these queues of {title}: {', '.join(names)}.",
            "QueueUpdateStrategy is TERMINATE, so their nodes are terminated at once. DRAIN lets the jobs finish.",
        )
    if not new.force_update and queues.only_reordered(before, new.cluster_configuration):
        warn_unsent(ctx, title)


def warn_unsent(ctx: Operation, title: str) -> None:
    ctx.warn(
        f"This edit does not reach {title}.",
        "ParallelCluster sees no change in it, and keeps its present configuration until the next real update. That is "
        "so for QueueUpdateStrategy, and for the order of queues, of which the first is Slurm's default. To send it "
        "now, set force_update = true for one apply.",
    )
