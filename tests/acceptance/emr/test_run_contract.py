"""docs/guides/runs.md, shown on EMR job runs."""

import shutil

import pytest

from tests.acceptance.emr.configs import EXPIRED, RUN, run
from tests.harness.hcl import block, nested
from tests.sandbox import web
from tests.sandbox.emr import invalid


def states(emr):
    return [each["state"] for each in emr.named("jobruns", "job")]


def lose_credentials_while_waiting(tf, emr, cluster_id):
    emr.held.add("job")
    emr.fail("describe_job_run", None, None, *EXPIRED)
    errors = tf.apply(run(cluster_id), fails=True).error("polling_failed")
    assert "may still be running" in errors and "Renew" in errors
    assert tf.tainted(RUN) and tf.state(RUN)["interrupted"]
    assert states(emr) == ["RUNNING"]
    emr.held.clear()
    emr.fail("describe_job_run")
    return emr.named("jobruns", "job")[0]


def test_only_inputs_and_triggers_start_a_run(tf, emr, cluster_id):
    tf.apply(run(cluster_id, "triggers = { day = 1 }"))
    assert tf.apply(run(cluster_id, "triggers = { day = 1 }", "wait = false")).actions == {RUN: "update"}
    assert states(emr) == ["COMPLETED"]
    tf.apply(run(cluster_id, "triggers = { day = 2 }"), replan=False)
    tf.apply(None, f"-replace={RUN}", replan=False)
    assert states(emr) == ["COMPLETED"] * 3
    assert tf.plan(run(cluster_id, "triggers = { day = 2 }", entry_point="other.py")).actions == {RUN: "replace"}
    tf.destroy()
    assert not emr.sent("cancel_job_run")


def test_a_forgotten_run_never_starts_again(tf, emr, cluster_id):
    tf.apply(run(cluster_id), replan=False)
    before = tf.state(RUN)
    emr.objects["jobruns"].clear()
    tf.assert_no_changes()
    tf.apply(run(cluster_id, 'tags = { a = "1" }'))
    assert tf.state(RUN) == before | {"tags": {"a": "1"}, "tags_all": {"a": "1"}}
    tf.destroy()
    assert len(emr.sent("start_job_run")) == 1


def test_a_failed_run_fails_the_apply_and_is_tried_again(tf, emr, cluster_id):
    after = f'resource "terraform_data" "after" {{ input = {RUN}.id }}'
    errors = tf.apply(run(cluster_id, entry_point="fail.py") + after, fails=True).error("run_failed")
    assert "FAILED (USER_ERROR: The driver exited with code 1.)" in errors
    assert tf.addresses() == [RUN] and tf.tainted(RUN)
    assert (tf.state(RUN)["failure_reason"], tf.state(RUN)["interrupted"]) == ("USER_ERROR", False)
    tf.apply(fails=True)
    tf.run("untaint", RUN)
    tf.apply()
    assert states(emr) == ["FAILED"] * 2


def test_without_wait_a_failure_shows_in_the_outputs_and_a_live_run_is_cancelled(tf, emr, cluster_id):
    emr.held.add("job")
    tf.apply(run(cluster_id, "wait = false"))
    emr.finish(emr.named("jobruns", "job")[0], "FAILED", failureReason="CLUSTER_UNAVAILABLE")
    assert not tf.apply(replan=False).actions
    assert tf.state(RUN)["failure_reason"] == "CLUSTER_UNAVAILABLE"

    tf.apply(run(cluster_id, "wait = false", "triggers = { try = 2 }"), replan=False)
    emr.fail("cancel_job_run", "lost")
    tf.destroy()
    assert states(emr) == ["FAILED", "CANCELLED"]
    assert {each["id"] for each in emr.sent("cancel_job_run")} == {emr.named("jobruns", "job")[1]["id"]}


def test_a_retried_request_starts_no_second_run(tf, emr, cluster_id):
    emr.fail("start_job_run", invalid("No such release"))
    assert "No such release" in tf.apply(run(cluster_id), fails=True).errors
    assert not tf.addresses()
    emr.fail("start_job_run", "throttle", "error", "lost")
    tf.apply()
    assert states(emr) == ["COMPLETED"]


@pytest.mark.parametrize("how", ["timeout", "ctrl-c"])
def test_a_wait_that_is_given_up_cancels_the_run(tf, emr, cluster_id, how):
    emr.held.add("job")
    if how == "timeout":
        result = tf.apply(run(cluster_id, nested("timeouts", 'create = "1s"')), fails=True)
        assert "Last status:" in result.error("timeout")
    else:
        result = tf.interrupt(lambda: states(emr), run(cluster_id))
    assert "The run was cancelled." in result.errors
    assert tf.tainted(RUN) and states(emr) == ["CANCEL_PENDING"]
    emr.held.clear()
    tf.apply(run(cluster_id))
    assert states(emr) == ["CANCELLED", "COMPLETED"]
    assert len(emr.sent("cancel_job_run")) == 1


@pytest.mark.parametrize("create_first", ["false", "true"])
def test_a_run_that_succeeded_unseen_is_kept(workspace, emr, cluster_id, cli, create_first):
    tf = workspace(emr, cli=cli, mode="source")  # a provider process for each phase, as in real use
    first = lose_credentials_while_waiting(tf, emr, cluster_id)
    emr.finish(first)
    again = run(cluster_id, block("lifecycle", create_before_destroy=create_first))
    assert tf.apply(again, replan=False).warning("run_already_succeeded")
    assert states(emr) == ["COMPLETED"] and not tf.tainted(RUN)
    assert [tf.state(RUN)[name] for name in ("id", "state", "interrupted")] == [first["id"], "COMPLETED", False]


def test_an_unseen_outcome_that_is_forgotten_is_the_users_to_decide(tf, emr, cluster_id):
    lose_credentials_while_waiting(tf, emr, cluster_id)
    emr.objects["jobruns"].clear()
    errors = tf.apply(fails=True).error("run_result_lost")
    assert "`untaint`" in errors and "`-replace`" in errors
    assert tf.tainted(RUN) and len(emr.sent("start_job_run")) == 1


def test_a_run_that_succeeded_unseen_does_not_stand_for_other_inputs(tf, emr, cluster_id):
    emr.finish(lose_credentials_while_waiting(tf, emr, cluster_id))
    tf.apply(run(cluster_id, "triggers = { day = 2 }"))
    assert states(emr) == ["COMPLETED"] * 2


def test_an_unwatched_run_is_stopped_before_the_next_starts(tf, emr, cluster_id):
    lose_credentials_while_waiting(tf, emr, cluster_id)
    emr.held.add("job")
    since = len(emr.calls)
    tf.apply(run(cluster_id, "wait = false"), replan=False)
    calls = [call.operation for call in emr.calls[since:]]
    assert calls.index("cancel_job_run") < calls.index("start_job_run")
    assert states(emr) == ["CANCELLED", "SUBMITTED"]


def test_untaint_takes_up_the_wait(tf, emr, cluster_id):
    first = lose_credentials_while_waiting(tf, emr, cluster_id)
    first["state"] = "PENDING"
    tf.run("untaint", RUN)
    assert tf.apply().actions == {RUN: "update"}
    assert states(emr) == [tf.state(RUN)["state"]] == ["COMPLETED"]


@pytest.mark.parametrize("fault", ["lost", "error"])
def test_a_start_whose_outcome_was_never_learnt_is_looked_up_later(tf, emr, cluster_id, fault):
    emr.fail("start_job_run", fault)
    emr.fail("list_job_runs", *EXPIRED)
    tf.apply(run(cluster_id), fails=True)
    assert tf.state(RUN)["id"] is None
    emr.fail("list_job_runs")
    for each in emr.named("jobruns", "job"):
        emr.finish(each)
    tf.apply()
    assert states(emr) == ["COMPLETED"]


def kill_the_apply(tf, emr, hcl):
    """As when a CI job is stopped: the provider dies too, and the folder .terraform is lost. The run then succeeds."""
    emr.held.add("job")
    tf.write(hcl)
    tf.start("apply", "-auto-approve", "-lock=false")
    tf.sandbox.wait(lambda: "RUNNING" in states(emr))
    tf.kill_all()
    emr.held.clear()
    emr.finish(first := emr.named("jobruns", "job")[0])
    shutil.rmtree(tf.dir / ".terraform")
    tf.run("init")
    return first["id"]


def test_a_killed_applys_run_is_kept_by_its_own_local_state_only(workspace, emr, cluster_id, cli):
    ours, theirs = (workspace(emr, cli=cli, mode="source") for _ in range(2))
    (ours.dir / "terraform.tfstate").touch()  # as taking the lock does
    first = kill_the_apply(ours, emr, run(cluster_id))
    theirs.apply(run(cluster_id), replan=False)
    assert ours.apply().warning("run_already_succeeded")
    assert ours.state(RUN)["id"] == first != theirs.state(RUN)["id"] and states(emr) == ["COMPLETED"] * 2
    assert not emr.objects["virtualclusters"][cluster_id]["tags"]


def test_a_killed_applys_run_is_kept_by_another_machine_with_the_same_backend(workspace, emr, cluster_id, sandbox):
    stored = {}

    def backend(request):
        if request.method == "POST":
            stored[request.path] = request.body
        return web.Response(200, stored[request.path]) if request.path in stored else web.Response(404)

    url = sandbox.enter_context(web.Server(backend)).url
    hcl = 'terraform {\n backend "http" {}\n}\n' + run(cluster_id)
    killed, later = (
        workspace(emr, mode="source", env={"TF_HTTP_ADDRESS": f"{url}/prod", "TF_HTTP_PASSWORD": f"job-token-{number}"})
        for number in range(2)
    )
    first = kill_the_apply(killed, emr, hcl)
    assert later.apply(hcl, replan=False).warning("run_already_succeeded")
    assert first.encode() in stored["/prod"] and states(emr) == ["COMPLETED"]


def test_two_provider_blocks_do_not_share_a_run(workspace, emr, cluster_id):
    later = ("provider = muster.second", "depends_on = [terraform_data.later]", "wait = false")
    tf = workspace(emr, mode="source")
    tf.write(
        f"""provider "muster" {{ alias = "second" }}
        resource "terraform_data" "later" {{
          provisioner "local-exec" {{ command = "until [ -e started ]; do sleep 0.1; done" }}
        }}
        {run(cluster_id)}{run(cluster_id, *later, address=f"{RUN}_too")}"""
    )
    emr.held.add("job")
    apply = tf.start("apply", "-auto-approve")
    tf.sandbox.wait(lambda: "RUNNING" in states(emr))
    (tf.dir / "started").touch()
    tf.sandbox.wait(lambda: len(states(emr)) == 2, seconds=30)
    emr.held.clear()
    assert apply.wait(60) == 0 and len({tf.state(each)["id"] for each in tf.addresses() if "job_run" in each}) == 2


def test_the_tags_of_a_finished_run_are_only_stored(tf, emr, cluster_id):
    tf.apply(run(cluster_id, 'tags = { a = "1" }'), replan=False)
    assert tf.apply(run(cluster_id, 'tags = { a = "2" }')).warning("tags_not_updated", at="tags")
    assert [each["tags"] for each in emr.named("jobruns", "job")] == [{"a": "1"}]
