"""Deletes what a failed create has made, and removes it from the state only once it is certainly gone."""

from collections.abc import Callable
from typing import Any, Literal

from tfplugin.base.errors import IdentityMismatchError, NotFoundError, ProviderError
from tfplugin.handlers.context import Context

UndoResult = Literal["deleted", "not_created", "may_remain"]
"""`not_created`: the name belongs to another object, which was not touched."""


def undo_create(ctx: Context[Any], name: str, delete: Callable[[], object], *, accepted: bool = True) -> UndoResult:
    """Call `delete`, and discard the saved state unless the object may remain. For `ctx.on_failure` and `rollback`.

    If the service has `accepted` the create, a NotFoundError may be eventual consistency, and `delete` is retried.
    A delete that fails is a warning, so that it does not hide the error of the create. `name` is for that warning.
    """
    try:
        ctx.retry_not_found(delete) if accepted else delete()
    except IdentityMismatchError:
        ctx.discard_saved()
        return "not_created"
    except NotFoundError:
        if ctx.pending_request:  # a request that got no response may still create it
            return "may_remain"
    except ProviderError as error:
        summary = f"{name} could not be deleted, and may still cost money: {error.summary}"
        ctx.warn(summary, error.detail, code="rollback_failed")
        return "may_remain"
    ctx.discard_saved()
    return "deleted"
