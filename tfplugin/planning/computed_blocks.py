"""Implements `block(computed=True)`: an optional block that is left as the service has it while it is omitted.

The protocol has no computed blocks. So the state leaves such a block out until the configuration, or an import, has
it. From then on it is managed: its drift shows, and removing it resets it to an empty list or to its defaults. Use it
for a block that the service fills in by itself, or that is added to a released type.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfplugin.base.errors import UnknownValueError
from tfplugin.base.values import Object
from tfplugin.planning.compare import differs
from tfplugin.schema.model import Model, clone, dump, fields, load
from tfplugin.schema.shape import shape_of


def dump_managed(model: Model, *, importing: bool = False) -> Object:
    """Return the model's value for the state, without the computed blocks that it did not have when it was loaded.

    After an import, every block that differs from its defaults is kept.
    """
    if not shape_of(type(model)).has_computed_blocks:
        return dump(model)
    result, stored = clone(model), None if importing else load(type(model), vars(model)["_wire"])
    for path, (fresh, before) in _walk(result, stored):
        name = path[-1]
        is_managed = _is_set(before, name) if before else not _is_default(fresh, name)
        if not is_managed:
            setattr(fresh, name, [] if isinstance(getattr(fresh, name), list) else None)
        elif not _is_set(fresh, name):
            setattr(fresh, name, _default(fresh, name))
    return dump(result)


def fill_computed_blocks(old: Model, new: Model, live: Model) -> None:
    """Fill in the omitted computed blocks of both sides of an update, so that the two can be compared.

    `old` gets what the service has, which is `live`. `new` gets the same, or the defaults if it removes the block.
    """
    for path, (after, before, current) in _walk(new, old, live):
        name = path[-1]
        if before is None:
            continue
        if not _is_set(before, name):
            setattr(before, name, (current and getattr(current, name)) or _default(before, name))
            if not _is_set(after, name):
                setattr(after, name, getattr(before, name))
        elif not _is_set(after, name):
            setattr(after, name, _default(after, name))


def omitted_blocks(live: Model, wanted: Model) -> list[str]:
    """Return the paths of the computed blocks that set something in `live`, and that `wanted` omits."""
    return [
        ".".join(path)
        for path, (current, after) in _walk(live, wanted)
        if not _is_default(current, path[-1]) and not (after and _is_set(after, path[-1]))
    ]


def _walk(first: Model, *others: Model | None) -> Iterator[tuple[tuple[str, ...], tuple[Any, ...]]]:
    """Yield the path of each computed block, and the model that contains it on each side. Skip unknown blocks."""
    for name, attribute in fields(first).items():
        if attribute.field.computed_block:
            yield (name,), (first, *others)
        elif attribute.is_block:
            with contextlib.suppress(UnknownValueError):
                inner, *counterparts = (side and getattr(side, name) for side in (first, *others))
                for path, parents in _walk(inner, *counterparts) if isinstance(inner, Model) else ():
                    yield (name, *path), parents


def _default(parent: Model, name: str) -> Any:
    shape = fields(parent)[name].shape
    return [] if shape.python is list else shape.element.python()


def _is_set(parent: Model, name: str) -> bool:
    try:
        return bool(getattr(parent, name))
    except UnknownValueError:
        return True


def _is_default(parent: Model, name: str) -> bool:
    value = getattr(parent, name)
    return not value or (isinstance(value, Model) and not differs(value, _default(parent, name)))
