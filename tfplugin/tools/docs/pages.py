"""Writes the index, the provider's page, and a page for each type."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfplugin.handlers.provider import Provider
from tfplugin.schema.model import absent
from tfplugin.schema.shape import shape_of
from tfplugin.tools.docs import import_section
from tfplugin.tools.docs.listing import Listing
from tfplugin.tools.docs.manual import ACTION, KINDS, RESOURCE, Entry, IncompleteManualError, Manual, about, entries
from tfplugin.tools.docs.marks import Mark, mark

_HEAD = "<!-- Generated from the schema and the examples by `make docs`. -->"
_LEGEND = {
    Mark.FORCES: f"Changing an argument marked **{Mark.FORCES.value}** destroys the object and creates a new one.",
    Mark.MAY: f"With **{Mark.MAY.value}**, it depends on the change: see the argument or its block.",
}


class _Example:
    """The configuration that a page quotes. `stem` is its folder under `examples`, and the page's under `folder`."""

    def __init__(self, examples: Path, folder: Path, stem: str) -> None:
        self.path = examples / stem / "main.tf"
        if not self.path.is_file():
            raise IncompleteManualError(f"{stem} has no example: write {self.path}.")
        self.text = self.path.read_text()
        self._link = os.path.relpath(self.path, (folder / stem).parent)

    def section(self) -> list[str]:
        quoted = f"```terraform\n{self.text.rstrip()}\n```"
        return ["## Example Usage", quoted, f"The tests apply [this file]({self._link})."]

    def label(self, entry: Entry) -> str:
        found = re.search(rf'^{entry.kind.keyword} "{entry.name}" "([\w-]+)"', self.text, re.MULTILINE)
        if not found:
            raise IncompleteManualError(f"{self.path} has no {entry.kind.keyword} block of {entry.name}.")
        return found[1]


def pages(manual: Manual, examples: Path, folder: Path) -> dict[str, str]:
    """Return each page's text, keyed by its path in `folder`."""
    types = list(entries(manual))
    found = {
        "index": _index(manual, types),
        "provider": _provider(manual["providers"], _Example(examples, folder, "provider")),
        **{entry.stem: _type(manual, entry, _Example(examples, folder, entry.stem)) for entry in types},
    }
    return {f"{stem}.md": "\n\n".join([_HEAD, *filter(None, parts)]) + "\n" for stem, parts in found.items()}


def _index(manual: Manual, types: Sequence[Entry]) -> Iterator[str]:
    provider, *others = manual["providers"]
    yield "# Reference"
    yield "[The provider block](provider.md) has the settings that all types share."
    for family in manual["families"].values():
        members = [entry for entry in types if entry.family is family]
        yield from (f"## {family['title']}", f"Start with [the guide]({family['guide']}).")
        for other in others:
            if shared := [entry for entry in members if other.name in entry.other_names]:
                yield (
                    f"Under the provider name `{other.name}`, these types start with `{other.name}_` in place of "
                    f"`{provider.name}_`: `{shared[0].name}` is `{shared[0].other_names[other.name]}`."
                )
        for kind in KINDS:
            if lines := [_line(entry) for entry in members if entry.kind is kind]:
                yield from (f"{kind.title.capitalize()}s:", "\n".join(lines))


def _line(entry: Entry) -> str:
    first_sentence = re.split(r"(?<=\.) ", " ".join(about(entry.shape).split()))[0]
    return f"* [`{entry.name}`]({entry.stem}.md) - {first_sentence}"


def _provider(providers: Sequence[Provider], example: _Example) -> Iterator[str]:
    provider, *others = providers
    shape = shape_of(provider.config)
    yield from (f"# Provider: {provider.name}", about(shape), "[The index](index.md) lists its types.")
    yield from (*example.section(), "## Argument Reference", *Listing(shape).arguments())
    if others:
        yield "## Other Provider Names"
    for other in others:
        own = shape_of(other.config)
        yield from (f"### `{other.name}`", f"Its source is `{other.address}`. {about(own)}")
        if lacks := shape.attributes.keys() - own.attributes.keys() if own.attributes else ():
            yield f"It takes {_names(own.attributes)}, as above. It does not take {_names(lacks)}."


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def _type(manual: Manual, entry: Entry, example: _Example) -> Iterator[str]:
    label, stored = example.label(entry), entry.kind is RESOURCE
    listing = Listing(entry.shape, stored=stored, importable=stored and entry.handler.import_id_format is not None)
    yield from (f"# {entry.kind.title}: {entry.name}", about(entry.shape), _see_also(entry), *example.section())
    if entry.kind is ACTION:
        yield "An action needs Terraform 1.14. A resource's `action_trigger` invokes it, and so does this command:"
        yield f"```sh\nterraform apply -invoke=action.{entry.name}.{label}\n```"
    yield from ("## Argument Reference", _preface(entry), *listing.arguments())
    if attributes := listing.attributes():
        yield from ("## Attribute Reference", "Besides the arguments, these attributes are exported:", *attributes)
    yield from _timeouts(entry)
    if entry.kind is RESOURCE:
        yield from import_section.sections(manual, entry, label)


def _see_also(entry: Entry) -> str:
    guide = f"See the guide to [{entry.family['title']}](../{entry.family['guide']}), and [all types](../index.md)."
    names = (f"Under the provider name `{other}`, this is `{name}`." for other, name in entry.other_names.items())
    return " ".join([guide, *names])


def _preface(entry: Entry) -> str:
    if entry.kind is ACTION:
        return "These go in the action's `config` block."
    marks = {mark(entry.shape, name) for name in entry.shape.attributes} if entry.kind is RESOURCE else set()
    return " ".join(text for each, text in _LEGEND.items() if each in marks)


def _timeouts(entry: Entry) -> Iterator[str]:
    if not (block := entry.shape.attributes.get("timeouts")):
        return
    where = " inside `config`" if entry.kind is ACTION else ""
    yield from ("## Timeouts", f'A `timeouts` block{where} takes durations such as `"90s"` or `"1h30m"`:')
    verbs = block.shape.attributes.values()
    yield "\n".join(f"* `{verb.name}` - (default `{absent(verb)}`) {verb.field.description}" for verb in verbs)
