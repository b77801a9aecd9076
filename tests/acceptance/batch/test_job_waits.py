"""The wait for a job ends when the job cannot succeed, and the error names the job that is to blame."""

import pytest

from tests.acceptance.batch import configs as c
from tests.acceptance.batch.configs import JOB
from tests.harness.hcl import block

TOO_BIG = "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT - The job resource requirement (vCPU/memory/GPU) is higher"
LOAD = {"name": "load", "job_queue": "main", "job_definition": "etl", "stuck_timeout": "0.1s"}
BRIEFLY = {"timeouts": {"create": "1s"}}


@pytest.fixture(autouse=True)
def platform(batch):
    c.make_environment(batch)
    c.make_queue(batch)
    c.make_definition(batch)


def submit(batch, name, *after, command="true", **more):
    request = {"containerOverrides": {"command": command.split()}, "dependsOn": [{"jobId": each} for each in after]}
    return batch.client().submit_job(jobName=name, jobQueue="main", jobDefinition="etl", **request, **more)["jobId"]


def after(*ids):
    return LOAD | {"dependency": [{"job_id": each} for each in ids]}


def terminated(batch):
    return [job["jobName"] for job in batch.jobs() if job.get("isTerminated")]


@pytest.mark.parametrize("more", [{}, {"array_size": 3}], ids=["single", "array"])
@pytest.mark.parametrize("reason", [TOO_BIG, "ACTION_REQUIRED - CE(s) associated with the job queue are invalid."])
def test_a_job_that_can_never_be_placed_is_terminated(manage, batch, reason, more):
    batch.unplaceable["load"] = reason
    errors = (it := manage(batch, JOB)).apply(LOAD | more, fails=True).error("run_failed")
    assert "load (" in errors and f"cannot start: {reason}" in errors and "stuck_timeout" in errors
    assert terminated(batch) == ["load"] and it.tainted
    batch.unplaceable.clear()
    it.apply(LOAD | more)
    assert it["status"] == "SUCCEEDED"


def test_the_action_terminates_a_stuck_job(manage, batch):
    batch.unplaceable["load"] = TOO_BIG
    assert TOO_BIG in manage(batch, JOB).host.invoke("muster_batch_submit_job", LOAD, fails=True).error("run_failed")
    assert terminated(batch) == ["load"]


def test_a_stuck_array_is_found_without_the_right_to_list(manage, batch):
    batch.unplaceable["load"] = TOO_BIG
    batch.fail("list_jobs", None, *c.DENIED)  # the first comes before the submission
    batch.fail("terminate_job", *c.DENIED)
    errors = manage(batch, JOB).apply(LOAD | {"array_size": 150}, fails=True).error("run_failed")
    assert TOO_BIG in errors and "could not be terminated" in errors


@pytest.mark.parametrize(
    ("reason", "limit"),
    [
        ("CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY", "0.1s"),
        ("UNDETERMINED - Batch job is blocked", "0.1s"),
        (TOO_BIG, "1h"),
    ],
)
def test_other_waits_go_on(manage, batch, reason, limit):
    batch.unplaceable["load"] = reason
    assert manage(batch, JOB).apply(LOAD | BRIEFLY | {"stuck_timeout": limit}, fails=True).error_codes == ["timeout"]


def test_nothing_is_terminated_without_wait(manage, batch, sandbox):
    batch.unplaceable["load"] = TOO_BIG
    (it := manage(batch, JOB)).apply(LOAD | {"wait": False, "stuck_timeout": "1h"})
    sandbox.wait(lambda: batch.jobs()[0].get("statusReason"))
    assert it.apply(LOAD | {"tags": {"a": "1"}}).action == "update"
    assert terminated(batch) == [] and len(batch.jobs()) == 1


def test_a_stuck_dependency_is_named_and_left_alone(manage, batch):
    batch.unplaceable["big"] = TOO_BIG
    big = submit(batch, "big", arrayProperties={"size": 2})
    errors = (it := manage(batch, JOB)).apply(after(submit(batch, "middle", big)), fails=True).error("run_failed")
    assert "load (" in errors and f"big ({big})" in errors and f"cannot start: {TOO_BIG}" in errors
    assert terminated(batch) == ["load"]
    it.destroy()


def test_a_running_dependency_is_waited_for(manage, batch):
    slow = submit(batch, "slow", command="sleep infinity", arrayProperties={"size": 2})
    batch.hold(batch.arn(f"job/{slow}"), "RUNNING")
    batch.get("compute-environment/pool")["state"] = "DISABLED"
    config = after(slow) | BRIEFLY | {"stuck_timeout": "0.5s"}
    assert manage(batch, JOB).apply(config, fails=True).error("timeout")


def test_a_queue_whose_environments_are_all_disabled_starts_nothing(manage, batch):
    batch.get("compute-environment/pool")["state"] = "DISABLED"
    errors = (it := manage(batch, JOB)).apply(LOAD, fails=True).error("run_failed")
    assert "job queue main" in errors and "pool is DISABLED" in errors

    c.make_environment(batch, "spare")
    spare = {"order": 2, "computeEnvironment": batch.arn("compute-environment/spare")}
    batch.get("job-queue/main")["computeEnvironmentOrder"].append(spare)
    batch.unplaceable["load"] = "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"
    assert it.apply(LOAD | BRIEFLY, fails=True).error("timeout")

    batch.get("job-queue/main").update(status="INVALID", statusReason="CLIENT_ERROR")
    assert "main is INVALID (CLIENT_ERROR)" in it.apply(LOAD, fails=True).error("run_failed")


def test_a_chain_names_the_job_that_failed_first(manage, batch, monkeypatch):
    first, fine = submit(batch, "prepare", command="false"), submit(batch, "fine")
    batch.hold(arn := batch.arn(f"job/{first}"), "RUNNING")
    last = submit(batch, "index", submit(batch, "align", first, fine), fine)
    submit_job = batch.submit_job

    def and_then_fail(**request):
        batch._step(batch.objects[arn])
        return submit_job(**request)

    monkeypatch.setattr(batch, "submit_job", and_then_fail)
    named = f"load depends on the job prepare ({first}), which failed: Essential container in task exited."
    errors = (it := manage(batch, JOB)).apply(after(last), fails=True).error("run_failed")
    assert named in errors and "Exit code: 1" in errors and "-replace" in errors and "align" not in errors

    assert named in it.plan(after(last), fails=True).error("dependency_failed", at="dependency")
    it.destroy()
    batch.fail("describe_jobs", *c.DENIED[:1])  # the plan cannot tell
    assert named in it.apply(after(last), fails=True).error("dependency_failed", at="dependency")
    assert [each["jobName"] for each in batch.sent("submit_job")].count("load") == 1 and it.state is None


def test_replacing_the_failed_job_reruns_the_chain(tf, batch):
    def chain(command):
        second = c.job(block("dependency", job_id=f"{JOB}.id"), name='"shards"').replace('"it"', '"shards"')
        return c.job(name='"prepare"', command=command, wait="false") + second

    for _ in range(2):
        assert "depends on the job prepare" in " ".join(tf.apply(chain('["false"]'), fails=True).errors.split())
    tf.apply(chain('["true"]'), f"-replace={JOB}")
    assert tf.state("muster_batch_job.shards")["status"] == "SUCCEEDED"
