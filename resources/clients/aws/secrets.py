"""Registers the secrets that appear while signing in to AWS, so that logs and diagnostics mask them."""

import contextlib
import os
import re
from urllib.parse import unquote

from resources.clients.aws.roles import expand_path
from tfplugin import mask, register_secret

_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN")
_NAME = r"(?i:secret(?:_?access)?(?:_?key)?|(?:session|security|access|refresh|identity|id|\b)_?token|password)"


def register_environment() -> None:
    """Register the keys, the tokens and the proxy passwords in the environment."""
    register_secret([os.environ.get(name) for name in _VARIABLES])
    with contextlib.suppress(KeyError, OSError, ValueError):
        read_token(os.environ["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"])
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy") and (found := re.match(r"(?:\w+://)?([^:]*:(.+))@", value)):
            register_secret([found[1], found[2], unquote(found[2])])


def register_named(document: object) -> None:
    """Register each value of a request or a response whose name marks it as a secret."""
    for name, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, str) and re.search(f"{_NAME}$", name):
            register_secret(value)
        register_named(value)


def register_printed(text: str) -> None:
    """Register the secrets in a program's output: in JSON, even if broken, and in a traced script's assignments."""
    register_secret([value for _, value in re.findall(rf"""{_NAME}(=["']?|\\?"\s*:\s*\\?")([^\s"'\\]+)""", text)])


def excerpt(text: str) -> str:
    """Return the end of a source's message. It is masked before it is cut, because half a secret would not be."""
    return " ".join(mask(text).split())[-600:]


def read_token(path: str) -> str:
    """Read a token from a file, and register it."""
    with open(expand_path(path), encoding="utf-8-sig") as file:
        token = file.read().strip()
    register_secret(token)
    return token
