"""What is particular to starting a kjob run as an action."""

import pytest

from tests.sandbox.kubernetes.node import Outcome

START = "muster_kjob_start_run"


@pytest.mark.parametrize("mode", ["Interactive", "RayCluster"])
def test_what_never_ends_needs_a_time_limit(lab, run, mode):
    assert (
        run.host.invoke(START, lab.arguments(mode), fails=True).error("time_limit_required", at="time")
        and not lab.leftovers()
    )
    assert run.host.invoke(START, lab.arguments(mode, time="60", wait=False)).progress and lab.leftovers()


def test_a_ray_jobs_cluster_ends_with_it(lab, run):
    run.host.invoke(START, lab.arguments("RayJob", wait=False))
    assert [each["spec"].get("shutdownAfterJobFinishes") for each in lab.list("rayjobs")] == [True]


def test_a_failure_fails_it_and_a_script_is_checked_in_the_plan(lab, run):
    lab.steer(Outcome(3))
    lab.set_job_spec(backoffLimit=0)
    assert "exited with code 3" in run.host.invoke(START, lab.arguments(), fails=True).error("run_failed")
    refused = run.host.invoke(START, lab.sbatch(body="sbatch next.sh"), fails=True)
    assert (refused.action, refused.paths) == (None, ["script"]) and refused.error("needs_slurm_controller")


def test_a_limit_on_a_shared_ray_cluster_needs_the_wait(lab, run):
    shared = lab.arguments("RayJob", raycluster="team", time="60", wait=False)
    assert run.host.invoke(START, shared, fails=True).error("wait_required", at="wait") and not lab.leftovers()
