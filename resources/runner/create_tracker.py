"""Saves a create's progress in the state, so that a failure cannot lose the machine."""

from collections.abc import Callable
from typing import Any, TypeVar

from resources.runner.model import MachineModel
from tfplugin import Context

T = TypeVar("T")


class StateTracker:
    """The `CreateTracker` of both resources. It saves each step in the state and in the create's note."""

    def __init__(self, ctx: Context[Any], new: MachineModel, note: Callable[[], None]) -> None:
        """`note` writes the machine to a file that outlasts this process."""
        self._ctx, self._new, self._note = ctx, new, note
        self.has_begun = False
        """A request that may leave something behind can have been sent."""
        self.is_accepted = False
        """The cloud has created something."""

    def begin(self, account: str = "", cluster: str = "") -> None:
        self._ctx.check_cancelled()
        self.has_begun = True
        self._new.cloud_account, self._new.kubernetes_cluster = account or None, cluster or None
        self._new.instance_id = None
        self._save()

    def send_once(self, send: Callable[[], T], find: Callable[[], T | None] | None = None) -> T:
        return self._ctx.send_once(self._new, send=send, find=find, unique=True)

    def accepted(self, instance: str = "", account: str = "") -> None:
        self.is_accepted = True
        self._new.instance_id, self._new.cloud_account = instance or None, account or self._new.cloud_account
        self._save()

    def _save(self) -> None:
        self._ctx.save(self._new)
        self._note()
