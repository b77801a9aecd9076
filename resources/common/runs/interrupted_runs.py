"""Tracks interrupted runs, so that a successful one is not submitted again.

An interrupted run is in the state as tainted, and the CLI tells the create that replaces it nothing about it. Usually
one process serves the old run's delete and then the create, and passes the run on in memory. With
create_before_destroy only the plan has seen both, so it leaves a note for the apply. A run that the create can find by
its mark (see marks.py) needs no note.
"""

import threading
from typing import Any, Generic, TypeVar

from resources.clients import Clients
from resources.common.runs.marks import Marks, digest
from resources.common.runs.model import Phase, Run, inputs, outputs
from tfplugin import NoteStore, clone, differs, known, known_part

R = TypeVar("R", bound=Run)


class InterruptedRun(Generic[R]):
    """`outcome` is None if it is not known. `deleted` is whether the CLI has removed the run from the state."""

    def __init__(self, run: R, outcome: Phase | None = None, *, deleted: bool = False) -> None:
        self.run, self.outcome, self.deleted, self.taken = run, outcome, deleted, False
        self.noted = False
        """Whether it is known only from a note."""


class InterruptedRuns:
    """The interrupted runs that this provider process has seen, by request id."""

    def __init__(self, clients: Clients) -> None:
        self._runs: dict[str | None, InterruptedRun[Any]] = {}
        self._lock, self._marks = threading.Lock(), clients.get(Marks)

    def put(self, earlier: InterruptedRun[Any]) -> None:
        with self._lock:
            current = self._runs.get(earlier.run.request_id)
            if not (current and current.taken):
                self._runs[earlier.run.request_id] = earlier
        if earlier.deleted:
            _notes(earlier.run).remove(str(earlier.run.request_id))

    def withdraw(self, run: Run) -> None:
        """Stop tracking a run, because the user has untainted or destroyed it."""
        with self._lock:
            self._runs.pop(run.request_id, None)
        _notes(run).remove(str(run.request_id))

    def candidates(self, new: R) -> list[InterruptedRun[R]]:
        """Return the interrupted runs that have the inputs of a planned create."""
        with self._lock:
            return self._matching(new)

    def take(self, new: R) -> InterruptedRun[R] | None:
        """Return an interrupted run that has the inputs of this create, and keep other creates from taking it."""
        with self._lock:
            if earlier := next((each for each in self._matching(new) if not each.taken), None):
                earlier.taken = True
                _notes(new).remove(str(earlier.run.request_id))
            return earlier

    def _matching(self, new: R) -> list[InterruptedRun[R]]:
        given = [name for name in inputs(new) if known(new, name)]
        for request_id, note in _notes(new).read_all().items():
            if request_id in self._runs or self._marks.owner(request_id) == "another state":
                continue  # `init -reconfigure` points one folder at several states
            if note["inputs"] == {name: digest(known_part(new, name)) for name in given}:
                self._runs[request_id] = InterruptedRun(run := clone(new), note["outcome"])
                self._runs[request_id].noted = True
                for name, value in note["outputs"].items():
                    setattr(run, name, value)
        # A run that this apply's delete has cancelled still counts, since the plan was made with it.
        open_ = (each for each in self._runs.values() if each.outcome != "failed" or each.deleted)
        alike = [
            each for each in open_ if type(each.run) is type(new) and not (given and differs(each.run, new, *given))
        ]
        return sorted(alike, key=lambda each: each.outcome == "failed")


def leave_note(earlier: InterruptedRun[R], new: R) -> None:
    """Leave a note for the next create that has the inputs of `new`. Inputs may be secret, so it holds digests."""
    run = earlier.run
    given = {name: digest(known_part(new if known(new, name) else run, name)) for name in inputs(new)}
    results = {name: None if name == "logs" else known_part(run, name) for name in outputs(run)}
    _notes(new).put(str(run.request_id), {"inputs": given, "outputs": results, "outcome": earlier.outcome})


def _notes(run: Run) -> NoteStore:
    return NoteStore(type(run).__name__)  # so renaming a run's model class would lose its notes
