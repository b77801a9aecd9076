"""What a create has done so far, kept in the state, and undoing it."""

from collections.abc import Callable
from typing import Any, TypeVar

from resources.runner.clouds import Taken
from resources.runner.model import Shared
from tfplugin import Context, IdentityMismatchError, NotFoundError, ProviderError

T = TypeVar("T")

UNDO_SECONDS = 600


class Progress:
    """The `Making` that a backend is handed."""

    def __init__(self, ctx: Context[Any], new: Shared, note: Callable[[], None]) -> None:
        """`note` writes the machine down where it outlasts this process."""
        self._ctx, self._new, self._note = ctx, new, note
        self._begun = self._exists = False

    def begin(self, account: str = "", cluster: str = "") -> None:
        self._ctx.check_cancelled()
        self._begun = True
        self._new.cloud_account, self._new.kubernetes_cluster = account or None, cluster or None
        self._new.instance_id = None
        self._save()

    def once(self, send: Callable[[], T], find: Callable[[], T | None] | None = None) -> T:
        return self._ctx.send_once(self._new, send=send, find=find, unique=True)

    def accepted(self, instance: str = "", account: str = "") -> None:
        self._exists = True
        self._new.instance_id, self._new.cloud_account = instance or None, account or self._new.cloud_account
        self._save()

    def undo(self, cause: BaseException, delete: Callable[[], None], release: Callable[[bool], None]) -> None:
        """The state goes only with the machine. A request that had no answer may still make one.

        `release` is told whether the id was this create's, and not that of another which ran at the same time.
        """
        own = self._begun and not isinstance(cause, Taken)
        with self._ctx.cleanup(UNDO_SECONDS):
            if own:
                own = self._delete(delete)
            else:
                self._ctx.discard_saved()
        with self._ctx.cleanup(UNDO_SECONDS):
            release(own)

    def _save(self) -> None:
        self._ctx.save(self._new)
        self._note()

    def _delete(self, delete: Callable[[], None]) -> bool:
        """False if another machine has the id."""
        ctx = self._ctx
        try:
            ctx.retry_not_found(delete) if self._exists else delete()
        except IdentityMismatchError:
            ctx.discard_saved()
            return False
        except NotFoundError:
            if ctx.pending_request:
                return True
        except ProviderError as failure:
            ctx.warn(
                f"{self._new.id} could not be removed, and may still cost money: {failure.summary}", failure.detail
            )
            return True
        ctx.discard_saved()
        return True
