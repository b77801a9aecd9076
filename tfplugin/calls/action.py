"""Planning and invoking an action."""

import contextlib
from collections.abc import Callable
from typing import Any

from tfplugin.base.errors import UnknownValueError
from tfplugin.base.values import UNSET, Object, map_unknowns
from tfplugin.calls.call import Answer, Call, chosen_timeouts
from tfplugin.handlers.context import Context
from tfplugin.handlers.kinds import Action
from tfplugin.planning.plan import Plan
from tfplugin.planning.validate import validate
from tfplugin.schema.model import dump
from tfplugin.schema.nested import from_aliases


class ActionCall(Call):
    handler: Action[Any, Any]

    def plan(self, config: Object) -> Answer:
        ctx = self._context("plan", config)
        return self.run(ctx, lambda: self._review(ctx, config))

    def invoke(self, config: Object, progress: Callable[[str], None]) -> Answer:
        """The host checks nothing again once the unknowns are known, so this does."""
        if errors := [each for each in validate(self.shape, config) if each.error]:
            return Answer(None, errors)
        planned = self.plan(config)
        if planned.state is None:
            return planned
        ctx, new = self._context("invoke", config), self.load(map_unknowns(planned.state, UNSET))
        ctx.config, ctx.on_progress = self.load(from_aliases(self.shape, config)), progress

        def invoke() -> None:
            ctx.check_cancelled()
            self.handler.invoke(ctx, new)

        return self.run(ctx, invoke)

    def _context(self, verb: str, config: Object) -> Context[Any]:
        ctx = self.context(verb, config if verb == "invoke" else {})
        ctx.stateless, ctx.configured_timeouts = True, chosen_timeouts(config)
        return ctx

    def _review(self, ctx: Context[Any], config: Object) -> Object:
        plan: Plan[Any] = Plan(self.shape, None, config, ctx.private)
        with contextlib.suppress(UnknownValueError):
            self.handler.validate_plan(ctx, plan)
        return dump(plan.new)
