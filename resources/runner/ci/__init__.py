"""The CI services, as far as runners go. A token goes only to the repository's own service."""

import importlib
import re
from typing import TYPE_CHECKING

from tfplugin import Problem

if TYPE_CHECKING:
    from resources.runner.ci.service import Service

_ADDRESS = r"(https?)://(?:[^\s/?#]*@)?([\w.-]+(?::\d{1,5})?|\[[\da-f:]+\](?::\d{1,5})?)/+([^\s?#/][^\s?#]*)"
_SERVICES = {"github": "GitHub", "gitlab": "GitLab", "bitbucket": "Bitbucket"}


def address(repo: str) -> str:
    """The repository's address without credentials, `.git` or a last slash."""
    if not (parts := re.fullmatch(_ADDRESS, repo.strip().removeprefix("\ufeff"), re.IGNORECASE)):
        raise Problem("It is not the web address of a repository.", "Use the form https://github.com/OWNER/NAME.")
    return f"{parts[1].lower()}://{parts[2].lower()}/{parts[3].rstrip('/').removesuffix('.git')}"


def for_driver(driver: str) -> "type[Service]":
    kind: type[Service] = getattr(importlib.import_module(f"{__name__}.{driver}"), _SERVICES[driver])
    return kind
