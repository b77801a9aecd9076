"""Blocks that are left as the service has them, until a configuration or an import names them.

    UNTRACKED: ClassVar[tuple[str, ...]] = ("scaling_policy",)

So a block that a release adds, or that the service fills by itself, plans no change where it is omitted. Once the
state holds it, its drift shows and its removal resets it: to an empty list, or to a block of defaults.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfplugin import Model, Operation, UnknownValueError, differs, fields


def conceal(fresh: Model, stored: Model | None) -> None:
    """After a read: drop the blocks that are not tracked. `stored` is None for an import."""
    for path, (ours, before) in _walk(fresh, stored):
        name = path[-1]
        tracked = _is_set(before, name) if before else not _is_reset(ours, name)
        if not tracked:
            setattr(ours, name, [] if isinstance(getattr(ours, name), list) else None)
        elif not _is_set(ours, name):
            setattr(ours, name, _reset(ours, name))


def complete(old: Model, new: Model, live: Model) -> None:
    """Make both sides of a change say what the service has, and what it is to have."""
    for path, (after, before, held) in _walk(new, old, live):
        name = path[-1]
        if before is None:
            continue
        if not _is_set(before, name):
            setattr(before, name, (held and getattr(held, name)) or _reset(before, name))
            if not _is_set(after, name):
                setattr(after, name, getattr(before, name))
        elif not _is_set(after, name):
            setattr(after, name, _reset(after, name))


def omitted(live: Model, wanted: Model) -> list[str]:
    """The blocks that set something in `live`, and that `wanted` lacks."""
    return [
        ".".join(path)
        for path, (held, after) in _walk(live, wanted)
        if not _is_reset(held, path[-1]) and not (after and _is_set(after, path[-1]))
    ]


def warn_of_dropped(ctx: Operation, successor: str, settings: list[str]) -> None:
    """`successor` starts a sentence: "The next revision of etl"."""
    if settings:
        more = f" and {len(settings) - 20} more" if len(settings) > 20 else ""
        detail = "The configuration does not have them. To keep one, add it there."
        ctx.warn(f"{successor} will not have these settings: {', '.join(settings[:20])}{more}.", detail)


def warn_of_unserved(ctx: Operation, successor: str, field: str) -> None:
    """For a field of the API that no argument sets."""
    detail = "The provider has no argument for it. To keep it, do not replace the object."
    ctx.warn(f"{successor} will not have these settings: {field}.", detail)


def _walk(lead: Model, *others: Model | None) -> Iterator[tuple[tuple[str, ...], tuple[Any, ...]]]:
    """The path of each such block, with the models that hold it on each side. Stops at an unknown block."""
    for name, attribute in fields(lead).items():
        if name in getattr(lead, "UNTRACKED", ()):
            yield (name,), (lead, *others)
        elif attribute.is_block:
            with contextlib.suppress(UnknownValueError):
                inner, *twins = (side and getattr(side, name) for side in (lead, *others))
                for path, holders in _walk(inner, *twins) if isinstance(inner, Model) else ():
                    yield (name, *path), holders


def _reset(holder: Model, name: str) -> Any:
    shape = fields(holder)[name].shape
    return [] if shape.python is list else shape.element.python()


def _is_set(holder: Model, name: str) -> bool:
    try:
        return bool(getattr(holder, name))
    except UnknownValueError:
        return True


def _is_reset(holder: Model, name: str) -> bool:
    value = getattr(holder, name)
    return not value or (isinstance(value, Model) and not differs(value, _reset(holder, name)))
