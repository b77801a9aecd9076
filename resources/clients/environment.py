"""Cleans up the clouds' environment variables before an SDK reads them.

CI systems leave a blank variable for each unset input. The Go SDKs ignore it, but the Python SDKs take it for a value.
"""

import os

_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_")
_BLANK_IS_A_VALUE = ("AWS_PAGER",)


def clean_environment() -> None:
    """Unset the blank variables. Strip from the others the byte-order mark and line end that a Windows file adds."""
    for name in [name for name in os.environ if name.startswith(_PREFIXES) and name not in _BLANK_IS_A_VALUE]:
        text = os.environ.get(name, "").strip("\ufeff\r\n")
        if not text.strip():
            os.environ.pop(name, None)
        elif text != os.environ.get(name):
            os.environ[name] = text
