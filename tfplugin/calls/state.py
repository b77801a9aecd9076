"""Stored state: opening ours, another provider's or a moved resource's, and what is derived from it."""

from typing import Any

from tfplugin.base import codec
from tfplugin.base.errors import ProviderError
from tfplugin.base.values import Object, Value, is_blank
from tfplugin.handlers.kinds import Resource, handler_shape
from tfplugin.schema.model import absent, dump, load
from tfplugin.schema.nested import rewrite, to_aliases, with_defaults, without_write_only
from tfplugin.schema.shape import Attribute, Shape


def upgrade(handler: type[Resource[Any, Any]], data: bytes, version: int) -> Object:
    if version > handler.schema_version:
        raise ProviderError(
            f"The state has format {version}; this release reads up to {handler.schema_version}.",
            "Install the release that wrote the state, or a later one.",
        )
    stored = _parse(data)
    handler.upgrade_state(stored, version)
    return _conform(handler, stored)


def move(handler: type[Resource[Any, Any]], data: bytes, source_type: str, version: int) -> Object:
    if source_type not in handler.moves_from:
        raise ProviderError(
            f"State cannot move here from {source_type}.",
            f"It can move from: {', '.join(handler.moves_from) or 'no other type'}. "
            "Use a `removed` block and an import instead.",
        )
    stored = _parse(data)
    handler.move_state(stored, source_type, version)
    return _conform(handler, stored)


def identity_of(handler: type[Resource[Any, Any]], state: Object | None) -> Object | None:
    """Never the one that the host has stored, which an older CLI or release may have dropped.

    None while a required part is missing, as after a create that got no answer.
    """
    if state is None or handler.identity is None:
        return None
    found = handler.get_identity(load(handler_shape(handler).python, state))
    identity = {name: found.get(name) or None for name in handler.identity.names}
    return identity if all(identity[name] for name in handler.identity.required) else None


def upgrade_identity(shape: Shape, data: bytes) -> Object:
    """No format has changed, and the read that follows replaces it."""
    opened: Object = codec.from_json(shape.cty, _prune(shape, _parse(data)))
    return opened


def as_configuration(handler: type[Resource[Any, Any]], state: Object) -> Object:
    """What a user would write for an imported object. Left out is only what then plans the same value."""
    shape = handler_shape(handler)

    def written(attribute: Attribute, value: Value) -> Value:
        field = attribute.field
        if attribute.is_output or field.alias_of or not field.settable:
            return None
        unsaid = value == absent(attribute) if attribute.has_default else attribute.computed and is_blank(value)
        return None if unsaid else value

    handler.generate_config(config := load(shape.python, state))
    return rewrite(shape, dump(config), written)


def _parse(data: bytes) -> dict[str, Any]:
    stored = codec.parse_json(data) if data else None
    if not isinstance(stored, dict):
        raise ProviderError(
            "The stored state is not a JSON object.",
            "If Terraform 0.11 wrote it, apply once with Terraform 0.12 or later and the provider that made it.",
        )
    return stored


def _conform(handler: type[Resource[Any, Any]], stored: dict[str, Any]) -> Object:
    shape = handler_shape(handler)
    opened = without_write_only(shape, codec.from_json(shape.cty, _prune(shape, stored)))
    return to_aliases(shape, with_defaults(shape, opened))


def _prune(shape: Shape, raw: Any) -> Any:
    """Drop the attributes that the schema does not have."""
    if isinstance(raw, dict) and shape.kind == "object":
        return {name: _prune(each.shape, raw.get(name)) for name, each in shape.attributes.items()}
    if isinstance(raw, dict) and shape.kind == "map":
        return {key: _prune(shape.element, item) for key, item in raw.items()}
    if isinstance(raw, list) and shape.kind in ("list", "set"):
        return [_prune(shape.element, item) for item in raw]
    return raw
