"""The base of the classes that carry out one RPC for one resource, data source or action."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfplugin.base import durations
from tfplugin.base.errors import Diagnostic
from tfplugin.base.logs import log
from tfplugin.base.values import Object
from tfplugin.calls import private
from tfplugin.calls.guard import diagnose, guard
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.context import Context
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.history import History
from tfplugin.schema.model import load
from tfplugin.schema.nested import without_write_only

DEFAULT_TIMEOUT = "20m"


class Response(NamedTuple):
    state: Object | None = None
    diagnostics: Sequence[Diagnostic] = ()
    private: bytes = b""
    requires_replace: Sequence[str] = ()


class Call:
    """One RPC for one type. An exception in the handler becomes a diagnostic in the Response."""

    def __init__(self, type_name: str, handler: type[Any], api: Any, connection: Connection, history: History) -> None:
        self.type_name, self.shape, self.handler = type_name, handler_shape(handler), handler(api)
        self.connection, self.history = connection, history

    def context(self, verb: str, state: Object, private_state: bytes = b"") -> Context[Any]:
        """Build the `ctx` for the handler, with the timeout that `state` sets for this verb."""
        default = getattr(self.handler.timeouts, verb, None)
        configured = state["timeouts"].get(verb) if isinstance(state.get("timeouts"), dict) else None
        hint = f"To wait longer, set `{verb}` in the `timeouts` block." if default else ""
        seconds = durations.seconds(configured or default or DEFAULT_TIMEOUT)
        ctx: Context[Any] = Context(verb, self.shape, self.connection, self.history, seconds, hint)
        private.restore(ctx, private_state)
        log.debug("%s %s", verb, self.type_name)
        return ctx

    def run(self, ctx: Context[Any], body: Callable[[], Object | None], prior: Object | None = None) -> Response:
        """Respond with the state that `body` returns, or with `prior` if it fails."""
        state, failure = guard(body)
        return self.respond(ctx, prior if failure else state, failure, prior)

    def respond(
        self,
        ctx: Context[Any],
        state: Object | None,
        failure: BaseException | None,
        subject: Object | None,
        consequence: str = "",
    ) -> Response:
        """Build the response. An error ends by naming the operation and its `subject`, and then its `consequence`."""
        diagnostics = list(ctx.diagnostics)
        if failure:
            name = self.display_name(subject or {})
            what = f'{self.type_name} "{name}"' if name else self.type_name
            diagnostics.append(diagnose(failure, f"Could not {ctx.verb} {what}. {consequence}".strip()))
        state = state and without_write_only(self.shape, state)
        return Response(state, diagnostics, private.serialize(ctx) if state or ctx.verb == "plan" else b"")

    def display_name(self, state: Object) -> str | None:
        """Return the name by which the user knows the object, or None if it has none yet."""
        return None

    def load(self, wire: Object) -> Any:
        return load(self.shape.python, wire)


def configured_timeouts(config: Object | None) -> dict[str, float]:
    block = (config or {}).get("timeouts")
    given = block if isinstance(block, dict) else {}
    return {verb: durations.seconds(text) for verb, text in given.items() if isinstance(text, str)}
