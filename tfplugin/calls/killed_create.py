"""Warns that a create may make a duplicate, because an earlier create of the same name was killed.

Each create keeps a note in the CLI's data folder while it runs. If a note's process has ended, that create was killed.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from tfplugin.handlers.context import Context
from tfplugin.handlers.note_store import NoteStore


@contextlib.contextmanager
def noting_create(ctx: Context[Any], type_name: str, name: str | None) -> Iterator[None]:
    """Wrap a create. `name` is what `Resource.non_unique_name` returns."""
    if name is None:
        yield
        return
    notes = NoteStore(f"{type_name}-creates")
    for token, note in notes.read_all().items():
        if note["name"] == name and not _is_running(note["pid"]):
            notes.remove(token)
            ctx.warn(
                f'An earlier apply was killed while it created the {type_name} "{name}", which may be in no state.',
                "This apply creates another. Look for the first with `terraform query`, and import or delete it.",
                code="possible_duplicate",
            )
    notes.put(ctx.idempotency_token, {"name": name, "pid": os.getpid()})
    try:
        yield
    finally:
        notes.remove(ctx.idempotency_token)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
