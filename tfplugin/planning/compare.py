"""Compares values by meaning (semantic equality), and merges states and plans by that comparison."""

from tfplugin.base.errors import ProviderError
from tfplugin.base.values import Object, Unknown, Value, has_unknown, is_blank, without_unknowns
from tfplugin.schema.model import Model, dump, from_wire, to_wire
from tfplugin.schema.nested import pair_members, with_defaults
from tfplugin.schema.shape import Attribute, Shape, shape_of


def same(attribute: Attribute, stored: Value, other: Value) -> bool:
    """Return whether two values of an attribute mean the same. Null equals empty, and an unknown equals nothing."""
    if stored is None and other is None:
        return True
    if has_unknown(other) or has_unknown(stored):
        return False
    if stored == other:
        return True
    field, shape = attribute.field, attribute.shape
    if field.null_means is not None:
        stored, other = (to_wire(shape, field.null_means) if is_blank(v) else v for v in (stored, other))
    if (is_blank(stored) and is_blank(other)) or _equal(shape, stored, other):
        return True
    if field.semantic_equals is None:
        return False
    first, second = from_wire(shape, stored), from_wire(shape, other)
    try:
        return first is not None and second is not None and field.semantic_equals(first, second)
    except ProviderError:  # text that does not parse equals only itself
        return False


def _equal(shape: Shape, a: Value, b: Value) -> bool:
    if a is None or b is None:
        return a is b
    if shape.kind == "object":
        return all(same(each, a.get(name), b.get(name)) for name, each in shape.attributes.items())
    if shape.kind == "map":
        return a.keys() == b.keys() and all(_equal(shape.element, a[key], b[key]) for key in a)
    if shape.kind == "list":
        return len(a) == len(b) and all(_equal(shape.element, x, y) for x, y in zip(a, b, strict=True))
    if shape.kind == "set":
        rest = list(b)
        for item in a:
            at = next((i for i, counterpart in enumerate(rest) if _equal(shape.element, item, counterpart)), None)
            if at is None:
                return False
            del rest[at]
        return not rest
    return bool(from_wire(shape, a) == from_wire(shape, b))


def changed_fields(shape: Shape, old: Object, new: Object) -> set[str]:
    return {name for name, each in shape.attributes.items() if not same(each, old.get(name), new.get(name))}


def needs_update(shape: Shape, old: Object, new: Object) -> bool:
    """Return whether the service must be told of the change: it is not only in spelling or in `local` attributes."""
    return any(not shape.attributes[name].field.local for name in changed_fields(shape, old, new))


def differs(old: Model, new: Model, *names: str) -> bool:
    """Return whether any of these fields differs in meaning. With no names, compare every argument but `local` ones."""
    attributes, before, after = shape_of(type(old)).attributes, dump(old), dump(new)
    names = names or tuple(n for n, each in attributes.items() if not each.is_output and not each.field.local)
    return not all(same(attributes[name], before[name], after[name]) for name in names)


def keep_spelling(shape: Shape, fresh: Object, stored: Object | None) -> Object:
    """Return a fresh state with the stored form (text, order, null or empty) of each value that means the same."""
    if stored is None:
        return fresh
    result = dict(fresh)
    for name, attribute in shape.attributes.items():
        before = stored.get(name)
        if attribute.is_output or (before is None and attribute.field.computed):
            continue
        if nested := attribute.nested:
            result[name] = _keep_nested(attribute, nested, fresh[name], before)
        elif same(attribute, before, fresh[name]):
            result[name] = before
    return result


def _keep_nested(attribute: Attribute, nested: Shape, fresh: Value, stored: Value) -> Value:
    if same(attribute, stored, fresh):
        return stored
    return pair_members(
        attribute.shape,
        fresh,
        stored,
        lambda item, counterpart: keep_spelling(nested, item, counterpart),
        lambda item, counterpart: _agrees(nested, counterpart, item),
        attribute.field.key,
    )


def fill_unknowns(shape: Shape, planned: Object, found: Object | None) -> Object:
    """Return the plan with each unknown taken from `found`, or made null. Known values stay as they were planned."""
    result = dict(planned)
    for name, attribute in shape.attributes.items():
        if has_unknown(planned[name]):
            result[name] = _fill(attribute, planned[name], (found or {}).get(name))
    return result


def _fill(attribute: Attribute, planned: Value, found: Value) -> Value:
    nested = attribute.nested
    if nested is None or isinstance(planned, Unknown):
        return without_unknowns(found)
    filled = pair_members(
        attribute.shape,
        planned,
        found,
        lambda item, counterpart: fill_unknowns(nested, item, counterpart),
        lambda item, counterpart: _agrees(nested, item, counterpart),
        attribute.field.key,
    )
    return without_unknowns(filled)


def apply_ignore_changes(shape: Shape, config: Object, planned: Object) -> Object:
    """Return the configuration with the planned value of each attribute that `ignore_changes` covers.

    The CLI applies `ignore_changes` to the configuration that it sends with a plan, but not with an apply.
    """
    result = dict(config)
    for name, attribute in shape.attributes.items():
        written, intended = config[name], planned[name]
        if (written is None and attribute.computed) or attribute.field.write_only:
            continue
        if (nested := attribute.nested) and not is_blank(written):
            result[name] = pair_members(
                attribute.shape,
                intended,
                written,
                lambda item, counterpart, s=nested: (
                    item if counterpart is None else apply_ignore_changes(s, counterpart, item)
                ),  # type: ignore[misc]
                lambda item, counterpart, s=nested: _agrees(s, item, with_defaults(s, counterpart)),  # type: ignore[misc]
            )
        elif not same(attribute, written, intended):
            result[name] = intended
    return result


def inconsistent_with_plan(shape: Shape, planned: Object, result: Object) -> list[str]:
    """Return the attributes that were known in the plan, and that mean something else in the result."""
    fixed = (each for each in shape.attributes.values() if each.field.settable and not has_unknown(planned[each.name]))
    return [each.name for each in fixed if not same(each, planned[each.name], result[each.name])]


def _agrees(shape: Shape, item: Object, counterpart: Object) -> bool:
    """Return whether `counterpart` has the same value for each argument that is known in `item`."""
    return all(
        each.is_output or has_unknown(item[name]) or same(each, item[name], counterpart[name])
        for name, each in shape.attributes.items()
    )
