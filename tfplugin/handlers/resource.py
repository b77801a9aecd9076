"""The base class of a managed resource: create, read, update and delete, and the optional hooks around them.

The hooks have the names that terraform-plugin-framework gives them, wherever it has the same one.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from tfplugin.base.errors import IdentityMismatchError, ScopeMismatchError
from tfplugin.base.values import is_blank
from tfplugin.handlers.context import Context
from tfplugin.handlers.handler import A, Handler, handler_shape
from tfplugin.handlers.history import CONSISTENCY_SECONDS
from tfplugin.handlers.operation import Operation
from tfplugin.planning.plan import Plan
from tfplugin.schema.fields import Field
from tfplugin.schema.model import M, Model
from tfplugin.schema.shape import Attribute, Shape

UniqueIds = tuple[str | None, ...]


class IdentitySchema:
    """A resource identity: the string attributes that name an object in an `import` block and in a query's results."""

    def __init__(self, *required: str, optional: tuple[str, ...] = ()) -> None:
        self.required, self.names = required, (*required, *optional)
        self.shape = Shape("object", dict, attributes={n: Attribute(n, str, Field("arg", "")) for n in self.names})


class ListResult(NamedTuple):
    """One object that `terraform query` has found."""

    identity: Mapping[str, str | None]
    display_name: str


class Scope(NamedTuple):
    """The account, subscription, project or cluster that an object is in."""

    kind: str
    """For messages, such as "AWS account"."""
    name: str | None
    """None if the state does not record it."""


class Resource(Handler[M, A]):
    """A managed resource. Only `create`, `read` and `delete` are required.

    Methods change the model that they are given, and return nothing. They report a failure by raising ProviderError.
    """

    # Create, read, update and delete

    keep_when_gone: ClassVar[bool] = False
    """Keep the resource in the state after the service has dropped it, so that it is not created again. For jobs."""

    @abstractmethod
    def create(self, ctx: Context[M], new: M) -> None:
        """Create the object, and set its computed attributes. If any is still unknown, the framework calls `read`."""

    @abstractmethod
    def read(self, ctx: Context[M], state: M) -> None:
        """Update `state` from the service, or raise NotFoundError to have the resource removed from the state."""

    def update(self, ctx: Context[M], old: M, new: M) -> None:
        """Change the object in place. Not called if only `local` attributes or the spelling of a value changed.

        Leave this out if every argument requires replacement.
        """

    @abstractmethod
    def delete(self, ctx: Context[M], old: M) -> None:
        """Delete the object. Raising NotFoundError counts as success."""

    def display_name(self, state: M) -> str | None:
        """Return the name by which users know the object, for errors. By default its `name`, or else its import id."""
        return getattr(state, "name", None) or (self.import_id(state) if getattr(state, "id", None) else None)

    # Planning (PlanResourceChange). In these three, reading an unknown value makes the method return silently.

    def modify_plan(self, ctx: Context[M], plan: Plan[M]) -> None:
        """Change the plan of a create or an update: set planned values, or require a replacement."""

    def validate_plan(self, ctx: Context[M], plan: Plan[M]) -> None:
        """Warn about the final plan of a create or an update, or refuse it. Called after `modify_plan`."""

    def validate_destroy(self, ctx: Context[M], old: M) -> None:
        """Warn about deleting an object, or refuse it. Called for a destroy and, with `ctx.replacing`, a replacement.

        Pulumi does not plan a destroy, so `delete` must repeat any refusal. For a replacement that `-replace` forces,
        the CLI shows the errors and drops the warnings.
        """

    def is_replacement_for(self, stored: M, new: M) -> bool:
        """Return whether a planned create replaces this stored object, for example because both have one name.

        The CLI plans a tainted object, or one that `-replace` names, as a plain create. With this hook,
        `validate_destroy` still gets called for it. Do not call the service.
        """
        return False

    def on_config_validated(self, config: M) -> None:
        """Take note of a configuration that has passed validation. Called only under Pulumi. Do not call the service.

        A plan follows, unless Pulumi is replacing the object delete-first. No other call reveals such a replacement.
        """

    def on_state_loaded(self, state: M) -> None:
        """Take note of a stored object, tainted or not, before it is planned or deleted. Do not call the service."""

    # Import (ImportResourceState, resource identity and generated configuration)

    import_id_format: ClassVar[str | None] = "ID"
    """The import id as the docs show it, or None if the type cannot be imported."""
    identity: ClassVar[IdentitySchema | None] = None
    """Required for every type that can be imported."""

    def import_state(self, state: M, import_id: str) -> None:
        """Set the attributes that `read` needs in order to find the object. By default, the import id goes to `id`."""
        setattr(state, "id", import_id)  # noqa: B010

    def import_id(self, state: M) -> str | None:
        """Return the id that would import this object: the inverse of `import_state`."""
        return getattr(state, "id", None)

    @classmethod
    def get_identity(cls, state: M) -> Mapping[str, str | None]:
        """Return the object's identity, from the state alone. By default, the attributes of the same names."""
        return {name: getattr(state, name, None) for name in (cls.identity.names if cls.identity else ())}

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str | None:
        """Turn the identity of an `import` block into an import id. Optional attributes may be missing from it."""
        given = {name: value for name, value in identity.items() if name in self.fields()}
        return self.import_id(handler_shape(type(self)).python(**given))

    @classmethod
    def unread_arguments(cls, stored: dict[str, Any]) -> list[str]:
        """Return the `unreadable` arguments that have no value, for an imported object's `unread_arguments`."""
        return sorted(
            name for name, each in cls.fields().items() if each.field.unreadable and is_blank(stored.get(name))
        )

    @classmethod
    def generate_config(cls, config: M) -> None:
        """Unset the arguments that a generated configuration should not pin. Outputs and defaults are already unset."""

    # Queries (ListResource)

    list_config: ClassVar[type[Model] | None] = None
    """The model of a `list` block's `config`. Set it if the type implements `list_resources`."""

    def list_resources(self, ctx: Context[M], where: Any) -> Iterator[ListResult]:
        """Yield the objects that match `where`, an instance of `list_config`. Fetch each page only when it is needed.

        If the query wants whole objects, this same handler instance reads each result before it yields the next.
        """
        raise NotImplementedError

    # Stored state (UpgradeResourceState and MoveResourceState)

    moves_from: ClassVar[tuple[str, ...]] = ()
    """The resource types that a `moved` block may turn into this one."""

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        """Edit the stored JSON, each time that it is loaded. Missing and null attributes then get their defaults."""

    @classmethod
    def move_state(cls, stored: dict[str, Any], source_type: str, version: int) -> None:
        """Convert the stored JSON of a type in `moves_from` to this type's current format."""
        cls.upgrade_state(stored, version)

    # Ownership: making sure that NotFoundError means "deleted", and that an object found by name is this one

    def stored_scope(self, state: M) -> Scope | None:
        """Return the account or cluster that the state records. NotFoundError counts only in that scope."""
        return None

    def current_scope(self, ctx: Context[M], state: M) -> str | None:
        """Return the account or cluster that the credentials are for. Called after a NotFoundError.

        If it is the stored one, spell it exactly as `stored_scope` does.
        """
        return None

    def is_short_lived(self, state: M) -> bool:
        """Return whether the object disappears by design. Then NotFoundError counts even with no stored scope."""
        return False

    def unique_ids(self, state: M) -> UniqueIds:
        """Return the values that tell this object from a later one with the same name, most reliable first."""
        return ()

    def verify_ownership(self, state: M, *, scope: str | None = None, ids: UniqueIds = ()) -> None:
        """Raise if an object that was found by name is not the one in the state. Call this; do not override it.

        `scope` and `ids` are those of the object that was found. A value that either side lacks is not compared.
        """
        if scope and (stored := self.stored_scope(state)) and stored.name and stored.name != scope:
            raise ScopeMismatchError(self.import_id(state) or "The object", stored.kind, stored.name, scope)
        if ids_differ(self.unique_ids(state), ids):
            importable = self.import_id_format is not None
            raise IdentityMismatchError(self.import_id(state) or "The object", importable=importable)

    # Eventual consistency

    def consistency_timeout(self, state: M) -> float:
        """Return for how many seconds after a create the service may still say that the object does not exist."""
        return CONSISTENCY_SECONDS

    def creation_time(self, state: M) -> float | None:
        """Return the Unix time of the object's creation, if an attribute has it.

        The framework keeps that time in the private state. It asks here for a delete that gets no private state, as
        under Pulumi or for a tainted object.
        """
        return None

    # A result that does not reach the state

    def rollback(self, ctx: Context[M], made: M, old: M | None) -> bool:
        """Undo a create or an update whose result cannot be stored. Return True if nothing is left.

        Called when the CLI has died, and after a failed create under Pulumi, which drops the partial state. `made` is
        that result, and `old` is None for a create. Delete what bills, or what the next apply could not find: see
        `undo_create`. Leave an object that the user named, since the next apply will report its import id.
        """
        return False

    def non_unique_name(self, new: M) -> str | None:
        """Return the object's name if the service would accept a second object with it.

        If the provider is killed during the create, the next create of that name then warns of a possible duplicate.
        """
        return None


def ids_differ(stored: UniqueIds, found: UniqueIds) -> bool:
    """Return whether two sets of unique ids belong to different objects. The first id that both have decides."""
    return next((a != b for a, b in zip(stored, found, strict=False) if a and b), False)
