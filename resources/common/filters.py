"""What the `config` blocks of queries share."""

import fnmatch
from collections.abc import Mapping

from tfplugin import Model, arg


class NameFilter(Model):
    name: str | None = arg(
        "Only this name, in any letter case. `*` stands for any text, and `?` for one character.", default=None
    )

    def matches_name(self, name: str | None) -> bool:
        pattern = (self.name or "").strip().removeprefix("\ufeff").replace("[", "[[]") or "*"
        return fnmatch.fnmatchcase((name or "").lower(), pattern.lower())


class TagFilter(NameFilter):
    tags: dict[str, str | None] = arg("Only what has all of these tags. A null value stands for any.", default={})

    def matches_tags(self, tags: Mapping[str, str] | None) -> bool:
        return has_all(self.tags, tags or {})


def has_all(wanted: Mapping[str, str | None], held: Mapping[str, str]) -> bool:
    return all(key in held and value in (None, held[key]) for key, value in wanted.items())
