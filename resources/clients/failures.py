"""A failed call, as the kind of exception that tells the framework what it may do about it."""

import time

from tfplugin import ApiError, OutcomeUnknownError, RetryableError, ThrottlingError

NO_ANSWER = "Check the address, and any proxy or sign-in page on the way."


def kind_of(status: int) -> type[ApiError]:
    return ThrottlingError if status == 429 else OutcomeUnknownError if status >= 500 or status == 408 else ApiError


def failed(
    kind: type[ApiError],
    operation: str,
    code: str,
    message: str,
    status: int = 0,
    hint: str = "",
    wait: str | None = None,
) -> ApiError:
    """`operation` starts the summary: "Listing the runners". `wait` is the header Retry-After."""
    name = code or (f"HTTP {status}" if status else "")
    summary = f"{operation} failed: {message or 'no reason given'}{f' ({name})' if name else ''}"
    return waiting(kind(summary, hint, api_code=code, api_message=message, status=status), wait)


def not_an_answer(operation: str, status: int) -> ApiError:
    """For a page, or nothing, where the service's document should be."""
    return failed(OutcomeUnknownError, operation, "", "the answer is not the service's", status, NO_ANSWER)


def too_many(operation: str, wait: str | None) -> ApiError:
    return failed(ThrottlingError, operation, "", "too many requests", 429, wait=wait)


def waiting(error: ApiError, wait: str | None) -> ApiError:
    if wait and isinstance(error, RetryableError):
        from email.utils import mktime_tz, parsedate_tz

        if wait.strip().replace(".", "", 1).isdecimal():
            error.retry_after = float(wait)
        elif date := parsedate_tz(wait):
            error.retry_after = max(0.0, mktime_tz(date) - time.time())
    return error
