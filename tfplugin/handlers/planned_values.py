"""Lets an apply repeat the values that its plan computed from a service's data.

The CLI plans each object again during the apply, and tells the provider nothing of the first plan. If the data has
changed meanwhile, a value computed afresh would fail the apply with "inconsistent final plan". So the plan leaves its
values in notes (see note_store.py). Where there is no note, as in another data folder, the value is computed again.
"""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from tfplugin.base.mode import Mode
from tfplugin.handlers.note_store import NoteStore

T = TypeVar("T")


class PlannedValues:
    """The values on one subject, for the plan that the CLI is making or applying. They must not be secret."""

    def __init__(self, subject: str) -> None:
        self._plan, self._lock = Mode.current_plan(), threading.Lock()
        self._notes = NoteStore(os.path.join(subject, f"plan-{self._plan.file if self._plan else ''}"))
        self._begun = False

    @property
    def is_saved_plan(self) -> bool:
        """Whether the CLI is applying a plan that an earlier command made."""
        return bool(self._plan and self._plan.is_saved)

    def begin(self) -> None:
        """Remove the notes of an earlier plan that had the same file name. Call it even if no value is known yet.

        A saved plan is applied once. So its notes become the apply's, and no later apply uses them.
        """
        with self._lock:
            if not self._plan or self._begun:
                return
            self._begun, mine = True, {"process": self._plan.process, "applied": self._plan.is_saved}
            for key, note in self._notes.read_all().items():
                if note.get("process") == self._plan.process:
                    continue
                if self._plan.is_saved and not note.get("applied"):
                    self._notes.put(key, note | mine)
                else:
                    self._notes.remove(key)

    def once(self, key: str, compute: Callable[[], T | None]) -> T | None:
        """Return the value that this plan already has under the key, or else compute it. None is not remembered."""
        if not self._plan:
            return compute()
        self.begin()
        with self._lock:
            if note := self._notes.get(key):
                remembered: T = note["value"]
                return remembered
            if (value := compute()) is not None and not self._plan.is_saved:
                self._notes.put(key, {"process": self._plan.process, "value": value})
            return value
