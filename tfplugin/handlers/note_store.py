"""Passes notes from one provider process to a later one, through files in the CLI's data folder (`.terraform`).

Notes carry what the protocol does not: a plan and its apply run in different processes, the create that replaces a
tainted object is told nothing about it, and a killed provider returns no state. A note reaches only the commands that
use the same data folder. Earlier releases' notes must still be found, so the folder's name must not change.
"""

import contextlib
import fcntl
import json
import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from tfplugin.base.logs import log
from tfplugin.handlers.state_names import data_folder, workspace


class NoteStore:
    """The notes on one subject, in the current workspace. Never put a secret in a note."""

    def __init__(self, subject: str) -> None:
        self._folder = os.path.join(data_folder(), "handover", workspace(), subject)

    def put(self, key: str, note: dict[str, Any]) -> None:
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with open(os.path.join(self._folder, key), "w") as file:
                json.dump(note, file)
        except OSError as error:
            log.info("could not write a note for the apply: %s", error)

    @contextlib.contextmanager
    def while_running(self, key: str) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Yield a function that writes a note. The note is removed on exit, so it stays only if this process dies."""
        with contextlib.ExitStack() as stack:
            locked = False

            def write(note: dict[str, Any]) -> None:
                nonlocal locked
                with contextlib.suppress(OSError):
                    if not locked:
                        os.makedirs(self._folder, 0o700, exist_ok=True)
                        file = stack.enter_context(open(os.path.join(self._folder, key), "w"))
                        stack.callback(self.remove, key)
                        locked = True
                        fcntl.flock(file, fcntl.LOCK_EX)
                self.put(key, note)

            yield write

    def get(self, key: str) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError), open(os.path.join(self._folder, key)) as file:
            note: dict[str, Any] = json.load(file)
            return note
        return None

    def remove(self, key: str) -> None:
        with contextlib.suppress(OSError):
            os.remove(os.path.join(self._folder, key))

    def read_all(self) -> dict[str, dict[str, Any]]:
        """Return the notes by key, except those of a `while_running` block that is still running."""
        found = {}
        for key in sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else ():
            with contextlib.suppress(OSError, ValueError), open(os.path.join(self._folder, key)) as file:
                # Its block may have removed the note and released the lock since the file was opened.
                if not _is_locked(file.fileno()) and os.path.exists(file.name):
                    found[key] = json.load(file)
        return found


class ProcessLocks:
    """Named locks between the provider processes of one command. The CLI starts a process for each provider block."""

    def __init__(self, subject: str) -> None:
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):
            os.makedirs(folder := os.path.join(data_folder(), "handover"), 0o700, exist_ok=True)
            self._descriptor = os.open(os.path.join(folder, f"{subject}.lock"), os.O_RDWR | os.O_CREAT, 0o600)
            weakref.finalize(self, os.close, self._descriptor)

    def acquire(self, key: str) -> bool:
        """Hold the key until this process ends. Return False if another process holds it."""
        try:
            if self._descriptor is not None:  # one byte of one file for each key, so that many keys need few files
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(key.encode()))
        except OSError as error:
            return not isinstance(error, BlockingIOError | PermissionError)
        return True


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # some network file systems have no locks
        return isinstance(error, BlockingIOError)
    return False
