"""A job's output is in the error of the apply that it fails, and in no later plan."""

import json

import pytest

from tests.sandbox.kubernetes.node import Outcome

SECRET = "password is hunter2"


def test_only_the_failure_shows_the_log(lab, workspace):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(3, f"{SECRET}\n"))
    lab.steer(Outcome(1, message=f"Job failed, last available logs (truncated to 20,000 chars):\n{SECRET}"), "p-ray")
    work = workspace(lab.cluster)
    for _ in range(2):  # the second time, the state holds the same log
        errors = work.apply(lab.run() + lab.run("ray", "RayJob"), fails=True).error("run_failed")
        assert errors.count(f"The end of its log:\n{SECRET}") == 2
    for plan in (("plan",), ("plan", "-destroy")):
        shown = work.run(*plan).stdout
        assert "BackoffLimitExceeded" in shown and "Job failed" in shown and SECRET not in shown


def test_a_termination_message_counts_as_log(lab, run):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(3, "step 1\n", termination_message=SECRET))
    assert f"step 1\n{SECRET}" in run.apply(lab.arguments(), fails=True).error("run_failed")
    assert [name for name, value in run.state.items() if SECRET in str(value)] == ["logs"]
    assert f"step 1\n{SECRET}" in run.host.invoke("muster_kjob_start_run", lab.arguments(), fails=True).error(
        "run_failed"
    )


EXITED = "BackoffLimitExceeded; container c of Pod p exited with code 3"


@pytest.mark.parametrize(
    ("stored", "kept"),
    [
        (f"{EXITED} (Error: {SECRET} (again))", f"{EXITED} (Error)"),
        (f"AppFailed: it failed, last available logs (truncated to 20,000 chars): {SECRET}", "AppFailed: it failed"),
        (f"{EXITED} (StartError: no such file)", f"{EXITED} (StartError: no such file)"),
    ],
)
def test_output_that_an_earlier_release_stored_in_the_reason_moves_to_the_log(lab, workspace, stored, kept):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(3, "step 1"))
    work = workspace(lab.cluster)
    work.apply(lab.run(), fails=True)
    state = json.loads((work.dir / "terraform.tfstate").read_text())
    state["resources"][0]["instances"][0]["attributes"]["status_reason"] = stored
    work.write(json.dumps(state), "terraform.tfstate")

    for options in ((), ("-refresh=false",), ("-destroy",)):
        shown = work.run("plan", *options).stdout
        assert kept in shown and SECRET not in shown
    work.run("apply", "-refresh-only", "-auto-approve")
    run = work.state("muster_kjob_run.it")
    assert run["status_reason"] == kept
    assert run["logs"].startswith("step 1") and (SECRET in run["logs"]) == (SECRET in stored)
