"""Credentials as users give them: in an argument, in a variable, or in a file that one names."""

import os

from tfplugin import CredentialsError


def clean(text: str | None) -> str:
    return (text or "").removeprefix("\ufeff").strip()


def value(*names: str) -> str:
    """That of the first which is not blank."""
    return os.environ.get(first(*names), "").strip("\ufeff \t\r\n")


def first(*names: str) -> str:
    """The name of the first that is not blank, or ""."""
    return next((name for name in names if os.environ.get(name, "").strip()), "")


def flag(name: str, *, default: bool = False) -> bool:
    """Spelt as HashiCorp's providers take it."""
    if (text := value(name).lower()) not in ("", "1", "t", "true", "0", "f", "false"):
        raise CredentialsError(f"{name} is neither true nor false.", "Correct it, or unset it.")
    return text in ("1", "t", "true") if text else default


def file_bytes(name: str) -> bytes:
    """The error leaves the path out: a secret may have been put in its place."""
    try:
        with open(os.path.expanduser(value(name)), "rb") as file:
            return file.read()
    except OSError as error:
        raise CredentialsError(f"The file that {name} names cannot be read: {error.strerror}.", "Correct it.") from None


def file_text(name: str) -> str:
    data = file_bytes(name)
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"  # PowerShell's `>` writes UTF-16
    if not (text := data.decode(encoding, "replace").strip()):
        raise CredentialsError(f"The file that {name} names is empty.", "Correct it.")
    return text
