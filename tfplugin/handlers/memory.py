"""What one configured provider has done so far. The host runs a plan in one, and its apply in another."""

import collections
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from tfplugin.base.mode import Mode
from tfplugin.base.values import Object
from tfplugin.schema.shape import Shape

VISIBLE_SECONDS = 30
"""For how long a service may deny an object that it has just made, or show it as it was."""


class Write(NamedTuple):
    """A create, for which `old` is None, or an update."""

    shape: Shape
    old: Object | None
    new: Object
    at: float


class Memory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes: collections.deque[Write] = collections.deque()
        self._claims: set[Hashable] = set()
        self.made: dict[tuple[type, str | None], tuple[str | None, tuple[str | None, ...]]] = {}
        """By handler and import id: the place and the ids of each object that was created."""
        self.stored: dict[type, list[Object]] = collections.defaultdict(list)
        """By handler, if it has `is_replacement_for`: the states that the host has opened, less those since deleted."""
        self.vanished: dict[type, list[Object]] = collections.defaultdict(list)
        """Those that a refresh has found gone."""

    def wrote(self, shape: Shape, old: Object | None, new: Object) -> None:
        with self._lock:
            self._forget()
            self._writes.append(Write(shape, old, new, time.time()))

    def recent(self) -> list[Write]:
        """Those that the service may not show yet, oldest first."""
        with self._lock:
            self._forget()
            return list(self._writes)

    def claim(self, key: Hashable) -> bool:
        with self._lock:
            free = key not in self._claims
            self._claims.add(key)
            return free

    def _forget(self) -> None:
        while self._writes and self._writes[0].at < time.time() - VISIBLE_SECONDS * Mode.patience:
            self._writes.popleft()
