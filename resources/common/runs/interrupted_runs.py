"""Runs whose apply ended without their outcome, on their way to the create that is to replace them.

The host tells a create nothing about the tainted object that it replaces. One process serves that
object's delete and the create. Where the create comes first, only the plan has seen both, and leaves a note.
A run that the create can find by its mark (see marks.py) needs no note.
"""

import threading
from typing import Any, Generic, TypeVar

from resources.clients import Clients
from resources.common.runs.marks import Marks, digest
from resources.common.runs.model import Phase, Run, inputs, outputs
from tfplugin import NoteStore, clone, differs, known, known_part

R = TypeVar("R", bound=Run)


class Earlier(Generic[R]):
    """`outcome` is None while it is open, or forgotten. `deleted`: the host has dropped it from the state."""

    def __init__(self, run: R, outcome: Phase | None = None, *, deleted: bool = False) -> None:
        self.run, self.outcome, self.deleted, self.taken = run, outcome, deleted, False
        self.noted = False
        """It is known only from a note."""


class Unseen:
    def __init__(self, clients: Clients) -> None:
        self._runs: dict[str | None, Earlier[Any]] = {}
        self._lock, self._marks = threading.Lock(), clients.get(Marks)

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

    def candidates(self, new: R) -> list[Earlier[R]]:
        """In a plan: the runs that this create may stand for."""
        with self._lock:
            return self._matching(new)

    def take(self, new: R) -> Earlier[R] | None:
        with self._lock:
            if earlier := next((each for each in self._matching(new) if not each.taken), None):
                earlier.taken = True
                _notes(new).remove(str(earlier.run.request_id))
            return earlier

    def _matching(self, new: R) -> list[Earlier[R]]:
        given = [name for name in inputs(new) if known(new, name)]
        for request_id, note in _notes(new).read_all().items():
            if request_id in self._runs or self._marks.owner(request_id) == "another state":
                continue  # `init -reconfigure` points one folder at several states
            if note["inputs"] == {name: digest(known_part(new, name)) for name in given}:
                self._runs[request_id] = Earlier(run := clone(new), note["outcome"])
                self._runs[request_id].noted = True
                for name, value in note["outputs"].items():
                    setattr(run, name, value)
        # One that this apply's delete has cancelled still counts: the plan has promised what follows from it.
        open_ = (each for each in self._runs.values() if each.outcome != "failed" or each.deleted)
        alike = [
            each for each in open_ if type(each.run) is type(new) and not (given and differs(each.run, new, *given))
        ]
        return sorted(alike, key=lambda each: each.outcome == "failed")


def leave_note(earlier: Earlier[R], new: R) -> None:
    """For the next create, in any process, that has the inputs of `new`. An input may be a secret."""
    run = earlier.run
    given = {name: digest(known_part(new if known(new, name) else run, name)) for name in inputs(new)}
    results = {name: None if name == "logs" else known_part(run, name) for name in outputs(run)}
    _notes(new).put(str(run.request_id), {"inputs": given, "outputs": results, "outcome": earlier.outcome})


def _notes(run: Run) -> NoteStore:
    return NoteStore(type(run).__name__)
