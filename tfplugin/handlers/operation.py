"""The time of one call of a handler: its deadline, the stop signal, and every wait and repeat."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from tfplugin.base.errors import (
    ApiError,
    Cancelled,
    CredentialsError,
    Diagnostic,
    NotFoundError,
    OperationTimeoutError,
    OutcomeUnknownError,
    Path,
    PollingError,
    ProviderError,
    RetryableError,
    ThrottlingError,
    as_path,
)
from tfplugin.base.logs import log
from tfplugin.base.mode import Mode
from tfplugin.handlers.rate_limiter import RateLimiter
from tfplugin.handlers.request_attempt import BeforeSend, RequestAttempt

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE, GLANCE = 0.1, 15.0, 0.1
RETRY_SECONDS = 30
CLEANUP_SECONDS = 20
SHORTEST_SIGN_IN, SHORTEST_CALL = 10, 3
"""What a call gets that starts just before the deadline: to load its SDK and sign in, and then for its answer."""
REFUSED_SECONDS, SIGNED_OUT_SECONDS = 15, 300
"""For how long a wait goes on while the service refuses its looks, and while credentials cannot be renewed."""


class _NotRenewed(CredentialsError, RetryableError):
    """A source of credentials that has worked in this operation."""


class Operation:
    """Each wait ends at the deadline, and at once on Ctrl-C."""

    def __init__(self, stop: threading.Event, seconds: float, hint: str = "") -> None:
        self._stop, self._cure = stop, hint
        self._deadline = time.monotonic() + seconds
        self._longest_outage = math.inf
        self._signed_in = self._committed = False
        self._failures = 0
        """Of calls in a row."""
        self._counted: tuple[RetryableError, bool] | None = None
        """The last failure at a service whose pace limits retries, and whether that limit allows another."""
        self.diagnostics: list[Diagnostic] = []
        self.on_progress: Callable[[str], None] | None = None
        self._progress = ""

    @property
    def remaining(self) -> float:
        """Seconds until the deadline."""
        return max(0.0, self._deadline - time.monotonic())

    def warn(self, summary: str, detail: str = "", *, code: str = "warning", at: str | Path | None = None) -> None:
        warning = Diagnostic(code, summary, detail, as_path(at), error=False)
        if warning not in self.diagnostics:
            self.diagnostics.append(warning)

    def progress(self, message: str) -> None:
        """Say how it goes, unless that was said last. The host shows an action's; the rest reaches only the log."""
        if message != self._progress:
            self._progress = message
            log.info("%s", message)
            if self.on_progress:
                self.on_progress(message)

    def restart_deadline(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def check_cancelled(self) -> None:
        """Raise Cancelled if the host has asked to stop, or is gone."""
        if self._stop.is_set():
            raise Cancelled

    def grace_period(self, seconds: float) -> Callable[[], bool]:
        """A period of grace. The result tells whether it is over."""
        end = time.monotonic() + seconds * Mode.patience
        return lambda: time.monotonic() >= end

    def send(self, operation: str, attempt: Callable[[BeforeSend], T], pace: RateLimiter, *, writes: bool) -> T:
        """For clients: one try of a call, in its turn.

        Ctrl-C leaves a read at once. A write that has left is heard out, since its answer names what it made.
        """
        self.check_cancelled()
        while wait := pace.acquire():
            if wait > self.remaining:
                raise ThrottlingError(
                    f"{operation} was not sent: the service wants no call for {wait:.0f} seconds.", self._cure
                )
            self._sleep(wait)
        start, flight = time.monotonic(), RequestAttempt(attempt)
        while not flight.landed.wait(GLANCE):
            least = flight.sent + SHORTEST_CALL if flight.sent else start + SHORTEST_SIGN_IN
            late = time.monotonic() > max(self._deadline, least)
            if late or self._stop.is_set():
                if flight.withdraw() or not writes:
                    self.check_cancelled()
                    raise OperationTimeoutError(f"{operation} got no answer in time.", self._cure)
                if late:
                    self._committed = True
                    raise OutcomeUnknownError(f"{operation} got no answer in time.", self._cure)
        failures, self._failures = self._failures, 0
        try:
            result = flight.result()
        except RetryableError as error:
            self._failures = failures + 1
            self._committed |= writes and isinstance(error, OutcomeUnknownError)
            self._counted = None if pace.retries is None else (error, self._failures <= pace.retries)
            if isinstance(error, ThrottlingError) or error.retry_after:
                pace.slow_down(start, error.retry_after)
            raise
        except CredentialsError as error:
            if self._signed_in:
                raise _NotRenewed(
                    error.summary, error.detail, api_code=error.api_code, api_message=error.api_message
                ) from error
            raise
        except ProviderError:
            pace.speed_up()  # a refusal is an answer too
            raise
        self._signed_in = True
        self._committed |= writes
        pace.speed_up()
        return result

    def poll(self, what: str, *, seconds: float | None = None, longest: float = LONGEST_PAUSE) -> Iterator[None]:
        """Yield at once, then after growing pauses. The loop must break or return before time is up.

        `seconds` sets an earlier end than the operation's.
        """
        end, pauses = self._end(seconds), _pauses(longest)
        while True:
            yield
            left = end - time.monotonic()
            if left <= 0:
                raise OperationTimeoutError(
                    f"Timed out waiting for {what}.", self._cure if end == self._deadline else ""
                )
            self._sleep(min(next(pauses), left))

    def wait_until(
        self, what: str, look: Callable[[], T | None], *, seconds: float | None = None, longest: float = LONGEST_PAUSE
    ) -> T:
        """Call `look` until it returns something other than None.

        A look that fails does not end the wait. If looks keep being refused, it raises Blind.
        """
        last: ProviderError | None = None
        try:
            for _ in self.poll(what, seconds=seconds, longest=longest):
                start = time.monotonic()
                try:
                    if (found := look()) is not None:
                        return found
                    last = None
                except (ApiError, OperationTimeoutError) as error:
                    if isinstance(error, NotFoundError) or (
                        isinstance(error, OperationTimeoutError) and self.remaining
                    ):
                        raise
                    if type(error) is not type(last):
                        failing_since = start
                    if time.monotonic() - failing_since >= self._patience(error) * Mode.patience:
                        raise PollingError(error.summary, error.detail) from error
                    log.info("still waiting for %s: %s", what, error.summary)
                    last = error
        except OperationTimeoutError as late:
            if last:
                late.detail = f"The last look failed: {last.summary} {late.detail}".strip()
            raise
        raise AssertionError("poll ends only by raising")

    def wait_for_status(
        self,
        what: str,
        status: Callable[[], tuple[str, str]],
        until: Collection[str],
        pending: Collection[str],
    ) -> str:
        """Wait for one of the states `until`. `status` gives the state and the service's reason for it."""
        state = "not seen"

        def look() -> str | None:
            nonlocal state
            state, reason = status()
            if state not in until and state not in pending:
                raise ProviderError(f"{what[:1].upper()}{what[1:]} is {state}{': ' + reason if reason else '.'}")
            return state if state in until else None

        try:
            return self.wait_until(what, look)
        except OperationTimeoutError as late:
            late.detail = f"Last status: {state}. {late.detail}".strip()
            raise

    def wait_until_gone(self, what: str, find: Callable[[], object]) -> None:
        """Wait until `find` raises NotFound."""

        def look() -> None:
            find()

        with contextlib.suppress(NotFoundError):
            self.wait_until(f"{what} to go", look)

    def retry(
        self,
        call: Callable[[], T],
        *,
        on: type[ProviderError] | tuple[type[ProviderError], ...] = RetryableError,
        when: Callable[[Any], object] = bool,
        seconds: float = RETRY_SECONDS,
    ) -> T:
        """Repeat a call while it raises `on` and `when` holds, for `seconds` from its first failure.

        Counting from the failure gives a second try even to a call that hung for longer than that.
        Throttling is waited out until the deadline. The last failure is raised.

        A pace's `retries` takes the place of the usual time. But once the operation may have changed something it
        only adds to that time, since giving up early would leave an object tainted or a run unseen.
        """
        end, pauses = None, _pauses(LONGEST_PAUSE)
        while True:
            try:
                return call()
            except on as error:
                if isinstance(error, ThrottlingError):
                    left, least = self.remaining, error.retry_after
                else:
                    end = end or self._end(seconds)
                    left, least = end - time.monotonic(), 0.0
                if self._counted and self._counted[0] is error:
                    if self._counted[1] and seconds >= RETRY_SECONDS:
                        left = self.remaining
                    elif not self._counted[1] and not self._committed:
                        raise
                if left <= least or not when(error):
                    raise
                log.info("retrying: %s", error.summary)
                self._sleep(min(max(next(pauses), least), left))

    @contextlib.contextmanager
    def locked(self, lock: threading.Lock, what: str) -> Iterator[None]:
        """Take a lock that another operation may hold while it waits for a service."""
        while not lock.acquire(timeout=GLANCE):
            self.check_cancelled()
            if not self.remaining:
                raise OperationTimeoutError(f"Timed out waiting for {what}.", self._cure)
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def cleanup(self, seconds: float = CLEANUP_SECONDS) -> Iterator[None]:
        """Undo work after a failure: inside, waits ignore Ctrl-C and have a deadline of their own."""
        before, self._committed = (self._stop, self._deadline, self._cure), True
        self._stop, self._deadline, self._cure = threading.Event(), time.monotonic() + seconds, ""
        try:
            yield
        finally:
            self._stop, self._deadline, self._cure = before

    def _patience(self, error: ProviderError) -> float:
        """An operation that has had no answer at all has started nothing, and gains nothing by waiting."""
        if isinstance(error, _NotRenewed):
            return SIGNED_OUT_SECONDS
        passing = isinstance(error, ThrottlingError) or (
            self._signed_in and isinstance(error, RetryableError | OperationTimeoutError)
        )
        return self._longest_outage if passing else REFUSED_SECONDS

    def _end(self, seconds: float | None) -> float:
        return self._deadline if seconds is None else min(self._deadline, time.monotonic() + seconds * Mode.patience)

    def _sleep(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Cancelled


def _pauses(longest: float) -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause * Mode.patience
        pause = min(pause * 1.4, longest)
