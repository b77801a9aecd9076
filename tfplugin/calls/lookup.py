"""Reading a data source."""

from tfplugin.base.errors import NotFoundError
from tfplugin.base.values import Object, without_unknowns
from tfplugin.calls.call import Answer, Call
from tfplugin.handlers.memory import Write
from tfplugin.planning import compare
from tfplugin.planning.plan import propose
from tfplugin.schema.model import dump
from tfplugin.schema.nested import from_aliases, to_aliases


class _Stale(NotFoundError):
    def __init__(self, result: Object) -> None:
        super().__init__("The service still shows the object as it was before this apply changed it.")
        self.result = result


class LookupCall(Call):
    def read(self, config: Object) -> Answer:
        """What this apply has just made or changed may not show yet, so that is waited out."""
        ctx, writes = self.context("read", config), self.memory.recent()
        ctx.created_at = writes[-1].at if writes else None
        given = without_unknowns(propose(self.shape, from_aliases(self.shape, config), None))

        def look() -> Object:
            state = self.load(given)
            self.handler.read(ctx, state)
            result = compare.keep_spelling(self.shape, to_aliases(self.shape, without_unknowns(dump(state))), given)
            if any(self._predates(write, result, config) for write in writes):
                raise _Stale(result)
            return result

        def read() -> Object:
            try:
                return ctx.retry_not_found(look)
            except _Stale as stale:  # by now, someone has changed it back
                return stale.result

        return self.run(ctx, read)

    def _predates(self, write: Write, result: Object, config: Object) -> bool:
        """Whether the result is the updated object, with a value from before the update that was not asked for."""
        if not (old := write.old) or not isinstance(result.get("id"), str) or result["id"] not in old.values():
            return False
        shared = [
            name
            for name, each in write.shape.attributes.items()
            if name in result and each.shape.cty == self.shape.attributes[name].shape.cty
        ]
        behind = [name for name in shared if old[name] == result[name] != write.new[name]]
        return bool(behind) and all(config[name] is None for name in behind)
