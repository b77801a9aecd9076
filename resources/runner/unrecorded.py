"""Detects machines that are in no state because the provider was killed while it created them.

A create keeps a note in the CLI's data folder while it runs. The machine cannot be adopted from that note, which must
not hold the SSH key. So the next create reports the machine and fails, once.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from resources.clients import Clients
from resources.common.compute.clouds import InstanceStatus, cloud_name
from resources.runner.model import MachineModel, ref_of
from tfplugin import NoteStore, NotFoundError, Operation, ProviderError

CONSISTENCY_SECONDS = 300
"""How long a cloud may take to list a machine that it has accepted."""

_FIELDS = ("id", "cloud", "region", "cloud_account", "kubernetes_cluster", "instance_id", "request_id")

FindMachine = Callable[[dict[str, Any]], InstanceStatus]
"""Returns the status of the machine that has these attributes."""


@contextlib.contextmanager
def create_note(new: MachineModel) -> Iterator[Callable[[], None]]:
    """Yield a function that writes what is known of the machine to its note. The note is removed on exit."""
    with _store().while_running(str(new.request_id)) as write:

        def note() -> None:
            import_id = f"{cloud_name(new.cloud)}/{ref_of(new).region}/{new.id}"
            write({"machine": {name: getattr(new, name) for name in _FIELDS}, "import": import_id, "at": time.time()})

        yield note


def warn_in_plan(ctx: Operation) -> None:
    """Warn about each unrecorded machine that no apply has reported yet."""
    for note in _store().read_all().values():
        if not note.get("told"):
            ctx.warn(_summary([note], "may exist"), _hint(note), code="unrecorded_machine")


def forget(machine: MachineModel) -> None:
    """Remove an imported machine's note. Its `request_id` is checked first, since it comes from editable tags."""
    if machine.request_id and str(machine.request_id).isalnum():
        _store().remove(machine.request_id)


class UnrecordedMachines:
    """Searches once in each apply, and then fails all of its creates, because any of them may be the duplicate."""

    def __init__(self, _: Clients) -> None:
        self._lock = threading.Lock()
        self._unreported: list[dict[str, Any]] | None = None

    def require_none(self, ctx: Operation, find: FindMachine) -> None:
        with ctx.locked(self._lock, "the search for the machines of a killed apply"):
            if self._unreported is None:
                self._unreported = list(_unreported(ctx, find))
        if self._unreported:
            more = "This apply has created no machine. To create one anyway, apply again."
            raise ProviderError(
                _summary(self._unreported, "may still be billed"),
                f"{_hint(self._unreported[0])} {more}",
                code="unrecorded_machine",
            )


def _unreported(ctx: Operation, find: FindMachine) -> Iterator[dict[str, Any]]:
    """Yield the notes of live machines that no apply has reported yet. Warn about the others, or remove them."""
    for key, note in _store().read_all().items():
        try:
            phase: str = find(note["machine"]).phase
        except NotFoundError:
            phase = "ended" if abs(time.time() - note["at"]) > CONSISTENCY_SECONDS else "unlisted"
        except ProviderError:  # for example, with another account's credentials
            phase = "unknown"
        if phase == "ended" or (note.get("told") and phase in ("remains", "unknown")):
            _store().remove(key)
        elif note.get("told") or phase == "unlisted":
            ctx.warn(_summary([note], "may still be billed"), _hint(note), code="unrecorded_machine")
        else:
            _store().put(key, note | {"told": True})
            yield note


def _summary(notes: list[dict[str, Any]], consequence: str) -> str:
    names = ", ".join(each["import"] for each in notes)
    return f"An earlier apply was killed while it created {names}, which is in no state and {consequence}."


def _hint(note: dict[str, Any]) -> str:
    cloud, region, name = note["import"].split("/", 2)
    command = f"terraform-provider-muster machines --cloud {cloud} --region {region} --delete {name}"
    return f'Import it with the id "{note["import"]}", or remove it with `{command}`.'


def _store() -> NoteStore:
    return NoteStore("machine-creates")
