"""Implements `arg(write_only_for="token")`: a write-only argument that users may set in place of a stored secret.

The convention is `token`, `token_wo` and `token_wo_version`. The framework refuses both forms together, points
diagnostics about `token` at the form that the user set, and never replaces an object just because `token` or the
version gets its first value. A blank value counts as unset.
"""

from collections.abc import Iterable

from tfplugin.base.errors import Diagnostic, ProviderError
from tfplugin.base.values import Object, Unknown, Value
from tfplugin.schema.model import Model, dump
from tfplugin.schema.shape import Shape, shape_of


def uses_write_only(config: Model, name: str) -> bool:
    """Return whether the configuration sets the write-only form of the argument `name`. An unknown value counts."""
    return _is_given(dump(config)[shape_of(type(config)).write_only_pairs[name]])


def fill_write_only(model: Model, config: Model) -> None:
    """Copy each known write-only value into its ordinary argument. Pass a clone: `model` must never be stored.

    Surrounding whitespace and a byte-order mark are dropped, since these secrets are often read from a file.
    """
    values = dump(config)
    for name, write_only in shape_of(type(config)).write_only_pairs.items():
        if text := _trimmed(values[write_only]):
            setattr(model, name, text)


def check_one_form(config: Object, name: str, write_only: str) -> None:
    """Refuse a configuration that sets both the stored and the write-only form."""
    if _trimmed(config[name]) and _trimmed(config[write_only]):
        hint = f"Remove {name}, which is stored in the state."
        raise ProviderError(f"Both {name} and {write_only} are set.", hint, code="conflicting_arguments")


def unset_pair_arguments(shape: Shape, prior: Object) -> list[str]:
    """Return the names of the stored forms and versions that are null in the state. Setting one replaces nothing."""
    pairs = ((name, f"{write_only}_version") for name, write_only in shape.write_only_pairs.items())
    return [name for pair in pairs for name in pair if prior[name] is None]


def point_at_given_form(shape: Shape, config: Object, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Point each diagnostic about a stored form at the write-only form, if that is the one that the user set."""
    given: dict[object, tuple[str]] = {
        (name,): (write_only,) for name, write_only in shape.write_only_pairs.items() if _is_given(config[write_only])
    }
    return [each._replace(path=given.get(each.path, each.path)) for each in diagnostics]


def _is_given(value: Value) -> bool:
    return isinstance(value, Unknown) or bool(_trimmed(value))


def _trimmed(value: Value) -> str:
    return value.strip().removeprefix("\ufeff").strip() if isinstance(value, str) else ""
