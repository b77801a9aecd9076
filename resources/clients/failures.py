"""A failed call, as the kind of exception that tells the framework what it may do about it."""

import time

from tfplugin import CallError, Throttled, Transient, Unsure

NO_ANSWER = "Check the address, and any proxy or sign-in page on the way."


def kind_of(status: int) -> type[CallError]:
    return Throttled if status == 429 else Unsure if status >= 500 or status == 408 else CallError


def failed(
    kind: type[CallError], doing: str, code: str, message: str, status: int = 0, cure: str = "", wait: str | None = None
) -> CallError:
    """`doing` starts the summary: "Listing the runners". `wait` is the header Retry-After."""
    name = code or (f"HTTP {status}" if status else "")
    summary = f"{doing} failed: {message or 'no reason given'}{f' ({name})' if name else ''}"
    return waiting(kind(summary, cure, code=code, message=message, status=status), wait)


def not_an_answer(doing: str, status: int) -> CallError:
    """For a page, or nothing, where the service's document should be."""
    return failed(Unsure, doing, "", "the answer is not the service's", status, NO_ANSWER)


def too_many(doing: str, wait: str | None) -> CallError:
    return failed(Throttled, doing, "", "too many requests", 429, wait=wait)


def waiting(error: CallError, wait: str | None) -> CallError:
    if wait and isinstance(error, Transient):
        from email.utils import mktime_tz, parsedate_tz

        if wait.strip().replace(".", "", 1).isdecimal():
            error.retry_after = float(wait)
        elif date := parsedate_tz(wait):
            error.retry_after = max(0.0, mktime_tz(date) - time.time())
    return error
