"""Builds the schema tree, of Shapes and Attributes, from a model's annotations and fields."""

import functools
import types
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

from tfplugin.base.values import CtyType, Dynamic
from tfplugin.schema.fields import MISSING, Field

_PRIMITIVES = {str: "string", bool: "bool", int: "number", float: "number", Decimal: "number", Dynamic: "dynamic"}
_COLLECTIONS = {list: "list", set: "set", dict: "map"}


def per_class(build: Callable[[Any], "Shape"]) -> Callable[[Any], "Shape"]:
    """Cache a function of a class. This is `functools.cache`, with types that mypy accepts."""
    return functools.cache(build)


class Shape:
    """One type in a schema: its kind in Terraform's type system (cty), and the Python type that handlers see.

    `python` is None for a list of at most one block, which handlers see as one optional model.
    """

    element: "Shape"

    def __init__(
        self,
        kind: str,
        python: Any,
        *,
        element: "Shape | None" = None,
        attributes: "dict[str, Attribute] | None" = None,
        choices: tuple[str, ...] = (),
    ) -> None:
        self.kind, self.python, self.choices = kind, python, choices
        self.attributes = attributes or {}
        self.has_secrets: bool = any(
            each.field.sensitive or (each.nested and each.nested.has_secrets) for each in self.attributes.values()
        )
        """Whether this is an object with a sensitive field, at any depth."""
        self.aliases = {name: each.field.alias_of for name, each in self.attributes.items() if each.field.alias_of}
        self.write_only = [name for name, each in self.attributes.items() if each.field.write_only]
        self.write_only_pairs = {
            self.attributes[name].field.write_only_for: name
            for name in self.write_only
            if self.attributes[name].field.write_only_for
        }
        """The write-only alternative of each stored argument that has one."""
        self.has_computed_blocks: bool = any(
            each.field.computed_block or (each.nested and each.nested.has_computed_blocks)
            for each in self.attributes.values()
        )
        self.null_elements = False
        self.cty: CtyType = kind
        self.model: Shape | None = None
        """The shape of the model that this is, or that its elements are."""
        if element:
            self.element, self.cty = element, [kind, element.cty]
            self.model = element.model if element.kind == "object" else None
        elif kind == "object":
            self.cty = [kind, {name: each.shape.cty for name, each in self.attributes.items()}]
            self.model = None if python is dict else self


class Attribute:
    """One field of a model, with its shape: an argument, an output or a block."""

    def __init__(self, name: str, annotation: Any, field: Field) -> None:
        self.name, self.field = name, field
        annotation, self.nullable = _split_optional(annotation)
        shape = _shape(annotation)
        if field.as_list:
            shape = Shape("list", None, element=shape)
        elif field.unordered:
            shape = Shape("set", list, element=shape.element)
        self.shape = shape
        self.is_block, self.is_output = field.role == "block", field.role == "output"
        self.has_default = field.default is not MISSING and field.default is not None
        self.required = field.role == "arg" and field.default is MISSING and not field.computed
        self.computed = self.is_output or field.computed or self.has_default
        self.nested = None if self.is_output else shape.model
        """The nested model, if its attributes have options of their own. Those inside an output do not."""
        self.is_group = self.is_block and shape.kind == "object" and not self.nullable
        self.min_items = int(not self.nullable) if field.as_list else field.min_items
        self.max_items = 1 if field.as_list else field.max_items


@per_class
def shape_of(model: Any) -> Shape:
    """Return a model's shape. It is built on first use, so a launch pays only for the types that it is asked about."""
    hints = typing.get_type_hints(model)
    attributes = {name: Attribute(name, hints[name], field) for name, field in model.__fields__.items()}
    return Shape("object", model, attributes=attributes)


def _split_optional(annotation: Any) -> tuple[Any, bool]:
    if typing.get_origin(annotation) not in (typing.Union, types.UnionType):
        return annotation, False
    (inner,) = (each for each in typing.get_args(annotation) if each is not types.NoneType)
    return inner, True


def _shape(annotation: Any) -> Shape:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return Shape("string", str, choices=arguments)
    if origin in _COLLECTIONS:
        inner, nullable = _split_optional(arguments[-1])
        shape = Shape(_COLLECTIONS[origin], origin, element=_shape(inner))
        shape.null_elements = nullable
        return shape
    if annotation in _PRIMITIVES:
        return Shape(_PRIMITIVES[annotation], annotation)
    if typing.is_typeddict(annotation):
        hints = typing.get_type_hints(annotation).items()
        return Shape("object", dict, attributes={n: Attribute(n, t, Field("arg", "", None)) for n, t in hints})
    if hasattr(annotation, "__fields__"):
        return shape_of(annotation)
    raise TypeError(f"{annotation!r} has no cty type")
