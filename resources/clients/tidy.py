"""CI leaves a blank variable for each unset input. The SDKs for Go ignore it; those for Python take it for a value."""

import os

_FAMILIES = ("AWS_", "AZURE_", "GOOGLE_")
_MEANT_BLANK = ("AWS_PAGER",)


def tidy_environment() -> None:
    """Unset the clouds' blank variables, and cut from the rest what a file saved on Windows adds."""
    for name in [name for name in os.environ if name.startswith(_FAMILIES) and name not in _MEANT_BLANK]:
        text = os.environ.get(name, "").strip("\ufeff\r\n")
        if not text.strip():
            os.environ.pop(name, None)
        elif text != os.environ.get(name):
            os.environ[name] = text
