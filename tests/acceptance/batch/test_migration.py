"""Coming from hashicorp/aws. recorded/ holds the schema of its release 6.46, and states that it wrote."""

import json
import re
from pathlib import Path

import pytest

from resources.batch.environment.handler import EnvironmentResource
from resources.batch.policy import PolicyResource
from tests.acceptance.batch.configs import (
    DEFINITION,
    ENVIRONMENT,
    OWN_ROLE,
    POLICY,
    definition,
    environment,
    pool,
    writes,
)
from tests.harness.compatible import gaps
from tests.harness.hcl import block
from tests.harness.launch import SOURCES

RECORDED = Path(__file__).with_name("recorded")
PLATFORM = (RECORDED / "platform.tf").read_text()
SPOT = "spot-20261225173403777100000002"


def recorded_state(day):
    """The CLI starts every provider that a state names, and the tests do not install hashicorp/aws."""
    text = (RECORDED / f"day{day}.tfstate.json").read_text()
    return text.replace("registry.terraform.io/hashicorp/aws", SOURCES["muster"])


def test_the_schema_has_no_gap(tf):
    reference = json.loads((RECORDED / "aws-schema.json").read_text())
    assert gaps(reference, tf.schemas()["provider_schemas"][SOURCES["muster"]], rename=("aws_", "muster_")) == []


@pytest.mark.parametrize(
    ("kind", "override", "templates", "kept"),
    [
        ("ECS_AL2", "", [{"version": "1"}], False),
        ("ECS_AL2023", "", [], False),
        ("EKS_AL2023", "", [], False),
        ("ECS_AL2023", "", [{"version": "$Latest"}], False),
        ("ECS_AL2023", "", [{"version": "1"}], True),
        ("ECS_AL2023", "ami-1", [], True),
        ("ECS_AL2023_NVIDIA", "", [], True),
    ],
)
def test_the_image_that_batch_chose_is_not_taken_for_a_configured_one(kind, override, templates, kept):
    images = [{"image_type": kind, "image_id_override": override, "image_kubernetes_version": ""}]
    compute = {"ec2_configuration": images, "launch_template": templates}
    stored = {"id": "old", "compute_environment_name": "old", "compute_resources": [compute]}
    EnvironmentResource.move_state(stored, "aws_batch_compute_environment", 0)
    assert (stored["name"], bool(compute["ec2_configuration"])) == ("old", kept)


def moved(it, handler, stored):
    handler.move_state(stored, handler.moves_from[0], 0)
    it.open(stored)
    return it


def test_defaults_that_the_peer_stored_plan_no_change(manage, batch):
    """The blocks are as its release 6.46 stores them for a configuration that has none."""
    (policy := manage(batch, POLICY)).apply(named := {"name": "teams"})
    zeros = [{"compute_reservation": 0, "share_decay_seconds": 0, "share_distribution": []}]
    assert moved(policy, PolicyResource, policy.state | {"fair_share_policy": zeros}).plan(named).action is None

    (it := manage(batch, ENVIRONMENT)).apply(pool())
    it["compute_resources"][0]["ec2_configuration"] = [
        {"image_id_override": "", "image_kubernetes_version": "", "image_type": "ECS_AL2023"}
    ]
    assert moved(it, EnvironmentResource, it.state).plan(pool()).action is None


def test_a_block_that_the_peer_did_not_store_registers_no_revision(tf, batch):
    tf.apply(definition(), replan=False)
    since = len(batch.calls)
    assert tf.apply(definition(block("retry_strategy"), block("timeout"))).actions == {DEFINITION: "update"}
    assert writes(batch, since) == []


@pytest.mark.parametrize(("cli", "day"), [("terraform", 1), ("tofu", 1), ("terraform", 2)])
def test_moved_makes_no_change(workspace, batch, cli, day):
    """The objects are made from the same configuration, and then get the recorded state in place of their own."""
    tf = workspace(batch, cli=cli)
    named = PLATFORM.replace('name_prefix  = "spot-"', f'name = "{SPOT}"')
    tf.apply(named, replan=False)
    if day == 2:  # when this was recorded, moto's gaps cost `mpi` a revision
        tf.env["TF_VAR_day"] = "2"
        tf.apply(named, "-replace=muster_batch_job_definition.mpi", replan=False)
    tf.write(recorded_state(day), "terraform.tfstate")
    addresses = [".".join(pair) for pair in re.findall(r'resource "muster_(\w+)" "(\w+)"', PLATFORM)]
    moves = "".join(f"moved {{\nfrom = aws_{each}\nto = muster_{each}\n}}\n" for each in addresses)
    since = len(batch.calls)
    assert tf.apply(PLATFORM + moves).actions == {f"muster_{each}": "move" for each in addresses}
    assert writes(batch, since) == []

    assert tf.state("data.muster_batch_compute_environment.ec2")["status"] == "VALID"
    assert tf.state("data.muster_batch_job_queue.main")["priority"] == 10 * day
    assert tf.state("data.muster_batch_job_definition.etl")["tags"] == {"owner": "platform", "team": "data"}
    assert tf.state("data.muster_batch_scheduling_policy.teams")["fair_share_policy"][0]["compute_reservation"] == 10
    tf.destroy()
    assert batch.holdings() == ["job-definition/report:1"] * (day - 1)


def test_a_default_image_that_is_not_configured_leaves_only_the_state(tf, batch):
    """With a role of one's own, any real change of the image would be a replacement."""
    tf.apply(environment(OWN_ROLE, inner=[block("ec2_configuration", image_type='"ECS_AL2023"')]), replan=False)
    since = len(batch.calls)
    assert tf.apply(environment(OWN_ROLE)).actions == {ENVIRONMENT: "update"}
    assert writes(batch, since) == []
