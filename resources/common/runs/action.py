"""The base class of actions that start a run. They do what the resource's create does, and store nothing."""

import contextlib
from typing import Any, ClassVar

from resources.clients import Clients
from resources.common.runs.handler import RunResource
from resources.common.runs.marked import R
from tfplugin import Action, Context, Plan, Timeouts, UnknownValueError

WAIT_DOC = "Wait until the run has finished, and fail the action if the run fails."


class RunAction(Action[R, Clients]):
    """Its model is the resource's, or a subclass with descriptions of its own."""

    timeouts = Timeouts(invoke=RunResource.timeouts.create)
    unlimited_wait = RunResource.unlimited_wait
    excluded_arguments: ClassVar[tuple[str, ...]] = ("triggers", "skip_duplicate_check")
    resource: ClassVar[type[RunResource[Any]]]

    def validate_plan(self, ctx: Context[R], plan: Plan[R]) -> None:
        runs = self.resource(self.api)
        with contextlib.suppress(UnknownValueError):
            runs.modify_plan(ctx, plan)
        runs.validate_plan(ctx, plan)

    def invoke(self, ctx: Context[R], new: R) -> None:
        self.resource(self.api).create(ctx, new)
