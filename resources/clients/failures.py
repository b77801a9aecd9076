"""Builds the error for a failed API call. The error's class tells the framework whether it may retry."""

import time

from tfplugin import ApiError, OutcomeUnknownError, RetryableError, ThrottlingError

NO_RESPONSE_HINT = "Check the address, and any proxy or sign-in page on the way."


def error_class_for(status: int) -> type[ApiError]:
    """Return the error class for an HTTP status."""
    return ThrottlingError if status == 429 else OutcomeUnknownError if status >= 500 or status == 408 else ApiError


def api_error(
    error_class: type[ApiError],
    operation: str,
    message: str,
    hint: str = "",
    *,
    code: str = "",
    api_code: str = "",
    status: int = 0,
    retry_after: str | None = None,
) -> ApiError:
    """Return an error whose summary is "OPERATION failed: MESSAGE (API_CODE)".

    `operation` reads like "Listing the runners". `retry_after` is the response's Retry-After header.
    """
    label = api_code or (f"HTTP {status}" if status else "")
    summary = f"{operation} failed: {message or 'no reason given'}{f' ({label})' if label else ''}"
    error = error_class(summary, hint, code=code, api_code=api_code, api_message=message, status=status)
    return with_retry_after(error, retry_after)


def invalid_response_error(operation: str, status: int) -> ApiError:
    """Return the error for a response that has a web page, or nothing, in place of the service's document."""
    return api_error(
        OutcomeUnknownError, operation, "the response is not from the service", NO_RESPONSE_HINT, status=status
    )


def with_retry_after(error: ApiError, wait: str | None) -> ApiError:
    """Set a retryable error's delay from a Retry-After header, which holds seconds or a date. Return the error."""
    if wait and isinstance(error, RetryableError):
        from email.utils import mktime_tz, parsedate_tz

        if wait.strip().replace(".", "", 1).isdecimal():
            error.retry_after = float(wait)
        elif date := parsedate_tz(wait):
            error.retry_after = max(0.0, mktime_tz(date) - time.time())
    return error
