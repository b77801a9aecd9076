"""What a create has done so far, kept in the state, and undoing it."""

from collections.abc import Callable
from typing import Any, TypeVar

from resources.runner.model import Shared
from tfplugin import Context, Namesake, NotFound, Problem

T = TypeVar("T")

UNDO_SECONDS = 600


class Progress:
    """The `Making` that a backend is handed."""

    def __init__(self, ctx: Context[Any], new: Shared) -> None:
        self._ctx, self._new = ctx, new
        self._begun = self._exists = False

    def begin(self, account: str = "", cluster: str = "") -> None:
        self._ctx.check_stop()
        self._begun = True
        self._new.cloud_account, self._new.kubernetes_cluster = account or None, cluster or None
        self._ctx.save(self._new)

    def once(self, send: Callable[[], T], find: Callable[[], T | None] | None = None) -> T:
        return self._ctx.once(self._new, send=send, find=find, unique=True)

    def accepted(self, instance: str = "", account: str = "") -> None:
        self._exists = True
        self._new.instance_id, self._new.cloud_account = instance or None, account or self._new.cloud_account
        self._ctx.save(self._new)

    def undo(self, delete: Callable[[], None], release: Callable[[], None]) -> None:
        """The state goes only with the machine. A request that had no answer may still make one."""
        with self._ctx.cleanup(UNDO_SECONDS):
            self._delete(delete) if self._begun else self._ctx.unsave()
        with self._ctx.cleanup(UNDO_SECONDS):
            release()

    def _delete(self, delete: Callable[[], None]) -> None:
        ctx = self._ctx
        try:
            ctx.visible(delete) if self._exists else delete()
        except NotFound as error:
            if ctx.doubt and not isinstance(error, Namesake):
                return
        except Problem as failure:
            ctx.warn(
                f"{self._new.id} could not be removed, and may still cost money: {failure.summary}", failure.detail
            )
            return
        ctx.unsave()
