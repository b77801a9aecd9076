"""Checks that a machine's replacement can launch, before the machine is deleted.

The plan checks what it can with read requests. The delete checks again, with the apply's credentials. The CLI does not
tell a delete about the create that follows, so the plan leaves it a note in its private data. A tainted machine's
delete gets no private data, so its note is a file in the CLI's data folder.
"""

import json
from collections.abc import Callable
from typing import Any

from resources.clients import Clients
from resources.common.compute import clouds, record
from resources.common.compute.clouds import MachineSpec, cloud_name
from resources.runner import advice
from resources.runner.model import MachineModel, ref_of
from tfplugin import ApiError, Context, NoteStore, Plan, ProviderError, cli_flag, known_part

ReplacementNote = dict[str, Any]
"""Has `cloud` and `spec`, and perhaps `service`; or only `refusal`. It holds no secret."""

_IN_USE, _NOTE = "in use", "replacement"
_UNCOMPARED = ("image", "agent", "region", "manual_removal", "cml_sha256", "agent_sha256")
_NOTE_KEYS = {"deletes_itself_on_exit": "runner", "identity_group": "repo"}


def compared_arguments(model: MachineModel) -> list[str]:
    """Return the arguments that a tainted machine has in common with the create that replaces it."""
    return [name for name in record.recorded_arguments(model) if name not in _UNCOMPARED]


def is_in_use(machine: MachineModel, *, runner: bool) -> bool:
    """Return whether deleting the machine loses something: a working runner, or a plain machine's disk."""
    return machine.instance_status == "running" or (machine.instance_status == "stopped" and not runner)


def mark_in_use(plan: Plan[Any], old: MachineModel) -> None:
    """Pass the machine's id on to a replacement's second plan, which is the only one that shows `-replace`."""
    plan.private[_IN_USE] = old.id


def replaced_id(plan: Plan[Any]) -> str | None:
    """Return the id that `mark_in_use` passed on, if this create replaces a machine that is in use."""
    return plan.private.get(_IN_USE)


def build_note(cloud: str, spec: MachineSpec) -> ReplacementNote:
    """Return the note for a new machine. Its keys are a stored format, in which two of the spec's have other names."""
    fields = spec._replace(id="cml-replacement", metadata={}, pod_annotations={}, pod_labels={})._asdict()
    return {"cloud": cloud, "spec": {_NOTE_KEYS.get(name, name): value for name, value in fields.items()}}


def save_note(plan: Plan[Any], note: ReplacementNote) -> None:
    """Save the note where the old machine's delete will find it."""
    if replaced_id(plan):
        plan.private[_NOTE] = json.dumps(note)
    elif plan.replaced:
        _store().put(_key(plan.replaced), note)


def remove_note(machine: MachineModel) -> None:
    """Remove the note for this machine's arguments, because no replacement is pending any more."""
    if _store().read_all():
        _store().remove(_key(machine))


def load_note(ctx: Context[Any], old: MachineModel) -> ReplacementNote | None:
    if _NOTE in ctx.private:
        return dict(json.loads(ctx.private[_NOTE]))
    return notes.get(_key(old)) if (notes := _store().read_all()) else None


def check(
    api: Clients,
    ctx: Context[Any],
    note: ReplacementNote,
    old: MachineModel,
    check_service: Callable[[ReplacementNote], None],
) -> None:
    """Raise ProviderError if the machine that the note describes could not launch."""
    if "refusal" in note:
        raise ProviderError(*note["refusal"], code="replacement_cannot_launch")
    field_names = {key: name for name, key in _NOTE_KEYS.items()}
    spec = MachineSpec(**{field_names.get(key, key): value for key, value in note["spec"].items()})
    cloud = clouds.backend_class(note["cloud"])(api, ctx)
    cloud.check_launch(spec)
    if note.get("service"):
        check_service(note["service"])
    cloud.check_permissions(spec, ref_of(old) if cloud_name(old.cloud) == note["cloud"] else None)


def kept_error(machine_id: str, cause: ProviderError) -> ProviderError:
    """Return the error that says that the machine was not deleted, and why."""
    if isinstance(cause, ApiError) and cause.status == 403:
        summary = f"{machine_id} is kept, because its replacement could not be checked: {cause.summary}"
        return ProviderError(
            summary,
            f"Allow that call. To replace the machine without the check, {advice.create_first()}.",
            code="replacement_check_denied",
        )
    fix = f"If this apply creates what is missing, apply that first, with {cli_flag('target')}."
    summary = f"{machine_id} is kept, because its replacement could not launch: {cause.summary}"
    return ProviderError(summary, f"{cause.detail} {fix}".strip(), code="replacement_cannot_launch", at=cause.path)


def _store() -> NoteStore:
    return NoteStore("machine-replacements")


def _key(machine: MachineModel) -> str:
    """Return the note's key. Machines with the same arguments share it: the CLI does not say which is tainted."""
    import hashlib

    values = [known_part(machine, name) or None for name in compared_arguments(machine)]
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
