"""The plan engine and validation in process. The host checks the CLI's rules on every answer."""

import tempfile
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.framework import toy
from tests.framework.lab import LAB
from tfplugin import Model, Plan, arg, block, output
from tfplugin.base import codec
from tfplugin.base.values import Unknown
from tfplugin.calls.session import Session
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.handler import handler_shape
from tfplugin.schema.lint import lint
from tfplugin.schema.model import empty
from tfplugin.testing import UNKNOWN, Host
from tfplugin.wire._pb import tfplugin6_pb2 as pb
from tfplugin.wire.service import Service

A = {"name": "a"}
BOX = handler_shape(toy.BoxResource)


@pytest.mark.parametrize(
    ("slots", "action"),
    [
        ([{"weight": 5}, {"kind": "deep"}], "update"),
        ([{"kind": "wide"}, {"kind": "deep"}], "replace"),
        ([{}], "replace"),
        ([{"weight": UNKNOWN}, {"kind": "deep"}], "update"),
        (UNKNOWN, "replace"),
    ],
)
def test_a_change_inside_a_set_of_blocks(box, slots, action):
    box.apply(A | {"slots": [{}, {"kind": "deep"}]})
    assert box.plan(A | {"slots": slots}).action == action


@pytest.mark.parametrize(
    ("config", "code", "path"),
    [
        ({"slots": [{"weight": n} for n in range(3)]}, "too_many_blocks", "slots"),
        ({"slots": [{}, {"weight": 1}]}, "duplicate_value", "slots"),
        ({"images": [{"image_type": "a"}, {}]}, "missing_argument", "images[1].image_type"),
        ({"words": [None]}, "null_element", "words"),
        ({"title": "b"}, "conflicting_arguments", "title"),
        ({"id": "a"}, "read_only_attribute", "id"),
        ({"timeouts": {"create": "soon"}}, "invalid_duration", "timeouts.create"),
    ],
)
def test_a_refusal_points_at_its_attribute(box, config, code, path):
    outcome = box.plan(A | config, fails=True)
    assert (outcome.error_codes, outcome.paths) == ([code], [path])


def test_an_alias_is_its_argument_and_is_not_generated(box):
    box.apply({"title": "a"})
    assert (box["name"], box.plan(A).action, box.plan({"title": "b"}).action) == ("a", None, "replace")
    assert [box.generated()[name] for name in ("name", "title", "id", "uid")] == ["a", None, None, None]


def test_keyed_members_keep_their_computed_values_wherever_they_stand(box):
    box.apply(A | {"images": [{"image_type": "cpu"}, {"image_type": "gpu"}]})
    planned = box.plan(A | {"images": [{"image_type": "gpu"}]}).values
    assert planned["images"] == [{"image_type": "gpu", "image_id": "default-gpu"}]


def test_a_stored_spelling_is_kept_for_one_value_and_not_for_a_list(box):
    box.apply(A | {"words": ["a", "b"]})
    box.apply(A | {"words": ["A", "B"]}, planned_as=A | {"words": ["A", UNKNOWN]})
    assert box["words"] == ["A", "B"]


def test_an_unknown_goes_back_without_its_refinements(box):
    assert box.plan({"name": Unknown({2: "prefix-"})}).values["name"].refinements == {}


@pytest.mark.parametrize("method", ["changed", "keep_prior", "requires_replace"])
def test_a_plan_knows_its_models_names(method):
    with pytest.raises(AttributeError, match="has no field sise"):
        getattr(Plan(BOX, None, empty(BOX), {}), method)("sise")


def test_the_wire_carries_paths_and_hides_a_sensitive_result(service):
    session = Session(toy.provider(service))

    def call(method, **fields):
        return Service(session, Connection()).handle(method, getattr(pb, method).Request(**fields))

    def packed(**values):
        return pb.DynamicValue(msgpack=codec.to_msgpack(BOX.cty, empty(BOX) | values))

    (refusal,) = call("ValidateResourceConfig", type_name="toy_box", config=packed(images=[{}])).diagnostics
    steps = [getattr(step, step.WhichOneof("selector")) for step in refusal.attribute.steps]
    assert steps == ["images", 0, "image_type"]

    call("ConfigureProvider")
    service.meddle = lambda new: setattr(new, "key", "only-the-wire-has-seen-this")
    planned = call("PlanResourceChange", type_name="toy_box", config=packed(name="a")).planned_state
    assert not call("ApplyResourceChange", type_name="toy_box", planned_state=planned, config=packed()).diagnostics
    (quoted,) = call("ReadResource", type_name="only-the-wire-has-seen-this").diagnostics
    assert quoted.summary == "This provider does not support (sensitive)."


def test_the_lint_finds_each_slip():
    class Inner(Model):
        password: str = arg("", sensitive=True)

    class Slips(Model):
        bare: str
        maybe: str | None = arg("", requires_replace=True)
        count: int = arg("", requires_replace=True)
        level: Literal[1, 2] = arg("", requires_replace=True)
        size: int = arg("")
        parts: list[Inner] = block("", key="name", requires_replace=True)
        shown: Inner = output("")

    named = sorted(line.partition(":")[0].removeprefix("Slips.") for line in lint(Slips, updates=False))
    assert named == ["bare", "count", "level", "maybe", "parts", "shown.password", "size"]


def optional(**fields):
    return st.fixed_dictionaries({}, optional=fields)


WORDS = st.lists(st.sampled_from(["a", "A", "b"]), max_size=2)
ITEM = optional(key=st.sampled_from("ab"), weight=st.sampled_from([0.1, 2]))
ITEMS = st.lists(ITEM, max_size=2, unique_by=lambda item: item.get("key"))
PORT = st.fixed_dictionaries(
    {"number": st.sampled_from([22, 53])}, optional={"protocol": st.sampled_from(["tcp", "TCP", "udp"])}
)
IMAGE = st.fixed_dictionaries({"image_type": st.sampled_from("ab")}, optional={"image_id": st.just("own")})
CONFIGURATIONS = {
    "lab_thing": optional(
        size=st.sampled_from([1, 2]),
        zone=st.sampled_from(["zone-a", "zone-b"]),
        mode=st.sampled_from(["FAST", "fast", "SLOW"]),
        document=st.sampled_from(['{"a":1}', '{ "a": 1 }', "2"]),
        words=WORDS,
        groups=WORDS,
        labels=st.dictionaries(st.sampled_from("ab"), st.sampled_from("12")),
        ports=st.lists(PORT, max_size=2, unique_by=lambda port: port["number"]),
        disk=st.lists(optional(kind=st.sampled_from(["ssd", "hdd"]), size=st.sampled_from([1, 2])), max_size=1),
    ).map(A.__or__),
    "lab_nest": optional(
        one=ITEM,
        listed=ITEMS,
        bagged=ITEMS,
        keyed=st.dictionaries(st.sampled_from("ab"), ITEM),
        one_block=ITEM,
        list_block=ITEMS,
        set_block=ITEMS,
    ),
    "toy_box": optional(
        words=WORDS,
        seed=st.sampled_from("12"),
        images=st.lists(IMAGE, max_size=2, unique_by=lambda image: image["image_type"]),
    ).map(A.__or__),
}


def blurred(value, draw, *, whole=True):
    """With unknowns in the place of some of its values. The members of a collection of blocks are always there."""
    if whole and draw(st.integers(0, 3)) == 0:
        return UNKNOWN
    if isinstance(value, dict):
        return {key: blurred(item, draw) for key, item in value.items()}
    return (
        [blurred(item, draw, whole=not isinstance(item, dict)) for item in value] if isinstance(value, list) else value
    )


@pytest.mark.parametrize("kind", CONFIGURATIONS)
@settings(max_examples=300)
@given(data=st.data())
def test_whatever_was_unknown_the_final_plan_fits_the_first(kind, data):
    before, after = data.draw(CONFIGURATIONS[kind]), data.draw(CONFIGURATIONS[kind])
    with tempfile.TemporaryDirectory() as folder:
        it = toy.box(toy.Service()) if kind == "toy_box" else Host(LAB, folder=folder).manage(kind)
        it.apply(before, planned_as=blurred(before, data.draw, whole=False))
        it.apply(after, planned_as=blurred(after, data.draw, whole=False))
        assert it.plan(after).action is None
