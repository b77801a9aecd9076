"""What a resource's calls and a data source's have in common."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfplugin.base import durations
from tfplugin.base.errors import Diagnostic
from tfplugin.base.logs import log
from tfplugin.base.values import Object
from tfplugin.calls import private
from tfplugin.calls.guard import diagnose, guard
from tfplugin.handlers.context import Context, Link
from tfplugin.handlers.kinds import handler_shape
from tfplugin.handlers.memory import Memory
from tfplugin.schema.model import load
from tfplugin.schema.nested import without_write_only

DEFAULT_TIMEOUT = "20m"


class Answer(NamedTuple):
    state: Object | None = None
    diagnostics: Sequence[Diagnostic] = ()
    private: bytes = b""
    replace: Sequence[str] = ()


class Call:
    """One call for one type. A handler's failure ends up in the answer."""

    def __init__(self, type_name: str, handler: type[Any], api: Any, link: Link, memory: Memory) -> None:
        self.type_name, self.shape, self.handler = type_name, handler_shape(handler), handler(api)
        self.link, self.memory = link, memory

    def context(self, verb: str, state: Object, kept: bytes = b"") -> Context[Any]:
        default = getattr(self.handler.timeouts, verb, None)
        chosen = state["timeouts"].get(verb) if isinstance(state.get("timeouts"), dict) else None
        hint = f"To wait longer, set `{verb}` in the `timeouts` block." if default else ""
        seconds = durations.seconds(chosen or default or DEFAULT_TIMEOUT)
        ctx: Context[Any] = Context(verb, self.shape, self.link, self.memory, seconds, hint)
        private.restore(ctx, kept)
        log.debug("%s %s", verb, self.type_name)
        return ctx

    def run(self, ctx: Context[Any], body: Callable[[], Object | None], prior: Object | None = None) -> Answer:
        """On a failure the state is `prior`."""
        state, failure = guard(body)
        return self.answer(ctx, prior if failure else state, failure, prior)

    def answer(
        self,
        ctx: Context[Any],
        state: Object | None,
        failure: BaseException | None,
        about: Object | None,
        more: str = "",
    ) -> Answer:
        found = list(ctx.diagnostics)
        if failure:
            name = self.name(about or {})
            found.append(diagnose(failure, f"Could not {ctx.verb} {self.type_name}{f' {name}' if name else ''}.{more}"))
        state = state and without_write_only(self.shape, state)
        return Answer(state, found, private.serialize(ctx) if state or ctx.verb == "plan" else b"")

    def name(self, state: Object) -> str | None:
        """The object's import id. None while that is not known."""
        return None

    def load(self, wire: Object) -> Any:
        return load(self.shape.python, wire)


def chosen_timeouts(config: Object | None) -> dict[str, float]:
    block = (config or {}).get("timeouts")
    given = block if isinstance(block, dict) else {}
    return {verb: durations.seconds(text) for verb, text in given.items() if isinstance(text, str)}
