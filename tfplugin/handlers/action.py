"""The base class of an action: an operation that Terraform invokes, and of which it stores nothing."""

from abc import abstractmethod
from typing import Any, ClassVar

from tfplugin.handlers.context import Context
from tfplugin.handlers.handler import A, Handler, handler_shape
from tfplugin.planning.plan import Plan
from tfplugin.schema.model import M
from tfplugin.schema.shape import Shape, per_class


class Action(Handler[M, A]):
    """An action may use a resource's model. Its schema then has only that model's arguments."""

    excluded_arguments: ClassVar[tuple[str, ...]] = ()
    """Arguments of the model to leave out of the action's schema."""

    def validate_plan(self, ctx: Context[M], plan: Plan[M]) -> None:
        """Warn about the action or refuse it. Called for PlanAction, and again before `invoke`, when all is known."""

    @abstractmethod
    def invoke(self, ctx: Context[M], new: M) -> None:
        """Carry out the action, and report progress with `ctx.progress`. Called for InvokeAction."""


@per_class
def action_shape(action: Any) -> Shape:
    """Return the schema that the CLI sees for an action: `handler_shape` without outputs and excluded arguments."""
    whole = handler_shape(action)
    arguments = {
        name: attribute
        for name, attribute in whole.attributes.items()
        if not attribute.is_output and attribute.field.settable and name not in action.excluded_arguments
    }
    return Shape("object", whole.python, attributes=arguments)
