"""`token_wo` and `ssh_private_wo`: where their values never go, and what they replace."""
# ruff: noqa: F811

import json

import pytest
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec

from resources.common.compute import record, ssh_keys
from resources.common.compute.clouds import machine_tags
from resources.runner.machine import PlainMachineModel
from tests.acceptance.runner.azure_gcp import Cloud, on_azure  # noqa: F401
from tests.acceptance.runner.secret_search import holds, places, traces
from tests.acceptance.runner.support import MACHINE, RUNNER, encoded, machine, runner, tags
from tests.acceptance.runner.test_compatibility import RECORDED
from tests.acceptance.runner.test_kubernetes import place  # noqa: F401
from tests.harness import hcl
from tests.released.record import stored_states
from tests.sandbox import ci
from tests.sandbox.ci import TOKEN
from tfplugin import arg
from tfplugin.testing import UNKNOWN

KEY, OTHER_KEY = ssh_keys.generate_private_key(), ssh_keys.generate_private_key()
PUBLIC = ssh_keys.public_key(KEY) + "\n"
VERSIONS = {"token_wo_version": 1, "ssh_private_wo_version": 1}
SECRETS = {"token_wo": TOKEN, "ssh_private_wo": KEY}
HIDDEN = SECRETS | VERSIONS
VARIABLES = {"TF_VAR_token": TOKEN, "TF_VAR_ssh_key": KEY, "CML_TOKEN": ""}
FROM_VARIABLES = "token_wo = var.token\nssh_private_wo = var.ssh_key"


def ephemeral(*names):
    return "".join(hcl.block(f'variable "{name}"', type="string", ephemeral="true", default="null") for name in names)


@pytest.fixture
def it(manage, ec2, monkeypatch):
    """A runner whose commands run in this process, without CML_TOKEN. It is destroyed afterwards."""
    made = manage(ec2, RUNNER)
    monkeypatch.delenv("CML_TOKEN")
    yield made
    made.destroy()


@pytest.fixture
def base(ec2):
    return {"cloud": "aws", "driver": "github", "repo": ec2.ci.github, "name": "hidden", "single": True}


def open_ports(ec2, name, region="us-west-1"):
    group = ec2.launches[name]["SecurityGroupId.1"]
    (found,) = ec2.client(region).describe_security_groups(GroupIds=[group])["SecurityGroups"]
    return [rule["FromPort"] for rule in found["IpPermissions"]]


def traced(workspace, ec2, cli):
    """The CLI launches the provider, so that the provider's lines are in the CLI's log."""
    w = workspace(ec2, cli=cli, mode="source", env=VARIABLES)
    w.env |= {"TF_LOG": "trace", "TF_LOG_PATH": str(w.dir / "trace.log")}
    return w


def test_the_example_leaves_its_secrets_in_no_state_plan_log_or_tag(workspace, ec2, cli):
    w = traced(workspace, ec2, cli)
    w.use_example("runner-write-only")
    said = {"plan": w.plan(), "apply": w.run("apply", "-json", "plan.bin")}
    name, found = w.outputs()["id"], traces(w)
    assert (w.outputs()["ssh_public"], ec2.ci.statuses()) == (PUBLIC, {name: "online"})
    assert open_ports(ec2, name, "us-east-1") == [22]
    found |= {"tags": json.dumps(tags(*ec2.instances(name, "us-east-1"))), "user data": ec2.user_data(name)}

    said["no change"] = w.assert_no_changes()
    found |= {f"later {name}": data for name, data in traces(w).items()}
    w.env["CML_TOKEN"] = TOKEN
    said["destroy"] = w.destroy()
    assert not any(each.warnings for each in said.values()) and ec2.ci.statuses() == {}
    found |= {step: each.stdout + each.stderr for step, each in said.items()}
    found |= {f"last {each}": (w.dir / each).read_bytes() for each in ("trace.log", "terraform.tfstate.backup")}

    assert b"create muster_cml_runner" in found["trace.log"] and b"delete muster_cml_runner" in found["last trace.log"]
    assert {"terraform.tfstate", "last terraform.tfstate.backup", "later plan.bin/tfstate"} <= {*places(found, name)}
    assert (places(found, TOKEN), places(found, KEY)) == ([], [])


def test_the_search_finds_stored_secrets_and_moving_them_takes_them_out(workspace, ec2, cli):
    w = workspace(ec2, cli=cli, env=VARIABLES)
    w.plan(runner(ec2, token=TOKEN, ssh_private=KEY) + machine())
    w.run("apply", "plan.bin")
    found, before = traces(w), w.instances()
    for secret in (TOKEN, KEY):
        assert {"terraform.tfstate", "plan.bin/tfplan", "show -json"} <= set(places(found, secret))

    moved = runner(ec2, raw=FROM_VARIABLES, **VERSIONS) + machine(raw="ssh_private_wo = var.ssh_key")
    result = w.apply(moved + ephemeral("token", "ssh_key"))
    assert result.actions == {RUNNER: "update", MACHINE: "update"}
    assert w.state(MACHINE)["id"] in result.warning("ssh_key_differs")
    assert w.state(RUNNER)["id"] not in result.warnings
    state = (w.dir / "terraform.tfstate").read_text()
    assert not holds(state, TOKEN) and "PRIVATE KEY" not in state
    for address, old in before.items():
        assert all(w.state(address)[name] == old["attributes"][name] for name in ("instance_id", "ssh_public"))

    w.env |= {"TF_VAR_token": "another-token", "TF_VAR_ssh_key": OTHER_KEY}
    assert not w.assert_no_changes().warnings
    w.write((w.dir / "main.tf").read_text().replace("token_wo_version = 1", "token_wo_version = 2"))
    assert "HTTP 401" in w.plan(fails=True).error("replacement_cannot_launch")
    w.env["TF_VAR_token"] = TOKEN
    assert w.plan().actions == {RUNNER: "replace"}
    w.destroy()


def test_the_search_sees_through_base64_and_json():
    for secret in (TOKEN, KEY):
        assert all(
            holds(form, secret) for form in (json.dumps(secret), encoded(f"x{secret}"), encoded(encoded(secret)))
        )
    assert not holds(OTHER_KEY, KEY)


def test_values_that_are_unknown_in_the_plan_or_differ_in_the_apply(workspace, ec2, cli):
    w = workspace(ec2, cli=cli, env=VARIABLES | {"TF_VAR_token": "a-token-that-expires", "TF_VAR_ssh_key": OTHER_KEY})
    variables = ephemeral("token", "ssh_key")
    first = runner(ec2, raw=FROM_VARIABLES) + variables
    w.plan(first + machine())
    w.env |= VARIABLES
    w.run("apply", "plan.bin")
    assert (w.state(RUNNER)["ssh_public"], list(ec2.ci.statuses().values())) == (PUBLIC, ["online"])

    later = 'ssh_private_wo = terraform_data.v.output == 1 ? var.ssh_key : ""\n'
    later += "ssh_private_wo_version = terraform_data.v.output"
    result = w.apply(first + machine(raw=later) + hcl.resource("terraform_data.v", input=1))
    assert result.actions == {MACHINE: "update", "terraform_data.v": "create"}
    assert w.state(MACHINE)["ssh_private"] is None
    assert w.destroy().warning("runner_still_registered")


@pytest.mark.parametrize("where", ["aws", "azure", "gcp", "kubernetes"])
def test_only_the_boot_data_of_cmls_agent_holds_the_token(where, request, manage, monkeypatch, sandbox):
    service = {"aws": "ec2", "kubernetes": "place"}.get(where)
    service = request.getfixturevalue(service) if service else Cloud(sandbox, where)
    for agent in ("native", "cml"):
        it = manage(service, RUNNER)
        monkeypatch.delenv("CML_TOKEN")
        it.apply({"cloud": where, "driver": "github", "repo": service.ci.github, "agent": agent} | HIDDEN)
        marks, boot = held_by(where, service, it["id"])
        assert it["request_id"] in marks
        assert not any(holds(data, secret) for data in (marks, str(it.state), it.private) for secret in (TOKEN, KEY))
        assert (holds(boot, TOKEN), holds(boot, KEY)) == (agent == "cml", False)
        monkeypatch.setenv("CML_TOKEN", TOKEN)
        it.destroy()


def held_by(where, service, name):
    """All that the cloud keeps of a machine but its boot data; and the boot data."""
    if where == "aws":
        (instance,) = service.instances(name)
        return str(instance) + machine_tags.record_from(tags(instance)), service.user_data(name)
    if where == "kubernetes":
        secret = service.cluster.get("secrets", service.ns, name)
        jobs = [service.cluster.list(kind, service.ns) for kind in ("jobs", "pods")]
        return json.dumps([jobs, secret["metadata"]]), json.dumps(secret["data"])
    script, objects = service.fake.script(name), service.fake.objects
    whole = json.dumps(objects).replace(json.dumps(script), "").replace(encoded(script), "")
    records = [machine_tags.record_from(each.get("tags") or {}) for each in objects.values() if where == "azure"]
    return "".join([whole, *records]), script


def test_the_record_leaves_out_a_secret_that_it_has_never_heard_of():
    class Wider(PlainMachineModel):
        password: str | None = arg("Stored.", default=None, sensitive=True, requires_replace=True)
        pin_wo: str | None = arg("Not stored.", default=None, write_only=True)
        pin_wo_version: int | None = arg("Its version.", default=None)

    made = Wider(cloud="aws", password=TOKEN, pin_wo=TOKEN, pin_wo_version=1, ssh_private_wo=KEY)
    assert json.loads(record.encode(made, request_id=None)) == {"request_id": None, "cloud": "aws", "password": None}


@pytest.mark.parametrize("name", VERSIONS)
def test_only_a_change_from_one_version_to_another_replaces(it, base, name):
    it.apply(base | SECRETS)
    assert it.plan(base).action is None
    assert it.apply(base | SECRETS | {name: 0}, planned_as=base | SECRETS | {name: UNKNOWN}).action == "update"
    assert it.plan(base | {name: 0}).action is None
    assert it.plan(base | SECRETS).action == "update"
    assert it.plan(base | SECRETS | {name: UNKNOWN}).action == "replace"
    before = it["id"]
    assert it.apply(base | SECRETS | {name: 1, "ssh_private_wo": OTHER_KEY}).action == "replace"
    assert it["id"] != before and it["ssh_public"].strip() == ssh_keys.public_key(OTHER_KEY)


@pytest.mark.parametrize(("planned", "applied"), [(UNKNOWN, KEY), (UNKNOWN, None), (KEY, ""), ("", KEY), (None, KEY)])
def test_the_value_of_the_apply_decides_whether_a_stored_key_goes(it, base, planned, applied):
    it.apply(base | {"token_wo": TOKEN})
    generated, moved = it["ssh_private"], base | VERSIONS
    assert (
        it.apply(moved | {"ssh_private_wo": applied}, planned_as=moved | {"ssh_private_wo": planned}).action == "update"
    )
    assert it["ssh_private"] == (None if applied else generated)
    assert it.plan(moved | {"ssh_private_wo": applied}).action is None


def test_blank_stored_forms_are_none_and_moving_back_replaces_nothing(it, base):
    stored, blank = {"token": TOKEN, "ssh_private": KEY}, {"token": "", "ssh_private": ""}
    it.apply(base | stored)
    made = it["id"]
    for moved in (HIDDEN, HIDDEN | blank):
        outcome = it.apply(base | moved)
        assert (outcome.action, outcome.warnings) == ("update", "")
        assert not it["token"] and not it["ssh_private"] and it.plan(base | moved).action is None
        assert it.apply(base | stored | dict.fromkeys(SECRETS, " ")).action == "update"
    it.apply(base | HIDDEN)
    assert it.plan(base | dict.fromkeys(stored, UNKNOWN)).action == "update"
    assert it.plan(base | {"ssh_private": OTHER_KEY}).warning("ssh_key_differs", at="ssh_private")
    assert (it["id"], it["ssh_public"]) == (made, PUBLIC)


def test_an_import_replaces_nothing_whatever_the_versions(it, base):
    it.apply(base | HIDDEN)
    it.import_(f"aws/{it['id']}")
    assert not [name for name in it["unread_arguments"] if "_wo" in name]
    later = base | SECRETS | dict.fromkeys(VERSIONS, 7)
    assert it.apply(later).action == "update"
    assert it.plan(later).action is None


def test_the_states_of_earlier_releases_move_in_place(it):
    states = [each for each in stored_states() if each["type"] == it.type_name and "config" in each]
    assert states
    for each in states:
        it.open(each["attributes"])
        moved = each["config"] | {"token": None, "ssh_private": None} | HIDDEN
        assert it.apply(moved, refresh=False).action == "update"
        assert not it["token"] and not it["ssh_private"] and it.plan(moved, refresh=False).action is None
    it.state = None


def test_a_state_of_the_go_provider_moves_in_place(it):
    (plain,) = [
        r for r in json.loads((RECORDED / "applied_state.json").read_text())["resources"] if r["name"] == "plain"
    ]
    held = plain["instances"][0]["attributes"]
    it.open(held | {"token": TOKEN, "ssh_private": KEY})
    moved = {name: held[name] for name in ("cloud", "driver", "repo", "name")} | HIDDEN
    moved["startup_script"] = it["startup_script"]
    assert it.apply(moved, refresh=False).action == "update"
    assert not holds(str(it.state), TOKEN) and it["ssh_private"] is None
    assert it.plan(moved, refresh=False).action is None
    it.state = None


def test_what_an_editor_adds_is_ignored_and_a_blank_value_is_none(it, base, ec2, monkeypatch):
    monkeypatch.setenv("CML_TOKEN", "not-the-one-that-counts")
    typed = {name: "\ufeff" + f"{value}\n".replace("\n", "\r\n") for name, value in SECRETS.items()}
    it.apply(base | typed)
    assert (it["ssh_public"], it["ssh_private"], open_ports(ec2, it["id"])) == (PUBLIC, None, [22])

    monkeypatch.setenv("CML_TOKEN", TOKEN)
    outcome = it.apply(base | VERSIONS | dict.fromkeys(SECRETS, "\ufeff\r\n"), replace=True)
    assert outcome.warning("version_without_value", at="ssh_private_wo_version")
    assert "PRIVATE KEY" in it["ssh_private"] and open_ports(ec2, it["id"]) == []


def test_the_plan_warns_only_if_there_is_no_token_at_all(it, base):
    assert [it.plan(base | {"token_wo": value}).warnings for value in (TOKEN, UNKNOWN)] == ["", ""]
    assert all(it.plan(base | {"token_wo": value}).warning("no_token") for value in (None, " "))


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"token_wo": TOKEN, "token": "a-stored-token"}, "conflicting_arguments"),
        ({"ssh_private_wo": KEY, "ssh_private": OTHER_KEY}, "conflicting_arguments"),
        ({"token_wo": "a-revoked-token"}, "token_rejected"),
        ({"token_wo": "first-half\nsecond-half"}, "invalid_token"),
        ({"ssh_private_wo": "text-that-is-no-key"}, "invalid_ssh_key"),
    ],
)
def test_an_error_points_at_the_argument_and_does_not_quote_it(it, base, given, code):
    outcome = it.apply(base | {"token_wo": TOKEN} | given, fails=True)
    name, value = next(iter(given.items()))
    assert outcome.error(code) and set(outcome.paths) == {name} and it.state is None
    assert not holds(outcome.errors, value) and "(sensitive)" not in outcome.errors


def test_a_key_that_azure_refuses_is_pointed_at(manage, on_azure):
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()).decode()
    outcome = manage(on_azure, MACHINE).apply({"cloud": "azure", "ssh_private_wo": text}, fails=True)
    assert outcome.error("unsupported_ssh_key") and outcome.paths == ["ssh_private_wo"]


def test_a_bad_key_costs_no_machine(it, base):
    it.apply(base | HIDDEN)
    made = it["id"]
    assert it.apply(base | HIDDEN | {"ssh_private_wo": "no-key", "ssh_private_wo_version": 2}, fails=True).errors
    assert it["id"] == made and it.plan(base | HIDDEN).action is None


def test_a_failed_create_unregisters_with_the_token(it, base, ec2):
    ec2.guest = lambda user_data: ci.failed(f"no luck with {TOKEN}") + "\n"
    outcome = it.apply(base | HIDDEN, fails=True)
    assert "no luck" in outcome.errors and TOKEN not in outcome.errors and not outcome.warnings
    assert any(call.startswith("DELETE") for call in ec2.ci.calls)
    assert (it.state, ec2.ci.statuses(), ec2.holdings("cml-hidden")) == (None, {}, [])


def test_without_cml_token_a_destroy_and_a_refresh_say_what_they_leave(it, base, ec2):
    it.apply(base | HIDDEN)
    first = it["id"]
    assert first in it.plan(None).warning("no_token_to_unregister")
    assert f"{first} may still be registered: No token" in it.destroy().warning("runner_still_registered")
    it.apply(base | HIDDEN)
    (instance,) = ec2.instances(second := it["id"])
    ec2.client().terminate_instances(InstanceIds=[instance["InstanceId"]])
    assert second in it.refresh().warning("no_token_to_unregister")
    assert it.state is None and set(ec2.ci.statuses()) == {first, second}
