"""Evaluates which actions Azure's role-based permissions allow."""

import fnmatch
from collections.abc import Iterable
from typing import Any

from resources.clients import azure

AUTHORIZATION = "providers/Microsoft.Authorization"
READ_ALL = "*/read"
DELETE_GROUP = "Microsoft.Resources/subscriptions/resourceGroups/delete"
DELETE_VM = "Microsoft.Compute/virtualMachines/delete"

Permission = dict[str, Any]


def of_caller(api: azure.Azure, scope: str) -> list[Permission]:
    return api.items("Reading the caller's rights", f"{scope}/{AUTHORIZATION}/permissions")


def allow(permissions: Iterable[Permission], action: str) -> bool:
    def matches(patterns: list[str] | None) -> bool:
        return any(fnmatch.fnmatchcase(action.lower(), each.lower()) for each in patterns or ())

    return any(matches(each.get("actions")) and not matches(each.get("notActions")) for each in permissions)


def allow_every_read(permissions: Iterable[Permission]) -> bool:
    """Return whether a listing would be complete. Azure leaves out what the caller may not read.

    teardown.sh makes the same test.
    """

    def may_match_a_read(pattern: str) -> bool:
        ending = pattern.lower().rpartition("*")[2]
        return ending.endswith("/read") or "/read".endswith(ending)

    return any(
        {"*", READ_ALL} & {action.lower() for action in each.get("actions") or ()}
        and not any(map(may_match_a_read, each.get("notActions") or ()))
        for each in permissions
    )
