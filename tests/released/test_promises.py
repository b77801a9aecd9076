"""The two promises: what was released keeps working, and what it stored opens whole.

schema.json is each provider's released schema; `python -m tests.released.record` adds to it.
states.jsonl holds objects as a release stored them. Lines are added, and never edited.
"""

import json

import pytest

from resources import catalog
from tests.harness import compatible
from tests.released.record import FOLDER, current_schemas
from tfplugin.base import codec
from tfplugin.calls import state as stored
from tfplugin.handlers.kinds import handler_shape
from tfplugin.handlers.provider import resolve

STATES = [json.loads(line) for line in (FOLDER / "states.jsonl").read_text().splitlines()]


def test_every_released_configuration_is_accepted_and_every_addition_recorded(workspace):
    released = json.loads((FOLDER / "schema.json").read_text())
    current = current_schemas(workspace)
    for name, schema in released.items():
        assert compatible.gaps(schema, current[name]) == []
    assert current == released, "run `python -m tests.released.record`"


def test_every_resource_type_has_a_stored_state():
    assert {each["type"] for each in STATES} == set(catalog.MUSTER.resources)


def within(part, whole):
    """Later releases may add attributes, and give defaults to those that were null."""
    if isinstance(part, dict):
        return all(value is None or within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(within, part, whole))
    return part == whole


@pytest.mark.parametrize("state", STATES, ids=lambda state: state["type"])
def test_a_released_state_opens_whole(state):
    handler = resolve(catalog.MUSTER.resources[state["type"]])
    opened = stored.upgrade(handler, json.dumps(state["attributes"]).encode(), state["schema_version"])
    assert within(state["attributes"], json.loads(codec.to_json(handler_shape(handler).cty, opened)))
