"""Encodes a provider's schemas as protocol messages."""

import os
import sys

from tfplugin.base.codec import type_json
from tfplugin.base.mode import Mode
from tfplugin.handlers.action import action_shape
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.schema.shape import Attribute, Shape, shape_of
from tfplugin.wire._pb import tfplugin6_pb2 as pb

PREBUILT = "tfplugin/wire/{name}.{part}"
"""Where the binary keeps the encoded schemas, so that GetProviderSchema need not import every handler."""


def prebuilt(provider: Provider) -> dict[str, bytes]:
    """Return the files that the build puts at `PREBUILT`."""
    parts = {"schema": provider_schema(provider), "identities": identity_schemas(provider)}
    return {PREBUILT.format(name=provider.name, part=part): data for part, data in parts.items()}


def provider_schema(provider: Provider) -> bytes:
    """Return the encoded response to GetProviderSchema, without the capabilities."""
    if hasattr(sys, "_MEIPASS") and not Mode.pulumi:
        return _built(provider, "schema")
    message = pb.GetProviderSchema.Response(provider=schema_message(shape_of(provider.config)))
    for table, schemas in (
        (provider.resources, message.resource_schemas),
        (provider.data_sources, message.data_source_schemas),
    ):
        for name, reference in table.items():
            handler = resolve(reference)
            schemas[name].CopyFrom(schema_message(handler_shape(handler), handler.schema_version))
    for name, reference in provider.resources.items():
        if filters := resolve(reference).list_config:
            message.list_resource_schemas[name].CopyFrom(_input_schema(shape_of(filters)))
    for name, reference in provider.actions.items():
        message.action_schemas[name].schema.CopyFrom(_input_schema(action_shape(resolve(reference))))
    return message.SerializeToString(deterministic=True)


def identity_schemas(provider: Provider) -> bytes:
    """Return the encoded response to GetResourceIdentitySchemas."""
    if hasattr(sys, "_MEIPASS"):
        return _built(provider, "identities")
    message = pb.GetResourceIdentitySchemas.Response()
    for type_name, reference in provider.resources.items():
        identity = resolve(reference).identity
        for name in identity.names if identity else ():
            required = name in identity.required
            message.identity_schemas[type_name].identity_attributes.add(
                name=name, type=b'"string"', required_for_import=required, optional_for_import=not required
            )
    return message.SerializeToString(deterministic=True)


def schema_message(shape: Shape, version: int = 0) -> pb.Schema:
    summary = " ".join((shape.python.__doc__ or "").split("\n\n")[0].split())
    return pb.Schema(version=version, block=_block(shape, summary))


def _built(provider: Provider, part: str) -> bytes:
    with open(os.path.join(vars(sys)["_MEIPASS"], PREBUILT.format(name=provider.name, part=part)), "rb") as file:
        return file.read()


def _input_schema(shape: Shape) -> pb.Schema:
    """Return the schema of a query or an action. Their configuration is never planned, so nothing is computed."""
    message = schema_message(shape)
    parts: list[pb.Schema.Block | pb.Schema.Object] = [message.block]
    for part in parts:
        parts += [each.block for each in getattr(part, "block_types", ())]
        for attribute in part.attributes:
            attribute.computed = False
            parts += [attribute.nested_type] if attribute.HasField("nested_type") else []
    return message


def nesting(attribute: Attribute) -> str:
    if attribute.shape.kind == "object":
        return "GROUP" if attribute.is_group else "SINGLE"
    return attribute.shape.kind.upper()


def _block(shape: Shape, description: str) -> pb.Schema.Block:
    message = pb.Schema.Block(description=description, description_kind=pb.MARKDOWN)
    for attribute in shape.attributes.values():
        if attribute.is_block and attribute.nested:
            message.block_types.add(
                type_name=attribute.name,
                block=_block(attribute.nested, _description(attribute)),
                nesting=nesting(attribute),
                min_items=attribute.min_items,
                max_items=attribute.max_items,
            )
        else:
            message.attributes.append(_attribute(attribute))
    return message


def _description(attribute: Attribute) -> str:
    return f"{attribute.field.description} {attribute.field.replace_sentence}".strip()


def _attribute(attribute: Attribute) -> pb.Schema.Attribute:
    message = pb.Schema.Attribute(
        name=attribute.name,
        description=_description(attribute),
        description_kind=pb.MARKDOWN,
        required=attribute.required,
        optional=not attribute.required and not attribute.is_output,
        computed=attribute.computed,
        sensitive=attribute.field.sensitive or (attribute.field.may_hold_secrets and Mode.pulumi),
        write_only=attribute.field.write_only,
    )
    if attribute.nested:
        inner = map(_attribute, attribute.nested.attributes.values())
        message.nested_type.CopyFrom(pb.Schema.Object(attributes=inner, nesting=nesting(attribute)))
    else:
        message.type = type_json(attribute.shape.cty).encode()
    return message
