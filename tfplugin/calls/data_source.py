"""Carries out ReadDataSource, waiting out eventual consistency for what the same apply has just written."""

from tfplugin.base.errors import NotFoundError
from tfplugin.base.values import Object, without_unknowns
from tfplugin.calls.call import Call, Response
from tfplugin.handlers.history import Write
from tfplugin.planning import compare
from tfplugin.planning.plan import propose
from tfplugin.schema.model import dump
from tfplugin.schema.nested import from_aliases, to_aliases


class _StaleReadError(NotFoundError):
    def __init__(self, result: Object) -> None:
        super().__init__("The service still shows the object as it was before this apply changed it.")
        self.result = result


class DataSourceCall(Call):
    def read(self, config: Object) -> Response:
        ctx, writes = self.context("read", config), self.history.recent_writes()
        ctx.created_at = writes[-1].at if writes else None
        given = without_unknowns(propose(self.shape, from_aliases(self.shape, config), None))

        def attempt() -> Object:
            state = self.load(given)
            self.handler.read(ctx, state)
            result = compare.keep_spelling(self.shape, to_aliases(self.shape, without_unknowns(dump(state))), given)
            if any(self._is_stale(result, write, config) for write in writes):
                raise _StaleReadError(result)
            return result

        def run() -> Object:
            try:
                return ctx.retry_not_found(attempt)
            except _StaleReadError as stale:  # after this long, someone must have changed the object back
                return stale.result

        return self.run(ctx, run)

    def _is_stale(self, result: Object, write: Write, config: Object) -> bool:
        """Return whether the result is the object that `write` updated, with a value from before the update.

        A value that the data source's own configuration asks for does not count.
        """
        if not (old := write.old) or not isinstance(result.get("id"), str) or result["id"] not in old.values():
            return False
        common = [
            name
            for name, each in write.shape.attributes.items()
            if name in result and each.shape.cty == self.shape.attributes[name].shape.cty
        ]
        outdated = [name for name in common if old[name] == result[name] != write.new[name]]
        return bool(outdated) and all(config[name] is None for name in outdated)
