"""What the pages need beside the schema, which a provider gives as plain data; and the types that get a page."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from tfplugin.handlers.action import action_shape
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.schema.shape import Shape


class Family(TypedDict):
    title: str
    guide: str
    """Its path from the folder of the pages."""
    identity: Mapping[str, str]
    """The text of each attribute that its types' identities have."""


class Specimen(TypedDict):
    """One object, as an import names it and a query finds it."""

    id: str
    identity: Mapping[str, str]
    query: Mapping[str, str]
    note: NotRequired[str]
    """More about the forms of the id."""


class Manual(TypedDict):
    providers: Sequence[Provider]
    """The one that the pages describe, then the other names under which it serves some of its types."""
    families: Mapping[str, Family]
    """By the package that holds their handlers."""
    specimens: Mapping[str, Specimen]
    """For each type that can be imported, by its name without the provider's."""


class Incomplete(Exception):
    """Something that a page must show has not been written."""


class Kind(NamedTuple):
    title: str
    folder: str
    keyword: str
    """Starts its block in a configuration."""
    table: str
    """The provider's."""


RESOURCE = Kind("Resource", "resources", "resource", "resources")
DATA_SOURCE = Kind("Data Source", "data-sources", "data", "data_sources")
ACTION = Kind("Action", "actions", "action", "actions")
KINDS = (RESOURCE, DATA_SOURCE, ACTION)


class Entry(NamedTuple):
    """A type."""

    kind: Kind
    name: str
    short_name: str
    handler: Any
    family: Family
    other_names: Mapping[str, str]
    """By the name of each other provider that serves it."""

    @property
    def stem(self) -> str:
        """The path of its page, less the ending, and of its example's folder."""
        return f"{self.kind.folder}/{self.short_name}"

    @property
    def shape(self) -> Shape:
        return (action_shape if self.kind is ACTION else handler_shape)(self.handler)


def entries(manual: Manual) -> Iterator[Entry]:
    provider, *others = manual["providers"]
    for kind in KINDS:
        for name, reference in getattr(provider, kind.table).items():
            packages = [each for each in manual["families"] if reference.startswith(f"{each}.")]
            if not packages:
                raise Incomplete(f"{name} is in no family: add its package to the manual.")
            aliases = {
                other.name: alias
                for other in others
                for alias, theirs in getattr(other, kind.table).items()
                if theirs == reference
            }
            short_name = name.removeprefix(f"{provider.name}_")
            yield Entry(kind, name, short_name, resolve(reference), manual["families"][packages[0]], aliases)


def about(shape: Shape) -> str:
    return inspect.cleandoc(shape.python.__doc__ or "")
