"""Terraform's (cty) values as plain Python, called wire values: None, str, bool, int, Decimal, list, dict and Unknown.

A value does not carry its type, unless it is Dynamic. Lists, sets and tuples are all lists; maps and objects are dicts.
A type is written in its JSON form, such as "string" or ["list", "number"].
"""

import unicodedata
from typing import Any, NamedTuple

Value = Any
Object = dict[str, Value]
CtyType = str | list[Any]


class Unknown:
    """A value that is not known until the apply."""

    __slots__ = ("refinements",)

    def __init__(self, refinements: dict[int, Any] | None = None) -> None:
        self.refinements = refinements or {}

    def __repr__(self) -> str:
        return "(known after apply)"


UNKNOWN = Unknown()
UNSET = Unknown()
"""A computed value that the user left unset. The CLI sees it as unknown, and a handler reads it as None."""


class Dynamic(NamedTuple):
    """The value of a `dynamic` attribute, with the type that the user gave it."""

    type: CtyType
    value: Value


def has_unknown(value: Value) -> bool:
    if value is None or type(value) is str:  # most values
        return False
    if isinstance(value, dict):
        return any(map(has_unknown, value.values()))
    if isinstance(value, list):
        return any(map(has_unknown, value))
    if isinstance(value, Dynamic):
        return has_unknown(value.value)
    return isinstance(value, Unknown)


def without_unknowns(value: Value) -> Value:
    """Return the value with null in place of each unknown."""
    return map_unknowns(value, None)


def is_blank(value: Value) -> bool:
    """Return whether a value is null, or an empty string or collection. Zero and false are not blank."""
    return value is None or (isinstance(value, str | list | set | dict) and not value)


def normalize_text(text: str) -> str:
    """Return text in NFC, as the CLI stores it, and replace any lone surrogate that a truncated message ends in."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def map_unknowns(value: Value, instead: Value) -> Value:
    if value is None or type(value) is str:
        return value
    if isinstance(value, dict):
        return {key: map_unknowns(item, instead) for key, item in value.items()}
    if isinstance(value, list):
        return [map_unknowns(item, instead) for item in value]
    if isinstance(value, Dynamic):
        return Dynamic(value.type, map_unknowns(value.value, instead))
    return instead if isinstance(value, Unknown) else value
