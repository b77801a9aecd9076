"""The checks that Terraform and OpenTofu apply to a provider's responses. Each yields the paths that break a rule."""

from collections.abc import Iterator

from tfplugin.base import codec
from tfplugin.base.errors import Key, Path
from tfplugin.base.values import UNKNOWN, Dynamic, Object, Unknown, Value, has_unknown, map_unknowns
from tfplugin.schema.shape import Attribute, Shape


def as_sent(shape: Shape, value: Value) -> Value:
    """Return a value as it arrives over the protocol, where each set is reordered and has no repeats."""
    return _ordered(shape, codec.from_msgpack(shape.cty, codec.to_msgpack(shape.cty, _exact(value))))


def invalid_plan(
    shape: Shape, prior: Object | None, config: Object, planned: Object, path: Path = ()
) -> Iterator[Path]:
    """Check for "invalid plan": a planned value must be the configured or the stored one, unless it is unset."""
    for name, attribute in shape.attributes.items():
        yield from _invalid(attribute, (prior or {}).get(name), config[name], planned[name], (*path, name))


def inconsistencies(shape: Shape, planned: Value, actual: Value, path: Path = ()) -> Iterator[Path]:
    """Check for an "inconsistent" result or final plan: a value that a plan knew must not change."""
    if isinstance(planned, Unknown):
        return
    if shape.kind == "dynamic" or not (isinstance(planned, list | dict) and isinstance(actual, list | dict)):
        if planned != actual and not has_unknown(planned):
            yield path
    elif shape.kind == "set":
        fit = [[not any(inconsistencies(shape.element, a, b)) for b in actual] for a in planned]
        grown = len(actual) > len(planned) and not any(isinstance(each, Unknown) for each in planned)
        if grown or not all(map(any, fit)) or not all(map(any, zip(*fit, strict=True))):
            yield path
    elif _steps(planned) != _steps(actual):
        yield path
    else:
        for step in _steps(planned):
            inner = shape.attributes[step].shape if shape.kind == "object" else shape.element
            yield from inconsistencies(
                inner, planned[step], actual[step], (*path, Key(step) if shape.kind == "map" else step)
            )


def _invalid(attribute: Attribute, prior: Value, config: Value, planned: Value, path: Path) -> Iterator[Path]:
    shape, nested = attribute.shape, attribute.nested
    config = None if attribute.field.write_only else config
    if planned == map_unknowns(config, UNKNOWN) or (config is None and attribute.computed):
        return
    if not attribute.is_block and planned == prior and None not in (prior, config):
        return
    if not nested or not isinstance(config, list | dict) or not isinstance(planned, list | dict):
        yield path
    elif shape.kind == "object":
        yield from invalid_plan(nested, prior, config, planned, path)  # type: ignore[arg-type]
    elif shape.kind == "set":  # its elements cannot be paired
        if len(planned) != len(config) and not has_unknown(config):
            yield path
    elif _steps(config) != _steps(planned):
        yield path
    else:
        for step in _steps(config):
            before = prior[step] if prior and step in _steps(prior) else None
            if isinstance(config[step], dict):
                yield from invalid_plan(nested, before, config[step], planned[step], (*path, step))


def _steps(value: Value) -> list[Value]:
    return sorted(value) if isinstance(value, dict) else list(range(len(value)))


def _exact(value: Value) -> Value:
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, Dynamic):
        return [_exact(item) for item in value]
    return codec.number(repr(value)) if isinstance(value, float) else value


def _ordered(shape: Shape, value: Value) -> Value:
    if shape.kind == "dynamic" or not isinstance(value, list | dict):
        return value
    if isinstance(value, dict):
        inner = {key: shape.attributes[key].shape if shape.kind == "object" else shape.element for key in value}
        return {key: _ordered(inner[key], item) for key, item in value.items()}
    items = [_ordered(shape.element, item) for item in value]
    if shape.kind == "set":
        return sorted((it for i, it in enumerate(items) if has_unknown(it) or it not in items[:i]), key=repr)
    return items
