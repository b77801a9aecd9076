"""Works on stored state without calling a service: upgrades and moves it, and derives identity and configuration."""

from typing import Any

from tfplugin.base import codec
from tfplugin.base.errors import ProviderError
from tfplugin.base.values import Object, Value, is_blank
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.resource import Resource
from tfplugin.schema.model import absent, dump, load
from tfplugin.schema.nested import rewrite, to_aliases, with_defaults, without_write_only
from tfplugin.schema.shape import Attribute, Shape


def upgrade(handler: type[Resource[Any, Any]], data: bytes, version: int) -> Object:
    if version > handler.schema_version:
        raise ProviderError(
            f"The state has schema version {version}, and this release reads up to {handler.schema_version}.",
            "Install the release that wrote the state, or a later one.",
            code="state_too_new",
        )
    stored = _parse(data)
    handler.upgrade_state(stored, version)
    return _conform(handler, stored)


def move(handler: type[Resource[Any, Any]], data: bytes, source_type: str, version: int) -> Object:
    if source_type not in handler.moves_from:
        raise ProviderError(
            f"State cannot be moved from {source_type} to this type.",
            f"It can be moved from: {', '.join(handler.moves_from) or 'no other type'}. "
            "Use a `removed` block and an import instead.",
            code="move_unsupported",
        )
    stored = _parse(data)
    handler.move_state(stored, source_type, version)
    return _conform(handler, stored)


def identity_of(handler: type[Resource[Any, Any]], state: Object | None) -> Object | None:
    """Return the resource identity, or None while a required part is missing, as after a create with no response.

    It always comes from the attributes, since an older CLI or release may have dropped the stored identity.
    """
    if state is None or handler.identity is None:
        return None
    found = handler.get_identity(load(handler_shape(handler).python, state))
    identity = {name: found.get(name) or None for name in handler.identity.names}
    return identity if all(identity[name] for name in handler.identity.required) else None


def upgrade_identity(shape: Shape, data: bytes) -> Object:
    """Decode a stored identity. No identity's format has ever changed, and the read that follows replaces it."""
    identity: Object = codec.from_json(shape.cty, _prune(shape, _parse(data)))
    return identity


def as_configuration(handler: type[Resource[Any, Any]], state: Object) -> Object:
    """Return the configuration that a user would write for this state, without values that would be planned anyway."""
    shape = handler_shape(handler)

    def written(attribute: Attribute, value: Value) -> Value:
        field = attribute.field
        if attribute.is_output or field.alias_of or not field.settable:
            return None
        is_implied = value == absent(attribute) if attribute.has_default else attribute.computed and is_blank(value)
        return None if is_implied else value

    handler.generate_config(config := load(shape.python, state))
    return rewrite(shape, dump(config), written)


def _parse(data: bytes) -> dict[str, Any]:
    stored = codec.parse_json(data) if data else None
    if not isinstance(stored, dict):
        raise ProviderError(
            "The stored state is not a JSON object.",
            "If Terraform 0.11 wrote it, apply once with Terraform 0.12 or later and the provider that made it.",
            code="invalid_state",
        )
    return stored


def _conform(handler: type[Resource[Any, Any]], stored: dict[str, Any]) -> Object:
    """Convert stored JSON to the current schema, with defaults for the attributes that it lacks."""
    shape = handler_shape(handler)
    decoded = without_write_only(shape, codec.from_json(shape.cty, _prune(shape, stored)))
    return to_aliases(shape, with_defaults(shape, decoded))


def _prune(shape: Shape, raw: Any) -> Any:
    """Drop the attributes that the schema does not have."""
    if isinstance(raw, dict) and shape.kind == "object":
        return {name: _prune(each.shape, raw.get(name)) for name, each in shape.attributes.items()}
    if isinstance(raw, dict) and shape.kind == "map":
        return {key: _prune(shape.element, item) for key, item in raw.items()}
    if isinstance(raw, list) and shape.kind in ("list", "set"):
        return [_prune(shape.element, item) for item in raw]
    return raw
