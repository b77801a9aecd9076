"""Quantities, and specs compared by meaning."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings, strategies

from resources.common.kube import quantity
from resources.kjob.templates import JOB, POD, RAY_JOB
from tests.harness.diagnostics import raises
from tfplugin import ProviderError


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("0.5", "500m"),
        ("1024Mi", "1Gi"),
        ("1.5Gi", "1536Mi"),
        ("12e6", "12M"),
        ("1E", "1E"),
        ("0.1n", "1n"),
        ("0", "0"),
    ],
)
def test_the_servers_spelling(text, shown):
    assert quantity.show(quantity.parse(text), binary=quantity.is_binary(text)) == shown


@pytest.mark.parametrize("text", ["", "4GB", "1K", "1 Gi", "1e999999", "9" * 5000, "٣"])
def test_what_is_no_quantity(text):
    with raises("invalid_quantity"):
        quantity.parse(text)


PIECES = [*"0123456789.+-eEinumkKMGTP _\n", "Ki", "Ei", "e99", "e-99", "9" * 30, "٣", "NaN", "Infinity"]


@settings(max_examples=500)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=5).map("".join) | strategies.text(max_size=8))
def test_any_text_is_a_quantity_or_is_refused(text):
    try:
        value = quantity.parse(text)
    except ProviderError as error:
        assert error.code == "invalid_quantity"
    else:
        shown = quantity.show(value, binary=quantity.is_binary(text))
        assert abs(value) >= 2**63 or quantity.parse(shown) == value


@given(strategies.integers(0, 2**63), strategies.sampled_from([0, -3, -9]), strategies.booleans())
def test_a_quantity_survives_being_shown(digits, exponent, binary):
    value = Decimal(digits).scaleb(exponent)
    assert quantity.parse(quantity.show(value, binary=binary)) == value


@pytest.mark.parametrize(
    ("dialect", "first", "second", "same"),
    [
        (RAY_JOB, {"backoffLimit": 0}, {}, True),
        (RAY_JOB, {"submitterConfig": {"backoffLimit": 0}}, {"submitterConfig": {}}, False),
        (JOB, {"backoffLimit": 0}, {}, False),
        (JOB, {"suspend": True}, {"suspend": 1}, False),
        (POD, {"nodeSelector": {"gpu": ""}}, {}, False),
        (POD, {"automountServiceAccountToken": False}, {}, False),
        (POD, {"env": [{"name": "A", "value": "0.5"}]}, {"env": [{"name": "A", "value": "500m"}]}, False),
        (
            POD,
            {"containers": [{"image": "a:1", "imagePullPolicy": "Always"}]},
            {"containers": [{"image": "a:1"}]},
            False,
        ),
        (POD, {"containers": [{"image": "a", "imagePullPolicy": "Always"}]}, {"containers": [{"image": "a"}]}, True),
    ],
)
def test_only_a_default_equals_nothing(dialect, first, second, same):
    assert dialect.same(json.dumps(first), json.dumps(second)) is same


KEYS = strategies.sampled_from(
    ["template", "spec", "containers", "name", "image", "volumes", "rayClusterSpec", "env", "args", "metadata"]
)
DOCUMENTS = strategies.recursive(
    strategies.sampled_from([None, 1, "", "a", True]),
    lambda inner: strategies.lists(inner, max_size=2) | strategies.dictionaries(KEYS, inner, max_size=3),
)


@given(DOCUMENTS)
def test_any_shape_is_refused_with_a_message(document):
    for dialect in (JOB, POD):
        with pytest.raises(ProviderError):
            dialect.check(json.dumps({"template": {"spec": document}, "containers": [document, document]}))
