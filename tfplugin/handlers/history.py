"""Records what one configured provider has done so far. A plan and its apply each have their own History."""

import collections
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from tfplugin.base.mode import Mode
from tfplugin.base.values import Object
from tfplugin.schema.shape import Shape

CONSISTENCY_SECONDS = 30
"""For how long after a write a service may still return NotFound, or the old values."""


class Write(NamedTuple):
    """An update, or a create if `old` is None."""

    shape: Shape
    old: Object | None
    new: Object
    at: float


class History:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes: collections.deque[Write] = collections.deque()
        self._claims: set[Hashable] = set()
        self.created: dict[tuple[type, str | None], tuple[str | None, tuple[str | None, ...]]] = {}
        """The scope and the unique ids of each object that was created, by handler and import id."""
        self.loaded: dict[type, list[Object]] = collections.defaultdict(list)
        """The states that the CLI has loaded and not deleted, for each handler that has `is_replacement_for`."""
        self.found_gone: dict[type, list[Object]] = collections.defaultdict(list)
        """The loaded states whose object a refresh did not find."""

    def record_write(self, shape: Shape, old: Object | None, new: Object) -> None:
        with self._lock:
            self._expire_writes()
            self._writes.append(Write(shape, old, new, time.time()))

    def recent_writes(self) -> list[Write]:
        """Return the writes that the service may not show yet, oldest first."""
        with self._lock:
            self._expire_writes()
            return list(self._writes)

    def claim(self, key: Hashable) -> bool:
        """Return True for the first caller that passes this key."""
        with self._lock:
            is_first = key not in self._claims
            self._claims.add(key)
            return is_first

    def _expire_writes(self) -> None:
        while self._writes and self._writes[0].at < time.time() - CONSISTENCY_SECONDS * Mode.time_scale:
            self._writes.popleft()
