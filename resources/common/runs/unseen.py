"""Runs whose apply ended without their outcome, on their way to the create that is to replace them.

The host tells a create nothing about the tainted object that it replaces. One process serves that
object's delete and the create. Where the create comes first, only the plan has seen both, and leaves a note.
So does a create whose host died after the run had succeeded.
"""

import json
import threading
from typing import Any, Generic, TypeVar

from resources.clients import Clients
from resources.common.runs.model import Phase, Run, inputs, outputs
from tfplugin import Handover, clone, differs, known, known_part

R = TypeVar("R", bound=Run)


class Earlier(Generic[R]):
    """`outcome` is None while it is open, or forgotten. `deleted`: the host has dropped it from the state."""

    def __init__(self, run: R, outcome: Phase | None = None, *, deleted: bool = False) -> None:
        self.run, self.outcome, self.deleted, self.taken = run, outcome, deleted, False


class Unseen:
    def __init__(self, clients: Clients) -> None:
        self._runs: dict[str | None, Earlier[Any]] = {}
        self._lock = threading.Lock()

    def put(self, earlier: Earlier[Any]) -> None:
        with self._lock:
            held = self._runs.get(earlier.run.request_id)
            if not (held and held.taken):
                self._runs[earlier.run.request_id] = earlier
        if earlier.deleted:
            _notes(earlier.run).remove(str(earlier.run.request_id))

    def withdraw(self, run: Run) -> None:
        """The user has taken the run in hand, with `untaint`."""
        with self._lock:
            self._runs.pop(run.request_id, None)
        _notes(run).remove(str(run.request_id))

    def hand_over(self, new: R) -> Earlier[R] | None:
        """In a plan: a run that this create may stand for. The apply will learn of it."""
        with self._lock:
            found = self._matching(new)
        for earlier in found:
            if not (earlier.deleted or earlier.taken):
                leave_note(earlier, new)
        return next(iter(found), None)

    def take(self, new: R) -> Earlier[R] | None:
        with self._lock:
            if earlier := next((each for each in self._matching(new) if not each.taken), None):
                earlier.taken = True
                _notes(new).remove(str(earlier.run.request_id))
            return earlier

    def _matching(self, new: R) -> list[Earlier[R]]:
        given = [name for name in inputs(new) if known(new, name)]
        for request_id, note in _notes(new).notes().items():
            if request_id not in self._runs and note["inputs"] == {name: _digest(new, name) for name in given}:
                self._runs[request_id] = Earlier(run := clone(new), note["outcome"])
                for name, value in note["outputs"].items():
                    setattr(run, name, value)
        # One that this apply's delete has cancelled still counts: the plan has promised what follows from it.
        open_ = (each for each in self._runs.values() if each.outcome != "failed" or each.deleted)
        alike = [
            each for each in open_ if type(each.run) is type(new) and not (given and differs(each.run, new, *given))
        ]
        return sorted(alike, key=lambda each: each.outcome == "failed")


def leave_note(earlier: Earlier[R], new: R) -> None:
    """For the next create, in any process, that has the inputs of `new`."""
    run = earlier.run
    given = {name: _digest(new if known(new, name) else run, name) for name in inputs(new)}
    results = {name: None if name == "logs" else known_part(run, name) for name in outputs(run)}
    _notes(new).put(str(run.request_id), {"inputs": given, "outputs": results, "outcome": earlier.outcome})


def _notes(run: Run) -> Handover:
    return Handover(type(run).__name__)


def _digest(run: Run, name: str) -> str:
    """An input may be a secret."""
    import hashlib

    return hashlib.sha256(json.dumps(known_part(run, name), sort_keys=True, default=str).encode()).hexdigest()
