"""Machines that no state holds, because the provider was killed while it created them.

A create keeps a note in the CLI's data folder for as long as it runs. It cannot be adopted from that note, which must
not hold the SSH key, so the next create names it and stops, once.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from resources.clients import Clients
from resources.runner.clouds import Found
from resources.runner.model import Shared, cloud_name, ref_of
from tfplugin import NoteStore, NotFoundError, Operation, ProviderError

LAG_SECONDS = 300
"""For how long a cloud may not list a machine that it has accepted."""

_FIELDS = ("id", "cloud", "region", "cloud_account", "kubernetes_cluster", "instance_id", "request_id")

Find = Callable[[dict[str, Any]], Found]
"""Looks for the machine that has these attributes."""


@contextlib.contextmanager
def noting(new: Shared) -> Iterator[Callable[[], None]]:
    """Gives a function that writes down what is known of the machine. The note goes when the create returns."""
    with _folder().while_running(str(new.request_id)) as write:

        def note() -> None:
            import_id = f"{cloud_name(new.cloud)}/{ref_of(new).region}/{new.id}"
            write({"machine": {name: getattr(new, name) for name in _FIELDS}, "import": import_id, "at": time.time()})

        yield note


def warn_in_plan(ctx: Operation) -> None:
    for note in _folder().read_all().values():
        if not note.get("told"):
            ctx.warn(_summary([note], "may exist"), _fix(note))


def forget(machine: Shared) -> None:
    """It has been imported. Anyone who may tag it can have written its `request_id`."""
    if machine.request_id and str(machine.request_id).isalnum():
        _folder().remove(machine.request_id)


class Unrecorded:
    """Looks once in an apply, and stops each of its creates: any of them may be the duplicate."""

    def __init__(self, _: Clients) -> None:
        self._lock = threading.Lock()
        self._untold: list[dict[str, Any]] | None = None

    def require_none(self, ctx: Operation, find: Find) -> None:
        with ctx.locked(self._lock, "the search for the machines of a killed apply"):
            if self._untold is None:
                self._untold = list(_untold(ctx, find))
        if self._untold:
            more = "This apply has created no machine. To create one all the same, apply again."
            raise ProviderError(_summary(self._untold, "may still be billed"), f"{_fix(self._untold[0])} {more}")


def _untold(ctx: Operation, find: Find) -> Iterator[dict[str, Any]]:
    for key, note in _folder().read_all().items():
        try:
            phase: str = find(note["machine"]).phase
        except NotFoundError:
            phase = "ended" if abs(time.time() - note["at"]) > LAG_SECONDS else "unlisted"
        except ProviderError:  # as with the credentials of another account
            phase = "unknown"
        if phase == "ended" or (note.get("told") and phase in ("remains", "unknown")):
            _folder().remove(key)
        elif note.get("told") or phase == "unlisted":
            ctx.warn(_summary([note], "may still be billed"), _fix(note))
        else:
            _folder().put(key, note | {"told": True})
            yield note


def _summary(notes: list[dict[str, Any]], fate: str) -> str:
    names = ", ".join(each["import"] for each in notes)
    return f"An earlier apply was killed while it created {names}, which is in no state and {fate}."


def _fix(note: dict[str, Any]) -> str:
    cloud, region, name = note["import"].split("/", 2)
    command = f"terraform-provider-muster machines --cloud {cloud} --region {region} --delete {name}"
    return f'Import it with the id "{note["import"]}", or remove it with `{command}`.'


def _folder() -> NoteStore:
    return NoteStore("machine-creates")
