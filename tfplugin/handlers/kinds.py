"""The kinds of handler: Resource, DataSource and Action."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from tfplugin.base.durations import seconds
from tfplugin.base.errors import IdentityMismatchError, ScopeMismatchError
from tfplugin.base.values import is_blank
from tfplugin.handlers.context import Context
from tfplugin.handlers.memory import VISIBLE_SECONDS
from tfplugin.handlers.operation import Operation
from tfplugin.planning.plan import Plan
from tfplugin.schema.fields import Field, arg
from tfplugin.schema.model import M, Model, fields
from tfplugin.schema.shape import Attribute, Shape, per_class, shape_of

A = TypeVar("A")
UniqueIds = tuple[str | None, ...]
_DOINGS = {
    "create": "creating it",
    "read": "reading it",
    "update": "updating it",
    "delete": "destroying it",
    "invoke": "the action",
}


class Timeouts(NamedTuple):
    """Default deadlines. Each one that is given becomes an argument of the `timeouts` block."""

    create: str | None = None
    read: str | None = None
    update: str | None = None
    delete: str | None = None
    invoke: str | None = None


class IdentitySchema:
    """The attributes, all of them text, that name an object in an `import` block and in a query's results."""

    def __init__(self, *required: str, optional: tuple[str, ...] = ()) -> None:
        self.required, self.names = required, (*required, *optional)
        self.shape = Shape("object", dict, attributes={n: Attribute(n, str, Field("arg", "")) for n in self.names})


class ListResult(NamedTuple):
    """One result of a query. `title` is what users know it by."""

    identity: Mapping[str, str | None]
    display_name: str


class Scope(NamedTuple):
    """Where an object lives."""

    kind: str
    """Such as "AWS account"."""
    name: str | None
    """None if the state does not say."""


class Handler(ABC, Generic[M, A]):
    """Made anew for each call. `api` is what the provider's `connect` returned."""

    timeouts: ClassVar[Timeouts] = Timeouts()
    unlimited_wait: ClassVar[str] = ""
    """For the docs of `timeouts`: the wait from which `ctx.lift_deadline` lifts a default."""
    schema_version: ClassVar[int] = 0
    """The state format. Raise it, and teach `upgrade` the older one, when stored values change meaning."""

    def __init__(self, api: A) -> None:
        self.api = api

    @classmethod
    def fields(cls) -> Mapping[str, Attribute]:
        return fields(handler_shape(cls).python)


class DataSource(Handler[M, A]):
    @abstractmethod
    def read(self, ctx: Context[M], state: M) -> None:
        """Assign what the service holds to `state`, or raise NotFound."""


class Action(Handler[M, A]):
    """Does something, and records nothing. Its model may be a resource's: users see only its arguments."""

    excluded_arguments: ClassVar[tuple[str, ...]] = ()
    """Arguments of the model that mean nothing here."""

    def validate_plan(self, ctx: Context[M], plan: Plan[M]) -> None:
        """As for a resource's create. It runs again before `invoke`, when everything is known."""

    @abstractmethod
    def invoke(self, ctx: Context[M], new: M) -> None:
        """Tell how it goes with `ctx.progress`."""


class Resource(Handler[M, A]):
    moves_from: ClassVar[tuple[str, ...]] = ()
    """Type names that a `moved` block may carry into this one."""
    import_id_format: ClassVar[str | None] = "ID"
    """The import id as the docs show it; None if the type cannot be imported."""
    identity: ClassVar[IdentitySchema | None] = None
    """Every type that can be imported has one."""
    list_config: ClassVar[type[Model] | None] = None
    """The model of a query's `config` block, if the type has a `listing`."""
    keep_when_gone: ClassVar[bool] = False
    """The state stays, as `read` left it, when the service has forgotten the object: it must not be made again."""

    @abstractmethod
    def create(self, ctx: Context[M], new: M) -> None:
        """Make the object. If computed fields are still unknown afterwards, `read` fills them."""

    @abstractmethod
    def read(self, ctx: Context[M], state: M) -> None:
        """Assign what the service holds to `state`, or raise NotFound."""

    @abstractmethod
    def delete(self, ctx: Context[M], old: M) -> None:
        """Remove the object. NotFound counts as success."""

    def update(self, ctx: Context[M], old: M, new: M) -> None:
        """Called only when a field that is not `local` changes its meaning. Optional if each such change replaces."""

    def rollback(self, ctx: Context[M], made: M, old: M | None) -> bool:
        """Nobody can record `made`, the result of this create or update: undo what would go on unseen.

        Leave what the user named, since the next apply gives its import id. True if nothing is left.
        """
        return False

    def non_unique_name(self, new: M) -> str | None:
        """Return the object's name if the service would accept a second create with it, as after a killed provider."""
        return None

    def stored_scope(self, state: M) -> Scope | None:
        """Where the state says that the object is. NotFound counts only if `here` agrees."""
        return None

    def current_scope(self, ctx: Context[M], state: M) -> str | None:
        """The place that the credentials reach, spelt as `home` spells it if it is that one. Asked after NotFound."""
        return None

    def is_short_lived(self, state: M) -> bool:
        """Return whether the object disappears by design. Then NotFound is believed even if `home` has no name."""
        return False

    def unique_ids(self, state: M) -> UniqueIds:
        """What tells the object from a later one of the same name, the surest first."""
        return ()

    def verify_ownership(self, state: M, *, place: str | None = None, ids: UniqueIds = ()) -> None:
        """Call this with what a look by name has found. Only a value that differs is proof; a missing one is none."""
        if place and (home := self.stored_scope(state)) and home.name and home.name != place:
            raise ScopeMismatchError(self.import_id(state) or "The object", home.kind, home.name, place)
        if tell_apart(self.unique_ids(state), ids):
            raise IdentityMismatchError(
                self.import_id(state) or "The object", importable=self.import_id_format is not None
            )

    def consistency_timeout(self, state: M) -> float:
        """For how many seconds the service may deny the object after making it."""
        return VISIBLE_SECONDS

    def on_config_validated(self, config: M) -> None:
        """Under Pulumi, this configuration has passed its check. Call no service.

        Its plan comes next, unless the object is being replaced delete-first. No other call shows such a replacement.
        """

    def on_state_loaded(self, state: M) -> None:
        """The host is about to plan or delete this stored object, which may be tainted. Call no service."""

    def modify_plan(self, ctx: Context[M], plan: Plan[M]) -> None:
        """Edit a planned create or update. Reading an unknown value ends the method quietly."""

    def validate_plan(self, ctx: Context[M], plan: Plan[M]) -> None:
        """Warn about the finished plan, or refuse it. Reading an unknown value ends the method quietly."""

    def validate_destroy(self, ctx: Context[M], old: M) -> None:
        """The same for the end of a stored object: in a destroy, or with `ctx.replacing` in a replacement.

        Pulumi plans no destroy. In a replacement that `-replace` forces, the CLI shows errors and drops warnings.
        """

    def is_replacement_for(self, stored: M, new: M) -> bool:
        """Whether a planned create stands for this stored object, as when both have one name. Call no service.

        The host does not say that a create replaces a tainted object, or one that `-replace` names.
        """
        return False

    def import_state(self, state: M, import_id: str) -> None:
        """Assign what `read` needs to find the object. Every other field is null or its default."""
        setattr(state, "id", import_id)  # noqa: B010

    def import_id(self, state: M) -> str | None:
        """The inverse of `locate`, for messages."""
        return getattr(state, "id", None)

    @classmethod
    def get_identity(cls, state: M) -> Mapping[str, str | None]:
        """The object's identity, from the state alone. By default, the fields of the same names."""
        return {name: getattr(state, name, None) for name in (cls.identity.names if cls.identity else ())}

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str | None:
        """An import by identity goes on as one by this id. Optional attributes that were not given are missing."""
        given = {name: value for name, value in identity.items() if name in self.fields()}
        return self.import_id(handler_shape(type(self)).python(**given))

    def list_resources(self, ctx: Context[M], where: Any) -> Iterator[ListResult]:
        """What the service holds that passes the `filters`, fetched no sooner than it is asked for.

        If the host wants whole objects, this same handler imports each before it is asked for the next.
        """
        raise NotImplementedError

    @classmethod
    def generate_config(cls, config: M) -> None:
        """Unset what a generated configuration should not pin. Outputs and defaults go anyway."""

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        """Edit stored JSON before each use. Afterwards, fields that are missing or null get defaults."""

    @classmethod
    def unread_arguments(cls, stored: dict[str, Any]) -> list[str]:
        """The `unreadable` arguments that have no value: an imported object's `unread_arguments`."""
        return sorted(
            name for name, each in cls.fields().items() if each.field.unreadable and is_blank(stored.get(name))
        )

    @classmethod
    def move_state(cls, stored: dict[str, Any], source_type: str, version: int) -> None:
        """Edit the stored JSON of one of `moves_from` into this type's current format."""
        cls.upgrade_state(stored, version)


def tell_apart(ours: UniqueIds, theirs: UniqueIds) -> bool:
    """The first id that both have decides."""
    return next((a != b for a, b in zip(ours, theirs, strict=False) if a and b), False)


@per_class
def handler_shape(handler: Any) -> Shape:
    """The shape of a handler's model, with its `timeouts` block."""
    shape = shape_of(_model_of(handler))
    defaults = {verb: limit for verb, limit in handler.timeouts._asdict().items() if limit}
    if not defaults:
        return shape
    # Real defaults, never null: Pulumi's bridge fails after the apply if a `timeouts` block holds a null.
    lifting = handler.unlimited_wait and (
        f" Unless you set this, {handler.unlimited_wait} has no limit: the default only ends an outage of the service."
    )
    lifted = dict.fromkeys(("create", "update", "invoke"), lifting)
    fields = {
        verb: arg(f"How long {_DOINGS[verb]} may take.{lifted.get(verb, '')}", default=limit, validator=seconds)
        for verb, limit in defaults.items()
    }
    model = type("Timeouts", (Model,), {**fields, "__annotations__": dict.fromkeys(fields, str)})
    field = Field("block", 'Deadlines, such as `"90s"` or `"1h30m"`.', local=True)
    timeouts = Attribute("timeouts", model | None, field)
    return Shape("object", shape.python, attributes={**shape.attributes, "timeouts": timeouts})


@per_class
def action_shape(action: Any) -> Shape:
    """The part of `handler_shape` that the host is shown."""
    whole = handler_shape(action)
    shown = {
        name: each
        for name, each in whole.attributes.items()
        if not each.is_output and each.field.settable and name not in action.excluded_arguments
    }
    return Shape("object", whole.python, attributes=shown)


def _model_of(handler: type) -> type[Model]:
    for base in handler.__mro__:
        for generic in vars(base).get("__orig_bases__", ()):
            for argument in typing.get_args(generic):
                if isinstance(argument, type) and issubclass(argument, Model):
                    return argument
    raise TypeError(f"{handler.__name__} names no model")
