"""Finds mistakes in a model's declaration that only some configurations would reveal. Only the tests run this."""

import typing
from collections.abc import Iterator

from tfplugin.schema.fields import MISSING
from tfplugin.schema.shape import Attribute, Shape, shape_of

RESOURCE_WORDS = ("connection", "count", "depends_on", "for_each", "lifecycle", "provider", "provisioner", "timeouts")
PROVIDER_WORDS = ("alias", "version")


def lint(model: type, reserved: tuple[str, ...] = RESOURCE_WORDS, *, updates: bool = True) -> list[str]:
    """Return one line for each mistake. Pass `updates=False` if the model's resource has no `update` method."""
    shape = shape_of(model)
    found = [f"{name}: the CLI keeps this name for itself" for name in shape.attributes if name in reserved]
    for name, each in shape.attributes.items():
        if each.field.unreadable and "unread_arguments" not in shape.attributes:
            found.append(f"{name}: unreadable, in a model that is not an ImportableModel")
        if each.field.write_only and f"{name}_version" not in shape.attributes:
            found.append(f"{name}: write-only, with no {name}_version to plan its change")
        if each.field.write_only_for and each.field.write_only_for not in shape.attributes:
            found.append(f"{name}: write-only for an argument that does not exist")
        if each.nested and _holds_write_only(each.nested):
            found.append(f"{name}: write-only inside, where the framework does not look")
        if not updates and _changes_in_place(each):
            found.append(f"{name}: neither replaces nor is local, and there is no update")
    return [f"{model.__name__}.{line}" for line in (*found, *_model(shape, hidden=True))]


def _model(shape: Shape, *, hidden: bool) -> Iterator[str]:
    """Check a model's fields. `hidden` is whether the CLI honours `sensitive` here: inside an output it does not."""
    for name, hint in typing.get_type_hints(shape.python).items():
        if name not in shape.attributes and not name.startswith("_") and typing.get_origin(hint) is not typing.ClassVar:
            yield f"{name}: annotated, but no arg, block or output"
    for name, each in shape.attributes.items():
        yield from (f"{name}: {mistake}" for mistake in _field(shape, each, hidden))
        if inner := each.shape.model:
            within = hidden and (not each.is_output or each.field.sensitive)
            yield from (f"{name}.{line}" for line in _model(inner, hidden=within))


def _field(shape: Shape, attribute: Attribute, hidden: bool) -> Iterator[str]:
    field = attribute.field
    if field.role == "arg" and attribute.nullable and field.default is MISSING and not field.computed:
        yield "may be None, but has no default, so it is required"
    if not all(isinstance(each, str) for each in getattr(attribute.shape, "element", attribute.shape).choices):
        yield "a Literal that is not text"
    if field.sensitive and not hidden:
        yield "sensitive, inside an output that is not"
    if field.alias_of and not (field.computed and getattr(shape.attributes.get(field.alias_of), "computed", False)):
        yield "an alias and what it stands for must both be computed"
    if field.write_only and (attribute.computed or field.requires_replace or field.requires_replace_if):
        yield "write-only, so it has no default, is not computed and replaces nothing"
    if not field.settable and not field.computed:
        yield "not settable, so it must be computed"
    if field.key and field.key not in getattr(attribute.nested, "attributes", ()):
        yield f"its members have no key {field.key}"


def _changes_in_place(attribute: Attribute) -> bool:
    field = attribute.field
    if (
        attribute.is_output
        or field.requires_replace
        or field.local
        or field.alias_of
        or field.write_only
        or not field.settable
    ):
        return False
    return attribute.nested is None or any(map(_changes_in_place, attribute.nested.attributes.values()))


def _holds_write_only(shape: Shape) -> bool:
    return any(a.field.write_only or (a.nested and _holds_write_only(a.nested)) for a in shape.attributes.values())
