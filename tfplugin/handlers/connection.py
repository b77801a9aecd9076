"""Tracks whether the CLI has cancelled one RPC, or is no longer there to receive its response."""

import threading
from collections.abc import Callable


class Connection:
    """`is_alive` checks on the CLI directly, since the callback that calls `disconnect` may come a moment late."""

    def __init__(self, is_alive: Callable[[], bool] = lambda: True) -> None:
        self.cancelled, self._is_alive, self.disconnected = threading.Event(), is_alive, False

    def disconnect(self) -> None:
        self.disconnected = True
        self.cancelled.set()

    def check_disconnected(self) -> bool:
        if not self.disconnected and not self._is_alive():
            self.disconnect()
        return self.disconnected
