"""Opening stored state: ours, another provider's that we stand in for, or a moved resource's."""

from typing import Any

from tfplugin.base import codec
from tfplugin.base.errors import Problem
from tfplugin.base.values import Object, Value
from tfplugin.handlers.kinds import Resource, handler_shape
from tfplugin.schema.nested import rewrite, to_aliases, with_defaults
from tfplugin.schema.shape import Attribute, Shape


def upgrade(handler: type[Resource[Any, Any]], data: bytes, version: int) -> Object:
    if version > handler.version:
        raise Problem(
            f"The state has format {version}; this release reads up to {handler.version}.",
            "Install the release that wrote the state, or a later one.",
        )
    stored = _parse(data)
    handler.upgrade(stored, version)
    return _conform(handler, stored)


def move(handler: type[Resource[Any, Any]], data: bytes, source_type: str, version: int) -> Object:
    if source_type not in handler.moves_from:
        raise Problem(
            f"State cannot move here from {source_type}.",
            f"It can move from: {', '.join(handler.moves_from) or 'no other type'}. "
            "Use a `removed` block and an import instead.",
        )
    stored = _parse(data)
    handler.move(stored, source_type, version)
    return _conform(handler, stored)


def as_configuration(shape: Shape, state: Object) -> Object:
    """What a user would write for an imported object."""

    def written(attribute: Attribute, value: Value) -> Value:
        field = attribute.field
        return None if attribute.is_output or field.alias_of or field.deprecated or not field.settable else value

    return rewrite(shape, state, written) | ({"id": None} if getattr(shape.attributes.get("id"), "computed", 0) else {})


def _parse(data: bytes) -> dict[str, Any]:
    stored = codec.parse_json(data) if data else None
    if not isinstance(stored, dict):
        raise Problem(
            "The stored state is not a JSON object.",
            "If Terraform 0.11 wrote it, apply once with Terraform 0.12 or later and the provider that made it.",
        )
    return stored


def _conform(handler: type[Resource[Any, Any]], stored: dict[str, Any]) -> Object:
    shape = handler_shape(handler)
    return to_aliases(shape, with_defaults(shape, codec.from_json(shape.cty, _prune(shape, stored))))


def _prune(shape: Shape, raw: Any) -> Any:
    """Drop the attributes that the schema does not have."""
    if isinstance(raw, dict) and shape.kind == "object":
        return {name: _prune(each.shape, raw.get(name)) for name, each in shape.attributes.items()}
    if isinstance(raw, dict) and shape.kind == "map":
        return {key: _prune(shape.element, item) for key, item in raw.items()}
    if isinstance(raw, list) and shape.kind in ("list", "set"):
        return [_prune(shape.element, item) for item in raw]
    return raw
