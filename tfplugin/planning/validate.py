"""Validates a configuration against its model, without calling any service."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from tfplugin.base.errors import Diagnostic, Path, ProviderError, UnknownValueError, show_path
from tfplugin.base.values import UNKNOWN, Object, Unknown, Value, has_unknown
from tfplugin.planning.compare import same
from tfplugin.planning.write_only import check_one_form
from tfplugin.schema.model import from_wire, is_whole, load
from tfplugin.schema.nested import from_aliases, members, rewrite, with_defaults
from tfplugin.schema.shape import Attribute, Shape
from tfplugin.schema.validators import suggest


def validate(shape: Shape, config: Object, path: Path = ()) -> list[Diagnostic]:
    """Run each attribute's validators. If those pass, run the config validators, with the defaults filled in."""
    found: list[Diagnostic] = []
    for name, attribute in shape.attributes.items():
        found += _field(attribute, config[name], (*path, name))
    for alias in shape.aliases:
        found += _run(functools.partial(_check_alias, shape, config, alias), (*path, alias))
    for name, write_only in shape.write_only_pairs.items():
        found += _run(functools.partial(check_one_form, config, name, write_only), (*path, write_only))
    if not any(each.error for each in found):
        for method in _config_validators(shape.python):
            found += _run(functools.partial(method, _for_config_validators(shape, config)), path)
    return found


def refuse_write_only(shape: Shape, config: Object, *, planning: bool) -> list[Diagnostic]:
    """Refuse write-only arguments, for a CLI that would store them. Before the plan, an unknown may still be null.

    The errors have no path, since the CLI would print the argument's line, which may contain the secret.
    """
    cause = "is write-only, which needs Terraform 1.11 or OpenTofu 1.11, or later."
    given = (name for name in shape.write_only if config[name] is not None)
    refused = (name for name in given if planning or not has_unknown(config[name]))
    return [
        Diagnostic("write_only_unsupported", f"{name} {cause}", "Upgrade the CLI, or remove the argument.")
        for name in refused
    ]


def _for_config_validators(shape: Shape, config: Object) -> Any:
    hidden = rewrite(
        shape, from_aliases(shape, config), lambda attribute, value: UNKNOWN if attribute.is_output else value
    )
    return load(shape.python, with_defaults(shape, hidden))


@functools.cache
def _config_validators(model: type) -> list[Callable[[Any], None]]:
    found = {name: value for base in reversed(model.__mro__) for name, value in vars(base).items()}
    return [value for value in found.values() if getattr(value, "is_config_validator", False)]


def _field(attribute: Attribute, value: Value, path: Path) -> list[Diagnostic]:
    field, shape = attribute.field, attribute.shape
    if value is None and attribute.required:
        return [_error(ProviderError("It is required, but null.", "Give it a value.", code="missing_argument"), path)]
    if value is not None and not field.settable:
        return [_unsettable(path)]
    if value is None or isinstance(value, Unknown):
        return []
    found = list(_run(lambda: _check_type(shape, value), path))
    if attribute.is_block and not (shape.kind == "set" and has_unknown(value)):  # unknown members may merge
        found += _run(lambda: _check_count(attribute, len(value)), path)
    if attribute.nested and shape.kind == "set":
        found += _run(lambda: _check_members(attribute, value), path)
    if attribute.nested:
        for step, item in members(shape, value):
            inner = validate(attribute.nested, item, path + step)
            # No path leads into a set: point at the set, and let the summary name the field.
            found += [each._replace(path=path) for each in inner] if shape.kind == "set" else inner
    if (check := field.validator) and not found and (shape.python or value):
        found += _run(lambda: check(from_wire(shape, value)), path)
    return found


def _unsettable(path: Path) -> Diagnostic:
    """Warn that an output is set, as generated configurations do. Setting `id` is an error: objects are found by it."""
    if path == ("id",):
        return _error(ProviderError("The provider sets it.", "Remove it.", code="read_only_attribute"), path)
    hint = "Remove it. While it is set, a change that shows only in it is not planned."
    return Diagnostic(
        "read_only_attribute", f"{show_path(path)} is ignored: the provider sets it.", hint, path, error=False
    )


def _check_alias(shape: Shape, config: Object, alias: str) -> None:
    name = shape.aliases[alias]
    both = [config[name], config[alias]]
    if None not in both and not has_unknown(both) and not same(shape.attributes[name], *both):
        summary = f"It is the older name of {name}, which has another value."
        raise ProviderError(summary, "Remove it.", code="conflicting_arguments")


def _check_members(attribute: Attribute, value: Value) -> None:
    """Refuse set elements that differ only by defaults. The CLI would merge them in the plan, and then miss one."""
    nested = attribute.shape.element
    filled = [with_defaults(nested, item) for _, item in members(attribute.shape, value) if not has_unknown(item)]
    if any(item in filled[:index] for index, item in enumerate(filled)):
        summary = "Two of them are the same once their defaults are filled in."
        raise ProviderError(summary, "Remove one.", code="duplicate_value")


def _check_count(attribute: Attribute, count: int) -> None:
    if count < attribute.min_items:
        raise ProviderError("Too few blocks.", f"Give at least {attribute.min_items}.", code="too_few_blocks")
    if 0 < attribute.max_items < count:
        raise ProviderError("Too many blocks.", f"Give at most {attribute.max_items}.", code="too_many_blocks")


def _check_type(shape: Shape, value: Value) -> None:
    """Check what the annotation requires beyond Terraform's type: enum values, whole numbers and non-null elements."""
    if value is None or isinstance(value, Unknown):
        return
    if shape.choices and from_wire(shape, value) not in shape.choices:
        hint = f"Use one of: {', '.join(shape.choices)}. {suggest(value, shape.choices)}"
        raise ProviderError(f"{value[:80]!r} is not allowed.", hint.strip(), code="invalid_choice")
    if shape.python is int and not is_whole(value):
        raise ProviderError(f"{value} is not a whole number.", "Round it.", code="not_an_integer")
    if shape.kind in ("list", "set", "map"):
        for item in value.values() if shape.kind == "map" else value:
            if item is None and not shape.null_elements:
                raise ProviderError("An element is null.", "Remove it, or give it a value.", code="null_element")
            _check_type(shape.element, item)


def _run(check: Callable[[], object], path: Path) -> Iterator[Diagnostic]:
    try:
        check()
    except UnknownValueError:
        pass  # the CLI validates again once the value is known
    except ProviderError as error:
        yield _error(error, path)


def _error(error: ProviderError, path: Path) -> Diagnostic:
    path += error.path
    return Diagnostic(error.code, f"Invalid {show_path(path) or 'configuration'}: {error.summary}", error.detail, path)
