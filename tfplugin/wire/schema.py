"""The schema tree as protocol messages."""

import os
import sys

from tfplugin.base.codec import type_json
from tfplugin.base.mode import Mode
from tfplugin.handlers.kinds import handler_shape
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.schema.shape import Attribute, Shape, shape_of
from tfplugin.wire._pb import tfplugin6_pb2 as pb

PREBUILT = "tfplugin/wire/{name}.schema"
"""Where a build keeps `provider_schema`, which spares the launch that serves it the import of every handler."""


def provider_schema(provider: Provider) -> bytes:
    """The answer to GetProviderSchema, without the capabilities."""
    if hasattr(sys, "_MEIPASS") and not Mode.pulumi:
        with open(os.path.join(sys._MEIPASS, PREBUILT.format(name=provider.name)), "rb") as file:
            return file.read()
    message = pb.GetProviderSchema.Response(provider=schema_message(shape_of(provider.config)))
    for table, schemas in (
        (provider.resources, message.resource_schemas),
        (provider.data_sources, message.data_source_schemas),
    ):
        for name, reference in table.items():
            handler = resolve(reference)
            schemas[name].CopyFrom(schema_message(handler_shape(handler), handler.version))
    return message.SerializeToString(deterministic=True)


def schema_message(shape: Shape, version: int = 0) -> pb.Schema:
    summary = " ".join((shape.python.__doc__ or "").split("\n\n")[0].split())
    return pb.Schema(version=version, block=_block(shape, summary))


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
                block=_block(attribute.nested, attribute.field.doc),
                nesting=nesting(attribute),
                min_items=attribute.min_items,
                max_items=attribute.max_items,
            )
        else:
            message.attributes.append(_attribute(attribute))
    return message


def _attribute(attribute: Attribute) -> pb.Schema.Attribute:
    message = pb.Schema.Attribute(
        name=attribute.name,
        description=attribute.field.doc,
        description_kind=pb.MARKDOWN,
        required=attribute.required,
        optional=not attribute.required and not attribute.is_output,
        computed=attribute.computed,
        sensitive=attribute.field.sensitive or (attribute.field.echo and Mode.pulumi),
        deprecated=bool(attribute.field.deprecated),
    )
    if attribute.nested:
        inner = map(_attribute, attribute.nested.attributes.values())
        message.nested_type.CopyFrom(pb.Schema.Object(attributes=inner, nesting=nesting(attribute)))
    else:
        message.type = type_json(attribute.shape.cty).encode()
    return message
