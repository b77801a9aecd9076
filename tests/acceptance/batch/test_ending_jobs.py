"""No job ends that the plan has not named, and nothing is destroyed for a create that must fail."""

import pytest

from tests.acceptance.batch import configs as c
from tests.acceptance.batch.configs import JOB, POLICY, QUEUE, writes
from tests.harness.hcl import block, resource

MAIN, FOREVER = "job-queue/main", '["sleep", "infinity"]'
QUEUED = {"name": "main", "priority": 1, "compute_environments": ["pool"]}


@pytest.fixture(autouse=True)
def platform(batch):
    c.make_environment(batch)
    c.make_definition(batch)


def submit(batch, status="RUNNING", name="theirs"):
    made = batch.client().submit_job(jobName=name, jobQueue="main", jobDefinition="etl")
    return batch.hold(made["jobArn"], status)


def test_a_queue_with_a_live_job_goes_only_when_forced(tf, batch):
    tf.apply(c.queue(), replan=False)
    job, since = submit(batch), len(batch.calls)
    named = f"has unfinished jobs: theirs ({job['jobId']})"
    destroyed = tf.destroy(fails=True)
    assert named in (warning := destroyed.warning("has_jobs")) and "destroyed" in warning
    assert named in destroyed.error("has_jobs")
    assert named in tf.apply(None, f"-replace={QUEUE}", fails=True).error("has_jobs")
    renamed = tf.apply(c.queue("force_destroy = true", name='"other"'), fails=True)
    assert named in (warning := renamed.warning("has_jobs")) and "replaced" in warning
    assert "force_destroy = true" in renamed.error("has_jobs")
    assert writes(batch, since) == []

    tf.apply(c.queue("force_destroy = true"), replan=False)
    tf.run("taint", QUEUE)
    assert "main will be replaced" in tf.apply().warning("jobs_will_be_terminated")
    assert job["isTerminated"]


@pytest.mark.parametrize("status", ["SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING"])
def test_each_status_before_the_end_is_live(manage, batch, status):
    (it := manage(batch, QUEUE)).apply(QUEUED)
    job = submit(batch, status)
    assert job["jobId"] in it.destroy(fails=True).error("has_jobs")
    job["isTerminated"] = True
    assert not it.destroy().warnings


def test_a_long_queue_is_not_listed_to_its_end(manage, batch):
    (it := manage(batch, QUEUE)).apply(QUEUED)
    for _ in range(30):
        submit(batch, "SUBMITTED")
    batch.page_size = 6
    assert ") and more." in it.plan(None).warning("has_jobs")
    assert len(batch.sent("list_jobs")) == 2


def test_a_job_that_arrives_before_the_queue_is_disabled_keeps_it(manage, batch, monkeypatch):
    (it := manage(batch, QUEUE)).apply(QUEUED)
    update = batch.update_job_queue

    def late(jobQueue, state):
        if state == "DISABLED":
            batch.hold(batch.submit_job("late", "main", "etl")["jobArn"], "RUNNING")
        return update(jobQueue, state=state)

    monkeypatch.setattr(batch, "update_job_queue", late)
    assert "late" in it.destroy(fails=True).error("has_jobs")
    assert batch.get(MAIN)["state"] == "ENABLED"


def test_a_queue_whose_jobs_cannot_be_listed_goes_only_when_forced(manage, batch):
    (it := manage(batch, QUEUE)).apply(QUEUED)
    batch.fail("list_jobs", *["error"] * 1000)
    it.apply(QUEUED | {"timeouts": {"delete": "2s"}})
    assert it.destroy(fails=True) and batch.get(MAIN)["state"] == "ENABLED"
    batch.fail("list_jobs", *c.DENIED)
    for config in (None, QUEUED | {"name": "renamed"}):
        error = it.plan(config, fails=True).error("check_denied")
        assert "batch:ListJobs" in error and "force_destroy = true" in error
    batch.fail("list_jobs", *[None] * 5, *c.DENIED)  # the plan passes, as where there is none
    since = len(batch.calls)
    assert "batch:ListJobs" in it.destroy(fails=True).error("check_denied") and writes(batch, since) == []
    it.apply(QUEUED | {"force_destroy": True})
    it.destroy()
    assert MAIN not in batch.holdings()


def test_a_queue_that_has_gone_has_no_jobs_to_warn_of(manage, batch):
    (it := manage(batch, QUEUE)).apply(forced := QUEUED | {"force_destroy": True})
    batch.get(MAIN)["status"] = "DELETED"
    planned = it.plan(forced)
    assert (planned.action, planned.warnings) == ("create", "")


def test_a_chain_of_jobs_is_destroyed_with_its_queue(tf, batch):
    on = {"job_queue": f"{QUEUE}.arn", "wait": "false", "command": FOREVER}
    second = c.job(block("dependency", job_id=f"{JOB}.id"), block("timeouts", delete='"15s"'), **on)
    tf.apply(c.queue() + c.job(**on) + second.replace('"it"', '"second"'), replan=False)
    tf.sandbox.wait(lambda: [job["status"] for job in batch.jobs()] == ["RUNNING", "PENDING"])
    assert tf.state(JOB)["id"] in tf.destroy().warning("run_will_be_cancelled")
    assert [job["isTerminated"] for job in batch.jobs()] == [True, True] and MAIN not in batch.holdings()


def test_a_finished_job_is_replaced_without_a_warning(manage, batch):
    c.make_queue(batch)
    (it := manage(batch, JOB)).apply(job := {"name": "load", "job_queue": "main", "job_definition": "etl"})
    needs = [{"consumable_resource_list": [{"consumable_resource": "licence", "quantity": 2}]}]
    again = it.apply(job | {"consumable_resource_properties_override": needs})
    assert (again.action, again.warnings) == ("replace", "")
    assert batch.sent("submit_job")[-1]["consumableResourcePropertiesOverride"] == {
        "consumableResourceList": [{"consumableResource": "licence", "quantity": 2}]
    }


def test_a_new_name_that_is_taken_fails_the_plan(tf, batch):
    def hcl(name):
        return c.queue(name=name) + c.policy(name=name) + resource(c.ENVIRONMENT, name=name, type='"UNMANAGED"')

    c.make_environment(batch, "taken")
    c.make_queue(batch, "taken")
    batch.client().create_scheduling_policy(name="taken")
    tf.apply(hcl('"ours"'), replan=False)
    errors = tf.plan(hcl('"taken"'), fails=True).error("already_exists", at="name")
    for noun in ("job queue", "scheduling policy", "compute environment"):
        assert f"{noun} named taken" in errors
    assert set(tf.plan(hcl('"free"')).actions.values()) == {"replace"}


def test_a_replacement_names_the_quota_policy_that_it_drops(manage, batch):
    quotas = {"idleResourceAssignmentStrategy": "FIFO"}
    (it := manage(batch, POLICY)).import_(
        batch.client().create_scheduling_policy(name="a", quotaSharePolicy=quotas)["arn"]
    )
    assert it.plan({"name": "a"}).action is None
    assert "quotaSharePolicy" in it.plan({"name": "b"}).warning("unsupported_setting_dropped")


def test_a_queues_type_is_batchs_unless_it_is_set(manage, batch):
    (it := manage(batch, QUEUE)).apply(QUEUED)
    assert it["job_queue_type"] == "ECS" and it.plan(QUEUED | {"job_queue_type": "ecs"}).action is None
    assert it.plan(QUEUED | {"job_queue_type": "EKS"}).action == "replace"
