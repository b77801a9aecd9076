"""Terraform 1.5.7, which knows no write-only argument, identity, list or action."""
# ruff: noqa: F811

import json

import pytest

from tests.acceptance.runner.conftest import ec2  # noqa: F401
from tests.acceptance.runner.support import RUNNER, machine, runner
from tests.harness import hcl

SECRET = "a-secret-to-be-kept"
VARIABLE = hcl.block('variable "x"', type="string", default="null")


@pytest.fixture
def old(workspace, ec2, batch):
    """The CLI launches the provider: a process that served an earlier command would take a validation for a plan."""
    return workspace(ec2, batch, cli="terraform-1.5", mode="source")


@pytest.mark.parametrize("value", [f'"{SECRET}"', "var.x", "terraform_data.later.output"])
def test_a_write_only_value_is_refused_and_not_printed(old, ec2, value):
    old.env["TF_VAR_x"] = SECRET
    later = hcl.resource("terraform_data.later", input="sensitive(var.x)")
    old.write(runner(ec2, raw=f"token_wo = {value}") + machine(raw=f"ssh_private_wo = {value}") + later + VARIABLE)
    result = old.run("apply", "-no-color", "-auto-approve", fails=True)
    for name in ("token_wo", "ssh_private_wo"):
        assert f"{name} is write-only" in result.error("write_only_unsupported") and "1.11" in result.stderr
    assert SECRET not in result.stdout + result.stderr
    assert old.addresses() == []


def test_an_ordinary_configuration_with_a_null_write_only_variable(old, ec2, batch):
    pool = "muster_batch_compute_environment.it"
    network = {"subnets": ["subnet-1"], "security_group_ids": ["sg-1"]}
    compute = hcl.block("compute_resources", **hcl.literals({"type": "FARGATE", "max_vcpus": 4} | network))
    order = hcl.block("compute_environment_order", order=1, compute_environment=f"{pool}.arn")
    container = hcl.quote(json.dumps({"image": "etl:1"}))
    config = [
        hcl.resource(pool, compute, name='"pool"', type='"MANAGED"'),
        hcl.resource("muster_batch_job_queue.it", order, name='"main"', priority=1, state='"ENABLED"'),
        hcl.resource(
            "muster_batch_job_definition.it", name='"etl"', type='"container"', container_properties=container
        ),
        runner(ec2, name="old-cli", raw="token_wo = var.x\nssh_private_wo = var.x", token_wo_version=1),
        VARIABLE,
    ]
    assert list(old.apply("".join(config)).actions.values()) == ["create"] * 4
    assert json.loads((old.dir / "terraform.tfstate").read_text())["terraform_version"] == "1.5.7"
    assert ec2.ci.statuses() == {old.state(RUNNER)["id"]: "online"}
    old.destroy()
    assert (batch.holdings(), ec2.holdings("cml-old-cli"), ec2.ci.statuses()) == ([], [], {})
