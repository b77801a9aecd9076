"""Catches every exception of a handler, and turns it into a diagnostic."""

import errno
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from tfplugin.base.errors import Cancelled, Diagnostic, ProviderError, UnknownValueError, as_provider_error
from tfplugin.base.logs import log
from tfplugin.base.mode import cli_flag

T = TypeVar("T")


class Guarded(NamedTuple, Generic[T]):
    value: T | None
    failure: BaseException | None


def guard(body: Callable[[], T]) -> Guarded[T]:
    """Call `body`, and return its result or its exception. None may escape: Pulumi reads a gRPC error as success."""
    try:
        return Guarded(body(), None)
    except BaseException as error:
        return Guarded(None, error)


def diagnose(error: BaseException, context: str = "") -> Diagnostic:
    """Return the diagnostic for an exception, with `context` as its last paragraph. A traceback goes to the log."""
    if isinstance(error, ProviderError | Cancelled):
        expected = as_provider_error(error)
        diagnostic = Diagnostic(expected.code, expected.summary, expected.detail, expected.path)
    elif isinstance(error, UnknownValueError):
        diagnostic = Diagnostic(
            "unknown_value",
            f"The value of {error} is not known until the apply.",
            f"Apply what it depends on first (with {cli_flag('target')}), or add `depends_on` to delay this read.",
        )
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        diagnostic = Diagnostic(
            "disk_full",
            f"Cannot write a temporary file: {error.strerror}.",
            "Free some space, or set TMPDIR to another folder.",
        )
    else:
        log.debug("unexpected failure", exc_info=error)
        diagnostic = Diagnostic(
            "internal_error",
            f"Unexpected {type(error).__name__}: {error}",
            "This is a fault in the provider. Please report it, with the log from TF_LOG=debug.",
        )
    return diagnostic._replace(detail="\n\n".join(filter(None, (diagnostic.detail, context))))
