"""Waiting, retrying and sending requests, within one operation's deadline and until Ctrl-C."""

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

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 15.0
CANCEL_CHECK_SECONDS = 0.1
RETRY_SECONDS = 30
CLEANUP_SECONDS = 20
MIN_SIGN_IN_SECONDS, MIN_RESPONSE_SECONDS = 10, 3
"""The least time that a call gets, even just before the deadline: to load its SDK and sign in, then for a response."""
REFUSED_SECONDS, SIGNED_OUT_SECONDS = 15, 300
"""For how long a wait goes on while the service refuses its polls, and while credentials cannot be renewed."""


class _RenewalError(CredentialsError, RetryableError):
    """Credentials that have worked in this operation could not be renewed. That may pass, so it is retried."""

    code = CredentialsError.code


class Operation:
    """The part of `ctx` that needs no model, and that API clients take. Each wait stops at the deadline or on Ctrl-C.

    `timeout_hint` is added to the error of a timeout, and tells the user how to wait longer.
    """

    def __init__(self, cancelled: threading.Event, seconds: float, timeout_hint: str = "") -> None:
        self._cancelled, self._timeout_hint = cancelled, timeout_hint
        self._deadline = time.monotonic() + seconds
        self._longest_outage = math.inf
        self._has_succeeded = self._may_have_written = False
        self._consecutive_failures = 0
        self._limited_failure: tuple[RetryableError, bool] | None = None
        """The last failure of a service for which the user limits retries, and whether that limit allows another."""
        self.diagnostics: list[Diagnostic] = []
        self.on_progress: Callable[[str], None] | None = None
        self._last_progress = ""

    @property
    def remaining(self) -> float:
        """Seconds until the deadline."""
        return max(0.0, self._deadline - time.monotonic())

    def warn(self, summary: str, detail: str = "", *, code: str, at: str | Path | None = None) -> None:
        """Add a warning diagnostic, unless it was added before. The arguments are those of ProviderError."""
        warning = Diagnostic(code, summary, detail, as_path(at), error=False)
        if warning not in self.diagnostics:
            self.diagnostics.append(warning)

    def progress(self, message: str) -> None:
        """Log a progress message, unless it repeats the last one. In an action, the CLI shows it too."""
        if message != self._last_progress:
            self._last_progress = message
            log.info("%s", message)
            if self.on_progress:
                self.on_progress(message)

    def restart_deadline(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def check_cancelled(self) -> None:
        """Raise Cancelled if the CLI has asked the provider to stop, or has died."""
        if self._cancelled.is_set():
            raise Cancelled

    def grace_period(self, seconds: float) -> Callable[[], bool]:
        """Start a timer, and return a function that tells whether it has run out."""
        end = time.monotonic() + seconds * Mode.time_scale
        return lambda: time.monotonic() >= end

    def send(self, operation: str, attempt: Callable[[BeforeSend], T], limiter: RateLimiter, *, writes: bool) -> T:
        """Make one attempt at an API call, when the rate limiter allows it. For clients; `operation` is for messages.

        After Ctrl-C, stop waiting for a read at once. Wait for a sent write's response: it holds the new id.
        """
        self.check_cancelled()
        while delay := limiter.acquire():
            if delay > self.remaining:
                summary = f"{operation} was not sent: the service has asked for a pause of {delay:.0f} seconds."
                raise ThrottlingError(summary, self._timeout_hint)
            self._sleep(delay)
        start, request = time.monotonic(), RequestAttempt(attempt)
        self._wait_for_response(operation, request, start, writes=writes)
        failures, self._consecutive_failures = self._consecutive_failures, 0
        try:
            result = request.result()
        except RetryableError as error:
            self._consecutive_failures = failures + 1
            self._may_have_written |= writes and isinstance(error, OutcomeUnknownError)
            self._limited_failure = None if limiter.retries is None else (error, failures < limiter.retries)
            if isinstance(error, ThrottlingError) or error.retry_after:
                limiter.slow_down(start, error.retry_after)
            raise
        except CredentialsError as error:
            if not self._has_succeeded:
                raise
            raise _RenewalError(
                error.summary, error.detail, code=error.code, api_code=error.api_code, api_message=error.api_message
            ) from error
        except ProviderError:
            limiter.speed_up()  # the service refused the call, but did not throttle it
            raise
        self._has_succeeded = True
        self._may_have_written |= writes
        limiter.speed_up()
        return result

    def poll(self, what: str, *, seconds: float | None = None, longest: float = LONGEST_PAUSE) -> Iterator[None]:
        """Yield at once, and then after growing pauses. Raise OperationTimeoutError unless the loop ends in time.

        `what` completes "Timed out waiting for". `seconds` sets an earlier end than the operation's deadline.
        """
        end, pauses = self._end_after(seconds), _pauses(longest)
        while True:
            yield
            left = end - time.monotonic()
            if left <= 0:
                hint = self._timeout_hint if end == self._deadline else ""
                raise OperationTimeoutError(f"Timed out waiting for {what}.", hint)
            self._sleep(min(next(pauses), left))

    def wait_until(
        self, what: str, check: Callable[[], T | None], *, seconds: float | None = None, longest: float = LONGEST_PAUSE
    ) -> T:
        """Poll `check` until it returns something other than None, and return that.

        An API call that fails inside `check` does not end the wait. If such calls keep failing, raise PollingError.
        """
        last: ProviderError | None = None
        try:
            for _ in self.poll(what, seconds=seconds, longest=longest):
                start = time.monotonic()
                try:
                    if (result := check()) is not None:
                        return result
                    last = None
                except (ApiError, OperationTimeoutError) as error:
                    is_inner_timeout = isinstance(error, OperationTimeoutError) and self.remaining
                    if isinstance(error, NotFoundError) or is_inner_timeout:
                        raise
                    if type(error) is not type(last):
                        failing_since = start
                    if time.monotonic() - failing_since >= self._tolerated_seconds(error) * Mode.time_scale:
                        raise PollingError(error.summary, error.detail) from error
                    log.info("still waiting for %s: %s", what, error.summary)
                    last = error
        except OperationTimeoutError as timeout:
            if last:
                timeout.detail = f"The last status request failed: {last.summary} {timeout.detail}".strip()
            raise
        raise AssertionError("poll ends only by raising")

    def wait_for_status(
        self, what: str, status: Callable[[], tuple[str, str]], until: Collection[str], pending: Collection[str]
    ) -> str:
        """Wait for one of the statuses in `until`, and fail on any that is not `pending` either.

        `status` returns the object's status and the service's reason for it.
        """
        current = "not seen"

        def check() -> str | None:
            nonlocal current
            current, reason = status()
            if current not in until and current not in pending:
                summary = f"{what[:1].upper()}{what[1:]} is {current}{': ' + reason if reason else '.'}"
                raise ProviderError(summary, code="unexpected_status")
            return current if current in until else None

        try:
            return self.wait_until(what, check)
        except OperationTimeoutError as timeout:
            timeout.detail = f"Last status: {current}. {timeout.detail}".strip()
            raise

    def wait_until_gone(self, what: str, find: Callable[[], object]) -> None:
        """Poll `find` until it raises NotFoundError."""

        def check() -> None:
            find()

        with contextlib.suppress(NotFoundError):
            self.wait_until(f"{what} to be deleted", check)

    def retry(
        self,
        call: Callable[[], T],
        *,
        on: type[ProviderError] | tuple[type[ProviderError], ...] = RetryableError,
        when: Callable[[Any], object] = bool,
        seconds: float = RETRY_SECONDS,
    ) -> T:
        """Retry `call` while it raises `on` and `when(error)` is true, for `seconds`. Then raise the last error.

        The time counts from the first failure, so even a call that hung for longer gets a second attempt. Throttling
        is retried until the deadline.

        If the user limits retries (`RateLimiter.retries`), that count applies instead of the time. Once the operation
        may have changed something, it retries until both are used up: giving up early would leave an object tainted,
        or a run's result unknown.
        """
        end, pauses = None, _pauses(LONGEST_PAUSE)
        while True:
            try:
                return call()
            except on as error:
                if isinstance(error, ThrottlingError):
                    left, least = self.remaining, error.retry_after
                else:
                    end = end or self._end_after(seconds)
                    left, least = end - time.monotonic(), 0.0
                if self._limited_failure and self._limited_failure[0] is error:
                    has_retries_left = self._limited_failure[1]
                    if has_retries_left and seconds >= RETRY_SECONDS:
                        left = self.remaining
                    elif not has_retries_left and not self._may_have_written:
                        raise
                if left <= least or not when(error):
                    raise
                log.info("retrying: %s", error.summary)
                self._sleep(min(max(next(pauses), least), left))

    @contextlib.contextmanager
    def locked(self, lock: threading.Lock, what: str) -> Iterator[None]:
        """Hold a lock that another operation may keep for long. Waiting for it stops at the deadline or on Ctrl-C."""
        while not lock.acquire(timeout=CANCEL_CHECK_SECONDS):
            self.check_cancelled()
            if not self.remaining:
                raise OperationTimeoutError(f"Timed out waiting for {what}.", self._timeout_hint)
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def cleanup(self, seconds: float = CLEANUP_SECONDS) -> Iterator[None]:
        """Run a block that must finish even after Ctrl-C or the deadline. It gets a deadline of its own."""
        before, self._may_have_written = (self._cancelled, self._deadline, self._timeout_hint), True
        self._cancelled, self._deadline, self._timeout_hint = threading.Event(), time.monotonic() + seconds, ""
        try:
            yield
        finally:
            self._cancelled, self._deadline, self._timeout_hint = before

    @contextlib.contextmanager
    def on_failure(
        self, undo: Callable[[BaseException], bool | None], *, seconds: float = CLEANUP_SECONDS
    ) -> Iterator[None]:
        """Call `undo(error)`, as a `cleanup`, if the block fails or is interrupted. Then raise the error.

        After PollingError nothing is undone, since the object may be fine. If `undo` finds that the work has
        finished after all, it can return True, and the error is dropped.
        """
        try:
            yield
        except PollingError:
            raise
        except (Exception, Cancelled) as error:
            with self.cleanup(seconds):
                if not undo(error):
                    raise

    def _wait_for_response(self, operation: str, request: RequestAttempt[T], start: float, *, writes: bool) -> None:
        while not request.finished.wait(CANCEL_CHECK_SECONDS):
            earliest = request.sent_at + MIN_RESPONSE_SECONDS if request.sent_at else start + MIN_SIGN_IN_SECONDS
            is_late = time.monotonic() > max(self._deadline, earliest)
            if is_late or self._cancelled.is_set():
                if request.abandon() or not writes:
                    self.check_cancelled()
                    raise OperationTimeoutError(f"{operation} got no response in time.", self._timeout_hint)
                if is_late:
                    self._may_have_written = True
                    raise OutcomeUnknownError(f"{operation} got no response in time.", self._timeout_hint)

    def _tolerated_seconds(self, error: ProviderError) -> float:
        """Return for how long a wait tolerates this error. An outage is waited out only if a call has succeeded."""
        if isinstance(error, _RenewalError):
            return SIGNED_OUT_SECONDS
        is_outage = self._has_succeeded and isinstance(error, RetryableError | OperationTimeoutError)
        return self._longest_outage if is_outage or isinstance(error, ThrottlingError) else REFUSED_SECONDS

    def _end_after(self, seconds: float | None) -> float:
        return self._deadline if seconds is None else min(self._deadline, time.monotonic() + seconds * Mode.time_scale)

    def _sleep(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Cancelled


def _pauses(longest: float) -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause * Mode.time_scale
        pause = min(pause * 1.4, longest)
