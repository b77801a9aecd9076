"""What resources, data sources and actions have in common: a model, an API client and timeouts."""

import typing
from abc import ABC
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from tfplugin.base.durations import seconds
from tfplugin.schema.fields import Field, arg
from tfplugin.schema.model import M, Model, fields
from tfplugin.schema.shape import Attribute, Shape, per_class, shape_of

A = TypeVar("A")

_OPERATIONS = {
    "create": "creating it",
    "read": "reading it",
    "update": "updating it",
    "delete": "destroying it",
    "invoke": "the action",
}


class Timeouts(NamedTuple):
    """A handler's default timeouts. Each one that is set becomes an argument of its `timeouts` block."""

    create: str | None = None
    read: str | None = None
    update: str | None = None
    delete: str | None = None
    invoke: str | None = None


class Handler(ABC, Generic[M, A]):
    """The base of all handlers. The framework creates a new instance for each RPC.

    `M` is the model, from which the schema is derived. `A` is the type of `api`, which the provider's `connect`
    returned; so a handler needs no Configure method.
    """

    timeouts: ClassVar[Timeouts] = Timeouts()
    unlimited_wait: ClassVar[str] = ""
    """Names the wait that calls `ctx.remove_deadline`, if there is one, for the description of `timeouts`."""
    schema_version: ClassVar[int] = 0
    """The version of the stored state. When a stored value changes meaning, raise it and convert in `upgrade_state`."""

    def __init__(self, api: A) -> None:
        self.api = api

    @classmethod
    def fields(cls) -> Mapping[str, Attribute]:
        """Return the attributes of the handler's model, by name."""
        return fields(handler_shape(cls).python)


@per_class
def handler_shape(handler: Any) -> Shape:
    """Return the schema of a handler's model, with the `timeouts` block added."""
    shape = shape_of(_model_of(handler))
    defaults = {verb: limit for verb, limit in handler.timeouts._asdict().items() if limit}
    if not defaults:
        return shape
    # Each argument has a default: Pulumi's bridge fails after the apply if a `timeouts` block contains a null.
    arguments = {
        verb: arg(_describe_timeout(verb, handler.unlimited_wait), default=limit, validator=seconds)
        for verb, limit in defaults.items()
    }
    model = type("Timeouts", (Model,), {**arguments, "__annotations__": dict.fromkeys(arguments, str)})
    field = Field("block", 'Time limits, such as `"90s"` or `"1h30m"`.', local=True)
    timeouts = Attribute("timeouts", model | None, field)
    return Shape("object", shape.python, attributes={**shape.attributes, "timeouts": timeouts})


def _describe_timeout(verb: str, unlimited_wait: str) -> str:
    description = f"How long {_OPERATIONS[verb]} may take."
    if unlimited_wait and verb in ("create", "update", "invoke"):
        description += (
            f" The default does not limit {unlimited_wait}: it only limits how long the service may be unreachable"
            " meanwhile. A value that you set limits both."
        )
    return description


def _model_of(handler: type) -> type[Model]:
    for base in handler.__mro__:
        for generic in vars(base).get("__orig_bases__", ()):
            for argument in typing.get_args(generic):
                if isinstance(argument, type) and issubclass(argument, Model):
                    return argument
    raise TypeError(f"{handler.__name__} names no model")
