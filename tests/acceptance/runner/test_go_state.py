"""Two runners as the Go provider 0.11.20 stored them, on moto. Keys and installation steps were cut from the state."""

import json

import pytest

from tests.acceptance.runner.support import encoded, resource
from tests.acceptance.runner.test_compatibility import RECORDED, go_machine
from tests.sandbox import ci
from tests.sandbox.loopback import SAFE

PLAIN, GPU = "iterative_cml_runner.plain", "iterative_cml_runner.gpu"


@pytest.fixture
def stored(workspace, ec2):
    """`stored(cli, gpu, plain)` takes further arguments of each runner. Only the plain one's machine exists."""

    def make(cli="terraform", gpu=(), plain=()):
        w = workspace(ec2, cli=cli, providers=["iterative"])
        state = json.loads((RECORDED / "applied_state.json").read_text())
        gpu = {"region": "us-east", "instance_type": "g4dn.xlarge", "instance_gpu": "v100", **dict(gpu)}
        held = [each["instances"][0]["attributes"] for each in state["resources"]]
        held[0] |= gpu | {"repo": ec2.ci.gitlab}
        held[1] |= {"repo": ec2.ci.gitlab}
        w.write(json.dumps(state), "terraform.tfstate")
        blocks = {"gpu": gpu, "plain": {"startup_script": encoded("export A=1\n"), **dict(plain)}}
        common = {"driver": "gitlab", "repo": ec2.ci.gitlab}
        w.write("".join(resource("iterative_cml_runner", k, name=k, **common, **v) for k, v in blocks.items()))
        go_machine(ec2, held[1]["id"])
        ec2.ci.add("gitlab", held[1]["id"], status="online")
        return w

    yield make
    for each in ec2.instances("cml-plain-2qpo"):
        ec2.client().terminate_instances(InstanceIds=[each["InstanceId"]])
    ec2.client().delete_key_pair(KeyName="cml-plain-2qpo5569-f9i9g3he")


@pytest.mark.parametrize("kind", ["g4dn.xlarge", "m"])
def test_an_ended_v100_runner_does_not_hold_up_the_destroy(stored, ec2, cli, kind):
    w = stored(cli, {"instance_type": kind})
    assert w.plan_unrefreshed().actions == {}
    assert w.plan().actions == {GPU: "create"}
    w.destroy()
    assert (ec2.holdings("cml-plain-2qpo"), ec2.ci.statuses()) == ([], {})


def test_both_gone_empties_the_state(stored, ec2):
    w = stored()
    ec2.client().terminate_instances(InstanceIds=[ec2.instances("cml-plain-2qpo")[0]["InstanceId"]])
    assert w.destroy().actions == {PLAIN: "delete"}  # its key pair


@pytest.mark.parametrize(("variable", "action"), [(ci.TOKEN, None), ("a-newer-token", "update"), ("", "update")])
@pytest.mark.parametrize("configured", [None, ""])
def test_a_token_that_was_not_configured_leaves_the_state(stored, variable, action, configured):
    w = stored(plain={"agent": "cml", "token": configured})
    w.env["CML_TOKEN"] = variable
    assert w.apply(None, f"-target={PLAIN}", replan=False).actions.get(PLAIN) == action
    held = ci.laid_open(json.dumps(w.state(PLAIN)))
    assert ci.TOKEN not in held and SAFE["AWS_SECRET_ACCESS_KEY"] not in held
    assert w.state(PLAIN)["startup_script"] == encoded("export A=1\n")
    assert w.plan().actions == {GPU: "create"}


@pytest.mark.parametrize(("variable", "actions"), [("", {}), (ci.TOKEN, {PLAIN: "update"})])
def test_a_token_that_is_configured_stays(stored, variable, actions):
    w = stored(plain={"token": ci.TOKEN})
    w.env["CML_TOKEN"] = variable
    assert w.apply(None, f"-target={PLAIN}", replan=False).actions == actions
    assert w.state(PLAIN)["token"] == ci.TOKEN


@pytest.mark.parametrize("image", ["ami-0123456789abcdef0", "a-misspelt-name"])
def test_an_image_that_the_go_provider_did_not_find_replaces_nothing(stored, image):
    w = stored(plain={"image": image})
    fallback = "ubuntu/images/hvm-ssd/ubuntu-bionic-18.04-amd64-server-20230531"
    state = (w.dir / "terraform.tfstate").read_text()
    w.write(state.replace(w.state(PLAIN)["image"], fallback), "terraform.tfstate")
    result = w.plan_unrefreshed()
    assert result.actions == {} and result.warning("image_differs")
