"""Reference pages in Markdown, from the same models that make the schema.

python -m tfplugin.tools.docs MODULE:PROVIDER FOLDER
"""

import inspect
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfplugin.base.codec import to_json
from tfplugin.handlers.kinds import Resource, action_shape, handler_shape
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.schema.model import absent
from tfplugin.schema.shape import Attribute, Shape, shape_of

_HEAD = "<!-- Generated from the schema by `make docs`. -->"


def pages(provider: Provider) -> dict[str, str]:
    """Each page's text by its relative path."""
    found = {"provider.md": _page(f"Provider `{provider.name}`", shape_of(provider.config), [])}
    for folder, kind, table in (
        ("resources", "Resource", provider.resources),
        ("data-sources", "Data source", provider.data_sources),
    ):
        for name, reference in table.items():
            handler = resolve(reference)
            page = _page(f"{kind} `{name}`", handler_shape(handler), list(_arrivals(handler, name)))
            found[f"{folder}/{name.removeprefix(provider.name + '_')}.md"] = page
    for name, reference in provider.actions.items():
        page = _page(f"Action `{name}`", action_shape(resolve(reference)), [], stored=False)
        found[f"actions/{name.removeprefix(provider.name + '_')}.md"] = page
    return found


def _page(title: str, shape: Shape, ending: list[str], *, stored: bool = True) -> str:
    parts = [_HEAD, f"# {title}", _about(shape), *_sections(shape, "", False, stored), *ending]
    return "\n\n".join(filter(None, parts)) + "\n"


def _about(shape: Shape) -> str:
    return inspect.cleandoc(shape.python.__doc__ or "")


def _arrivals(handler: type[Any], name: str) -> Iterator[str]:
    if not issubclass(handler, Resource):
        return
    yield "## Import"
    yield f"The import id is `{handler.import_form}`." if handler.import_form else "This type cannot be imported."
    if identity := handler.identity:
        names = [f"`{each}`{'' if each in identity.required else ' (optional)'}" for each in identity.names]
        yield f"The identity has {', '.join(names)}."
    if sources := [f"`{source}`" for source in handler.moves_from if source != name]:
        yield f"A `moved` block carries state here from {', '.join(sources)}."
    if handler.filters:
        filters = shape_of(handler.filters)
        yield from ("## Query", f"{_about(filters)} The `config` of a `list` block takes:".strip())
        yield _table(filters.attributes.values(), False, False)


def _sections(shape: Shape, prefix: str, read_only: bool, stored: bool) -> Iterator[str]:
    everything = list(shape.attributes.values())
    groups = [(f"`{prefix[:-1]}`", everything)]
    if not prefix:
        groups = [
            ("Arguments", [each for each in everything if not _is_result(each)]),
            ("Outputs", [each for each in everything if _is_result(each)]),
        ]
    for title, attributes in groups:
        if attributes:
            yield f"{'###' if prefix else '##'} {title}"
            yield _table(attributes, read_only, stored)
        for each in attributes:
            if each.shape.model:
                yield from _sections(each.shape.model, f"{prefix}{each.name}.", read_only or each.is_output, stored)


def _table(attributes: Iterable[Attribute], read_only: bool, stored: bool) -> str:
    rows = (f"| `{a.name}` | {_type(a)} | {_describe(a, read_only, stored)} |" for a in attributes)
    return "\n".join(["| Name | Type | Description |", "|---|---|---|", *rows])


def _is_result(attribute: Attribute) -> bool:
    return attribute.is_output or not attribute.field.settable


def _type(attribute: Attribute) -> str:
    if not attribute.is_block:
        return _spell(attribute.shape)
    if attribute.shape.kind == "object" or attribute.max_items == 1:
        return "block"
    return f"{attribute.shape.kind} of blocks"


def _spell(shape: Shape) -> str:
    if shape.kind in ("list", "set", "map"):
        return f"{shape.kind} of {_spell(shape.element)}"
    if shape.kind == "object" and not shape.model:
        return "object with " + ", ".join(f"`{n}` ({_spell(each.shape)})" for n, each in shape.attributes.items())
    return shape.kind


def _describe(attribute: Attribute, read_only: bool, stored: bool) -> str:
    field, shape = attribute.field, attribute.shape
    parts = [field.doc, f"The older spelling of `{field.alias_of}`." if field.alias_of else ""]
    if choices := getattr(shape, "element", shape).choices:
        parts.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    if not read_only:
        if attribute.required or attribute.min_items:
            parts.insert(0, "**Required.**")
        if attribute.has_default:
            parts.append(f"Default: `{to_json(shape.cty, absent(attribute))}`.")
        if attribute.max_items > 1:
            parts.append(f"At most {attribute.max_items}.")
        if stored and (field.replace or field.replace_if):
            parts.append(f"A change {'replaces' if field.replace else 'may replace'} the resource.")
        if stored and field.unreadable:
            parts.append("An import may not read it.")
        if field.deprecated:
            parts.append(f"Deprecated. {field.deprecated}")
    if field.sensitive:
        parts.append("Write-only." if field.write_only else "Sensitive.")
    return " ".join(" ".join(parts).split()).replace("|", "\\|")


def main(reference: str, folder: str) -> None:
    current = pages(resolve(reference))
    for kind in ("resources", "data-sources", "actions"):
        shutil.rmtree(Path(folder, kind), ignore_errors=True)
        Path(folder, kind).mkdir(parents=True)
    for name, text in current.items():
        Path(folder, name).write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
