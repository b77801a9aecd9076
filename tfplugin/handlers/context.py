"""What a handler is handed: an operation on one object, and what the framework knows of that object."""

import functools
import os
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tfplugin.base import codec
from tfplugin.base.errors import GoneError, IdentityMismatchError, NotFoundError, ProviderError
from tfplugin.base.mode import Mode
from tfplugin.base.values import Object
from tfplugin.handlers.memory import VISIBLE_SECONDS, Memory
from tfplugin.handlers.operation import Operation
from tfplugin.handlers.send_once import Once, PendingRequest
from tfplugin.schema.model import M, Model, dump, load
from tfplugin.schema.shape import Shape

T = TypeVar("T")
O = TypeVar("O", bound=Model)  # noqa: E741

_MISFITS = (TypeError, ValueError, AttributeError, ArithmeticError)


class Link:
    """The host's end of one call. `alive` asks after it now; the signals may be a moment late."""

    def __init__(self, alive: Callable[[], bool] = lambda: True) -> None:
        self.stop, self._alive, self.dropped = threading.Event(), alive, False

    def drop(self) -> None:
        self.dropped = True
        self.stop.set()

    @property
    def gone(self) -> bool:
        if not self.dropped and not self._alive():
            self.drop()
        return self.dropped


class Context(Operation, Generic[M]):
    config: M
    """In create, update and invoke: whether the user set an argument, and the write-only ones. Else use `new`."""
    saved: Object | None = None
    importing = False
    """This read follows an import: only what `locate` assigned is known."""
    pending_request: PendingRequest | None = None
    """The request of `once`, in this operation or an earlier one, whose outcome is open."""
    created_at: float | None = None
    """The Unix time at which the object was made, if that is known."""
    replacing = False
    """In `review_destroy`: a new object is to follow."""
    remote_gone = False
    """See `Resource.keep_when_gone`."""
    stateless = False
    """In an action and in a query: nothing of it will be recorded."""
    consistency_timeout: Callable[[], float] = staticmethod(lambda: VISIBLE_SECONDS)

    def __init__(self, verb: str, shape: Shape, link: Link, memory: Memory, seconds: float, hint: str = "") -> None:
        super().__init__(link.stop, seconds, hint)
        self.verb, self._shape, self._link, self._memory = verb, shape, link, memory
        self.private: dict[str, str] = {}
        """In the delete of a replacement: the `notes` of its plan. Pulumi and create_before_destroy lose them."""
        self.configured_timeouts: dict[str, float] = {}
        """In a plan, a create, an update and an invoke: the seconds that the configuration itself sets, by verb."""

    @functools.cached_property
    def idempotency_token(self) -> str:
        """One idempotency token for the operation."""
        return os.urandom(16).hex()

    @property
    def is_creating(self) -> bool:
        """Whether this is a create, or an action."""
        return self.verb in ("create", "invoke")

    @property
    def cli_disconnected(self) -> bool:
        """Nobody can record the result."""
        return self._link.gone

    def remove_deadline(self) -> None:
        """From here on there is no deadline, unless the configuration sets one. See `Resource.unlimited_wait`.

        What was left of the time then limits an outage, after which a wait raises Blind.
        """
        if self.verb not in self.configured_timeouts:
            self._longest_outage, self._deadline = self.remaining, float("inf")

    def save(self, state: M) -> None:
        """Keep this state if the operation fails. Call it as soon as anything billable may exist.

        A field that does not fit its type raises, once the others are saved.
        """
        try:
            self.saved = self._checked(state)
        except _MISFITS:
            rest = load(type(state), vars(state)["_wire"])
            for name in vars(state).keys() & state.__fields__.keys():
                setattr(rest, name, getattr(state, name))
                try:
                    self._checked(rest)
                except _MISFITS:
                    delattr(rest, name)
            self.saved = dump(rest)
            raise

    def discard_saved(self) -> None:
        """Withdraw `save`, because what it recorded was undone or never happened."""
        self.saved = self.pending_request = None

    def send_once(
        self, new: M, *, send: Callable[[], T], find: Callable[[], T | None] | None = None, unique: bool = False
    ) -> T:
        """Send a request that must not take effect twice, and return what `send` or `find` gives.

        After Unsure this saves `new`, and asks `find` for what the request made before it sends again: for
        as long as the service may lag, or once if it would refuse a second, as for a `unique` name. With no
        `find`, the request carries `token`, and sending it again is the way to look.

        When it must give up it looks once more, even after Ctrl-C, and then raises Unconfirmed.
        """

        def doubted() -> None:
            self.pending_request = PendingRequest(self.idempotency_token, once.since, float("inf"))
            self.save(new)

        once, before = Once(self, send, find, doubted, VISIBLE_SECONDS, unique), self.pending_request
        try:
            made = once.run()
        except BaseException:
            if self.pending_request and self.pending_request is not before:
                self.created_at = time.time()
                self.pending_request = self.pending_request._replace(until=self.created_at)
            raise
        self.pending_request, self.created_at = None, time.time()
        return made

    def verify_pending_request(self, import_id: str, proves: Callable[[PendingRequest], bool]) -> None:
        """For an object that was found by a state whose create never learnt its id: Namesake, unless it is ours."""
        if self.pending_request and not proves(self.pending_request):
            raise IdentityMismatchError(import_id, certain=False)
        if (
            not self.pending_request and self.verb == "delete"
        ):  # the host keeps the record of the request from this call
            raise ProviderError(f"Nothing shows that this configuration made {import_id}.", "Apply with a refresh.")

    def retry_not_found(self, look: Callable[[], T]) -> T:
        """Repeat a look that raises NotFound, for as long as the object is too young for that to prove anything."""
        try:
            return look()
        except NotFoundError as error:
            if isinstance(error, GoneError) or not (left := self.consistency_remaining):
                raise
        return self.retry(look, on=NotFoundError, when=lambda error: not isinstance(error, GoneError), seconds=left)

    @property
    def consistency_remaining(self) -> float:
        """For how many more seconds the service may deny the object."""
        if self.is_creating:
            return self.consistency_timeout()
        return (
            max(0, self.consistency_timeout() - abs(time.time() - self.created_at) / Mode.patience)
            if self.created_at
            else 0
        )

    def recently_written(self, model: type[O]) -> list[O]:
        """The objects of this model that this apply has just created or updated."""
        return [load(model, each.new) for each in self._memory.recent() if each.shape.python is model]

    def claim(self, key: Hashable) -> bool:
        """False if another call of this plan, or of this apply, has claimed the key."""
        return self._memory.claim((self.verb, key))

    def _checked(self, state: M) -> Object:
        wire = dump(state)
        codec.to_msgpack(self._shape.cty, wire)
        return wire
