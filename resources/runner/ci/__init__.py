"""Clients for the runner APIs of GitHub, GitLab and Bitbucket. A token is sent only to the repository's own service."""

import importlib
import re
from typing import TYPE_CHECKING

from tfplugin import Operation, ProviderError

if TYPE_CHECKING:
    from resources.clients import Clients
    from resources.runner.ci.service import CiService

BUSY = 422
"""The status with which GitHub refuses to remove a runner that it believes to be in a job."""

_ADDRESS = r"(https?)://(?:[^\s/?#]*@)?([\w.-]+(?::\d{1,5})?|\[[\da-f:]+\](?::\d{1,5})?)/+([^\s?#/][^\s?#]*)"
_SERVICES = {"github": "GitHub", "gitlab": "GitLab", "bitbucket": "Bitbucket"}


def address(repo: str) -> str:
    """Return the repository's URL without credentials, `.git` or a trailing slash. Also serves as a validator."""
    if not (parts := re.fullmatch(_ADDRESS, repo.strip().removeprefix("\ufeff"), re.IGNORECASE)):
        raise ProviderError(
            "It is not the web address of a repository.",
            "Use the form https://github.com/OWNER/NAME.",
            code="invalid_repo",
        )
    return f"{parts[1].lower()}://{parts[2].lower()}/{parts[3].rstrip('/').removesuffix('.git')}"


def is_encrypted(address: str) -> bool:
    """Return whether a token would reach this `address` without crossing a network in plain text."""
    return bool(re.match(r"https://|http://(localhost|127(\.\d+){3}|\[::1\])[:/]", address))


def for_driver(driver: str) -> "type[CiService]":
    """Import and return the client class for a `driver`."""
    kind: type[CiService] = getattr(importlib.import_module(f"{__name__}.{driver}"), _SERVICES[driver])
    return kind


def connect(clients: "Clients", ctx: Operation, driver: str, repo: str, token: str) -> "CiService":
    """Return a client for the repository. `repo` must come from a configuration or command line, never from a cloud."""
    if not token.isascii() or not token.isprintable():
        raise ProviderError(
            "The token contains a line break or another character that is not printable ASCII.",
            "Copy the token again.",
            code="invalid_token",
            at="token",
        )
    return for_driver(driver)(clients, ctx, repo, token)


def warn_still_registered(ctx: Operation, name: str, failure: ProviderError) -> None:
    ctx.warn(
        f"The runner {name} may still be registered: {failure.summary}",
        "It no longer has a machine. Remove it in the settings of the CI service.",
        code="runner_still_registered",
    )
