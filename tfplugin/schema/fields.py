"""The functions with which a model declares its schema: `arg`, `block`, `output` and `config_validator`."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack, overload

T = TypeVar("T")
MISSING: Any = object()


class CommonOptions(TypedDict, total=False):
    validator: Callable[[Any], object]
    """Raises ProviderError for a bad value. It is called only with known values that are not null."""
    requires_replace: bool
    """Any change replaces the object."""
    requires_replace_if: Callable[[Any, Any], bool]
    """Takes the old and the new value, and returns whether this change replaces the object."""
    replace_doc: str
    """Completes "A change replaces the resource ..." in the docs. Set it with `requires_replace_if`, or if
    `modify_plan` decides."""
    semantic_equals: Callable[[Any, Any], bool]
    """Takes the stored value and another, neither null, and returns whether they mean the same."""
    local: bool
    """Only changes how the provider behaves, as `force_destroy` does. A change is stored without calling `update`."""
    unordered: bool
    """Makes a `list[...]` a set in the schema. For models, which a Python set cannot hold."""
    unreadable: bool
    """An import cannot read it, so its first value is stored without replacing the object. Needs `ImportableModel`."""
    key: str
    """The attribute that identifies an element of this list or set, whatever its position."""


class ArgOptions(CommonOptions, total=False):
    computed: bool
    """Optional and computed: if the user leaves it unset, the service's value is stored."""
    use_state_for_unknown: bool
    """True by default for an argument. If False, a computed argument that is unset is unknown in every update."""
    null_means: Any
    """The value that the service uses for null. The two then count as equal."""
    sensitive: bool
    write_only: bool
    """A secret that is in no plan or state, only in `plan.config` and `ctx.config`. A change to it plans nothing."""
    write_only_for: str
    """Makes this the write-only alternative to that stored argument. See planning/write_only.py."""
    alias_of: str
    """Makes this an older name for that argument. Both must be `computed`, and handlers use only the other one."""
    settable: bool
    """False for an output that has to be optional in the schema, because it is so in the provider being replaced."""
    documented_required: bool
    """Lists it as required in the docs. For an argument that is optional in the schema, but that a validator needs."""
    may_hold_secrets: bool
    """It repeats other values, which may be secret. Pulumi cannot trace that, so under Pulumi it is sensitive."""


class BlockOptions(CommonOptions, total=False):
    computed: bool
    """While the block is omitted, it is left as the service has it. See planning/computed_blocks.py."""
    as_list: bool
    """Makes a single block a list of at most one in the schema, as SDKv2 providers do."""
    min_items: int
    max_items: int


class Field(NamedTuple):
    """The options that `arg`, `block` or `output` was given."""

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
    computed_block: bool = False
    use_state_for_unknown: bool = True
    null_means: Any = None
    sensitive: bool = False
    masked: bool = True
    write_only: bool = False
    write_only_for: str = ""
    alias_of: str = ""
    settable: bool = True
    documented_required: bool = False
    may_hold_secrets: bool = False
    as_list: bool = False
    min_items: int = 0
    max_items: int = 0

    @property
    def replace_sentence(self) -> str:
        """`replace_doc`, as a whole sentence."""
        return self.replace_doc and f"A change replaces the resource {self.replace_doc}."


@overload
def arg(description: str, *, default: T, **options: Unpack[ArgOptions]) -> T: ...
@overload
def arg(description: str, **options: Unpack[ArgOptions]) -> Any: ...
def arg(description: str, *, default: Any = MISSING, **options: Unpack[ArgOptions]) -> Any:
    """Declare an argument. It is required, unless it has a default (which may be None) or is `computed`."""
    if options.get("write_only") or options.get("write_only_for"):
        options["write_only"] = True
        options["sensitive"] = True  # otherwise an older CLI would print the value, and Pulumi would store it in clear
    return Field("arg", description, default, **options)


def block(description: str, *, default: Any = None, **options: Unpack[BlockOptions]) -> Any:
    """Declare a nested block. `M | None` is a single block, `M` a group, `list[M]` a list and `dict[str, M]` a map.

    An omitted block is None or empty. `default` only lets mypy accept a constructor call that leaves it out.
    """
    return Field("block", description, computed_block=options.pop("computed", False), **options)


def output(
    description: str,
    *,
    use_state_for_unknown: bool = False,
    sensitive: bool = False,
    masked: bool = True,
    as_list: bool = False,
    unordered: bool = False,
    init: Literal[False] = False,
) -> Any:
    """Declare a computed attribute. It is unknown in every update, unless `use_state_for_unknown` is set.

    With `sensitive` and `masked=False`, plans hide the value but an error may quote it, as it does a job's log.
    """
    return Field(
        "output",
        description,
        use_state_for_unknown=use_state_for_unknown,
        sensitive=sensitive,
        masked=masked,
        as_list=as_list,
        unordered=unordered,
    )


def config_validator(method: Callable[[T], None]) -> Callable[[T], None]:
    """Mark a model's method as a validator across attributes. It is skipped if it reads a value that is unknown."""
    vars(method)["is_config_validator"] = True
    return method
