"""Masking the secrets that signing in to AWS comes across."""

import contextlib
import os
import re
from urllib.parse import unquote

from resources.clients.aws.roles import expand
from tfplugin import mask, register_secret

_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN")
_NAME = r"(?i:secret(?:_?access)?(?:_?key)?|(?:session|security|access|refresh|identity|id|\b)_?token|password)"


def hide_environment() -> None:
    register_secret([os.environ.get(name) for name in _VARIABLES])
    with contextlib.suppress(KeyError, OSError, ValueError):
        read_token(os.environ["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"])
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy") and (found := re.match(r"(?:\w+://)?([^:]*:(.+))@", value)):
            register_secret([found[1], found[2], unquote(found[2])])


def hide_named(document: object) -> None:
    """In a request or an answer: each value whose name says that it is a secret."""
    for name, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, str) and re.search(f"{_NAME}$", name):
            register_secret(value)
        hide_named(value)


def hide_printed(text: str) -> None:
    """The same for JSON, whole or broken, and for the assignments that a traced script prints."""
    register_secret([value for _, value in re.findall(rf"""{_NAME}(=["']?|\\?"\s*:\s*\\?")([^\s"'\\]+)""", text)])


def excerpt(text: str) -> str:
    """The end of what a source said. It is masked before it is cut, since half a secret would not be."""
    return " ".join(mask(text).split())[-600:]


def read_token(path: str) -> str:
    with open(expand(path), encoding="utf-8-sig") as file:
        token = file.read().strip()
    register_secret(token)
    return token
