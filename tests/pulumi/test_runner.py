import base64
import json

import pytest

from resources.common.compute import ssh_keys
from tests.acceptance.runner import support
from tests.pulumi.project import imported, resource
from tests.sandbox import ci
from tests.sandbox.ec2 import Ec2
from tests.sandbox.mirror import BinaryMirror

SCRIPT = base64.b64encode(b"export HUB_TOKEN=a-secret-of-the-script\n").decode()


@pytest.fixture
def ec2(sandbox):
    yield sandbox.get(Ec2)
    sandbox.get(Ec2).reset()


def runner(ec2, **more):
    return resource("iterative:CmlRunner", cloud="aws", driver="github", repo=ec2.ci.github, **more)


def test_a_runner_from_up_to_destroy_with_its_secrets_kept(project, ec2):
    p = project("iterative", ec2)
    given = {"name": "bridged", "token": ci.TOKEN, "startupScript": SCRIPT, "metadata": {"cost_center": "ml"}}
    said = p.up(resources={"r": runner(ec2, **given)})
    first = p.resources()["r"]["id"]
    (instance,) = ec2.instances(first)
    assert (p.state("r")["cmlRunnerId"], p.state("r")["instanceIp"]) == (first, instance["PublicIpAddress"])
    assert {"Key": "cost_center", "Value": "ml"} in instance["Tags"]
    assert [secret for secret in (ci.TOKEN, SCRIPT, "PRIVATE KEY") if secret in said + p.stored()] == []

    slower = runner(ec2, **given, timeouts={"create": "1h"})
    p.up(resources={"r": slower})
    p.refresh("--expect-no-changes")
    assert [secret for secret in (ci.TOKEN, SCRIPT, "PRIVATE KEY") if secret in p.stored()] == []

    p.forget("r")
    p.up(resources={"r": imported(slower, first)})
    assert ec2.holdings("cml-bridged") == [f"instance {first}"]

    p.up(resources={"r": runner(ec2, **given, labels="gpu")})
    second = p.resources()["r"]["id"]
    assert first != second and ec2.holdings("cml-bridged") == [f"instance {second}"]
    p.destroy()
    assert ec2.holdings("cml-bridged") == []


def test_write_only_values_are_kept_as_secret_inputs(project, ec2):
    p, key = project("iterative", ec2), ssh_keys.generate_private_key()
    del p.env["CML_TOKEN"]
    given = {"name": "unstored", "tokenWo": ci.TOKEN, "tokenWoVersion": 1, "sshPrivateWo": key}
    said = p.up(resources={"r": runner(ec2, **given)})
    made = p.resources()["r"]["id"]
    assert ec2.ci.statuses()[made] == "online" and p.state("r")["sshPublic"].strip() == ssh_keys.public_key(key)
    assert [secret for secret in (ci.TOKEN, "PRIVATE KEY") if secret in said + p.stored()] == []
    opened = json.loads(p.run("stack", "export", "--show-secrets").stdout)["deployment"]["resources"][-1]
    assert ci.TOKEN in str(opened["inputs"]["tokenWo"]) and ci.TOKEN not in str(opened["outputs"])

    assert p.preview(resources={"r": runner(ec2, **given | {"tokenWo": "a-newer-token"})}) == {}
    assert "replace" in p.preview(resources={"r": runner(ec2, **given | {"tokenWoVersion": 2})})["r"]
    assert "may still be registered" not in p.destroy()  # as the guide says
    assert ec2.holdings("cml-unstored") == [] and made in ec2.ci.statuses()


def test_moving_to_write_only_values_replaces_nothing(project, ec2):
    p, key = project("iterative", ec2), ssh_keys.generate_private_key()
    p.up(resources={"r": runner(ec2, token=ci.TOKEN, sshPrivate=key)})
    made = p.resources()["r"]["id"]
    p.up(resources={"r": runner(ec2, tokenWo=ci.TOKEN, tokenWoVersion=1, sshPrivateWo=key, sshPrivateWoVersion=1)})
    assert p.resources()["r"]["id"] == made and not {"token", "sshPrivate"} & p.state("r").keys()
    p.destroy()


def test_after_a_refresh_a_runner_that_ended_or_stopped_is_made_again(project, ec2):
    p = project("iterative", ec2)
    p.up(resources={"ended": runner(ec2), "stopped": runner(ec2, cmlRunnerId="cml-pulumi-stopped")})
    ended = p.resources()["ended"]["id"]
    assert ended.startswith("cml-ended-") and p.resources()["stopped"]["id"] == "cml-pulumi-stopped"
    ec2.power_off(ended)
    ec2.client().stop_instances(InstanceIds=[ec2.instances("cml-pulumi-stopped")[0]["InstanceId"]])
    p.refresh()
    planned = p.preview()
    assert planned["ended"] == ["create"] and "replace" in planned["stopped"]
    p.destroy()
    assert ec2.holdings("cml-pulumi-stopped") == []


def test_a_link_to_an_installed_package_serves_the_bridge(project, sandbox, ec2):
    (installed,) = sandbox.get(BinaryMirror).dir.glob("**/terraform-provider-muster_v*")
    p = project("iterative", ec2, program=installed)
    p.up(resources={"r": runner(ec2, cmlRunnerId="cml-pulumi-installed")})
    assert ec2.instances("cml-pulumi-installed")
    p.destroy()
    assert ec2.holdings("cml-pulumi-installed") == []


def test_a_nameless_runner_from_terraform_is_imported_and_not_replaced(project, workspace, ec2):
    w = workspace(ec2)
    w.apply(support.runner(ec2, region="us-west"), replan=False)
    made = w.state(support.RUNNER)["id"]
    p = project("iterative", ec2)
    p.up(resources={"r": imported(runner(ec2, name=""), made)})
    assert p.resources()["r"]["id"] == made and ec2.instances(made)
    p.destroy()
    assert ec2.holdings(made) == [] and made not in ec2.ci.statuses()


def test_delete_before_replace_keeps_a_runner_whose_replacement_cannot_launch(project, ec2):
    def fixed(**more):
        return runner(ec2, cmlRunnerId="cml-fixed", **more) | {"options": {"deleteBeforeReplace": True}}

    p = project("iterative", ec2)
    p.up(resources={"r": fixed()})
    first = p.state("r")["instanceId"]
    assert "does not offer g5.xlarge" in p.up(resources={"r": fixed(instanceType="m+a10")}, fails=True)
    assert [each["InstanceId"] for each in ec2.instances("cml-fixed")] == [first]
    p.up(resources={"r": fixed(instanceType="l")})
    assert p.state("r")["instanceId"] != first
    p.destroy()
