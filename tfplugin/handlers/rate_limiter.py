"""Spaces out all calls to one service after it has throttled one of them."""

import threading
import time

from tfplugin.base.mode import Mode

SHORTEST_GAP, LONGEST_GAP = 0.05, 5.0


class RateLimiter:
    """Lets calls through at once until one is throttled. The gap between calls then grows and shrinks as needed."""

    def __init__(self, retries: int | None = None) -> None:
        self.retries = retries
        """How many times the user wants a failed call retried, or None for the default. See `Operation.retry`."""
        self._lock = threading.Lock()
        self._gap = self._next = self._slowed = 0.0

    @property
    def is_delaying(self) -> bool:
        return time.monotonic() < self._next

    def acquire(self) -> float:
        """Return 0 if the caller may send now, or else the seconds to wait before asking again."""
        with self._lock:
            if (wait := self._next - (now := time.monotonic())) > 0:
                return wait
            self._next = now + self._gap * Mode.time_scale
            return 0

    def slow_down(self, sent: float, retry_after: float) -> None:
        """Double the gap after a throttled call. Calls that were in flight together double it only once."""
        with self._lock:
            now = time.monotonic()
            if sent >= self._slowed:
                self._gap, self._slowed = min(max(self._gap * 2, SHORTEST_GAP * 2), LONGEST_GAP), now
            self._next = max(self._next, now + max(retry_after, self._gap * Mode.time_scale))

    def speed_up(self) -> None:
        with self._lock:
            self._gap = self._gap * 0.8 if self._gap > SHORTEST_GAP else 0.0
