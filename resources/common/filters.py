"""Filters by name and by tags, for the `config` block of a query."""

import fnmatch
from collections.abc import Mapping

from tfplugin import Model, arg


class NameFilter(Model):
    name: str | None = arg(
        "List only this name, in any letter case. `*` matches any text, and `?` one character.", default=None
    )

    def matches_name(self, name: str | None) -> bool:
        pattern = (self.name or "").strip().removeprefix("\ufeff").replace("[", "[[]") or "*"
        return fnmatch.fnmatchcase((name or "").lower(), pattern.lower())


class TagFilter(NameFilter):
    tags: dict[str, str | None] = arg("List only objects with all of these tags. Null matches any value.", default={})

    def matches_tags(self, tags: Mapping[str, str] | None) -> bool:
        return has_all(self.tags, tags or {})


def has_all(wanted: Mapping[str, str | None], tags: Mapping[str, str]) -> bool:
    return all(key in tags and value in (None, tags[key]) for key, value in wanted.items())
