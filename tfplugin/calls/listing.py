"""A query: the objects of one type that its service holds."""

import collections
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfplugin.base import durations
from tfplugin.base.errors import Cancelled, Diagnostic
from tfplugin.base.values import Object
from tfplugin.calls.call import DEFAULT_TIMEOUT, Answer
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.resource import ResourceCall
from tfplugin.calls.state import as_configuration
from tfplugin.handlers.context import Context
from tfplugin.handlers.kinds import ListResult
from tfplugin.planning.validate import validate
from tfplugin.schema.model import load
from tfplugin.schema.nested import with_defaults
from tfplugin.schema.shape import Shape

SAME_FAILURES = 3
"""So many objects whose reads fail in the same words end the query: the cause is then not theirs."""


class Result(NamedTuple):
    identity: Object
    display_name: str
    state: Object | None


Emit = Callable[[Result | Diagnostic], None]


class ListCall(ResourceCall):
    """The host drops every result at an error, and reads nothing after the last that it wants."""

    def query(self, filters: Shape, config: Object, emit: Emit, *, limit: int, whole: bool) -> Answer:
        """`whole`: with each object's state, as an import gives it."""
        ctx = self.context("list", {})
        ctx.diagnostics += [each for each in validate(filters, config) if each.error]

        def run() -> None:
            listed = _distinct(self.handler.list_resources(ctx, load(filters.python, with_defaults(filters, config))))
            for count, result in enumerate(self._results(ctx, listed, whole), 1):
                if count == limit:
                    self._warn_if_cut(ctx, listed, limit)
                while ctx.diagnostics:
                    emit(ctx.diagnostics.pop(0))
                emit(result)
                if count == limit:
                    return
                ctx.restart_deadline(durations.seconds(DEFAULT_TIMEOUT))

        return self.run(ctx, run if limit > 0 and not ctx.diagnostics else lambda: None)

    def context(self, verb: str, state: Object, kept: bytes = b"") -> Context[Any]:
        ctx = super().context(verb, state, kept)
        ctx.stateless = True
        return ctx

    def _results(self, ctx: Context[Any], listed: Iterator[ListResult], whole: bool) -> Iterator[Result]:
        failures: collections.Counter[str] = collections.Counter()
        for each in listed:
            ctx.check_cancelled()
            answer = self._import(each) if whole else Answer()
            ctx.diagnostics += [found for found in answer.diagnostics if not found.error]
            if error := next((found for found in answer.diagnostics if found.error), None):
                ctx.check_cancelled()
                failures[error.summary] += 1
                if failures[error.summary] == SAME_FAILURES:
                    ctx.diagnostics.append(error)
                    return
                ctx.warn(f"{each.display_name} is left out of the list: {error.summary}", error.detail)
            elif flaw := self._flaw(answer.state):  # one invalid resource would hold up the whole generated file
                hint = "No valid configuration can be generated for it. If it can be managed, write one and import it."
                ctx.warn(f"{each.display_name} is left out of the list: {flaw.summary}", hint)
            elif answer.state or not whole:  # otherwise it has gone since it was listed
                yield Result(dict(each.identity), each.display_name, answer.state)

    def _import(self, listed: ListResult) -> Answer:
        located = self.locate(listed.identity)
        return self.read(located.state, located.private) if located.state else located

    def _flaw(self, state: Object | None) -> Diagnostic | None:
        found = validate(self.shape, as_configuration(type(self.handler), state)) if state else ()
        return next((each for each in found if each.error), None)

    def _warn_if_cut(self, ctx: Context[Any], listed: Iterator[ListResult], limit: int) -> None:
        more, failure = guard(lambda: next(listed, None))
        if isinstance(failure, Cancelled):
            raise failure
        if more or failure:
            cause = f"The look for more failed: {diagnose(failure).summary}" if failure else "There are more."
            ctx.warn(
                f"The list of {self.type_name} stops at its limit of {limit}.",
                f"{cause} Raise `limit` in the list block, or narrow its `config`.",
            )


def _distinct(listed: Iterator[ListResult]) -> Iterator[ListResult]:
    """An object that changes while the pages are read can be on two of them."""
    seen = set()
    for each in listed:
        if (key := frozenset(each.identity.items())) not in seen:
            seen.add(key)
            yield each
