"""The one path from a failure to a diagnostic."""

import errno
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from tfplugin.base.errors import Cancelled, Diagnostic, Problem, UnknownValue
from tfplugin.base.logs import log

T = TypeVar("T")


class Outcome(NamedTuple, Generic[T]):
    value: T | None
    failure: BaseException | None


def guard(body: Callable[[], T]) -> Outcome[T]:
    try:
        return Outcome(body(), None)
    except BaseException as error:  # Pulumi would read a gRPC status as success
        return Outcome(None, error)


def diagnose(error: BaseException, doing: str = "") -> Diagnostic:
    """A traceback goes only to the debug log."""
    if isinstance(error, Problem):
        found = Diagnostic(error.summary, error.detail, error.path)
    elif isinstance(error, Cancelled):
        found = Diagnostic("Interrupted.")
    elif isinstance(error, UnknownValue):
        found = Diagnostic(
            f"The value of {error} is not known until the apply.",
            "Apply what it depends on first (with -target), or add `depends_on` to put off this read.",
        )
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        found = Diagnostic(
            f"Cannot write a temporary file: {error.strerror}.", "Make room, or set TMPDIR to another folder."
        )
    else:
        log.debug("unexpected failure", exc_info=error)
        found = Diagnostic(
            f"Unexpected {type(error).__name__}: {error}",
            "This is a fault in the provider. Please report it, with the log from TF_LOG=debug.",
        )
    return found._replace(detail="\n\n".join(filter(None, (found.detail, doing))))
