"""Sends a create request so that it takes effect exactly once, even if a response is lost. See `Context.send_once`."""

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
    as_provider_error,
)
from tfplugin.handlers.operation import CLEANUP_SECONDS, Operation

T = TypeVar("T")

MAX_SENDS = 4
"""How many times a request is sent while its outcome stays unknown. With no `find`, the last check sends once more."""
LAST_CHECK_SECONDS = 10


class PendingRequest(NamedTuple):
    """A request whose outcome is unknown: its idempotency token, and the Unix times between which it was sent.

    `Context.send_once` keeps it in the private state, so that a later read can tell whether it created an object.
    """

    token: str
    since: float
    until: float


class UnconfirmedRequestError(ProviderError):
    """A create request may have taken effect, and no check could confirm it.

    `absent` is True if the last check worked and found nothing, and False if that check failed too.
    """

    code = "request_unconfirmed"

    def __init__(self, cause: BaseException, *, absent: bool) -> None:
        failure = as_provider_error(cause)
        check = "The service does not show it so far." if absent else "A last check for it failed too."
        detail = f"{failure.detail} A request got no response, so the object may exist. {check}"
        super().__init__(failure.summary, detail.strip(), at=failure.path)
        self.absent = absent


class SingleRequest(Generic[T]):
    """One use of `Context.send_once`. It calls `on_unknown_outcome` after each send that may have taken effect.

    A second send cannot create a duplicate if the service refuses one (`unique`), or if the request carries an
    idempotency token (`find` is None). Otherwise `find` must see nothing for `consistency_seconds` first.
    """

    def __init__(
        self,
        ctx: Operation,
        send: Callable[[], T],
        find: Callable[[], T | None] | None,
        on_unknown_outcome: Callable[[], None],
        consistency_seconds: float,
        unique: bool,
    ) -> None:
        self._ctx, self._send, self._find, self._on_unknown_outcome = ctx, send, find, on_unknown_outcome
        self._consistency_seconds, self._resend_is_safe = consistency_seconds, unique or find is None
        self._unknown_outcomes = 0
        self.since = time.time()
        """When the first send began."""

    def run(self) -> T:
        seconds = MAX_SENDS * self._consistency_seconds
        try:
            return self._ctx.retry(self._attempt, when=lambda _: self._unknown_outcomes < MAX_SENDS, seconds=seconds)
        except (ProviderError, Cancelled) as error:
            if not self._unknown_outcomes:
                raise
            # The object may exist, so try once more to learn its id, even after Ctrl-C. With an idempotency token,
            # the way to ask is to send the request again.
            try:
                with self._ctx.cleanup(CLEANUP_SECONDS):
                    found = self._find_within(LAST_CHECK_SECONDS) if self._find else self._send()
            except ProviderError:
                raise UnconfirmedRequestError(error, absent=False) from error
            if found is None:
                raise UnconfirmedRequestError(error, absent=True) from error
            return found

    def _attempt(self) -> T:
        seconds = 0 if self._resend_is_safe else self._consistency_seconds
        if self._unknown_outcomes and (found := self._find_within(seconds)) is not None:
            return found
        self._ctx.check_cancelled()
        try:
            return self._send()
        except OutcomeUnknownError:
            self._unknown_outcomes += 1
            self._on_unknown_outcome()
            raise
        except ProviderError as error:
            may_be_duplicate = self._unknown_outcomes and not isinstance(error, RetryableError | OperationTimeoutError)
            if may_be_duplicate and (found := self._find_within(self._consistency_seconds)) is not None:
                return found
            raise

    def _find_within(self, seconds: float) -> T | None:
        """Poll `find` for that long. Return None only if every poll worked and found nothing."""
        if self._find is None:
            return None
        is_over = self._ctx.grace_period(seconds)
        for _ in self._ctx.poll("the result of a request that got no response", longest=2):
            try:
                found = self._find()
            except NotFoundError:
                found = None
            if found is not None or is_over():
                break
        return found
