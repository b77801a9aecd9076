"""Reads credentials from arguments, environment variables, and the files that variables name."""

import os

from tfplugin import CredentialsError


def clean(text: str | None) -> str:
    """Return the text without a byte-order mark or surrounding white space. None gives ""."""
    return (text or "").removeprefix("\ufeff").strip()


def value(*names: str) -> str:
    """Return the value of the first of these variables that is not blank, or ""."""
    return os.environ.get(first_set(*names), "").strip("\ufeff \t\r\n")


def first_set(*names: str) -> str:
    """Return the name of the first of these variables that is not blank, or ""."""
    return next((name for name in names if os.environ.get(name, "").strip()), "")


def flag(name: str, *, default: bool = False) -> bool:
    """Return a boolean variable. It takes the spellings that HashiCorp's providers take."""
    if (text := value(name).lower()) not in ("", "1", "t", "true", "0", "f", "false"):
        raise CredentialsError(
            f"{name} is neither true nor false.", "Correct it, or unset it.", code="invalid_variable"
        )
    return text in ("1", "t", "true") if text else default


def file_bytes(name: str) -> bytes:
    """Read the file that a variable names. The error omits the path, in case the variable holds a secret by mistake."""
    try:
        with open(os.path.expanduser(value(name)), "rb") as file:
            return file.read()
    except OSError as error:
        summary = f"The file that {name} names cannot be read: {error.strerror}."
        raise CredentialsError(summary, "Correct the path.", code="unreadable_file") from None


def file_text(name: str) -> str:
    """Read the file that a variable names, as text that must not be blank."""
    data = file_bytes(name)
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"  # PowerShell's `>` writes UTF-16
    if not (text := data.decode(encoding, "replace").strip()):
        raise CredentialsError(f"The file that {name} names is empty.", "Correct it.", code="empty_file")
    return text
