"""Runs one attempt at an API call in its own thread, so that the caller can give up on a call or sign-in that hangs."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tfplugin.base.errors import Cancelled

T = TypeVar("T")

BeforeSend = Callable[[], None]
"""A client calls this after signing in, just before it sends the request. It raises if the attempt was abandoned."""


class RequestAttempt(Generic[T]):
    any_abandoned = False
    """Whether this process has abandoned an attempt, which may have left a credential program running."""

    def __init__(self, attempt: Callable[[BeforeSend], T]) -> None:
        self._lock, self.finished = threading.Lock(), threading.Event()
        self._abandoned = False
        self.sent_at: float | None = None
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=(attempt,), daemon=True).start()

    def abandon(self) -> bool:
        """Keep the request from being sent. Return False if it has been sent already."""
        with self._lock:
            self._abandoned = RequestAttempt.any_abandoned = True
            return self.sent_at is None

    def result(self) -> T:
        if error := self._error:
            self._error = None  # avoids a reference cycle: the error's traceback refers to this object
            raise error
        return self._result

    def _before_send(self) -> None:
        with self._lock:
            if self._abandoned:
                raise Cancelled
            self.sent_at = time.monotonic()

    def _run(self, attempt: Callable[[BeforeSend], T]) -> None:
        try:
            self._result = attempt(self._before_send)
        except BaseException as error:
            self._error = error
        self.finished.set()
