"""Walks the nested objects of a wire value, whether they are single or in a list, a set or a map."""

from collections.abc import Callable, Iterator

from tfplugin.base.errors import Key, Path
from tfplugin.base.secrets import register_secret
from tfplugin.base.values import UNSET, Object, Value
from tfplugin.schema.model import absent
from tfplugin.schema.shape import Attribute, Shape


def members(shape: Shape, value: Value) -> Iterator[tuple[Path, Object]]:
    """Yield each known object in a value, with its path step. The elements of a set have no step."""
    found: list[tuple[Path, Value]] = []
    if shape.kind == "object":
        found = [((), value)]
    elif isinstance(value, dict):
        found = [((Key(key),), item) for key, item in value.items()]
    elif isinstance(value, list):
        found = [((i,) if shape.kind == "list" else (), item) for i, item in enumerate(value)]
    return ((step, item) for step, item in found if isinstance(item, dict))


def map_members(shape: Shape, value: Value, change: Callable[[Object], Value]) -> Value:
    """Return the value with `change` applied to each known object in it."""

    def one(item: Value) -> Value:
        return change(item) if isinstance(item, dict) else item

    if shape.kind == "object":
        return one(value)
    if isinstance(value, dict):
        return {key: one(item) for key, item in value.items()}
    return [one(item) for item in value] if isinstance(value, list) else value


def pair_members(
    shape: Shape,
    value: Value,
    other: Value,
    merge: Callable[[Object, Object | None], Value],
    matches: Callable[[Object, Object], bool],
    key: str = "",
) -> Value:
    """Return the value with each object merged with its counterpart in `other`, or with None if it has none.

    Counterparts have the same index or map key. In a set, the first element that `matches` is the counterpart.
    If an element sets the attribute `key`, only that decides.
    """

    def one(item: Value, counterpart: Value) -> Value:
        return merge(item, counterpart if isinstance(counterpart, dict) else None) if isinstance(item, dict) else item

    if shape.kind == "object":
        return one(value, other)
    if isinstance(value, dict):
        keyed = other if isinstance(other, dict) else {}
        return {name: one(item, keyed.get(name)) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    others = other if isinstance(other, list) else []
    if shape.kind == "list" and not key:
        return [one(item, others[i] if i < len(others) else None) for i, item in enumerate(value)]
    rest = {i: counterpart for i, counterpart in enumerate(others) if isinstance(counterpart, dict)}

    def take(index: int, item: Value) -> Object | None:
        if not isinstance(item, dict):
            return None
        if key and item[key] is not None and item[key] is not UNSET:
            found = (i for i, counterpart in rest.items() if counterpart[key] == item[key])
        elif shape.kind == "list":
            found = (i for i in rest if i == index)
        else:
            found = (i for i, counterpart in rest.items() if matches(item, counterpart))
        return rest.pop(next(found, -1), None)

    return [one(item, take(index, item)) for index, item in enumerate(value)]


def rewrite(shape: Shape, value: Object, change: Callable[[Attribute, Value], Value]) -> Object:
    """Return the object with `change` applied to each field, at every depth, outer fields first."""
    result = {}
    for name, attribute in shape.attributes.items():
        item = change(attribute, value.get(name))
        if item is not None and (nested := attribute.nested):
            item = map_members(attribute.shape, item, lambda each, s=nested: rewrite(s, each, change))  # type: ignore[misc]
        result[name] = item
    return result


def with_blocks(shape: Shape, value: Object) -> Object:
    """Replace null blocks with empty ones. Pulumi's bridge sends an omitted block as null."""
    return rewrite(shape, value, lambda a, item: absent(a) if item is None and a.is_block else item)


def with_defaults(shape: Shape, value: Object) -> Object:
    return rewrite(shape, value, lambda a, item: absent(a) if item is None else item)


def from_aliases(shape: Shape, config: Object) -> Object:
    """Copy each argument that is set by its older name to its current name."""
    return config | {name: config[alias] for alias, name in shape.aliases.items() if config[name] is None}


def to_aliases(shape: Shape, value: Object) -> Object:
    return value | {alias: value[name] for alias, name in shape.aliases.items()}


def without_write_only(shape: Shape, value: Object) -> Object:
    return value | dict.fromkeys(shape.write_only) if shape.write_only else value


def register_sensitive(shape: Shape, value: Object | None) -> None:
    def visit(attribute: Attribute, item: Value) -> Value:
        if attribute.field.sensitive and attribute.field.masked and item != attribute.field.default:
            register_secret(item)
        return item

    if value is not None and shape.has_secrets:
        rewrite(shape, value, visit)
