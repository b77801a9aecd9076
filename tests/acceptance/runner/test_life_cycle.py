"""Runners and machines on AWS, from create to destroy."""

import base64
import email
import re

import pytest
from cryptography.hazmat.primitives import serialization

from tests.acceptance.runner.support import MACHINE, RUNNER, encoded, machine, runner, tags
from tests.sandbox import ci
from tests.sandbox.loopback import SAFE


@pytest.mark.parametrize(("cli", "mode"), [("terraform", "attached"), ("tofu", "attached"), ("terraform", "binary")])
def test_create_read_update_and_destroy(workspace, ec2, cli, mode):
    w = workspace(ec2, cli=cli, mode=mode)
    config = runner(ec2, name="Life Cycle!", metadata={"team": "ml"}, startup_script=encoded("echo hello\n"))
    w.apply(config + machine(name="life-cycle-box", startup_script="#cloud-config\n"))

    state = w.state(RUNNER)
    assert re.fullmatch(r"cml-life-cycle-[a-z0-9]{8}-[a-z0-9]{8}", state["id"])
    (instance,) = ec2.instances(state["id"])
    assert state["instance_ip"] == instance["PublicIpAddress"]
    assert state["instance_launch_time"] == instance["LaunchTime"].strftime("%Y-%m-%dT%H:%M:%SZ")
    assert (state["startup_script"], state["image"], state["token"]) == (encoded("echo hello\n"), None, None)
    key = serialization.load_ssh_private_key(state["ssh_private"].encode(), None)
    assert serialization.load_ssh_public_key(state["ssh_public"].encode()) == key.public_key()
    assert ci.TOKEN not in (w.dir / "terraform.tfstate").read_text()

    launch, user_data = ec2.launches[state["id"]], ec2.user_data(state["id"])
    assert (launch["InstanceType"], launch["ImageId"]) == ("m5.2xlarge", "ami-00000000000000102")
    assert launch["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert launch["MetadataOptions.HttpTokens"] == "required"
    assert launch["BlockDeviceMapping.1.Ebs.Encrypted"] == "true"
    assert tags(instance).items() >= {"Id": state["id"], "Name": state["id"], "team": "ml"}.items()
    assert SAFE["AWS_SECRET_ACCESS_KEY"].encode() not in user_data
    assert ci.settings(user_data)["MUSTER_TEARDOWN"] == ""
    assert ci.TOKEN not in " ".join(ci.arguments(user_data))
    (group,) = ec2.client().describe_security_groups(GroupIds=[launch["SecurityGroupId.1"]])["SecurityGroups"]
    assert group["IpPermissions"] == []
    shared = ec2.launches[w.state(MACHINE)["id"]]["SecurityGroupId.1"]
    (group,) = ec2.client().describe_security_groups(GroupIds=[shared])["SecurityGroups"]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in group["IpPermissions"]] == [(22, 22)]
    assert ec2.user_data(w.state(MACHINE)["id"]) == b"#cloud-config\n"

    ec2.power_off(state["id"])
    assert ec2.holdings(state["id"]) == []
    result = w.apply(replan=False)
    assert result.drift == {RUNNER: "delete"}
    assert result.actions == {RUNNER: "create"}
    w.destroy()
    assert ec2.holdings("life-cycle") == []


def test_what_replaces_and_what_does_not(workspace, ec2):
    w = workspace(ec2)
    first = {"name": "changes", "image": "ami-00000000000000101", "max_lifetime": "1h", "token": ci.TOKEN}
    w.apply(runner(ec2, **first))
    spelled = {
        "cloud": " AWS",
        "region": "US-West",
        "max_lifetime": "60m",
        "repo": ec2.ci.github + ".git",
    }
    w.assert_no_changes(runner(ec2, **first | spelled, metadata={}, docker_volumes=[], labels=""))
    assert w.plan(runner(ec2, **first | {"token": None})).actions == {RUNNER: "update"}  # it leaves the state
    assert w.plan(runner(ec2, **first, raw='timeouts { create = "1h" }')).actions == {RUNNER: "update"}
    for change in ({"image": None}, {"max_lifetime": "none"}, {"startup_script": encoded("true")}):
        assert w.plan(runner(ec2, **first | change)).actions == {RUNNER: "replace"}, change

    assert "HTTP 401" in w.plan(runner(ec2, **first | {"token": "another-token"}), fails=True).error(
        "replacement_cannot_launch"
    )

    before = w.state(RUNNER)["id"]
    w.apply(runner(ec2, **first, labels="gpu"))
    assert ec2.holdings("cml-changes") == [f"instance {w.state(RUNNER)['id']}"] != [f"instance {before}"]
    w.destroy()


def test_a_stopped_runner_is_replaced_and_a_stopped_machine_is_kept(workspace, ec2):
    w = workspace(ec2)
    w.apply(runner(ec2, name="stopped") + machine(name="stopped"), replan=False)
    ec2.power_off(w.state(MACHINE)["id"])
    ec2.client().stop_instances(InstanceIds=[ec2.instances(w.state(RUNNER)["id"])[0]["InstanceId"]])
    assert w.apply().actions == {RUNNER: "replace"}
    assert w.state(MACHINE)["instance_status"] == "stopped"
    assert len(ec2.holdings("cml-stopped")) == 2
    w.destroy()
    assert ec2.holdings("cml-stopped") == []


def test_another_account_never_drops_the_machine(workspace, ec2):
    w, sts = workspace(ec2), ec2.moto.client("sts")
    w.apply(machine(name="account"), replan=False)
    assert w.state(MACHINE)["cloud_account"] == "123456789012"
    keys = sts.assume_role(RoleArn="arn:aws:iam::210987654321:role/other", RoleSessionName="other")["Credentials"]
    w.env["AWS_ACCESS_KEY_ID"] = keys["AccessKeyId"]
    for command in (["plan"], ["destroy", "-auto-approve", "-refresh=false"]):
        errors = w.run(*command, "-json", fails=True).error("scope_mismatch")
        assert "is in the AWS account 123456789012, but the credentials are for 210987654321" in errors
    w.env |= SAFE
    w.assert_no_changes()
    w.destroy()
    assert ec2.holdings("cml-account") == []


def test_unknown_inputs(workspace, ec2):
    w = workspace(ec2)
    values = {
        "name": '"unknown"',
        "image": '"ami-00000000000000101"',
        "token": f'"{ci.TOKEN}"',
        "repo": f'"{ec2.ci.github}"',
        "startup_script": 'base64encode("true")',
        "metadata": '{ a = "b" }',
        "ssh_private": "null",
    }
    later = "\n".join(f'{name} = terraform_data.later.id == "" ? null : {value}' for name, value in values.items())
    config = (
        'resource "terraform_data" "later" {{}}\nresource "muster_cml_runner" "it" {{\n{}\ndriver = "github"\n{}\n}}'
    )
    assert w.plan(config.format(later, 'cloud = "aws"\ninstance_gpu = "k80"')).warning("retired_instance_type")
    w.apply(config.format(later, 'cloud = terraform_data.later.id == "" ? "gcp" : "aws"'))
    assert ec2.launches[w.state(RUNNER)["id"]]["ImageId"] == "ami-00000000000000101"
    w.destroy()


def test_a_machine_with_a_lifetime_gets_a_timer_beside_its_own_user_data(workspace, ec2):
    w, script = workspace(ec2), "#cloud-config\nruncmd: ['echo \"ü\" $(id)']\r\nEOF\n"
    w.apply(machine(name="lifetime", max_lifetime="1h30m", startup_script=script))
    name = w.state(MACHINE)["id"]
    timer, own = email.message_from_bytes(ec2.user_data(name)).get_payload()
    assert own.get_payload(decode=True).decode() == script
    assert ci.settings(timer.get_payload(decode=True))["MUSTER_LIFETIME"] == "5400"
    assert base64.b64decode(ci.settings(timer.get_payload(decode=True))["MUSTER_TEARDOWN"]) == b""
    assert re.fullmatch(r"20\d\d-.*Z", tags(ec2.instances(name)[0])["muster-expires"])
    ec2.power_off(name)
    assert ec2.holdings(name) == []


def test_a_chosen_id_is_used_but_never_taken_from_another_machine(workspace, ec2):
    owner, other = workspace(ec2), workspace(ec2)
    owner.apply(machine(id="cml-chosen"))
    assert other.apply(machine(id="cml-chosen"), fails=True).error("id_in_use", at="id")
    assert (other.addresses(), ec2.holdings("cml-chosen")) == ([], ["instance cml-chosen"])
    owner.apply(machine(id="cml-chosen", instance_type="s"), replan=False)
    assert [each["InstanceType"] for each in ec2.instances("cml-chosen")] == ["t3.micro"]
    owner.destroy()
