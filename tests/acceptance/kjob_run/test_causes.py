"""The cause and the log of a run whose Pod is killed, evicted or past its time. tests/node has real ones."""

import pytest

from resources.kjob.run import pods, stranded
from tests.acceptance.kjob_run.test_waiting import arguments
from tests.sandbox.kubernetes.node import Outcome


def evict_once_its_log_was_read(lab, then=lambda: None):
    def intercept(request, forward):
        response = forward(request)
        if request.path.endswith("/log") and b"epoch 1" in response.body and not done:
            done.append(pod := request.path.split("/")[-2])
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
            lab.cluster.must("POST", f"{lab.path('pods', pod)}/eviction", eviction)
            then()
        return response

    done, lab.cluster.intercept = [], intercept


@pytest.mark.parametrize("mode", ["Job", "Slurm", "Interactive"])
def test_an_oom_kill_is_no_success_even_after_its_pod_has_gone(lab, run, sandbox, mode):
    lab.steer(Outcome(0, "\x1b[1mfinished\x1b[0m\r\n", message="OOMKilled", container="main"))
    assert "OOMKilled" in run.apply(arguments(lab, mode), fails=True).error("run_failed")
    lab.cluster.must("DELETE", lab.path("pods"))
    sandbox.wait(lambda: not lab.list("pods"))
    run.refresh()
    assert (run["status"], run["logs"], "OOMKilled" in run["status_reason"]) == ("Failed", "finished\n", True)


def test_a_refresh_finds_the_log_of_a_job_past_its_time(lab, run, sandbox):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(None, "epoch 1\n"))
    run.apply(lab.arguments(time="0:1", wait=False))
    sandbox.wait(lambda: "'Failed'" in str(lab.get("jobs", run["name"])["status"]))
    run.refresh()
    assert (run["logs"], "DeadlineExceeded" in run["status_reason"]) == ("epoch 1\n", True)


def test_an_evicted_pod_is_read_while_it_terminates(lab, run, sandbox):
    lab.set_job_spec(backoffLimit=0, template={"spec": {"terminationGracePeriodSeconds": 3}})
    lab.steer(Outcome(None, "epoch 1\n", ignores_sigterm=True))
    evict_once_its_log_was_read(lab)
    error = run.apply(lab.arguments(), fails=True).error("run_failed")
    assert "EvictionByEvictionAPI" in error and "epoch 1" in error


def test_a_pod_that_vanishes_between_two_polls(lab, run, sandbox):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(None, "epoch 1\n"))
    evict_once_its_log_was_read(lab, lambda: sandbox.wait(lambda: not lab.list("pods")))
    run.apply(lab.sbatch(), fails=True).error("run_failed")
    assert (run["logs"], "eviction" in run["status_reason"]) == ("epoch 1\n", True)


def test_a_failed_init_container_gives_the_log(lab, run):
    lab.steer(Outcome(1, {"slurm-init-env": "no address\n"}, container="slurm-init-env"))
    assert "no address" in run.apply(lab.sbatch(), fails=True).error("run_failed")


@pytest.mark.parametrize("lost", [2, 3])
def test_an_array_goes_on_after_an_element_has_lost_a_node_before_its_start(lab, run, monkeypatch, lost):
    def outcome(pod):
        if pods.index(pod) == lost:
            return Outcome(1, {"slurm-init-env": "no data\n"}, container="slurm-init-env")
        return Outcome(None if pods.index(pod) in (2, 3) else 0)

    monkeypatch.setattr(stranded, "EXIT_SECONDS", 0)
    lab.set_job_spec(template={"spec": {"terminationGracePeriodSeconds": 1}})
    lab.steer(outcome)
    error = run.apply(lab.sbatch("-N2 -a 5-7", body="srun true", timeouts={"create": "90s"}), fails=True)
    assert "no data" in error.error("run_failed")
    assert run["status_reason"].endswith("array indexes: 6") and "eviction" not in run["status_reason"]
    assert lab.get("jobs", run["name"])["status"]["completedIndexes"] == "0,1,4,5"
    assert sorted(map(pods.index, lab.list("pods"))) == [0, 1, lost, 4, 5]


def test_a_missing_bash_is_named(lab, run):
    runc = 'runc create failed: unable to start container process: exec: "bash": executable file not found in $PATH'
    lab.steer(Outcome(128, message="StartError", termination_message=runc))
    error = run.apply(lab.sbatch(), fails=True).error("run_failed")
    assert "'bash'" in error and "runc" not in error
