"""One pace for all calls to a service."""

import threading
import time

from tfplugin.base.mode import Mode

SHORTEST_GAP, LONGEST_GAP = 0.05, 5.0


class RateLimiter:
    """Calls go at once until one is throttled. Then they take turns: further apart for each that is, closer else."""

    def __init__(self, retries: int | None = None) -> None:
        self.retries = retries
        """How often the user wants a failed call repeated. See `Operation.retry`."""
        self._lock = threading.Lock()
        self._gap = self._next = self._slowed = 0.0

    @property
    def is_delaying(self) -> bool:
        return time.monotonic() < self._next

    def acquire(self) -> float:
        """0 if the turn is the caller's. Else the seconds after which to ask again."""
        with self._lock:
            if (wait := self._next - (now := time.monotonic())) > 0:
                return wait
            self._next = now + self._gap * Mode.patience
            return 0

    def slow_down(self, sent: float, retry_after: float) -> None:
        """Calls that were under way together count as one."""
        with self._lock:
            now = time.monotonic()
            if sent >= self._slowed:
                self._gap, self._slowed = min(max(self._gap * 2, SHORTEST_GAP * 2), LONGEST_GAP), now
            self._next = max(self._next, now + max(retry_after, self._gap * Mode.patience))

    def speed_up(self) -> None:
        with self._lock:
            self._gap = self._gap * 0.8 if self._gap > SHORTEST_GAP else 0.0
