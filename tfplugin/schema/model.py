"""Model, the base class that gives typed access to a resource's values, and its conversion to and from wire values.

A wire value is the plain Python form of what the CLI sends: see base/values.py.
"""

import copy
import types
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from tfplugin.base.codec import number
from tfplugin.base.errors import UnknownValueError
from tfplugin.base.values import UNKNOWN, UNSET, Object, Unknown, Value, has_unknown, normalize_text, without_unknowns
from tfplugin.schema.fields import Field, arg, block, output
from tfplugin.schema.shape import Attribute, Shape, shape_of

M = TypeVar("M", bound="Model")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(arg, block, output))
class Model:
    """A resource's schema and its values in one class. Declare fields with `arg`, `block` and `output`.

    Reading an unknown value, or a collection of plain values that has one, raises UnknownValueError. During an apply,
    outputs and unset `computed` arguments are None until they are assigned. An enum reads in its declared letter case,
    however the user wrote it.

    A field is decoded when it is first read. One that is not changed keeps its wire value exactly.
    """

    __fields__: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls, in_place: tuple[str, ...] | None = None, docs: Mapping[str, str] = {}) -> None:
        """Collect the fields. With `in_place`, every other argument that is not `local` requires replacement.

        `docs` overrides the descriptions of inherited fields.
        """
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Field)}
        cls.__fields__ = {}
        for base in reversed(cls.__bases__):
            cls.__fields__.update(getattr(base, "__fields__", {}))
        cls.__fields__.update(own)
        cls.__fields__.update({name: cls.__fields__[name]._replace(description=doc) for name, doc in docs.items()})
        for name in own:  # left on the class, it would be read in place of the value
            delattr(cls, name)
        for name, field in cls.__fields__.items() if in_place is not None else ():
            if field.role != "output" and field.settable and not field.local and name not in (in_place or ()):
                cls.__fields__[name] = field._replace(requires_replace=True)

    def __init__(self, **values: Any) -> None:
        if extra := values.keys() - self.__fields__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(extra)}")
        vars(self).update(values, _wire=empty(shape_of(type(self))))

    if not TYPE_CHECKING:  # hidden, or mypy would accept every misspelt field

        def __getattr__(self, name):
            if name not in self.__fields__:
                raise AttributeError(f"{type(self).__name__} has no field {name}")
            if (wire := self._wire.get(name)) is UNSET:
                return None  # not kept, so that it stays unknown unless it is assigned
            try:
                value = from_wire(shape_of(type(self)).attributes[name].shape, wire)
            except UnknownValueError:
                raise UnknownValueError(name) from None
            vars(self)[name] = value
            return value


class ImportableModel(Model):
    """The base of a model that has `unreadable` arguments."""

    unread_arguments: list[str] | None = output(
        "The arguments that an import could not read. The first value that you give one of them is stored, "
        "and does not replace the object.",
        use_state_for_unknown=True,
    )


def fields(model: Model | type[Model]) -> Mapping[str, Attribute]:
    return types.MappingProxyType(shape_of(model if isinstance(model, type) else type(model)).attributes)


def load(model: type[M], wire: Object) -> M:
    instance = model.__new__(model)
    vars(instance)["_wire"] = dict(wire)
    return instance


def dump(model: Model) -> Object:
    current = vars(model)
    wire: Object = dict(current["_wire"])
    for name, attribute in shape_of(type(model)).attributes.items():
        if name not in current:
            continue
        value, shape, before = to_wire(attribute.shape, current[name]), attribute.shape, wire.get(name)
        if value is None and attribute.is_block:
            value = absent(attribute)
        if shape.model or value == before or has_unknown(before) or value != to_wire(shape, from_wire(shape, before)):
            wire[name] = value
    return wire


def clone(model: M) -> M:
    return load(type(model), dump(model))


def convert(model: Model, wider: type[M]) -> M:
    """Return a copy as a model that has more fields. Those get their defaults."""
    return load(wider, empty(shape_of(wider)) | dump(model))


def known_part(model: Model, name: str) -> Any:
    """Return a field's wire value, with None in place of anything unknown in it."""
    return without_unknowns(dump(model)[name])


def known(model: Model, *names: str) -> bool:
    """Return whether these fields are wholly known. With no names, check all arguments and blocks."""
    wire = dump(model)
    names = names or tuple(name for name, field in model.__fields__.items() if field.role != "output")
    return not any(has_unknown(wire[name]) for name in names)


def set_wire(model: Model, name: str, value: Value) -> None:
    if name not in model.__fields__:
        raise AttributeError(f"{type(model).__name__} has no field {name}")
    vars(model).pop(name, None)
    vars(model)["_wire"][name] = value


def make_unknown(model: Model, *names: str) -> None:
    """Plan these computed fields as "known after apply"."""
    for name in names:
        set_wire(model, name, UNKNOWN)


def absent(attribute: Attribute) -> Value:
    """Return the value of a field that is not set: its default, an empty collection of blocks, or null."""
    if attribute.has_default:
        return to_wire(attribute.shape, attribute.field.default)
    if attribute.is_group:
        return empty(attribute.shape)
    if attribute.is_block and attribute.shape.kind != "object":
        return {} if attribute.shape.kind == "map" else []
    return None


def empty(shape: Shape) -> Object:
    return {name: absent(attribute) for name, attribute in shape.attributes.items()}


def from_wire(shape: Shape, value: Value) -> Any:
    if value is None or value is UNSET:
        return None
    if isinstance(value, Unknown) or (shape.kind == "dynamic" and has_unknown(value)):
        raise UnknownValueError
    if shape.choices:
        return next((each for each in shape.choices if each.lower() == value.lower()), value)
    if shape.kind == "number":
        return value if shape.python is int and not is_whole(value) else shape.python(value)
    if shape.kind == "map":
        return {key: from_wire(shape.element, item) for key, item in value.items()}
    if shape.kind in ("list", "set"):
        items = [from_wire(shape.element, item) for item in value]
        return shape.python(items) if shape.python else next(iter(items), None)
    if shape.model:
        return load(shape.python, value)
    if shape.kind == "object":
        return {name: from_wire(each.shape, value[name]) for name, each in shape.attributes.items()}
    return copy.deepcopy(value) if shape.kind == "dynamic" else value


def to_wire(shape: Shape, value: Any) -> Value:
    if shape.python is None:
        return [] if value is None else [to_wire(shape.element, value)]
    if value is None:
        return None
    if shape.kind == "string":
        return normalize_text(value)
    if shape.kind == "number":
        return number(repr(value) if isinstance(value, float) else value)
    if shape.kind == "map":
        return {normalize_text(k): to_wire(shape.element, v) for k, v in value.items()}
    if shape.kind in ("list", "set"):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [to_wire(shape.element, item) for item in items]
    if shape.model:
        return dump(value)
    if shape.kind == "object":
        return {name: to_wire(each.shape, value.get(name)) for name, each in shape.attributes.items()}
    return value


def is_whole(value: int | Decimal) -> bool:
    return isinstance(value, int) or (value.is_finite() and value == int(value))
