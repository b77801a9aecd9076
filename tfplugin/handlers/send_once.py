"""Sending a request that must take effect exactly once."""

import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from tfplugin.base.errors import (
    Cancelled,
    NotFoundError,
    OperationTimeoutError,
    OutcomeUnknownError,
    ProviderError,
    RetryableError,
)
from tfplugin.handlers.operation import CLEANUP_SECONDS, Operation

T = TypeVar("T")

SENDS = 4
"""How often a request is sent while nothing tells what became of it."""
LAST_LOOK_SECONDS = 10


class PendingRequest(NamedTuple):
    """A request whose outcome was never learnt: its token, and between which Unix times it can have taken effect."""

    token: str
    since: float
    until: float


class UnconfirmedRequestError(ProviderError):
    """`absent`: the service could be asked to the end, and showed nothing."""

    def __init__(self, cause: BaseException, *, absent: bool) -> None:
        shown = "The service does not show it so far." if absent else "The service could not be asked about it."
        failure = cause if isinstance(cause, ProviderError) else ProviderError("Interrupted.")
        doubt = f"A request got no answer, so what it asked for may exist. {shown}"
        super().__init__(failure.summary, f"{failure.detail} {doubt}".strip(), at=failure.path)
        self.absent = absent


class Once(Generic[T]):
    """See `Context.once`. `doubted` is called after each send that may have taken effect."""

    def __init__(
        self,
        ctx: Operation,
        send: Callable[[], T],
        find: Callable[[], T | None] | None,
        doubted: Callable[[], None],
        lag: float,
        unique: bool,
    ) -> None:
        self._ctx, self._send, self._find, self._doubted = ctx, send, find, doubted
        self._lag, self._unique = lag, unique or find is None
        self._doubts = 0
        self.since = time.time()

    def run(self) -> T:
        try:
            return self._ctx.retry(self._attempt, when=lambda _: self._doubts < SENDS, seconds=SENDS * self._lag)
        except (ProviderError, Cancelled) as error:
            if not self._doubts:
                raise
            try:
                with self._ctx.cleanup(CLEANUP_SECONDS):
                    found = self._look(LAST_LOOK_SECONDS) if self._find else self._send()
            except ProviderError:
                raise UnconfirmedRequestError(error, absent=False) from error
            if found is None:
                raise UnconfirmedRequestError(error, absent=True) from error
            return found

    def _attempt(self) -> T:
        if self._doubts and (found := self._look(0 if self._unique else self._lag)) is not None:
            return found
        self._ctx.check_cancelled()
        try:
            return self._send()
        except OutcomeUnknownError:
            self._doubts += 1
            self._doubted()
            raise
        except ProviderError as error:
            refused = not isinstance(error, RetryableError | OperationTimeoutError)
            if refused and self._doubts and (found := self._look(self._lag)) is not None:
                return found  # the earlier request is what this one was refused for
            raise

    def _look(self, seconds: float) -> T | None:
        """None only if the service, asked for that long, has shown nothing. A look that fails raises."""
        if self._find is None:
            return None
        over = self._ctx.grace_period(seconds)
        for _ in self._ctx.poll("what a request without an answer made", longest=2):
            try:
                found = self._find()
            except NotFoundError:
                found = None
            if found is not None or over():
                break
        return found
