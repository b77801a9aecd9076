"""Keeps the replacement of a cluster from deleting its storage without consent.

Most replacements are refused in the plan. But the CLI plans a tainted cluster's replacement as a plain create, which
nothing ties to the old cluster if its name or region is new. So the delete checks too. It knows a replacement by the
notes of the create's plan or, under create_before_destroy, because the CLI plans that delete again during the apply.
Pulumi plans nothing before a forced delete-first replacement: there, the new cluster is validated but not yet planned.
"""

import json
from collections.abc import Collection
from typing import Any

from resources.clients import Clients
from resources.clients.pcluster import Json
from resources.parallelcluster import storage
from resources.parallelcluster.cluster import defaults, destructive_changes
from resources.parallelcluster.cluster.model import ClusterModel
from resources.parallelcluster.remote import RemoteStack
from resources.settings import Settings
from tfplugin import (
    Context,
    NoteStore,
    Plan,
    ProviderError,
    in_destroy_command,
    known,
    remove_from_state_command,
    under_pulumi,
)

_ALLOWED, _UNTAINTED = "storage allowed", "untainted"


class ReplacementTracker:
    """What this provider process has seen. A plan and its apply each have a process of their own."""

    def __init__(self, clients: Clients) -> None:
        self._settings: Settings = clients.settings
        self._planned_deletes: set[str] = set()
        self._allowed_by_creates: list[set[str] | None] = []
        self._unplanned: dict[str, set[str] | None] = {}
        """The `allow_storage_deletion` of each cluster that Pulumi has validated but not planned since, by name."""

    def validate(self, config: ClusterModel) -> None:
        self._unplanned[config.cluster_name] = config.allow_storage_deletion

    def plan(self, config: ClusterModel) -> None:
        if known(config, "cluster_name"):
            self._unplanned.pop(config.cluster_name, None)

    def plan_delete(self, old: ClusterModel) -> None:
        self._planned_deletes.add(old.cloudformation_stack_arn)

    def create(self, config: ClusterModel) -> None:
        self._allowed_by_creates.append(config.allow_storage_deletion)

    def allowed_in_delete(self, ctx: Context[ClusterModel], old: ClusterModel) -> set[str] | None:
        """Return the storage that this delete may remove, or None in a plain destroy, which needs no consent."""
        if _ALLOWED in ctx.private:
            own = [json.loads(ctx.private[_ALLOWED])]
        elif old.cloudformation_stack_arn in self._planned_deletes and not in_destroy_command():
            own = self._allowed_by_creates or [None]
        elif unplanned := dict(self._unplanned):
            own = [unplanned[old.id]] if old.id in unplanned else list(unplanned.values())
        else:
            return None
        shared = defaults.allowed_storage(self._settings, old.id)
        return {name for each in own for name in (shared if each is None else each)}


def plan(plan: Plan[ClusterModel]) -> None:
    """Record what later calls need: the second plan of a replacement, and the old cluster's delete."""
    if plan.old is None:
        own = plan.config.allow_storage_deletion if known(plan.config, "allow_storage_deletion") else set()
        plan.private[_ALLOWED] = json.dumps(None if own is None else sorted(own))
    elif plan.old.create_failed:  # the CLI never passes a tainted object to a plan
        plan.new.create_failed, plan.private[_UNTAINTED] = False, "yes"
        NoteStore(_UNTAINTED).put(_key(plan.old), {})  # a destroy plans this first, in another process


def is_exempt(ctx: Context[Any], old: ClusterModel) -> bool:
    """Return whether the guards are skipped, because the cluster's create failed and it is still tainted.

    Such a cluster has no data, and no apply could change its arguments to allow the delete.
    """
    return (
        bool(old.create_failed) and _UNTAINTED not in ctx.private and _key(old) not in NoteStore(_UNTAINTED).read_all()
    )


def forget(old: ClusterModel) -> None:
    if old.create_failed:
        NoteStore(_UNTAINTED).remove(_key(old))


def check_plan(old: ClusterModel, new: ClusterModel, unreadable: str | None) -> None:
    """Refuse to plan a replacement that deletes storage without consent.

    `new` has the provider's defaults. The delete gets only the planned value, so an unknown one allows nothing.
    """
    is_known = known(new, "allow_storage_deletion")
    try:
        text = None if unreadable else old.cluster_configuration
        _require_consent(old, text, new.allow_storage_deletion if is_known else (), unreadable)
    except ProviderError as error:
        if not is_known:
            error.detail += "\nallow_storage_deletion is not known until the apply. A replacement needs it at plan."
        raise


def check_delete(
    ctx: Context[ClusterModel], remote: RemoteStack, found: Json, old: ClusterModel, allowed: set[str]
) -> None:
    """Check the consent again during the delete, against the configuration that ParallelCluster has now."""
    try:
        text, cause = remote.stored_configuration(found), None
    except ProviderError as error:
        text, cause = None, error.summary
    try:
        _require_consent(old, text, allowed, cause)
    except ProviderError as refusal:
        if _ALLOWED not in ctx.private and not under_pulumi():
            refusal.detail += (
                "\n\nIts replacement exists already, so only cluster_defaults can allow this now. To keep both "
                f"clusters, remove the resource from the state with `{remove_from_state_command()}`, and import each."
            )
        raise


def _require_consent(old: ClusterModel, text: str | None, allowed: Collection[str], cause: str | None) -> None:
    """Refuse to delete storage that is not allowed. If the YAML `text` is None, `cause` says why it cannot be read."""
    if text is None and destructive_changes.ANY_STORAGE not in allowed:
        raise destructive_changes.unchecked_error(old.id, "replace", cause or "The state does not have it.")
    if lost := destructive_changes.not_allowed(storage.managed(text), allowed):
        untaint = "" if under_pulumi() else " (`terraform untaint` undoes a taint)"
        keep = (
            f"To keep the data, undo this change{untaint}, give that storage `DeletionPolicy: "
            "Retain`, and apply that first."
        )
        lines = [
            *(f"- {each.removal_outcome}." for each in lost),
            "",
            *destructive_changes.how_to_keep(lost, keep),
            f"To delete the data, {destructive_changes.how_to_allow(old.id, [each.name for each in lost])}",
        ]
        summary = f"Refusing to replace cluster {old.id}: that would delete its shared storage."
        raise ProviderError(summary, "\n".join(lines), code="storage_deletion", at="allow_storage_deletion")


def _key(cluster: ClusterModel) -> str:
    return (cluster.cloudformation_stack_arn or cluster.id).rpartition("/")[2]
