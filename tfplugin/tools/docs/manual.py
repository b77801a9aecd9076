"""Defines the Manual, in which a provider gives what its pages need besides the schema, and lists its types."""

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
    """The guide's path, relative to the folder of the reference pages."""
    identity: Mapping[str, str]
    """The description of each attribute in its types' resource identities."""


class ImportExample(TypedDict):
    """The example object in a page's Import and Query sections."""

    id: str
    identity: Mapping[str, str]
    query: Mapping[str, str]
    note: NotRequired[str]
    """More about the forms of the id."""


class Manual(TypedDict):
    providers: Sequence[Provider]
    """The provider that the pages describe, followed by the other names under which it offers some of its types."""
    families: Mapping[str, Family]
    """Keyed by the package of their handlers."""
    import_examples: Mapping[str, ImportExample]
    """One for each type that can be imported, keyed by its name without the provider's prefix."""


class IncompleteManualError(Exception):
    """Something that a page must show has not been written."""


class PageKind(NamedTuple):
    title: str
    folder: str
    keyword: str
    """The keyword of its block in a configuration."""
    table: str
    """The field of Provider that lists the types of this kind."""


RESOURCE = PageKind("Resource", "resources", "resource", "resources")
DATA_SOURCE = PageKind("Data Source", "data-sources", "data", "data_sources")
ACTION = PageKind("Action", "actions", "action", "actions")
KINDS = (RESOURCE, DATA_SOURCE, ACTION)


class Entry(NamedTuple):
    """One resource, data source or action that gets a page."""

    kind: PageKind
    name: str
    short_name: str
    handler: Any
    family: Family
    other_names: Mapping[str, str]
    """Its name under each other provider name that offers it."""

    @property
    def stem(self) -> str:
        """The path of its page without `.md`, which is also that of its example's folder."""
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
                raise IncompleteManualError(f"{name} is in no family: add its package to the manual.")
            aliases = {
                other.name: alias
                for other in others
                for alias, handler in getattr(other, kind.table).items()
                if handler == reference
            }
            short_name = name.removeprefix(f"{provider.name}_")
            yield Entry(kind, name, short_name, resolve(reference), manual["families"][packages[0]], aliases)


def about(shape: Shape) -> str:
    return inspect.cleandoc(shape.python.__doc__ or "")
