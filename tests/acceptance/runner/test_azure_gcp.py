"""What holds on both Azure and GCP."""
# ruff: noqa: F811

import json
import re

import pytest

from tests.acceptance.runner.azure_gcp import cloud  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, assert_reported, resource, summaries
from tests.sandbox import azure, ci, gcp
from tests.sandbox.fakecloud import CALLER, Refusal


@pytest.mark.parametrize(("cli", "mode"), [("terraform", "attached"), ("tofu", "attached"), ("terraform", "binary")])
def test_a_runner_removes_itself(workspace, cloud, cli, mode, tmp_path):
    w = workspace(cloud, cli=cli, mode=mode)
    result = w.apply(cloud.runner(name="life", instance_permission_set=cloud.identity, metadata={"team": "ml"}))
    state = w.state(RUNNER)
    assert not result.warnings
    assert state["instance_ip"].startswith("203.0.113.")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", state["instance_launch_time"])
    assert cloud.secret not in cloud.fake.script(state["id"]) + cloud.teardown(state["id"])
    assert ci.TOKEN not in (w.dir / "terraform.tfstate").read_text()

    assert cloud.remove_itself(state["id"], tmp_path).returncode == 0
    assert cloud.fake.holds() == []
    cloud.ci.remove(name=state["id"])
    w.age()
    result = w.plan()
    assert (result.drift, result.actions) == ({RUNNER: "delete"}, {RUNNER: "create"})


def test_the_example(workspace, cloud):
    w = workspace(cloud)
    w.use_example(f"runner-{cloud.name}")
    assert not w.apply().warnings
    assert w.outputs()["address"].startswith("203.0.113.")
    w.destroy()
    assert cloud.fake.holds() == []


def test_the_least_permissions_in_the_guide_are_enough(workspace, cloud):
    cloud.fake.permissions[CALLER] = cloud.least_permissions() | cloud.removal_permissions()
    cloud.fake.full = {cloud.pick("", "us-west1-b")}
    w = workspace(cloud)
    w.apply(cloud.runner(id="cml-least", instance_type="m+t4", spot=True, max_lifetime="1h"))
    w.destroy()
    assert cloud.fake.holds() == []


def test_forwarded_keys_remove_the_machine_and_stay_out_of_the_state(workspace, cloud, tmp_path):
    w = workspace(cloud)
    assert not w.apply(cloud.runner(forward_credentials=True), replan=False).warnings
    state = w.state(RUNNER)
    assert cloud.secret in cloud.teardown(state["id"])
    assert cloud.secret not in json.dumps(state | {"ssh_private": None})
    done = cloud.remove_itself(state["id"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert cloud.fake.holds() == []


def test_credentials_that_expire_are_not_forwarded(workspace, cloud):
    w = workspace(cloud)
    del w.env[cloud.pick("AZURE_CLIENT_SECRET", "GOOGLE_APPLICATION_CREDENTIALS_DATA")]
    assert w.apply(cloud.runner(forward_credentials=True), fails=True).error("credentials_not_forwardable")
    assert not cloud.fake.calls


def test_an_error_on_the_console_fails_the_create_and_leaves_nothing(workspace, cloud):
    cloud.fake.guest = lambda _: ci.failed(f"Bad credentials {ci.TOKEN}") + "\n"
    w = workspace(cloud)
    result = w.apply(cloud.runner(), fails=True)
    assert "Bad credentials" in summaries(result)["it"]
    assert "Linux version" in result.errors and ci.TOKEN not in result.errors
    assert (w.addresses(), cloud.fake.holds()) == ([], [])


def test_a_machine_that_powers_off_before_the_first_poll_was_created(workspace, cloud):
    cloud.fake.guest = lambda _: cloud.fake.power_off("cml-brief") or ""
    w = workspace(cloud)
    w.apply(cloud.machine(id="cml-brief", startup_script="poweroff"))
    w.destroy()
    assert w.apply(cloud.runner(id="cml-brief"), fails=True).error("machine_start_failed")


def test_each_zone_is_tried_and_gives_its_reason(workspace, cloud):
    *zones, last = cloud.pick(["", "1", "2", "3"], ["us-west1-b", "us-west1-a", "us-west1-c"])
    cloud.fake.full = {*zones, last}
    w = workspace(cloud)
    said = summaries(w.apply(cloud.machine(spot=True), fails=True))["it"]
    for zone in cloud.pick(["westus2", "zone 1", "zone 2", "zone 3"], [*zones, last]):
        assert f"{zone}: {cloud.pick('Allocation failed', 'The zone')}" in said
    assert (w.addresses(), cloud.fake.holds()) == ([], [])

    cloud.fake.full = set(zones)
    w.apply(replan=False)
    w.close()  # a new process has to find the zone again
    w.assert_no_changes()
    name = w.state(MACHINE)["id"]
    placed = cloud.fake.part(name)["zones"][0] if cloud.name == "azure" else cloud.fake.instance(name)["zone"]
    assert placed.endswith(last)
    w.destroy()
    assert cloud.fake.holds() == []


def test_lost_answers_throttling_and_server_errors_make_one_machine(workspace, cloud):
    def troubles():
        return [Refusal(429, "TooManyRequests", "Slow down."), "lost", Refusal(500, "InternalError", "Oops.")]

    calls = cloud.pick(
        ["resourceGroups/write", "publicIPAddresses/write", "operations/read", "virtualMachines/read"],
        ["networks.insert", "firewalls.insert", "zoneOperations.get", "instances.get"],
    )
    cloud.fake.faults = {call: troubles() for call in [*calls, cloud.launch, cloud.removal]}
    w = workspace(cloud)
    w.apply(cloud.machine())
    assert len([path for path in cloud.fake.holds() if re.search("/(virtualMachines|instances)/", path)]) == 1
    w.destroy()
    assert cloud.fake.holds() == []
    assert not any(cloud.fake.faults.values())


def test_ctrl_c_during_the_launch_leaves_nothing(workspace, cloud):
    cloud.fake.guest = lambda _: ""  # never ready, so that the create cannot win the race
    w = workspace(cloud)
    result = w.interrupt(lambda: cloud.fake.calls[cloud.launch], cloud.runner())
    assert result.code
    assert (w.addresses(), cloud.fake.holds()) == ([], [])


def test_a_refused_delete_is_reported_and_keeps_the_machine(workspace, cloud):
    w = workspace(cloud)
    w.apply(cloud.machine(cloud=cloud.pick("az", "GCP")), replan=False)
    cloud.fake.faults[cloud.removal] = [Refusal(403, "Locked", "It is protected.")]
    assert "It is protected" in w.destroy(fails=True).errors
    assert w.addresses() == [MACHINE]
    w.destroy()
    assert cloud.fake.holds() == []


def test_a_failed_clean_up_keeps_the_machine_in_state(workspace, cloud):
    cloud.fake.guest = lambda _: ci.failed("no luck")
    cloud.fake.faults[cloud.removal] = [Refusal(401, "ExpiredAuthenticationToken", "The token has expired.")] * 2
    w = workspace(cloud)
    assert w.apply(cloud.runner(), fails=True).warning("rollback_failed")
    assert w.tainted(RUNNER)
    w.destroy()
    assert cloud.fake.holds() == []


def test_import_by_bare_id_then_deletion_outside(workspace, cloud):
    w = workspace(cloud)
    config = cloud.machine(region="eu-west", instance_type="l", metadata={"team": "ml"}, max_lifetime="2h")
    w.apply(config, replan=False)
    name = w.state(MACHINE)["id"]
    w.forget(MACHINE)
    w.import_(MACHINE, f"{cloud.name}/{name}")
    assert w.apply().actions in ({}, {MACHINE: "update"})
    assert w.state(MACHINE)["id"] == name
    cloud.fake.vanish(name)
    assert w.plan().drift == {MACHINE: "delete"}


def test_a_machine_of_the_go_provider_is_read_and_deleted_with_its_parts(workspace, cloud):
    name = "cml-box-4hq0c8zt-2z70ejsb"
    cloud.fake.add_go_machine(name, cloud.pick("westeurope", "europe-west1-d"))
    attributes = {
        "id": name,
        "name": "box",
        "cloud": cloud.name,
        "region": "eu-west",
        "instance_type": "m",
        "instance_gpu": "k80",
        "instance_hdd_size": 35,
        "instance_ip": "203.0.113.44",
        "instance_launch_time": "2024-03-11 09:15:42.118273645 +0000 UTC m=+61.204118230",
        "spot": False,
        "spot_price": -1,
        "ssh_private": "placeholder",
        "ssh_public": "ssh-rsa placeholder\n",
        "startup_script": "IyEvYmluL2Jhc2g=",
    }
    stored = {
        "mode": "managed",
        "type": "iterative_machine",
        "name": "box",
        "provider": 'provider["registry.terraform.io/iterative/iterative"]',
        "instances": [{"schema_version": 0, "attributes": attributes}],
    }
    w = workspace(cloud, providers=["iterative"])
    w.write(json.dumps({"version": 4, "serial": 1, "lineage": "go", "resources": [stored]}), "terraform.tfstate")
    config = resource("iterative_machine", "box", cloud=cloud.name, name="box", region="eu-west", instance_gpu="k80")
    w.assert_no_changes(config)
    w.destroy()
    assert cloud.fake.holds() == []


def test_a_retired_type_fails_the_plan_without_a_call(workspace, cloud):
    result = workspace(cloud).plan(cloud.machine(instance_gpu="k80"), fails=True)
    assert_reported(result, {"it": ["retired_instance_type", f"m+{cloud.pick('t4', 'l4')}"]})
    assert not cloud.fake.calls


def test_a_private_subnet_gives_no_public_address(workspace, cloud):
    on_azure = f"{azure.ROOT}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/main/subnets/private"
    subnet = cloud.pick(on_azure, "projects/host/regions/us-west1/subnetworks/private")
    cloud.fake.objects[subnet] = {}
    argument, w = f"{cloud.name}_subnet_id", workspace(cloud)
    wrong = cloud.pick("private", subnet.replace("us-west1", "us-east1"))
    result = w.plan(cloud.machine(**{argument: wrong}), fails=True)
    assert cloud.pick("", "us-east1") in result.error(
        cloud.pick("invalid_subnet", "subnet_region_mismatch"), at=argument
    )
    w.apply(cloud.runner(**{argument: subnet}))
    assert w.state(RUNNER)["instance_ip"].startswith("10.")
    made = json.dumps([each for path, each in cloud.fake.objects.items() if path != subnet])
    assert subnet in made and not re.search("publicIPAddress|accessConfigs|securityRules|sourceRanges", made)
    w.destroy()
    assert cloud.fake.holds() == [subnet]


def test_wrong_credentials_or_another_account_never_drop_the_machine(workspace, cloud):
    w = workspace(cloud)
    w.apply(cloud.machine(), replan=False)
    assert w.state(MACHINE)["cloud_account"] == cloud.pick(azure.SUBSCRIPTION, gcp.PROJECT)
    if cloud.name == "azure":
        other = {"AZURE_SUBSCRIPTION_ID": "99999999-0000-0000-0000-000000000000"}
        wrongs = {
            "AADSTS7000215": {"AZURE_CLIENT_SECRET": "wrong-secret"},
        }
    else:
        variable = "GOOGLE_APPLICATION_CREDENTIALS_DATA"
        other = {variable: json.dumps(cloud.fake.key | {"project_id": "other"})}
        wrongs = {
            "does not give a JSON object": {variable: "wrong-secret"},
            "No usable Google Cloud credentials": {
                variable: json.dumps(cloud.fake.key | {"private_key": "wrong-secret"})
            },
        }
    for said, env in wrongs.items():
        w.env |= cloud.env | env
        errors = w.plan(fails=True).errors
        assert said in errors and "wrong-secret" not in errors
    w.env |= cloud.env | other
    w.assert_no_changes()
    w.destroy()
    assert cloud.fake.holds() == []
