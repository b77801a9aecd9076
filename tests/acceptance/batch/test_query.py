"""Finding what an account holds, and importing it. The contract test has what holds for every type."""

import random
import re

import pytest

from tests.acceptance.batch.configs import (
    DEFINITION,
    DENIED,
    QUEUE,
    definition,
    make_definition,
    make_environment,
    make_queue,
)
from tests.acceptance.batch.test_platform import NETWORK
from tests.harness import hcl

DEFINITIONS = "muster_batch_job_definition"


@pytest.fixture
def host(batch, manage):
    return manage(batch, DEFINITIONS).host


def register(batch, names):
    for name in names:
        batch.register_job_definition(name, type="container", containerProperties={"image": name})


def titles(outcome):
    return [each.display_name for each in outcome.results]


def test_the_examples_bring_a_platform_under_terraform_with_no_change(workspace, batch):
    platform, found, one = workspace(batch, env=NETWORK), workspace(batch, mode="binary"), workspace(batch)
    platform.use_example("batch-queue")
    platform.apply(replan=False)
    batch.calls.clear()
    found.use_example("query")
    assert not found.run("query", "-json", "-generate-config-out=found.tf").warnings
    assert list(found.apply().actions.values()) == ["import"] * len(batch.holdings())

    arn = batch.get("job-queue/analytics")["jobQueueArn"]
    by_identity = hcl.block("import", to="muster_batch_job_queue.main", identity=f'{{ arn = "{arn}" }}')
    one.plan(by_identity, "-generate-config-out=queue.tf")
    assert one.apply().actions == {"muster_batch_job_queue.main": "import"}
    assert one.instances()["muster_batch_job_queue.main"]["identity"] == {"arn": arn}
    assert not [call for call in batch.calls if not call.operation.startswith(("describe", "list"))]


def test_a_thousand_definitions_cost_calls_by_the_page(host, batch):
    register(batch, (f"d{n}" for n in range(1000)))
    outcome = host.query(DEFINITIONS, limit=1000, whole=True)
    assert len({each.state["arn"] for each in outcome.results}) == 1000 and not outcome.warnings
    assert len(batch.calls) == 19

    batch.calls.clear()
    assert "50" in host.query(DEFINITIONS, limit=50, whole=True).warning("list_truncated")
    assert len(batch.calls) == 2


def test_terraform_shows_that_its_limit_cut_the_list(tf, batch):
    register(batch, (f"d{n}" for n in range(101)))
    tf.write(hcl.query(DEFINITIONS) + hcl.query(DEFINITIONS, name="whole", limit=101), "it.tfquery.hcl")
    result = tf.run("query", "-json")
    assert len(result.found) == 201 and result.warning_codes.count("list_truncated") == 1
    assert "limit of 100" in result.warning("list_truncated") and "`limit`" in result.warnings


@pytest.mark.parametrize("seed", range(8))
def test_each_name_is_listed_once_at_its_newest_active_revision_in_any_order_of_pages(host, batch, seed):
    chance = random.Random(seed)
    register(batch, chance.choices("abcdefgh", k=40))
    revisions = list(batch.objects.items())
    chance.shuffle(revisions)
    for _, each in chance.sample(revisions, 15):
        each["status"] = "INACTIVE"
    batch.objects, batch.page_size = dict(revisions), chance.randint(2, 9)
    active = sorted((it["jobDefinitionName"], it["revision"]) for _, it in revisions if it["status"] == "ACTIVE")
    assert sorted(titles(host.query(DEFINITIONS))) == [f"{name}:{n}" for name, n in dict(active).items()]
    assert len(host.query(DEFINITIONS, {"all_revisions": True}).results) == len(active)


def test_a_region_is_asked_by_its_name(host, batch):
    batch.region = "eu-west-1"
    register(batch, ["there"])
    try:
        (found,) = host.query(DEFINITIONS, {"region": "EU-West-1"}, whole=True).results
    finally:
        batch.region = "us-east-1"
    assert found.state["region"] == "eu-west-1" and {call.region for call in batch.calls} == {"eu-west-1"}


def test_what_is_going_is_left_out_and_jobs_are_found_in_every_queue(host, batch, sandbox):
    make_environment(batch)
    make_definition(batch)
    for name in ("main", "other", "going"):
        make_queue(batch, name)
    for queue in ("main", "other"):
        batch.client().submit_job(jobName=f"in-{queue}", jobQueue=queue, jobDefinition="etl")
    batch.get("job-queue/going")["status"] = "DELETING"
    assert titles(host.query("muster_batch_job_queue")) == ["main", "other"]
    assert not host.query("muster_batch_job_queue", {"state": "disabled"}).results
    sandbox.wait(lambda: not [each for each in batch.holdings() if each.startswith("job/")])
    assert titles(host.query("muster_batch_job")) == ["in-main (SUCCEEDED)", "in-other (SUCCEEDED)"]
    assert titles(host.query("muster_batch_job", {"job_queue": "other"})) == ["in-other (SUCCEEDED)"]
    assert "nowhere does not exist" in host.query("muster_batch_job", {"job_queue": "nowhere"}, fails=True).errors


def test_a_refusal_and_a_bad_filter_are_diagnostics(tf, batch):
    tf.write(hcl.query("muster_batch_job_queue", {"status": "VALLID"}), "it.tfquery.hcl")
    assert "Did you mean" in tf.run("query", "-json", fails=True).error("invalid_choice")
    tf.write(hcl.query("muster_batch_job_queue"), "it.tfquery.hcl")
    batch.fail("describe_job_queues", *DENIED)
    assert "Could not list muster_batch_job_queue" in tf.run("query", "-json", fails=True).errors


def test_an_identity_follows_its_object_through_opentofu_and_a_new_revision(tf, batch):
    def identity():
        return tf.instances()[DEFINITION].get("identity")

    tf.apply(definition())
    assert identity() == {"arn": batch.arn("job-definition/etl:1")}
    tf.cli = "tofu"
    tf.apply(definition(container='{ image = "etl:2" }'))
    assert identity() is None
    tf.cli = "terraform"
    assert not tf.apply().actions and identity() == {"arn": batch.arn("job-definition/etl:2")}
    tf.apply(definition(container='{ image = "etl:3" }'))
    assert identity() == {"arn": batch.arn("job-definition/etl:3")}


def test_a_generated_environment_does_not_pin_what_batch_has_scaled_to(batch, manage):
    compute = {"type": "EC2", "maxvCpus": 64, "instanceTypes": ["m5"], "instanceRole": "role", "subnets": ["s"]}
    compute |= {"securityGroupIds": ["sg-1"], "minvCpus": 0}
    batch.client().create_compute_environment(computeEnvironmentName="busy", type="MANAGED", computeResources=compute)
    batch.get("compute-environment/busy")["computeResources"]["desiredvCpus"] = 48
    (imported := manage(batch, "muster_batch_compute_environment")).import_("busy")
    assert imported.generated()["compute_resources"][0]["desired_vcpus"] is None
    assert imported.plan(imported.generated()).action is None


def test_an_identity_in_another_account_is_refused(batch, manage):
    make_environment(batch)
    make_queue(batch)
    foreign = batch.arn("job-queue/main").replace(batch.account, "210987654321")
    assert "210987654321" in manage(batch, QUEUE).import_({"arn": foreign}, fails=True).error("scope_mismatch")


def test_what_gets_no_valid_configuration_is_left_out_of_it(host, batch):
    make_environment(batch)
    for name in ("main", "training"):
        make_queue(batch, name)
    batch.get("job-queue/training")["jobQueueType"] = "SAGEMAKER_TRAINING"
    outcome = host.query("muster_batch_job_queue", whole=True)
    assert titles(outcome) == ["main"] and re.search("training.*job_queue_type", outcome.warning("list_result_invalid"))
