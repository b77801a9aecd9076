"""Converts values, resource identities and diagnostics to protocol messages, and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfplugin.base import codec, secrets
from tfplugin.base.errors import Diagnostic, Key, Path
from tfplugin.base.logs import log
from tfplugin.base.values import Object, normalize_text
from tfplugin.schema.nested import register_sensitive, with_blocks
from tfplugin.schema.shape import Shape
from tfplugin.wire._pb import tfplugin6_pb2 as pb

Diagnostics = Sequence[Diagnostic]


def decode_config(shape: Shape, message: pb.DynamicValue) -> Object:
    return decode(shape, message) or with_blocks(shape, {})


def decode(shape: Shape, message: pb.DynamicValue) -> Object | None:
    if message.json:
        value = codec.from_json(shape.cty, codec.parse_json(message.json))
    else:
        value = codec.from_msgpack(shape.cty, message.msgpack or b"\xc0")
    if value is None:
        return None
    if not isinstance(value, dict):  # unknown as a whole
        value = dict.fromkeys(shape.attributes, value)
    register_sensitive(shape, value)
    return with_blocks(shape, value)


def encode(shape: Shape, value: Object | None, message: pb.DynamicValue) -> None:
    register_sensitive(shape, value)
    message.msgpack = codec.to_msgpack(shape.cty, value)


def encode_identity(handler: Any, identity: Object | None, message: pb.ResourceIdentityData) -> None:
    if identity is not None:
        encode(handler.identity.shape, identity, message.identity_data)


def displayable(text: str) -> str:
    return normalize_text(secrets.mask(text))


def encode_path(path: Path) -> pb.AttributePath:
    message = pb.AttributePath()
    for step in path:
        if isinstance(step, Key):
            message.steps.add(element_key_string=step)
        elif isinstance(step, str):
            message.steps.add(attribute_name=step)
        else:
            message.steps.add(element_key_int=step)
    return message


def encode_diagnostics(found: Diagnostics) -> Iterable[pb.Diagnostic]:
    for each in found:
        detail = f"{each.detail}\n\nCode: {each.code}".lstrip("\n")
        if each.error:  # a program that runs the CLI may show only summaries, and the log
            log.error("%s\n%s", each.summary, detail)
        yield pb.Diagnostic(
            severity=pb.Diagnostic.ERROR if each.error else pb.Diagnostic.WARNING,
            summary=displayable(each.summary),
            detail=displayable(detail),
            attribute=encode_path(each.path) if each.path else None,
        )
