"""How a model declares its fields: `arg`, `block`, `output` and `config_validator`."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack, overload

T = TypeVar("T")
MISSING: Any = object()


class Common(TypedDict, total=False):
    validator: Callable[[Any], object]
    """Raises Problem for a bad value. Sees only known values that are not null."""
    requires_replace: bool
    """A change needs a new object."""
    requires_replace_if: Callable[[Any, Any], bool]
    """Given the old and the new value: does this change need a new object?"""
    replace_doc: str
    """For the docs, wherever `replace_if` or a `plan` hook decides: ends "A change replaces the resource ..."."""
    semantic_equals: Callable[[Any, Any], bool]
    """Given the stored and another value, neither null: do they mean the same?"""
    local: bool
    """Only steers the provider. A change is stored without a call to `update`."""
    unordered: bool
    """Declare a `list[...]` as a set. For models, which a Python set cannot hold."""
    unreadable: bool
    """An import cannot learn it: its first value is recorded, and replaces nothing. For an `ImportableModel` model."""
    key: str
    """The field by which a member of this list or set is told from the others, wherever it stands."""


class ArgOptions(Common, total=False):
    computed: bool
    """Optional; the service chooses when it is unset, and the choice stays."""
    use_state_for_unknown: bool
    """False makes a computed, unset argument unknown in every update."""
    null_means: Any
    """What null means to the service. The two then count as the same value."""
    sensitive: bool
    write_only: bool
    """A secret that no plan or state holds: only `plan.config` and `ctx.config` have it. Its change plans nothing."""
    alias_of: str
    """An older spelling of that argument. Both are `computed`, and a handler uses only that one."""
    settable: bool
    """False for an output that is declared `computed` only because configurations of another provider name it."""
    documented_required: bool
    """For the docs: optional in the schema, as another provider has it, but a rule demands it."""
    may_hold_secrets: bool
    """Repeats other values, which may be secrets. Pulumi does not follow them here, so there it is sensitive."""


class BlockOptions(Common, total=False):
    as_list: bool
    """Declare a single model as a list of at most one, as SDKv2 providers do."""
    min_items: int
    max_items: int


class Field(NamedTuple):
    role: Literal["arg", "block", "output"]
    description: str
    default: Any = MISSING
    validator: Callable[[Any], object] | None = None
    requires_replace: bool = False
    requires_replace_if: Callable[[Any, Any], bool] | None = None
    replace_doc: str = ""
    semantic_equals: Callable[[Any, Any], bool] | None = None
    local: bool = False
    unordered: bool = False
    unreadable: bool = False
    key: str = ""
    computed: bool = False
    use_state_for_unknown: bool = True
    null_means: Any = None
    sensitive: bool = False
    masked: bool = True
    write_only: bool = False
    alias_of: str = ""
    settable: bool = True
    documented_required: bool = False
    may_hold_secrets: bool = False
    as_list: bool = False
    min_items: int = 0
    max_items: int = 0

    @property
    def replace_sentence(self) -> str:
        """`replace_when`, as a sentence."""
        return self.replace_doc and f"A change replaces the resource {self.replace_doc}."


@overload
def arg(doc: str, *, default: T, **options: Unpack[ArgOptions]) -> T: ...
@overload
def arg(doc: str, **options: Unpack[ArgOptions]) -> Any: ...
def arg(doc: str, *, default: Any = MISSING, **options: Unpack[ArgOptions]) -> Any:
    """An argument: required, unless it has a default (None too) or is `computed`."""
    if options.get("write_only"):  # an older CLI would print the value, and Pulumi store it in the clear
        options["sensitive"] = True
    return Field("arg", doc, default, **options)


def block(doc: str, *, default: Any = None, **options: Unpack[BlockOptions]) -> Any:
    """A nested block. `M | None` is single, `M` a group, `list[M]` a list, `dict[str, M]` a map.

    An absent block is None or empty; `default` only lets mypy accept a constructor without it.
    """
    return Field("block", doc, **options)


def output(
    doc: str,
    *,
    use_state_for_unknown: bool = False,
    sensitive: bool = False,
    masked: bool = True,
    as_list: bool = False,
    unordered: bool = False,
    init: Literal[False] = False,
) -> Any:
    """A value that the provider sets. Unless `stable`, it is unknown in every update.

    A `sensitive` value that is not `masked` is hidden in plans, but an error may quote it, as it does a job's log.
    """
    return Field(
        "output",
        doc,
        use_state_for_unknown=use_state_for_unknown,
        sensitive=sensitive,
        masked=masked,
        as_list=as_list,
        unordered=unordered,
    )


def config_validator(method: Callable[[T], None]) -> Callable[[T], None]:
    """Mark a model's method as a check across fields. It is skipped while they are unknown."""
    vars(method)["is_config_validator"] = True
    return method
