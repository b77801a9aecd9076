"""Writes a model's arguments and attributes as bullet lists, with a linked subsection for each nested model."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfplugin.base.codec import to_json
from tfplugin.schema.model import absent
from tfplugin.schema.shape import Attribute, Shape
from tfplugin.tools.docs.marks import Mark, mark, passes_on

_EMPTY = ('""', "[]", "{}")


class _Level(NamedTuple):
    """A model at one level of nesting, with what it inherits from the block around it."""

    shape: Shape
    inherited: Mark = Mark.NONE
    read_only: bool = False


class Listing:
    """The lists for one model. Only those of a `stored` model, which is a resource's, say what forces replacement."""

    def __init__(self, shape: Shape, *, stored: bool = False, importable: bool = False) -> None:
        self._top, self._stored, self._importable = _Level(shape), stored, importable
        self._paths: dict[_Level, str] = {}
        """Where each nested model is described. One that appears again is only linked to."""
        self._own = [each for each in shape.attributes.values() if each.name != "timeouts"]

    def arguments(self) -> list[str]:
        return list(self._section(self._top, "", [each for each in self._own if not _is_result(each)]))

    def attributes(self) -> list[str]:
        return list(self._section(self._top, "", [each for each in self._own if _is_result(each)]))

    def _section(self, level: _Level, prefix: str, attributes: Iterable[Attribute]) -> Iterator[str]:
        groups: dict[str, list[Attribute]] = {"Required:": [], "Optional:": [], "Read-only:": []}
        for each in sorted(attributes, key=lambda each: each.name):
            needed = each.required or each.min_items or each.field.documented_required
            title = "Read-only:" if level.read_only or _is_result(each) else "Required:" if needed else "Optional:"
            groups[title].append(each)
        below: dict[str, _Level] = {}
        for title, members in groups.items():
            if members and (prefix or title != "Read-only:"):
                yield title
            lines = []
            for each in members:
                if (inner := self._inside(level, each)) and inner not in self._paths:
                    self._paths[inner], below[prefix + each.name] = prefix + each.name, inner
                lines += [self._bullet(level, each, self._paths[inner] if inner else ""), *_members(each.shape, "  ")]
            if lines:
                yield "\n".join(lines)
        for path, inner in below.items():
            yield f"### `{path}`"
            yield from self._section(inner, f"{path}.", inner.shape.attributes.values())

    def _inside(self, level: _Level, attribute: Attribute) -> _Level | None:
        if not attribute.shape.model:
            return None
        inherited = passes_on(attribute, level.inherited) if self._stored else Mark.NONE
        return _Level(attribute.shape.model, inherited, level.read_only or _is_result(attribute))

    def _bullet(self, level: _Level, attribute: Attribute, path: str) -> str:
        field, settable = attribute.field, not (level.read_only or _is_result(attribute))
        traits = [_block(attribute) if attribute.is_block and settable else _spell(attribute.shape)]
        if field.sensitive:
            traits.append("write-only" if field.write_only else "sensitive")
        parts = [field.description, *_choices(attribute), *(_terms(attribute) if settable else ())]
        if settable and self._stored:
            if (marked := mark(level.shape, attribute.name, level.inherited)) is not Mark.NONE:
                traits.append(f"**{marked.value}**")
            parts.append(field.replace_sentence)
            if field.unreadable and self._importable:
                parts.append("An import cannot always read it; it is then listed in `unread_arguments`.")
        name = f"[`{attribute.name}`](#{anchor(path)})" if path else f"`{attribute.name}`"
        return " ".join(f"* {name} - ({', '.join(traits)}) {' '.join(parts)}".split())


def anchor(heading: str) -> str:
    """Return the anchor that GitHub gives a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _is_result(attribute: Attribute) -> bool:
    return attribute.is_output or not attribute.field.settable


def _block(attribute: Attribute) -> str:
    if attribute.shape.kind == "object" or attribute.max_items == 1:
        return "block"
    return f"{attribute.shape.kind} of blocks"


def _spell(shape: Shape, ending: str = "") -> str:
    if shape.python is None:
        return f"list{ending} of one object"
    if shape.kind in ("list", "set", "map"):
        return f"{shape.kind}{ending} of {_spell(shape.element, 's')}"
    return shape.kind + ending


def _members(shape: Shape, indent: str) -> Iterator[str]:
    """Yield the attributes of a plain object type, which have no descriptions of their own."""
    while hasattr(shape, "element"):
        shape = shape.element
    for name, each in sorted(() if shape.model else shape.attributes.items()):
        yield f"{indent}* `{name}` ({_spell(each.shape)})"
        yield from _members(each.shape, indent + "  ")


def _choices(attribute: Attribute) -> Iterator[str]:
    if choices := getattr(attribute.shape, "element", attribute.shape).choices:
        yield f"Valid value{'s' if len(choices) > 1 else ''}: {', '.join(f'`{choice}`' for choice in choices)}."


def _terms(attribute: Attribute) -> Iterator[str]:
    if attribute.has_default and (default := to_json(attribute.shape.cty, absent(attribute))) not in _EMPTY:
        yield f"Default: `{default}`."
    if attribute.max_items > 1:
        yield f"At most {attribute.max_items}."
