"""Warns of an object that a killed provider may have created, when another of the same name is about to be.

A create keeps a note in the CLI's data folder while it runs. A note whose process has ended is a killed create's.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from tfplugin.handlers.context import Context
from tfplugin.handlers.note_store import NoteStore


@contextlib.contextmanager
def noting_create(ctx: Context[Any], type_name: str, name: str | None) -> Iterator[None]:
    """`name` is what `Resource.repeatable_name` returns."""
    if name is None:
        yield
        return
    folder = NoteStore(f"{type_name}-creates")
    for token, note in folder.read_all().items():
        if note["name"] == name and not _is_running(note["pid"]):
            folder.remove(token)
            ctx.warn(
                f'An earlier apply was killed while it created the {type_name} "{name}", which may be in no state.',
                "This apply creates another. Look for the first with `terraform query`, and import or delete it.",
            )
    folder.put(ctx.idempotency_token, {"name": name, "pid": os.getpid()})
    try:
        yield
    finally:
        folder.remove(ctx.idempotency_token)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
