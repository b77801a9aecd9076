"""Keeping the replacement of a cluster from deleting its storage unasked.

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
from resources.parallelcluster import cluster_losses, defaults, storage
from resources.parallelcluster.cluster_model import Cluster
from resources.parallelcluster.remote import Remote
from resources.settings import Settings
from tfplugin import Context, NoteStore, Plan, ProviderError, in_destroy_command, known, under_pulumi

_ALLOWED, _UNTAINTED = "storage allowed", "untainted"
_KEEP_DATA = (
    "To keep the data, undo this change (`terraform untaint` undoes a taint), give that storage "
    "`DeletionPolicy: Retain`, and apply that first."
)
_DEPOSED = (
    "Its replacement exists already, so only cluster_defaults can allow this now. To keep both clusters, remove the "
    "resource from the state with `terraform state rm`, and import each."
)


class Replacements:
    """What this provider process has seen. A plan and its apply each have a process of their own."""

    def __init__(self, clients: Clients) -> None:
        self._settings: Settings = clients.settings
        self._planned_deletes: set[str] = set()
        self._allowed_by_creates: list[set[str] | None] = []
        self._unplanned: dict[str, set[str] | None] = {}
        """By name: what each cluster that Pulumi has validated, and not planned since, allows."""

    def validate(self, config: Cluster) -> None:
        self._unplanned[config.cluster_name] = config.allow_storage_deletion

    def plan(self, config: Cluster) -> None:
        if known(config, "cluster_name"):
            self._unplanned.pop(config.cluster_name, None)

    def plan_delete(self, old: Cluster) -> None:
        self._planned_deletes.add(old.cloudformation_stack_arn)

    def create(self, config: Cluster) -> None:
        self._allowed_by_creates.append(config.allow_storage_deletion)

    def allowed_in_delete(self, ctx: Context[Cluster], old: Cluster) -> set[str] | None:
        """The storage that this delete may take with it. None in a plain destroy, which needs no consent."""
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


def plan(plan: Plan[Cluster]) -> None:
    """Leave what a later call needs to know: the second plan of a replacement, and the old cluster's delete."""
    if plan.old is None:
        own = plan.config.allow_storage_deletion if known(plan.config, "allow_storage_deletion") else set()
        plan.private[_ALLOWED] = json.dumps(None if own is None else sorted(own))
    elif plan.old.create_failed:  # the CLI never passes a tainted object to a plan
        plan.new.create_failed, plan.private[_UNTAINTED] = False, "yes"
        NoteStore(_UNTAINTED).put(_key(plan.old), {})  # a destroy plans this first, in another process


def is_exempt(ctx: Context[Any], old: Cluster) -> bool:
    """A cluster that never came up holds no data, and no apply could change a tainted cluster's arguments."""
    return (
        bool(old.create_failed) and _UNTAINTED not in ctx.private and _key(old) not in NoteStore(_UNTAINTED).read_all()
    )


def forget(old: Cluster) -> None:
    if old.create_failed:
        NoteStore(_UNTAINTED).remove(_key(old))


def review(old: Cluster, new: Cluster, unreadable: str | None) -> None:
    """`new` has the provider's defaults. The delete gets no later value, so what is unknown allows nothing."""
    is_known = known(new, "allow_storage_deletion")
    try:
        text = None if unreadable else old.cluster_configuration
        _require_consent(old, text, new.allow_storage_deletion if is_known else (), unreadable)
    except ProviderError as problem:
        if not is_known:
            problem.detail += "\nallow_storage_deletion is not known until the apply. A replacement needs it at plan."
        raise


def check_delete(ctx: Context[Cluster], remote: Remote, found: Json, old: Cluster, allowed: set[str]) -> None:
    """Against the configuration that ParallelCluster holds now."""
    try:
        text, cause = remote.stored_configuration(found), None
    except ProviderError as problem:
        text, cause = None, problem.summary
    try:
        _require_consent(old, text, allowed, cause)
    except ProviderError as refusal:
        if _ALLOWED not in ctx.private and not under_pulumi():
            refusal.detail += f"\n\n{_DEPOSED}"
        raise


def _require_consent(old: Cluster, text: str | None, allowed: Collection[str], cause: str | None) -> None:
    """`text` is the old cluster's YAML, or None if that cannot be read, for `cause`."""
    if text is None and cluster_losses.ANY_STORAGE not in allowed:
        raise cluster_losses.refuse_unchecked(old.id, "replace", cause or "The state does not have it.")
    if lost := cluster_losses.not_allowed(storage.managed(text), allowed):
        lines = [
            *(f"- {each.fate}." for each in lost),
            "",
            *cluster_losses.how_to_keep(lost, _KEEP_DATA),
            f"To delete the data, {cluster_losses.how_to_allow(old.id, [each.name for each in lost])}",
        ]
        summary = f"Refusing to replace cluster {old.id}: that would delete its shared storage."
        raise ProviderError(summary, "\n".join(lines), at="allow_storage_deletion")


def _key(cluster: Cluster) -> str:
    return (cluster.cloudformation_stack_arn or cluster.id).rpartition("/")[2]
