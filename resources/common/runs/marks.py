"""Marks, by which an apply finds a run that an earlier apply started and never got into the state.

A mark is a tag or a label in the service that holds the run's request id. It is there from the run's start until its
result is returned to the CLI. The request id has three parts: a random one, a digest of the run's inputs, and a digest
of the name of its state. So a later create, on any machine, can tell whether a marked run is the one that it was about
to start.
"""

import functools
import json
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Literal

from resources.clients import Clients
from resources.common.runs.model import Run, inputs
from tfplugin import Operation, ProcessLocks, is_blank, known_part, state_names

STATE_VARIABLE, KEEP_VARIABLE = "MUSTER_STATE_NAME", "MUSTER_KEEP_RUN"
_PART = 20
_UNKNOWN_STATE = "0" * _PART

Mark = dict[str, Any]
"""The outputs that identify a marked run: `request_id`, and any others that the search returned."""
Owner = Literal["this state", "another state", "unknown"]


def digest(value: Any) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def is_markable(request_id: str | None) -> bool:
    """Return False for the plain random id of an action, of an earlier release or of `skip_duplicate_check`."""
    return len(request_id or "") == 3 * _PART


def is_from(request_id: str | None, token: str) -> bool:
    """Return whether the operation that has this token chose the request id."""
    return (request_id or "").startswith(token[:_PART])


def kept_by_user(run_id: str) -> bool:
    return run_id in os.environ.get(KEEP_VARIABLE, "").replace(",", " ").split()


class Marks:
    """The marks that one provider process has found and claimed. Get it with `clients.get(Marks)`."""

    def __init__(self, _: Clients) -> None:
        self._lock = threading.Lock()
        self._claimed: set[str] = set()
        self._search_locks: dict[Hashable, threading.Lock] = {}
        self._found: dict[Hashable, list[Mark]] = {}

    def request_id(self, token: str, new: Run) -> str:
        return token[:_PART] + _inputs_digest(new) + next(iter(self._states), _UNKNOWN_STATE)

    def owner(self, request_id: str | None) -> Owner:
        state = (request_id or "")[2 * _PART :]
        if not is_markable(request_id) or state == _UNKNOWN_STATE or not self._states:
            return "unknown"
        return "this state" if state in self._states else "another state"

    def matching(self, ctx: Operation, new: Run, scope: Hashable, search: Callable[[], list[Mark]]) -> list[Mark]:
        """Return the marks that have the inputs of `new` and may be this state's, the certain ones first.

        Each scope is searched once: the state is locked, so no other apply adds a mark of this state meanwhile.
        """
        key, wanted = (type(new).__name__, scope), _inputs_digest(new)
        with ctx.locked(self._search_locks.setdefault(key, threading.Lock()), "the search for unrecorded runs"):
            if key not in self._found:
                self._found[key] = search()
        alike = [mark for mark in self._found[key] if mark["request_id"][_PART : 2 * _PART] == wanted]
        return [it for owner in ("this state", "unknown") for it in alike if self.owner(it["request_id"]) == owner]

    def claim(self, request_id: str | None) -> bool:
        """Keep the other creates of this apply away from a run. Return False if one of them has it already."""
        if not (request_id and is_markable(request_id)):
            return True
        with self._lock:
            if request_id in self._claimed:
                return False
            self._claimed.add(request_id)
            return self.owner(request_id) != "this state" or self._claims.acquire(request_id)

    def release(self, request_id: str) -> None:
        self._claimed.discard(request_id)

    @functools.cached_property
    def _claims(self) -> ProcessLocks:
        return ProcessLocks("runs")

    @functools.cached_property
    def _states(self) -> list[str]:
        names = [chosen] if (chosen := os.environ.get(STATE_VARIABLE, "").strip()) else state_names()
        return [digest(name)[:_PART] for name in names]


def _inputs_digest(run: Run) -> str:
    """Digest the inputs that are set, so that an argument which a later release adds does not change the result."""
    values = {name: known_part(run, name) for name in inputs(run)}
    return digest({name: it for name, it in values.items() if not is_blank(it) and it is not False})[:_PART]
