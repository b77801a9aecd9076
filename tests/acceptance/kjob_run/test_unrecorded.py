"""Taking over a run whose provider was killed. tests/contract/test_runs.py has the rules for every kind of run."""

import pytest

from resources.kjob.run.handler import MARKED_TTL_SECONDS, KjobRunResource
from resources.kjob.run.launcher import Launcher
from tests.sandbox.kubernetes.node import Outcome
from tfplugin import PollingError


@pytest.fixture
def kill_at(run, monkeypatch, tmp_path):
    """Applies until the handler reaches a method. Nothing is cleaned up, and no state has the run."""
    monkeypatch.setenv("MUSTER_STATE_NAME", "lab/prod")
    monkeypatch.setenv("TF_DATA_DIR", str(tmp_path))

    def apply(owner, method, config):
        def die(*_):
            raise PollingError("Killed.")  # the one failure after which the handler does nothing more

        with monkeypatch.context() as patched:
            patched.setattr(owner, method, die)
            run.apply(config, fails=True)
        run.state, run.tainted = None, False

    return apply


def test_a_finished_job_is_kept_until_it_is_recorded(lab, run, kill_at, sandbox):
    lab.set_job_spec(ttlSecondsAfterFinished=0)
    kill_at(KjobRunResource, "_wait", lab.arguments())
    (job,) = sandbox.wait(lambda: [each for each in lab.list("jobs") if each["status"].get("completionTime")])
    assert job["spec"]["ttlSecondsAfterFinished"] == MARKED_TTL_SECONDS
    run.apply(lab.arguments())
    assert (run["uid"], run["status"]) == (job["metadata"]["uid"], "Succeeded") and "ran in the sandbox" in run["logs"]
    sandbox.wait(lambda: not lab.leftovers())
    assert len(lab.jobs_started()) == 1 and run.plan(lab.arguments()).action is None


def test_a_script_that_was_never_delivered_is_delivered(lab, run, kill_at):
    lab.steer(Outcome(None))
    lab.set_job_spec(suspend=True)
    kill_at(Launcher, "create_children", config := lab.sbatch(wait=False, localqueue="q"))
    assert not lab.list("services")
    run.apply(config)
    assert [each["metadata"]["name"] for each in lab.list("jobs")] == [run["name"]]
    assert str(run["slurm_job_id"]) in str(lab.get("configmaps", run["name"])) and lab.get("services", run["name"])


def test_a_ray_cluster_gets_the_time_limit_that_it_lacks(lab, run, kill_at):
    kill_at(Launcher, "create_timer", config := lab.arguments("RayCluster", time="10", wait=False))
    run.apply(config)
    ((cluster,), (timer,)) = lab.list("rayclusters"), lab.list("jobs")
    assert cluster["metadata"]["ownerReferences"][0]["uid"] == timer["metadata"]["uid"]
