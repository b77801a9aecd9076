"""The CI services, as far as runners go. A token goes only to the repository's own service."""

import importlib
import re
from typing import TYPE_CHECKING

from tfplugin import Operation, ProviderError

if TYPE_CHECKING:
    from resources.clients import Clients
    from resources.runner.ci.service import Service

BUSY = 422
"""The status with which GitHub refuses to remove a runner that it believes to be in a job."""

_ADDRESS = r"(https?)://(?:[^\s/?#]*@)?([\w.-]+(?::\d{1,5})?|\[[\da-f:]+\](?::\d{1,5})?)/+([^\s?#/][^\s?#]*)"
_SERVICES = {"github": "GitHub", "gitlab": "GitLab", "bitbucket": "Bitbucket"}


def address(repo: str) -> str:
    """The repository's address without credentials, `.git` or a last slash."""
    if not (parts := re.fullmatch(_ADDRESS, repo.strip().removeprefix("\ufeff"), re.IGNORECASE)):
        raise ProviderError("It is not the web address of a repository.", "Use the form https://github.com/OWNER/NAME.")
    return f"{parts[1].lower()}://{parts[2].lower()}/{parts[3].rstrip('/').removesuffix('.git')}"


def is_encrypted(address: str) -> bool:
    """Whether a token would reach this `address` without crossing a network in plain text."""
    return bool(re.match(r"https://|http://(localhost|127(\.\d+){3}|\[::1\])[:/]", address))


def for_driver(driver: str) -> "type[Service]":
    kind: type[Service] = getattr(importlib.import_module(f"{__name__}.{driver}"), _SERVICES[driver])
    return kind


def connect(clients: "Clients", ctx: Operation, driver: str, repo: str, token: str) -> "Service":
    """`repo` must come from a configuration or a command line, and never from a cloud."""
    if not token.isascii() or not token.isprintable():
        raise ProviderError("The token has a line break or another character that no token has.", at="token")
    return for_driver(driver)(clients, ctx, repo, token)
