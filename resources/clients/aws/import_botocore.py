"""Keeps botocore from importing awscrt, with which it would load 12 MB at once and sign every request."""

import contextlib
import sys
import threading
from collections.abc import Iterator

_LOCK = threading.RLock()


@contextlib.contextmanager
def without_awscrt() -> Iterator[None]:
    """Make `import awscrt` fail, as if it were not installed. The first import of botocore must happen inside."""
    with _LOCK:
        if must_hide := "awscrt" not in sys.modules:
            sys.modules["awscrt"] = None  # type: ignore[assignment]
        try:
            yield
        finally:
            if must_hide:
                del sys.modules["awscrt"]
