"""Encodes and decodes Terraform's (cty) values: msgpack in the protocol, and JSON in stored state."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgpack

from tfplugin.base.errors import ProviderError
from tfplugin.base.values import UNKNOWN, CtyType, Dynamic, Unknown, Value, normalize_text

MAX_EXPONENT = 4000
_INT64 = range(-(2**63), 2**63)
_REFINED = 12
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)

_Walk = Callable[[CtyType, Any], Any]


def from_msgpack(cty: CtyType, data: bytes) -> Value:
    try:
        return _decode_msgpack(cty, msgpack.unpackb(data, ext_hook=_unknown))
    except _MALFORMED as error:
        raise _malformed(error) from error


def to_msgpack(cty: CtyType, value: Value) -> bytes:
    packed: bytes = msgpack.packb(_encode_msgpack(cty, value))
    return packed


def parse_json(data: bytes) -> Any:
    """Parse JSON with exact numbers, for stored state whose type is not known yet."""
    try:
        return json.loads(data, parse_float=Decimal)
    except _MALFORMED as error:
        raise _malformed(error) from error


def from_json(cty: CtyType, parsed: Any) -> Value:
    """Convert the result of `parse_json` to a value of this type."""
    try:
        return _decode_json(cty, parsed)
    except _MALFORMED as error:
        raise _malformed(error) from error


def to_json(cty: CtyType, value: Value) -> str:
    if isinstance(value, Unknown):
        raise ProviderError("An unknown value has no JSON form.", code="malformed_value")
    if value is None or cty in ("string", "bool"):
        return json.dumps(value, ensure_ascii=False)
    if cty == "number":
        return _digits(Decimal(value))
    if cty == "dynamic":
        return f'{{"value":{to_json(value.type, value.value)},"type":{type_json(value.type)}}}'
    parts = _collection(cty, value, to_json)
    if isinstance(parts, list):
        return f"[{','.join(parts)}]"
    return "{" + ",".join(f"{to_json('string', key)}:{part}" for key, part in parts.items()) + "}"


def type_json(cty: CtyType) -> str:
    return json.dumps(cty, separators=(",", ":"), sort_keys=True, ensure_ascii=False)


def number(raw: float | str | Decimal) -> int | Decimal:
    """Return the exact number: an int if it is whole and fits in 64 bits, or else a Decimal."""
    if type(raw) is int and raw in _INT64:
        return raw
    if isinstance(raw, bool) or not isinstance(raw, int | float | str | Decimal):
        raise TypeError(f"expected a number, found {type(raw).__name__}")
    exact = Decimal(raw)
    if exact.is_nan() or abs(exact.adjusted()) > MAX_EXPONENT:
        raise ValueError(f"expected a number between 1e-{MAX_EXPONENT} and 1e{MAX_EXPONENT} in size")
    if _INT64.start <= exact < _INT64.stop and exact == int(exact):
        return int(exact)
    return exact


def _malformed(error: Exception) -> ProviderError:
    summary = f"A value does not fit the schema: {str(error) or type(error).__name__}."
    return ProviderError(summary, code="malformed_value")


def _unknown(code: int, data: bytes) -> Unknown:
    if code != _REFINED:
        return UNKNOWN
    return Unknown(dict(msgpack.unpackb(data, strict_map_key=False)))


def _expect(kind: type, raw: Any) -> Any:
    if not isinstance(raw, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(raw).__name__}")
    return raw


def _text(raw: Any) -> str:
    return raw if type(raw) is str and raw.isascii() else normalize_text(_expect(str, raw))


def _digits(exact: Decimal) -> str:
    text = format(exact, "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _collection(cty: CtyType, raw: Any, walk: _Walk) -> Any:
    kind, inner = cty[0], cty[1]
    if kind in ("list", "set"):
        return [walk(inner, item) for item in _expect(list, raw)]
    if kind == "tuple":
        return [walk(each, item) for each, item in zip(inner, _expect(list, raw), strict=True)]
    if kind == "map":
        items = {_text(key): walk(inner, item) for key, item in _expect(dict, raw).items()}
        return dict(sorted(items.items()))
    if kind != "object":
        raise ValueError(f"there is no type {kind!r}")
    types = _expect(dict, inner)
    if extra := _expect(dict, raw).keys() - types.keys():
        raise ValueError(f"there is no attribute {min(extra)!r}")
    return {name: walk(types[name], raw.get(name)) for name in sorted(types)}


def _decode(cty: CtyType, raw: Any, walk: _Walk) -> Value:
    if cty == "string":
        return _text(raw)
    if cty == "number":
        return number(raw)
    if cty == "bool":
        return _expect(bool, raw)
    return _collection(cty, raw, walk)


def _decode_msgpack(cty: CtyType, raw: Any) -> Value:
    if raw is None or (cty == "string" and type(raw) is str and raw.isascii()) or isinstance(raw, Unknown):
        return raw
    if cty != "dynamic":
        return _decode(cty, raw, _decode_msgpack)
    encoded_type, inner = _expect(list, raw)
    actual = json.loads(encoded_type)
    return Dynamic(actual, _decode_msgpack(actual, inner))


def _decode_json(cty: CtyType, raw: Any) -> Value:
    if raw is None:
        return None
    if cty != "dynamic":
        return _decode(cty, raw, _decode_json)
    return Dynamic(raw["type"], _decode_json(raw["type"], raw["value"]))


def _encode_msgpack(cty: CtyType, value: Value) -> Any:
    if value is None or (cty == "string" and type(value) is str and value.isascii()):
        return value
    if isinstance(value, Unknown):
        if value.refinements:
            return msgpack.ExtType(_REFINED, msgpack.packb(value.refinements))
        return msgpack.ExtType(0, b"\0")
    if cty == "dynamic":
        return [type_json(value.type).encode(), _encode_msgpack(value.type, value.value)]
    encoded = _decode(cty, value, _encode_msgpack)
    if not isinstance(encoded, Decimal):
        return encoded
    if encoded.is_infinite() or (encoded != int(encoded) and Decimal(float(encoded)) == encoded):
        return float(encoded)
    return _digits(encoded)
