"""The real Kueue lends, limits and reclaims quota in our cohorts."""

import json

import pytest

from tests.acceptance.kueue.support import group
from tests.kueue.test_controller import until
from tests.sandbox.kubernetes.node import Outcome


@pytest.fixture
def submit(lab, manage, time_scale):
    """Starts a script that runs until it is destroyed, and does not wait for it."""
    time_scale(0.5)
    lab.steer(Outcome(None))
    started = []

    def start(directives):
        started.append(run := manage(lab.cluster, "muster_kjob_run"))
        run.apply(lab.sbatch(directives, wait=False))
        return run

    start.started = started
    return start


@pytest.fixture
def cohort(place, lab):
    """A cohort with 4 CPUs, and its only member, which has none of its own and is the lab's local queue `main`."""
    place.made("resource_flavor")
    it, it.config = place.made("cohort", resource_groups=[group(place.name, cpu="4", memory="1Ti")])
    nothing = [group(place.name, cpu="0", memory="0")]
    place.made("cluster_queue", cohort_name=place.name, resource_groups=nothing, wait=True)
    place.manage("local_queue").apply({"namespace": lab.name, "name": "main", "cluster_queue": place.name})
    return it


def test_the_three_teams_of_the_example_borrow_and_reclaim(lab, workspace, submit, run, sandbox):
    def gpus(team):
        quotas = run.host.read_data_source("muster_kueue_cluster_queue", {"name": team}).values["quotas"]
        return next((int(it["used"]), int(it["borrowed"])) for it in quotas if it["resource"] == "nvidia.com/gpu")

    def statuses(runs):
        return sorted(each.refresh() and each["status"] for each in runs)

    namespaces = json.dumps(dict.fromkeys(("vision", "speech", "serving"), lab.name))
    work = workspace(lab.cluster, env={"TF_VAR_namespaces": namespaces})
    work.use_example("kueue-teams")
    assert not work.apply().warnings
    for team in ("vision", "serving"):  # of the company's 16, each lending limit keeps 4 back
        until(sandbox, submit(f"-p {team} --gpus=13"), "Suspended", "maximum capacity (12)")

    vision = [submit("-p vision --gpus=4") for _ in range(3)]
    sandbox.wait(lambda: statuses(vision) == ["Running"] * 3 and gpus("vision") == (12, 8))
    until(sandbox, submit("-p serving --gpus=4"), "Running")  # on the GPUs that it does not lend
    assert statuses(vision) == ["Running"] * 3

    until(sandbox, speech := submit("-p speech --gpus=4"), "Running")
    sandbox.wait(lambda: statuses(vision) == ["Running", "Running", "Suspended"] and gpus("vision") == (8, 4))
    speech.destroy()
    sandbox.wait(lambda: statuses(vision) == ["Running"] * 3, 60)

    for each in submit.started:
        if each.state:
            each.destroy()
    work.destroy()


def test_a_run_waits_for_borrowed_quota_and_is_cancelled_only_if_the_cohort_is_too_small(
    lab, cohort, submit, run, sandbox
):
    until(sandbox, submit("-p main -c3"), "Running")
    outcome = run.apply(lab.sbatch("-p main -c4", stuck_timeout="1s", timeouts={"create": "4s"}), fails=True)
    assert "insufficient unused quota" in outcome.error("timeout")
    run.destroy()
    errors = run.apply(lab.sbatch("-p main -c5", stuck_timeout="1s"), fails=True).errors
    assert "Kueue cannot admit it" in errors and "maximum capacity (4)" in errors


def test_a_cohort_borrows_from_its_parent_up_to_its_limit(place, cohort, submit, sandbox):
    until(sandbox, run := submit("-p main -c7"), "Suspended", "maximum capacity (4)")
    parent = {"name": f"{place.name}-parent", "resource_groups": [group(place.name, cpu="10")]}
    place.manage("cohort").apply(parent)

    def borrow(limit):
        quotas = [group(place.name, cpu={"nominal_quota": "4", "borrowing_limit": limit}, memory="1Ti")]
        cohort.apply(cohort.config | {"parent_name": parent["name"], "resource_groups": quotas})

    borrow("2")
    until(sandbox, run, "Suspended", "maximum capacity (6)")
    borrow("3")
    until(sandbox, run, "Running")


def test_lowering_or_deleting_a_cohorts_quota_evicts_nothing(place, cohort, submit, sandbox):
    until(sandbox, running := submit("-p main -c4"), "Running")
    cohort.apply(cohort.config | {"resource_groups": [group(place.name, cpu="2", memory="1Ti")]})
    until(sandbox, submit("-p main -c3"), "Suspended", "maximum capacity (2)")
    sandbox.wait(lambda: place.get("cluster_queue")["status"]["pendingWorkloads"])
    assert "2 admitted or pending" in cohort.destroy().warning("has_workloads")
    until(sandbox, submit("-p main -c1"), "Suspended", "maximum capacity (0)")
    assert running.refresh() and running["status"] == "Running"


def test_kueue_accepts_the_cycle_that_the_plan_refuses_and_then_admits_nothing(place, cohort, submit, sandbox):
    place.manage("cohort").apply({"name": f"{place.name}-child", "parent_name": place.name})
    assert cohort.plan(cohort.config | {"parent_name": f"{place.name}-child"}, fails=True).error("cohort_cycle")
    place.patch("cohort", spec={"parentName": f"{place.name}-child"})
    until(sandbox, run := submit("-p main -c1"), "Suspended", "is inactive")
    assert cohort.apply(cohort.config).action == "update"
    until(sandbox, run, "Running")
