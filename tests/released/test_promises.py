"""The two promises: what was released keeps working, and what it stored opens whole.

schema.json and values.json are what was released; `python -m tests.released.record` adds to them.
states.jsonl holds objects as a release stored them. Lines are added, and never edited.
"""

import json

import pytest

from resources import catalog
from tests.harness import compatible, hcl
from tests.harness.samples import SAMPLES
from tests.released.record import FOLDER, broken_values, current_schemas, current_values, stored_states
from tfplugin.testing import Host

STATES = stored_states()
each_state = pytest.mark.parametrize("state", STATES, ids=lambda it: f"{it.get('sample', it['type'])}-{it.get('how')}")


def test_every_released_configuration_is_accepted_and_every_addition_recorded(workspace):
    released = json.loads((FOLDER / "schema.json").read_text())
    current = current_schemas(workspace)
    for name, schema in released.items():
        assert compatible.gaps(schema, current[name]) == []
    assert current == released, "run `python -m tests.released.record`"


def test_every_released_default_and_choice_holds_and_every_addition_is_recorded():
    released = json.loads((FOLDER / "values.json").read_text())
    assert list(broken_values(released, current_values())) == []
    assert current_values() == released, "run `python -m tests.released.record`"


def test_every_resource_type_has_a_stored_state():
    assert {each["type"] for each in STATES} == set(catalog.MUSTER.resources)
    assert {each.name for each in SAMPLES} <= {each.get("sample") for each in STATES}


def within(part, whole):
    """Later releases may add attributes, and give defaults to those that were null."""
    if isinstance(part, dict):
        return all(value is None or within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(within, part, whole))
    return part == whole or (isinstance(part, float) and part == float(whole))


def opened(state):
    """Under a provider that has the default tags which the state shows."""
    own, merged = (state["attributes"].get(name) or {} for name in ("tags", "tags_all"))
    host = Host(catalog.MUSTER, default_tags={"tags": {key: merged[key] for key in merged.keys() - own.keys()}})
    (instance := host.manage(state["type"])).open(state["attributes"], state["schema_version"])
    return instance


@each_state
def test_a_released_state_opens_whole(state):
    stored, now = dict(state["attributes"]), opened(state).state
    assert set(stored.pop("unread_arguments", None) or ()) <= set(now.get("unread_arguments") or ())
    assert within(stored, now)


@each_state
def test_a_released_state_plans_what_its_release_planned(state):
    """That is nothing, or after some imports the update that records what could not be read."""
    instance = opened(state)
    config = state.get("config") or instance.generated()
    if config.get("name_prefix"):
        del config["name"]
    assert instance.plan(config, refresh=False).action == state.get("planned")


def test_the_cli_agrees(workspace, cli):
    w, states = workspace(cli=cli), {f"s{n}": each for n, each in enumerate(STATES) if "config" in each}
    resources = []
    for name, each in states.items():
        w.write(hcl.document(f"{each['type']}.{name}", each["config"]), f"{name}.tf.json")
        instance = {key: each[key] for key in ("schema_version", "attributes", "sensitive_attributes")}
        head = {"mode": "managed", "type": each["type"], "name": name}
        resources.append(head | {"provider": f'provider["{catalog.MUSTER.address}"]', "instances": [instance]})
    w.write(json.dumps({"version": 4, "serial": 1, "lineage": "released", "resources": resources}), "terraform.tfstate")
    expected = {f"{each['type']}.{name}": each["planned"] for name, each in states.items() if each["planned"]}
    assert w.plan_unrefreshed().actions == expected


def test_what_a_released_import_could_not_read_replaces_nothing():
    by_name = {(each.get("sample"), each.get("how")): each for each in STATES}
    for sample, more in (("machine-aws", {"name": "late"}), ("batch_job", {"triggers": {"a": "b"}})):
        for how, action in (("imported", "update"), ("created", "replace")):
            state = by_name[sample, how]
            assert opened(state).plan(state["config"] | more, refresh=False).action == action
