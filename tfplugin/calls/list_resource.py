"""Carries out ListResource, the RPC behind `terraform query`."""

import collections
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfplugin.base import durations
from tfplugin.base.errors import Cancelled, Diagnostic
from tfplugin.base.values import Object
from tfplugin.calls.call import DEFAULT_TIMEOUT, Response
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.resource import ResourceCall
from tfplugin.calls.state import as_configuration
from tfplugin.handlers.context import Context
from tfplugin.handlers.resource import ListResult
from tfplugin.planning.validate import validate
from tfplugin.schema.model import load
from tfplugin.schema.nested import with_defaults
from tfplugin.schema.shape import Shape

MAX_SAME_FAILURES = 3
"""When this many objects cannot be read for the same reason, the cause is not in the objects, and the query fails."""


class QueryResult(NamedTuple):
    identity: Object
    display_name: str
    state: Object | None


Emit = Callable[[QueryResult | Diagnostic], None]


class ListCall(ResourceCall):
    """The CLI drops all results after an error, and stops reading at its limit. So warnings go before a result."""

    def query(self, shape: Shape, config: Object, emit: Emit, *, limit: int, include_resource: bool) -> Response:
        """Emit each object that matches `config`. With `include_resource`, add its state, as an import gives it."""
        ctx = self.context("list", {})
        ctx.diagnostics += [each for each in validate(shape, config) if each.error]

        def run() -> None:
            listed = _distinct(self.handler.list_resources(ctx, load(shape.python, with_defaults(shape, config))))
            for count, result in enumerate(self._results(ctx, listed, include_resource), 1):
                if count == limit:
                    self._warn_if_truncated(ctx, listed, limit)
                while ctx.diagnostics:
                    emit(ctx.diagnostics.pop(0))
                emit(result)
                if count == limit:
                    return
                ctx.restart_deadline(durations.seconds(DEFAULT_TIMEOUT))

        return self.run(ctx, run if limit > 0 and not ctx.diagnostics else lambda: None)

    def context(self, verb: str, state: Object, private_state: bytes = b"") -> Context[Any]:
        ctx = super().context(verb, state, private_state)
        ctx.stateless = True
        return ctx

    def _results(
        self, ctx: Context[Any], listed: Iterator[ListResult], include_resource: bool
    ) -> Iterator[QueryResult]:
        failures: collections.Counter[str] = collections.Counter()
        for each in listed:
            ctx.check_cancelled()
            response = self._import(each) if include_resource else Response()
            ctx.diagnostics += [found for found in response.diagnostics if not found.error]
            left_out = f"{each.display_name} is left out of the list"
            if error := next((found for found in response.diagnostics if found.error), None):
                ctx.check_cancelled()
                failures[error.summary] += 1
                if failures[error.summary] == MAX_SAME_FAILURES:
                    ctx.diagnostics.append(error)
                    return
                ctx.warn(f"{left_out}: {error.summary}", error.detail, code="list_result_unreadable")
            elif invalid := self._config_error(response.state):  # it would make the whole generated file invalid
                hint = "No valid configuration can be generated for it. If it can be managed, write one and import it."
                ctx.warn(f"{left_out}: {invalid.summary}", hint, code="list_result_invalid")
            elif response.state or not include_resource:  # otherwise it was deleted after it was listed
                yield QueryResult(dict(each.identity), each.display_name, response.state)

    def _import(self, listed: ListResult) -> Response:
        imported = self.import_state(listed.identity)
        return self.read(imported.state, imported.private) if imported.state else imported

    def _config_error(self, state: Object | None) -> Diagnostic | None:
        found = validate(self.shape, as_configuration(type(self.handler), state)) if state else ()
        return next((each for each in found if each.error), None)

    def _warn_if_truncated(self, ctx: Context[Any], listed: Iterator[ListResult], limit: int) -> None:
        more, failure = guard(lambda: next(listed, None))
        if isinstance(failure, Cancelled):
            raise failure
        if more or failure:
            cause = f"The request for more failed: {diagnose(failure).summary}" if failure else "There are more."
            ctx.warn(
                f"The list of {self.type_name} stops at its limit of {limit}.",
                f"{cause} Raise `limit` in the list block, or narrow its `config`.",
                code="list_truncated",
            )


def _distinct(listed: Iterator[ListResult]) -> Iterator[ListResult]:
    """Drop repeats: an object that changes while the pages are read can appear on two of them."""
    seen = set()
    for each in listed:
        if (key := frozenset(each.identity.items())) not in seen:
            seen.add(key)
            yield each
