"""Converts models to the requests of an AWS API (expand), and its responses to models (flatten).

A field's name in the API is its name in camel case. A model lists the exceptions, with None for a field that the API
does not have, and inherits those of its bases. `local` fields are never mapped.

    API_NAMES: ClassVar[Names] = {"name": "jobQueueName", "name_prefix": None}
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tfplugin import Attribute, Model, Shape, UnknownValueError, fields, is_blank, known

Names = dict[str, str | None]
Json = dict[str, Any]
UNKNOWN = "(known after apply)"


def to_api(model: Model, *only: str, skip: Collection[str] = (), written: Model | None = None) -> Json:
    """Return a request with the model's arguments, or `only` those. Null and empty are left out; 0 and false are sent.

    `written` is the same part of the configuration. If it is given, a false that is only a default is left out too.
    """
    found = {}
    for each, key in mapped(type(model), only, skip):
        value, own = (None if each.is_output else getattr(it, each.name, None) for it in (model, written))
        implied = written and own is None and value is False and each.has_default
        if not implied and not is_blank(sent := _to_api(each.shape, value, own)):
            found[key] = sent
    return found


def outline(model: Model, *only: str) -> Json:
    """Return what `to_api` would, during a plan: with UNKNOWN for each value that is not known yet."""
    found: Json = {}
    for each, key in mapped(type(model), only):
        try:
            value = None if each.is_output else getattr(model, each.name)
            if isinstance(value, Model):
                found[key] = outline(value)
            elif each.is_block and value:
                found[key] = [outline(item) for item in value]
            else:
                found[key] = _to_api(each.shape, value)
        except UnknownValueError:
            found[key] = UNKNOWN
    return {key: value for key, value in found.items() if not is_blank(value)}


def from_api(model: Model, response: Mapping[str, Any], *only: str, skip: Collection[str] = ()) -> None:
    """Set every field, or `only` those, from a response. A field that it lacks becomes null, or gets its default.

    An empty block stays if the response has nothing for it. A time becomes an RFC 3339 string.
    """
    for each, key in mapped(type(model), only, skip):
        value = response.get(key)
        if is_blank(value) and each.is_block and _is_idle(model, each):
            continue
        setattr(model, each.name, _from_api(each, value))


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def mapped(
    model: type[Model], only: Collection[str] = (), skip: Collection[str] = ()
) -> Iterator[tuple[Attribute, str]]:
    """Yield each field that the API has, with its name in the API."""
    names: Names = {}
    for base in reversed(model.__mro__):
        names |= vars(base).get("API_NAMES", {})
    attributes = fields(model)
    for name in only or attributes:
        key = names[name] if name in names else camel(name)
        if key and name not in skip and not attributes[name].field.local:
            yield attributes[name], key


def _to_api(shape: Shape, value: Any, written: Any = None) -> Any:
    if isinstance(value, Model):
        return to_api(value, written=written)
    if value is None or shape.kind not in ("list", "set", "map"):
        return value
    if shape.kind == "map":
        return {key: _to_api(shape.element, item) for key, item in value.items() if item is not None}
    items = sorted(value) if isinstance(value, set) else value
    twins = written if shape.kind == "list" and len(written or ()) == len(items) else [None] * len(items)
    return [_to_api(shape.element, item, twin) for item, twin in zip(items, twins or (), strict=True)]


def _is_idle(model: Model, block: Attribute) -> bool:
    """Return whether the model has this block, and it adds nothing to a request."""
    value = getattr(model, block.name)
    return isinstance(value, Model) and known(value) and not to_api(value)


def _from_api(attribute: Attribute, value: Any) -> Any:
    if value is None and attribute.has_default:
        return attribute.field.default
    if value is None and attribute.is_output and attribute.shape.python in (list, set, dict):
        value = {}
    return _decode(attribute.shape, value)


def _decode(shape: Shape, value: Any) -> Any:
    if value is None:
        return [] if shape.model and shape.python is list else None
    if shape.python is None:
        return _decode(shape.element, value or None)
    if shape.kind == "object" and not shape.model:
        return _decode_record(shape, value)
    if shape.kind == "object":
        inner = shape.python()
        from_api(inner, value)
        return inner
    if shape.kind == "map":
        return {key: _decode(shape.element, item) for key, item in value.items()}
    if shape.kind in ("list", "set"):
        return shape.python(_decode(shape.element, item) for item in value)
    if hasattr(value, "utctimetuple"):
        return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*value.utctimetuple())
    return float(f"{value:.7g}") if isinstance(value, float) else value  # of 32 bits: 0.3 comes as 0.30000001...


def _decode_record(shape: Shape, value: Mapping[str, Any]) -> Json:
    """Decode a TypedDict. Keys match in any case, one object can fill a list, and "ENABLED" can fill a bool."""
    given = {key.lower(): item for key, item in value.items()}
    record = {}
    for name, each in shape.attributes.items():
        item = given.get(name.replace("_", ""))
        if each.shape.kind == "list":
            item = [item] if isinstance(item, dict) else item or []
        elif each.shape.kind == "bool" and isinstance(item, str):
            item = item == "ENABLED"
        record[name] = _decode(each.shape, item)
    return record
