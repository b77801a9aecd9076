"""One try of a call, in a thread of its own, so that its caller can leave a service or a sign-in that is silent."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tfplugin.base.errors import Cancelled

T = TypeVar("T")

BeforeSend = Callable[[], None]
"""A client calls this once it has signed in, just before its request leaves."""


class RequestAttempt(Generic[T]):
    left_behind = False
    """Whether any was left, perhaps with a program that it had started."""

    def __init__(self, attempt: Callable[[BeforeSend], T]) -> None:
        self._lock, self.landed = threading.Lock(), threading.Event()
        self._withdrawn = False
        self.sent: float | None = None
        """When the request left."""
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=(attempt,), daemon=True).start()

    def withdraw(self) -> bool:
        """Keep the request from leaving. False if it has left."""
        with self._lock:
            self._withdrawn = RequestAttempt.left_behind = True
            return self.sent is None

    def result(self) -> T:
        if error := self._error:
            self._error = None  # its traceback holds this object
            raise error
        return self._result

    def _sending(self) -> None:
        with self._lock:
            if self._withdrawn:
                raise Cancelled
            self.sent = time.monotonic()

    def _run(self, attempt: Callable[[BeforeSend], T]) -> None:
        try:
            self._result = attempt(self._sending)
        except BaseException as error:
            self._error = error
        self.landed.set()
