"""Ready-made validators: for an attribute's `validator=`, and to call from a `@config_validator` method."""

import re
from collections.abc import Callable, Iterable, Sized
from typing import Any

from tfplugin.base.errors import ProviderError
from tfplugin.base.values import is_blank
from tfplugin.schema.model import Model


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the closest choice, or "" if none is close."""
    import difflib

    spelled = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:100], spelled, 1)
    return f'Did you mean "{spelled[close[0]]}"?' if close else ""


def matches(pattern: str, form: str) -> Callable[[str], None]:
    """Require the whole value to match a pattern. `form` describes it to the user: "up to 64 letters and digits"."""

    def check(value: str) -> None:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ProviderError(f"{value[:80]!r} has the wrong form.", f"Use {form}.", code="invalid_format")

    return check


def between(low: float, high: float | None = None) -> Callable[[float], None]:
    def check(value: float) -> None:
        if value < low or (high is not None and value > high):
            allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
            raise ProviderError(f"{value} is out of range.", f"Use a number {allowed}.", code="out_of_range")

    return check


def length(low: int, high: int | None = None) -> Callable[[Sized], None]:
    def check(value: Sized) -> None:
        if len(value) < low or (high is not None and len(value) > high):
            unit = "characters" if isinstance(value, str) else "elements"
            allowed = f"at least {low}" if high is None else f"{low} to {high}"
            raise ProviderError(f"It has {len(value)} {unit}.", f"Give {allowed}.", code="invalid_length")

    return check


def each(check: Callable[[Any], object]) -> Callable[[Iterable[Any]], None]:
    """Apply a validator to each element of a list or set, or to each key of a map."""

    def check_all(values: Iterable[Any]) -> None:
        for value in values:
            check(value)

    return check_all


def distinct(values: Iterable[Any], what: str) -> None:
    seen = set()
    for value in values:
        if value in seen:
            summary = f"The {what} {str(value)[:80]!r} appears twice."
            raise ProviderError(summary, "Remove or change one of them.", code="duplicate_value")
        seen.add(value)


def at_most_one(model: Model, *names: str) -> None:
    given = [name for name in names if not is_blank(getattr(model, name))]
    if len(given) > 1:
        summary = f"It cannot be set together with {given[0]}."
        raise ProviderError(summary, "Remove one of them.", code="conflicting_arguments", at=given[1])


def both_or_neither(model: Model, one: str, other: str) -> None:
    missing = [name for name in (one, other) if is_blank(getattr(model, name))]
    if len(missing) == 1:
        hint = f"Set both {one} and {other}, or neither."
        raise ProviderError("It is missing.", hint, code="missing_argument", at=missing[0])


def exactly_one(model: Model, *names: str) -> None:
    at_most_one(model, *names)
    if all(is_blank(getattr(model, name)) for name in names):
        raise ProviderError(f"None of {', '.join(names)} is set.", "Set one of them.", code="missing_argument")
