"""Writes the Import and Query sections of a resource's page."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping

from tfplugin.schema.shape import shape_of
from tfplugin.tools.docs.listing import Listing
from tfplugin.tools.docs.manual import Entry, ImportExample, IncompleteManualError, Manual, about


def sections(manual: Manual, entry: Entry, label: str) -> Iterator[str]:
    """Yield the sections' paragraphs. `label` is the name of the resource in the page's example."""
    yield "## Import"
    if entry.handler.import_id_format is None:
        yield "This resource cannot be imported."
    else:
        yield from _imports(entry, _import_example(manual, entry), f"{entry.name}.{label}")
    if sources := [source for source in entry.handler.moves_from if source != entry.name]:
        names = " or ".join(f"`{source}`" for source in sources)
        yield f"A `moved` block takes over the state of {names}, in Terraform 1.8 and later:"
        yield _hcl("moved", *_aligned({"from": f"{sources[0]}.{label}", "to": f"{entry.name}.{label}"}))
    if entry.handler.list_config:
        yield from _query(manual["providers"][0].name, entry, _import_example(manual, entry))


def _import_example(manual: Manual, entry: Entry) -> ImportExample:
    if entry.short_name not in manual["import_examples"]:
        raise IncompleteManualError(
            f"{entry.name} has no example of an import: add one to the manual's import_examples."
        )
    return manual["import_examples"][entry.short_name]


def _imports(entry: Entry, example: ImportExample, address: str) -> Iterator[str]:
    identity, texts = entry.handler.identity, entry.family["identity"]
    if missing := [name for name in identity.names if name not in texts]:
        raise IncompleteManualError(
            f"The identity of {entry.name} has no text for {missing[0]}: add one to its family."
        )
    yield "By identity, in Terraform 1.12 and later:"
    yield _hcl("import", f"to = {address}", *_nested("identity =", example["identity"]))
    optional = [name for name in identity.names if name not in identity.required]
    for title, names in (("Required in the identity:", identity.required), ("Optional:", optional)):
        if names:
            yield from (title, "\n".join(f"* `{name}` - (string) {texts[name]}" for name in names))
    forms = re.sub(r"[A-Z][^\s,]*", r"`\g<0>`", entry.handler.import_id_format)
    yield f"By id, which is {forms}. {example.get('note', '')}".strip()
    yield _hcl("import", *_aligned({"to": address, "id": json.dumps(example["id"])}))
    yield f"```sh\nterraform import {address} {shlex.quote(example['id'])}\n```"


def _query(provider: str, entry: Entry, example: ImportExample) -> Iterator[str]:
    filters = shape_of(entry.handler.list_config)
    yield "## Query"
    yield "In Terraform 1.14 and later, `terraform query` runs the `list` blocks of files that end in `.tfquery.hcl`:"
    yield _hcl(f'list "{entry.name}" "found"', f"provider = {provider}", "", *_nested("config", example["query"]))
    yield from (about(filters), "The `config` block takes these filters.")
    yield from Listing(filters).arguments()


def _aligned(expressions: Mapping[str, str]) -> list[str]:
    width = max(map(len, expressions))
    return [f"{name:{width}} = {expression}" for name, expression in expressions.items()]


def _nested(head: str, values: Mapping[str, str]) -> list[str]:
    return _braced(head, *_aligned({name: json.dumps(value) for name, value in values.items()}))


def _braced(head: str, *lines: str) -> list[str]:
    return [f"{head} {{", *(f"  {line}".rstrip() for line in lines), "}"]


def _hcl(head: str, *lines: str) -> str:
    return "\n".join(["```terraform", *_braced(head, *lines), "```"])
