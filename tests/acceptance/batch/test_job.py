import pytest

from tests.acceptance.batch.configs import JOB, job, later, make_definition, make_environment, make_queue
from tests.harness.hcl import block

FOREVER = '["sleep", "infinity"]'


@pytest.fixture(autouse=True)
def platform(batch):
    make_environment(batch)
    make_queue(batch)
    make_definition(batch)


def statuses(batch):
    return [each["status"] for each in batch.jobs()]


def test_life_cycle(tf, batch):
    batch.stale_reads = 2
    tf.apply(later("day", '"mon"') + job(parameters="{ day = terraform_data.day.output }", tags='{ a = "1" }'))
    state = tf.state(JOB)
    assert (state["status"], state["exit_code"], state["tags_all"]) == ("SUCCEEDED", 0, {"a": "1"})
    assert state["created_at"] <= state["started_at"] <= state["stopped_at"]

    assert tf.apply(job(parameters='{ day = "mon" }', tags='{ b = "2" }', wait="false")).actions[JOB] == "update"
    assert batch.jobs()[0]["tags"] == {"b": "2", "muster:request-id": state["request_id"]}
    assert tf.apply(job(parameters='{ day = "mon" }', triggers="{ n = 2 }")).actions == {JOB: "replace"}
    assert statuses(batch) == ["SUCCEEDED", "SUCCEEDED"]

    del batch.objects[tf.state(JOB)["arn"]]
    tf.assert_no_changes()
    retagged = job(parameters='{ day = "mon" }', triggers="{ n = 2 }", tags='{ c = "3" }')
    assert tf.apply(retagged).actions == {JOB: "update"}
    tf.destroy()
    assert (len(batch.sent("submit_job")), batch.sent("terminate_job")) == (2, [])


def test_a_failed_job_fails_the_apply(tf):
    errors = tf.apply(job(command='["false"]'), fails=True).error("run_failed")
    assert "Essential container in task exited" in errors
    assert "Exit code: 1. Log stream: load/default/0." in errors
    assert tf.tainted(JOB)


def test_a_refused_job_leaves_nothing(tf):
    misspelt = job("container_overrides = jsonencode({ comand = [] })")
    assert '"command"' in tf.plan(misspelt, fails=True).error("unknown_key", at="container_overrides")
    assert "nowhere does not exist" in tf.apply(job(job_queue='"nowhere"'), fails=True).error("api_error")
    assert tf.addresses() == []


def test_destroy_terminates_a_live_job(tf, batch):
    retries, limit = block("retry_strategy", attempts=2), block("timeout", attempt_duration_seconds=60)
    tf.apply(job(retries, limit, block("dependency", type='"SEQUENTIAL"'), command=FOREVER, wait="false", array_size=3))
    (sent,) = batch.sent("submit_job")
    assert (sent["arrayProperties"], sent["dependsOn"]) == ({"size": 3}, [{"type": "SEQUENTIAL"}])
    assert (sent["retryStrategy"], sent["timeout"]) == ({"attempts": 2}, {"attemptDurationSeconds": 60})
    tf.destroy()
    assert (statuses(batch), len(batch.sent("terminate_job"))) == (["FAILED"], 1)


def test_ctrl_c_terminates_the_job(tf, batch):
    tf.interrupt(lambda: statuses(batch) == ["RUNNING"], job(command=FOREVER))
    assert batch.jobs()[0]["isTerminated"]
    assert tf.tainted(JOB)


def test_a_lost_answer_submits_no_second_job(tf, batch):
    theirs = batch.client().submit_job(jobName="load", jobQueue="main", jobDefinition="etl")["jobId"]
    batch.stale_reads, batch.page_size = 2, 1
    batch.fail("submit_job", "throttle", "lost")
    tf.apply(job())
    assert [each["jobId"] for each in batch.jobs()] == [theirs, tf.state(JOB)["id"]]


def test_an_imported_job_is_not_submitted_again(tf, batch):
    made = batch.client().submit_job(jobName="load", jobQueue="main", jobDefinition="etl", tags={"a": "1"})
    tf.write(job(tags='{ a = "1" }'))
    tf.import_(JOB, made["jobArn"])
    tf.assert_no_changes()
    assert tf.apply(job(command='["load"]', tags='{ a = "1" }')).actions == {JOB: "update"}
    assert len(batch.jobs()) == 1


def test_half_a_character_in_an_answer_does_not_lose_the_job(tf, batch, monkeypatch):
    describe = batch.describe_jobs

    def cut_short(jobs):
        return {"jobs": [each | {"statusReason": "cut short \ud83d"} for each in describe(jobs)["jobs"]]}

    monkeypatch.setattr(batch, "describe_jobs", cut_short)
    tf.apply(job())
    assert tf.state(JOB)["status_reason"].startswith("cut short ")
    assert statuses(batch) == ["SUCCEEDED"]
