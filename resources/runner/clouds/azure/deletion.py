"""Deleting a machine: with its resource group if that is proven to hold nothing else, and else part by part."""

import re
from typing import Any

from resources.clients import azure
from resources.clients.http import Reply
from resources.runner.clouds import tables
from resources.runner.clouds.azure import removal, rights
from resources.runner.clouds.azure.parts import VACATED, Group, is_deleting, read_group, tags_of
from tfplugin import ApiError, Operation, RetryableError

ATTEMPTS = 3


def delete(api: azure.Azure, ctx: Operation, group: Group, held: dict[str, Any]) -> None:
    """`held` is the group's document."""
    cause = None if is_deleting(held) else _why_keep(api, group)
    if not cause:
        _delete_group(api, ctx, group, held)
    elif left := _vacate(api, group, held, cause):
        ctx.warn(f"The resource group {group.name} stays: {cause}", left)


def delete_part(api: azure.Azure, path: str) -> None:
    try:
        api.finish(api.call(f"Deleting {path.rpartition('/')[2]}", "DELETE", path))
    except ApiError as error:
        if error.api_code not in azure.MISSING:
            raise


def _why_keep(api: azure.Azure, group: Group) -> str | None:
    """The right to delete a group is enough to delete all that it holds, even what the caller cannot list."""
    try:
        listed = api.items(f"Listing the resource group {group.name}", f"{group.path}/resources")
        if foreign := [each["name"] for each in listed if not re.fullmatch(group.own, each["id"])]:
            return f"it holds {', '.join(foreign[:10])}, which the provider did not make."
        if rights.allow_every_read(rights.of_caller(api, group.path)):
            return None
    except ApiError as error:
        if not azure.is_unreadable(error):
            raise
        return f"what else it holds cannot be seen. {error.summary}"
    return f"what else it holds cannot be seen, because the caller's roles lack the action {rights.READ_ALL}."


def _vacate(api: azure.Azure, group: Group, held: dict[str, Any], cause: str) -> str:
    """Returns what to tell the user, or "" if the group has gone meanwhile.

    Our VM takes every billed part with it. The Go provider's leaves its disk and its address.
    """
    left, by_go = [], not tables.record_from(tags_of(held))
    billed = (group.machine, group.disk, group.address) if by_go else (group.machine,)
    for path in group.parts:
        try:
            delete_part(api, path)
        except ApiError as error:
            if isinstance(error, RetryableError) or path in billed:
                error.detail = f"{error.detail} The group cannot be deleted instead: {cause}".strip()
                raise
            left.append(error.summary)
    if not (now := read_group(api, group)) or is_deleting(now):  # the PUT below would make it again
        return ""
    removal.revoke(api, group)
    tags = {key: value for key, value in tags_of(now).items() if not key.startswith(tables.RESERVED)}
    body = {"location": now["location"], "tags": tags | {VACATED: "true"}}
    api.call(f"Marking the resource group {group.name}", "PUT", group.path, body)
    return " ".join(["The machine was deleted. Delete the group once nothing in it is needed.", *left])


def _delete_group(api: azure.Azure, ctx: Operation, group: Group, held: dict[str, Any]) -> None:
    """Watches the group itself, since the machine may have started a deletion too."""
    sent: list[Reply] = []

    def order() -> None:
        # Azure gives a deletion up if a part resists, as an interface does for minutes after a failed launch.
        if len(sent) == ATTEMPTS:
            api.finish(sent[-1])  # raises its reason
            sent.clear()
        try:
            sent.append(api.call(f"Deleting the resource group {group.name}", "DELETE", group.path))
        except ApiError as error:
            if error.api_code not in ("ResourceGroupNotFound", "ResourceGroupBeingDeleted"):
                raise

    def at_rest() -> bool | None:
        """Whether it is still there."""
        now = read_group(api, group)
        return None if now and is_deleting(now) else bool(now)

    if not is_deleting(held):
        order()
    for _ in ctx.poll(what := f"the resource group {group.name} to go"):
        if not ctx.wait_until(what, at_rest):
            break
        if is_deleting(held):  # someone else's deletion was given up, perhaps for a resource of theirs
            delete(api, ctx, group, held | {"properties": {}})
            break
        order()
