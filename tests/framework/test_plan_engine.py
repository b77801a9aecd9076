"""The plan engine and the life cycle, under both CLIs, whose own checks reject any illegal plan."""

import json
import re

import pytest

THING, NEST = "lab_thing.t", "lab_nest.n"


@pytest.fixture
def lab(workspace, cli):
    return workspace(cli=cli, providers=["lab"])


def thing(body="", name="a"):
    return f'resource "lab_thing" "t" {{\n name = "{name}"\n{body}\n}}\n'


def later(value):
    """A resource whose `output` is unknown until the apply."""
    return f'resource "terraform_data" "later" {{\n input = {value}\n}}\n'


def edit(lab, **changes):
    path = lab.dir / "objects" / "a.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_defaults_and_computed_values(lab):
    lab.apply(thing("size = 5"))
    assert (lab.state(THING)["zone"], lab.state(THING)["mode"]) == ("zone-a", None)
    assert lab.plan(thing()).actions == {THING: "update"}
    change = lab.planned(THING)
    assert (change["after"]["size"], change["after"]["id"], change["after"]["zone"]) == (1, "a", "zone-a")
    assert change["after_unknown"]["revision"] is True
    lab.apply()
    assert lab.state(THING)["revision"] == 2
    lab.assert_no_changes(thing('zone = "zone-a"'))
    assert lab.plan(thing('zone = "zone-b"')).actions == {THING: "replace"}


def test_null_and_empty_stay_as_written_and_never_reach_the_service(lab):
    lab.apply(thing("labels = {}"))
    assert (lab.state(THING)["labels"], lab.state(THING)["words"]) == ({}, None)
    lab.apply(thing('words = []\nmode = "FAST"\nnote = "x"\ntimeouts {\n create = "5m"\n}'))
    assert [lab.state(THING)[name] for name in ("labels", "words", "revision")] == [None, [], 1]


def test_equal_values_keep_their_spelling(lab):
    text = '{"b":1,"a":2}'
    lab.apply(thing(f'document = {json.dumps(text)}\nmode = "slow"\ngroups = ["x", "y"]\nwords = ["e\\u0301"]'))
    assert (lab.state(THING)["document"], lab.state(THING)["mode"]) == (text, "slow")
    respelt = 'document = jsonencode({a = 2, b = 1})\nmode = "SLOW"\ngroups = ["y", "x"]\nwords = ["\\u00e9"]'
    assert not lab.assert_no_changes(thing(respelt)).drift
    lab.apply(thing(respelt + "\nsize = 2"))
    assert lab.state(THING)["document"] == text


def test_drift_shows_and_a_vanished_object_leaves(lab):
    lab.apply(thing("ports {\n number = 22\n}"))
    edit(lab, words=["added"], ports=[{"number": 22, "protocol": "udp"}])
    assert lab.apply().actions == {THING: "update"}
    (lab.dir / "objects" / "a.json").unlink()
    assert lab.plan().actions == {THING: "create"}
    lab.run("destroy", "-auto-approve", "-refresh=false")
    assert not lab.addresses()


def test_a_set_of_blocks_keeps_the_outputs_of_unchanged_elements(lab):
    ports = 'ports {\n number = 22\n}\nports {\n number = 53\n protocol = "UDP"\n}\n'
    lab.apply(thing(ports))
    lab.plan(thing(ports + "ports {\n number = 80\n}"))
    assert {p["number"]: p.get("handle") for p in lab.planned(THING)["after"]["ports"]} == {
        22: "h22",
        53: "h53",
        80: None,
    }
    lab.apply()
    assert sorted(p["handle"] for p in lab.state(THING)["ports"]) == ["h22", "h53", "h80"]


def test_replacement_inside_a_block(lab):
    lab.apply(thing("disk {\n size = 10\n}"))
    for body, action in [
        ("disk {\n size = 20\n}", "update"),
        ("disk {\n size = 5\n}", "replace"),
        ('disk {\n size = 10\n kind = "hdd"\n}', "replace"),
        ("", "replace"),
    ]:
        assert lab.plan(thing(body)).actions == {THING: action}, body
    unknown = later(20) + thing("disk {\n size = terraform_data.later.output\n}")
    assert lab.apply(unknown).actions[THING] == "replace"


def test_unknowns_at_every_depth(lab):
    body = """
        size = length(terraform_data.later.output)
        mode = terraform_data.later.output[0]
        words = ["known", terraform_data.later.output[0]]
        groups = terraform_data.later.output
        labels = { k = "prefix-${terraform_data.later.output[1]}" }
        dynamic "ports" {
          for_each = terraform_data.later.output
          content { number = ports.key + 1 }
        }
    """
    lab.apply(later('["SLOW", "b"]') + thing(body))
    assert lab.apply(later('["FAST", "b", "c"]') + thing(body)).actions[THING] == "update"
    assert (len(lab.state(THING)["ports"]), lab.state(THING)["words"]) == (3, ["known", "FAST"])


def test_each_nesting_mode(lab):
    def nest(key):
        return f"""resource "lab_nest" "n" {{
          exact = 1 / 3
          anything = {{ a = [1, {key}], b = null }}
          one = {{ key = {key} }}
          listed = [{{ key = "a" }}, {{ key = {key}, weight = 2.5 }}]
          bagged = [{{ key = "a" }}, {{ key = {key} }}]
          keyed = {{ first = {{ key = {key} }} }}
          one_block {{ key = {key} }}
          list_block {{ key = {key} }}
          set_block {{ key = "a" }}
          set_block {{ key = {key} }}
          map_block "first" {{ key = {key} }}
        }}\n"""

    lab.apply('resource "lab_nest" "n" {}')
    assert lab.state(NEST)["group_block"] == {"key": None, "weight": 0.1, "serial": "None/0.1"}
    lab.apply(nest('"b"'))
    lab.apply(later('"c"') + nest("terraform_data.later.output"))
    state = lab.state(NEST)
    assert [each["serial"] for each in state["listed"]] == ["a/0.1", "c/2.5"]
    assert sorted(each["serial"] for each in state["bagged"] + state["set_block"]) == ["a/0.1"] * 2 + ["c/0.1"] * 2
    assert state["map_block"]["first"]["serial"] == state["keyed"]["first"]["serial"] == "c/0.1"
    assert state["anything"]["value"] == {"a": [1, "c"], "b": None}


def test_bad_input_names_the_attribute_the_cause_and_the_fix(lab):
    body = 'size = 1.5\nmode = "SLOE"\nwords = [null]\nports {\n number = 0\n}\ntimeouts {\n create = "5 days"\n}'
    refused = lab.validate(thing(body), fails=True)
    assert {"size = 1.5", 'mode = "SLOE"', "words = [null]", 'create = "5 days"'} <= set(refused.snippets)
    errors = refused.errors
    for expected in (
        "Invalid size: 1.5 is not a whole number",
        'Did you mean "SLOW"?',
        "Invalid words: An element is null",
        "Invalid ports.number: 0 is out of range.\nUse a number from 1 to 65535",
        "Invalid timeouts.create: '5 days' is not a duration",
    ):
        assert expected in errors
    late = later(50) + thing('mode = "SLOW"\nsize = terraform_data.later.output')
    assert "Invalid size: A slow thing is at most 10" in lab.apply(late, fails=True).errors
    assert THING not in lab.addresses()


def test_failures_keep_what_exists(lab):
    errors = lab.apply(thing('fail = "before"\npassword = "hunter2!"'), fails=True).errors
    assert "with the password (sensitive)" in errors
    assert not lab.addresses()
    assert re.search(r'lab_thing "a"\. .* tainted', lab.apply(thing('fail = "after"'), fails=True).errors)
    assert lab.tainted(THING)
    lab.apply(thing())
    lab.apply(thing('fail = "before"\nsize = 9'), fails=True)
    assert (lab.state(THING)["size"], lab.tainted(THING)) == (1, False)
    lab.apply(thing('fail = "delete"'))
    assert 'Could not delete lab_thing "a"' in lab.destroy(fails=True).errors
    assert lab.addresses() == [THING]


def test_an_exception_is_a_diagnostic(lab):
    lab.write(thing('fail = "crash after"'))
    with pytest.raises(AssertionError, match="Unexpected KeyError"):  # the harness refuses to pass over it
        lab.apply(fails=True)
    assert "Traceback" not in (lab.dir / "stdout.log").read_text()
    assert lab.tainted(THING)


def test_a_wait_ends_at_its_deadline(lab):
    errors = lab.apply(thing('fail = "hang after"\ntimeouts {\n create = "0.2s"\n}'), fails=True).errors
    assert "Timed out waiting for the thing.\nLast status: BUSY. To wait longer, set `create`" in errors
    assert lab.tainted(THING)


def test_ctrl_c_keeps_the_object(workspace, cli):
    lab = workspace(cli=cli, providers=["lab"], mode="source")
    result = lab.interrupt((lab.dir / "objects" / "a.json").exists, thing('fail = "hang after"'))
    assert result.error("interrupted")
    assert lab.tainted(THING)


def test_import_and_data_source(lab):
    config = thing("size = 3\nports {\n number = 22\n}") + 'data "lab_things" "all" {\n depends_on = [lab_thing.t]\n}'
    lab.apply(config)
    assert lab.state("data.lab_things.all")["names"] == ["a"]
    lab.forget(THING)
    assert "non-existent" in lab.import_(THING, "b", fails=True).errors
    lab.import_(THING, " a\r\n")
    lab.assert_no_changes()


def test_stored_state_is_brought_to_the_schema(lab):
    lab.apply(thing())
    path = lab.dir / "terraform.tfstate"
    state = json.loads(path.read_text())
    instance = state["resources"][0]["instances"][0]
    instance["attributes"] = {"id": "a", "name": "a", "zone": "zone-a", "retired": True}
    path.write_text(json.dumps(state))
    assert not lab.plan(None, "-refresh=false").actions
    instance["schema_version"] = 7
    path.write_text(json.dumps(state))
    assert "newer provider version" in lab.plan(fails=True).errors


def test_moved_between_types(lab):
    lab.apply(thing(name="nest") + 'resource "lab_nest" "n" {}')
    lab.forget(THING)
    assert lab.apply(thing(name="nest") + f"moved {{\n from = {NEST}\n to = {THING}\n}}").actions == {THING: "move"}
    backwards = f'resource "lab_nest" "n" {{}}\nmoved {{\n from = {THING}\n to = {NEST}\n}}'
    assert "lab_thing" in lab.plan(backwards, fails=True).error("move_unsupported")


def test_the_providers_configuration_may_be_unknown(lab):
    def config(serial):
        provider = 'provider "lab" {\n folder = terraform_data.later.output[0]\n}\n'
        return later(f'["elsewhere", "{serial}"]') + provider + thing()

    lab.apply(config(1))
    assert (lab.dir / "elsewhere" / "a.json").exists()
    skipped = lab.plan(config(2))
    assert THING not in skipped.actions and skipped.warning("refresh_skipped")
    assert "folder" in lab.plan(config(2) + 'data "lab_things" "x" {}', fails=True).error("unknown_value")


def test_an_import_block_under_an_unknown_setting_destroys_nothing(lab):
    lab.apply(thing())
    lab.forget(THING)
    provider = 'provider "lab" {\n folder = terraform_data.later.output\n}\n'
    wanted = f'import {{\n to = {THING}\n id = "a"\n}}\n'
    refused = lab.apply(later('"objects"') + provider + wanted + thing(), fails=True)
    assert "folder" in refused.error("unknown_provider_setting")
    lab.apply(None, "-target=terraform_data.later", replan=False)
    assert lab.apply().actions == {THING: "import"}


def test_ignore_changes_keeps_a_value_from_the_service(lab):
    ignoring = "lifecycle {\n ignore_changes = [size, words]\n}\n"
    lab.apply(thing(ignoring + 'size = 2\nwords = ["a"]'))
    lab.apply(thing(ignoring + 'size = 3\nlabels = { a = "b" }'))
    held = json.loads((lab.dir / "objects" / "a.json").read_text())
    assert (held["size"], held["words"], held["labels"]) == (2, ["a"], {"a": "b"})
