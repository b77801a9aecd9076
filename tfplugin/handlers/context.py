"""What a handler is handed: an operation on one object, and what the framework knows of that object."""

import functools
import os
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tfplugin.base import codec
from tfplugin.base.errors import Gone, Namesake, NotFound, Problem
from tfplugin.base.mode import Mode
from tfplugin.base.values import Object
from tfplugin.handlers.memory import VISIBLE_SECONDS, Memory
from tfplugin.handlers.once import Doubt, Once
from tfplugin.handlers.operation import Operation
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
    doubt: Doubt | None = None
    """The request of `once`, in this operation or an earlier one, whose outcome is open."""
    born: float | None = None
    """The Unix time at which the object was made, if that is known."""
    replacing = False
    """In `review_destroy`: a new object is to follow."""
    forgotten = False
    """See `Resource.outlives_its_object`."""
    stateless = False
    """In an action and in a query: nothing of it will be recorded."""
    lag: Callable[[], float] = staticmethod(lambda: VISIBLE_SECONDS)

    def __init__(self, verb: str, shape: Shape, link: Link, memory: Memory, seconds: float, cure: str = "") -> None:
        super().__init__(link.stop, seconds, cure)
        self.verb, self._shape, self._link, self._memory = verb, shape, link, memory
        self.notes: dict[str, str] = {}
        """In the delete of a replacement: the `notes` of its plan. Pulumi and create_before_destroy lose them."""
        self.chosen_timeouts: dict[str, float] = {}
        """In a plan, a create, an update and an invoke: the seconds that the configuration itself sets, by verb."""

    @functools.cached_property
    def token(self) -> str:
        """One idempotency token for the operation."""
        return os.urandom(16).hex()

    @property
    def making(self) -> bool:
        """Whether this is a create, or an action."""
        return self.verb in ("create", "invoke")

    @property
    def host_gone(self) -> bool:
        """Nobody can record the result."""
        return self._link.gone

    def lift_deadline(self) -> None:
        """From here on there is no deadline, unless the configuration sets one. See `Resource.open_ended`.

        What was left of the time then limits an outage, after which a wait raises Blind.
        """
        if self.verb not in self.chosen_timeouts:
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

    def unsave(self) -> None:
        """Withdraw `save`, because what it recorded was undone or never happened."""
        self.saved = self.doubt = None

    def once(
        self, new: M, *, send: Callable[[], T], find: Callable[[], T | None] | None = None, unique: bool = False
    ) -> T:
        """Send a request that must not take effect twice, and return what `send` or `find` gives.

        After Unsure this saves `new`, and asks `find` for what the request made before it sends again: for
        as long as the service may lag, or once if it would refuse a second, as for a `unique` name. With no
        `find`, the request carries `token`, and sending it again is the way to look.

        When it must give up it looks once more, even after Ctrl-C, and then raises Unconfirmed.
        """

        def doubted() -> None:
            self.doubt = Doubt(self.token, once.since, float("inf"))
            self.save(new)

        once, before = Once(self, send, find, doubted, VISIBLE_SECONDS, unique), self.doubt
        try:
            made = once.run()
        except BaseException:
            if self.doubt and self.doubt is not before:
                self.born = time.time()
                self.doubt = self.doubt._replace(until=self.born)
            raise
        self.doubt, self.born = None, time.time()
        return made

    def require_proof(self, import_id: str, proves: Callable[[Doubt], bool]) -> None:
        """For an object that was found by a state whose create never learnt its id: Namesake, unless it is ours."""
        if self.doubt and not proves(self.doubt):
            raise Namesake(import_id, certain=False)
        if not self.doubt and self.verb == "delete":  # the host keeps the record of the request from this call
            raise Problem(f"Nothing shows that this configuration made {import_id}.", "Apply with a refresh.")

    def visible(self, look: Callable[[], T]) -> T:
        """Repeat a look that raises NotFound, for as long as the object is too young for that to prove anything."""
        try:
            return look()
        except NotFound as error:
            if isinstance(error, Gone) or not (left := self.youth):
                raise
        return self.retry(look, on=NotFound, when=lambda error: not isinstance(error, Gone), seconds=left)

    @property
    def youth(self) -> float:
        """For how many more seconds the service may deny the object."""
        if self.making:
            return self.lag()
        return max(0, self.lag() - abs(time.time() - self.born) / Mode.patience) if self.born else 0

    def recent(self, model: type[O]) -> list[O]:
        """The objects of this model that this apply has just created or updated."""
        return [load(model, each.new) for each in self._memory.recent() if each.shape.python is model]

    def claim(self, key: Hashable) -> bool:
        """False if another call of this plan, or of this apply, has claimed the key."""
        return self._memory.claim((self.verb, key))

    def _checked(self, state: M) -> Object:
        wire = dump(state)
        codec.to_msgpack(self._shape.cty, wire)
        return wire
