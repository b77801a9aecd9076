"""Carries out PlanAction and InvokeAction."""

import contextlib
from collections.abc import Callable
from typing import Any

from tfplugin.base.errors import UnknownValueError
from tfplugin.base.values import UNSET, Object, map_unknowns
from tfplugin.calls.call import Call, Response, configured_timeouts
from tfplugin.handlers.action import Action
from tfplugin.handlers.context import Context
from tfplugin.planning.plan import Plan
from tfplugin.planning.validate import validate
from tfplugin.schema.model import dump
from tfplugin.schema.nested import from_aliases


class ActionCall(Call):
    handler: Action[Any, Any]

    def plan(self, config: Object) -> Response:
        ctx = self._context("plan", config)
        return self.run(ctx, lambda: self._plan(ctx, config))

    def invoke(self, config: Object, progress: Callable[[str], None]) -> Response:
        """Validate, plan and invoke the action. The CLI does not validate it again once unknown values are known."""
        if errors := [each for each in validate(self.shape, config) if each.error]:
            return Response(None, errors)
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
        ctx.stateless, ctx.configured_timeouts = True, configured_timeouts(config)
        return ctx

    def _plan(self, ctx: Context[Any], config: Object) -> Object:
        plan: Plan[Any] = Plan(self.shape, None, config, ctx.private)
        with contextlib.suppress(UnknownValueError):
            self.handler.validate_plan(ctx, plan)
        return dump(plan.new)
