"""cty_vectors.json holds bytes that Terraform 1.15.5 and OpenTofu 1.11.5 sent, and their meaning."""

import contextlib
import json
import unicodedata
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfplugin import ProviderError, seconds
from tfplugin.base import codec
from tfplugin.base.values import UNKNOWN, Dynamic, Unknown, has_unknown

VECTORS = json.loads(Path(__file__).with_name("cty_vectors.json").read_text())
REFINEMENTS = {1: "is_null", 2: "prefix", 3: "min", 4: "max", 5: "min_length", 6: "max_length"}


def describe(cty, value):
    """A value in the vectors' notation."""
    if isinstance(value, Unknown):
        bound = lambda v: {"number": str(v[0]), "inclusive": v[1]} if isinstance(v, list) else v  # noqa: E731
        return {"unknown": {REFINEMENTS[key]: bound(each) for key, each in value.refinements.items()}}
    if value is None or cty in ("string", "bool"):
        return value
    if cty == "number":
        return {"number": format(Decimal(value), "f")}
    if cty == "dynamic":
        return {"dynamic": {"type": value.type, "value": describe(*value)}}
    kind, inner = cty
    if kind in ("map", "object"):
        return {kind: {key: describe(inner if kind == "map" else inner[key], v) for key, v in value.items()}}
    return {kind: [describe(inner[i] if kind == "tuple" else inner, each) for i, each in enumerate(value)]}


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_vector(vector):
    cty, packed = vector["type"], bytes.fromhex(vector["msgpack_hex"])
    value = codec.from_msgpack(cty, packed)
    assert describe(cty, value) == vector["expected"]
    if vector["canonical"]:
        assert codec.to_msgpack(cty, value) == packed
    if text := vector.get("state_json"):
        assert codec.from_json(cty, codec.parse_json(text.encode())) == value
        assert codec.parse_json(codec.to_json(cty, value).encode()) == codec.parse_json(text.encode())


TEXT = st.text(max_size=8).map(lambda text: unicodedata.normalize("NFC", text))
TYPES = st.recursive(
    st.sampled_from(["string", "number", "bool", "dynamic"]),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["list", "set", "map"]), inner).map(list),
        st.lists(inner, max_size=3).map(lambda types: ["tuple", types]),
        st.dictionaries(TEXT, inner, max_size=3).map(lambda types: ["object", types]),
    ),
    max_leaves=5,
)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.decimals(-(10**40), 10**40, places=35)


def values(cty):
    if cty == "dynamic":
        known = st.sampled_from(["string", ["list", "number"]]).flatmap(
            lambda actual: values(actual).map(lambda value: Dynamic(actual, value))
        )
    elif isinstance(cty, str):
        known = {"string": TEXT, "number": NUMBERS.map(codec.number), "bool": st.booleans()}[cty]
    elif cty[0] == "object":
        known = st.fixed_dictionaries({name: values(each) for name, each in cty[1].items()})
    elif cty[0] == "tuple":
        known = st.tuples(*map(values, cty[1])).map(list)
    elif cty[0] == "map":
        known = st.dictionaries(TEXT, values(cty[1]), max_size=3)
    else:
        known = st.lists(values(cty[1]), max_size=3)
    return known | st.sampled_from([None, UNKNOWN])


@given(TYPES.flatmap(lambda cty: st.tuples(st.just(cty), values(cty))))
def test_round_trips(case):
    cty, value = case
    assert codec.from_msgpack(cty, codec.to_msgpack(cty, value)) == value
    if not has_unknown(value):
        assert codec.from_json(cty, codec.parse_json(codec.to_json(cty, value).encode())) == value


@given(st.sampled_from(VECTORS), st.integers(0, 40), st.binary(max_size=4), TYPES)
def test_damaged_bytes_give_a_value_or_a_diagnostic(vector, at, noise, other):
    packed, text = bytes.fromhex(vector["msgpack_hex"]), (vector.get("state_json") or "").encode()
    for cty in (vector["type"], other):
        for decode, data in (
            (codec.from_msgpack, packed),
            (lambda t, d: codec.from_json(t, codec.parse_json(d)), text),
        ):
            try:
                value = decode(cty, data[:at] + noise + data[at + 1 :])
            except ProviderError as problem:
                assert problem.code == "malformed_value"
            else:
                assert codec.to_msgpack(cty, value)


@pytest.mark.parametrize("data", [b"\xab1e999999999", b"\xa3NaN", b"\x91" * 100_000, b"\xc3"], ids=range(4))
def test_runaway_values_are_refused(data):
    with pytest.raises(ProviderError):
        codec.from_msgpack("number", data)


def test_infinity_is_a_float():
    packed = bytes.fromhex("cb7ff0000000000000")
    assert codec.to_msgpack("number", codec.from_msgpack("number", packed)) == packed


@pytest.mark.parametrize(
    ("text", "value"), [("90s", 90), ("1h30m", 5400), (" 1.5H\r\n", 5400), ("250ms", 0.25), ("0", 0)]
)
def test_durations(text, value):
    assert seconds(text) == value


@given(st.text("0123456789.hmsµn +-e٣", max_size=12) | st.text(max_size=6))
def test_any_text_is_a_duration_or_a_diagnostic(text):
    with contextlib.suppress(ProviderError):
        assert 0 <= seconds(text) < float("inf")
