"""Checking that a machine's replacement can launch, before the machine is deleted.

The plan asks the cloud what it can by reading. The delete asks again, with the apply's credentials. Its host does not
tell it of the create that follows, so the plan leaves it a note: in the plan itself, or for a tainted machine, whose
delete gets nothing from the plan, in the CLI's data folder.
"""

import json
from collections.abc import Callable
from typing import Any

from resources.clients import Clients
from resources.runner import clouds, record
from resources.runner.clouds import Spec
from resources.runner.model import Shared, cloud_name, ref_of
from tfplugin import ApiError, Context, NoteStore, Plan, ProviderError, known_part

Note = dict[str, Any]
"""Has `cloud` and `spec`, and perhaps `service`; or only `refusal`. It holds no secret."""

_IN_USE, _NOTE = "in use", "replacement"
_UNCOMPARED = ("image", "agent", "region", "manual_removal", "cml_sha256", "agent_sha256")


def compared(model: Shared) -> list[str]:
    """The arguments that a tainted machine and the create which replaces it have in common."""
    return [name for name in record.arguments(model) if name not in _UNCOMPARED]


def is_in_use(machine: Shared, *, runner: bool) -> bool:
    """Whether deleting it loses something: a runner that works, or a plain machine's disk."""
    return machine.instance_status == "running" or (machine.instance_status == "stopped" and not runner)


def mark_in_use(plan: Plan[Any], old: Shared) -> None:
    """A replacement is planned twice, and `-replace` shows only as the second plan."""
    plan.private[_IN_USE] = old.id


def replaced_id(plan: Plan[Any]) -> str | None:
    """In the plan of a create: the machine in use that an edit or `-replace` deletes for it."""
    return plan.private.get(_IN_USE)


def describe(cloud: str, spec: Spec) -> Note:
    plain = spec._replace(id="cml-replacement", metadata={}, pod_annotations={}, pod_labels={})
    return {"cloud": cloud, "spec": plain._asdict()}


def leave(plan: Plan[Any], note: Note) -> None:
    if replaced_id(plan):
        plan.private[_NOTE] = json.dumps(note)
    elif plan.replaced:
        _folder().put(_key(plan.replaced), note)


def withdraw(machine: Shared) -> None:
    """No create with this machine's arguments is to come."""
    if _folder().read_all():
        _folder().remove(_key(machine))


def note_for(ctx: Context[Any], old: Shared) -> Note | None:
    if _NOTE in ctx.private:
        return dict(json.loads(ctx.private[_NOTE]))
    return notes.get(_key(old)) if (notes := _folder().read_all()) else None


def check(api: Clients, ctx: Context[Any], note: Note, old: Shared, check_service: Callable[[Note], None]) -> None:
    if "refusal" in note:
        raise ProviderError(*note["refusal"])
    cloud, spec = clouds.backend(note["cloud"])(api, ctx), Spec(**note["spec"])
    cloud.check_launch(spec)
    if note.get("service"):
        check_service(note["service"])
    cloud.check_rights(spec, ref_of(old) if cloud_name(old.cloud) == note["cloud"] else None)


def kept(machine_id: str, cause: ProviderError) -> ProviderError:
    if isinstance(cause, ApiError) and cause.status == 403:
        summary = f"{machine_id} is kept, because its replacement could not be checked: {cause.summary}"
        return ProviderError(summary, "Allow that call. To replace the machine unchecked, set create_before_destroy.")
    fix = "If this apply creates what is missing, apply that first, with -target."
    summary = f"{machine_id} is kept, because its replacement could not launch: {cause.summary}"
    return ProviderError(summary, f"{cause.detail} {fix}".strip(), at=cause.path)


def _folder() -> NoteStore:
    return NoteStore("machine-replacements")


def _key(machine: Shared) -> str:
    """Machines with the same arguments share it: the host does not say which of them is tainted."""
    import hashlib

    held = [known_part(machine, name) or None for name in compared(machine)]
    return hashlib.sha256(json.dumps(held, sort_keys=True, default=str).encode()).hexdigest()
