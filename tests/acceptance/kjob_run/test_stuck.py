"""Waits that cannot succeed end, and the others go on. The tests play Kueue; tests/kueue has the real one."""

import pytest

from tests.acceptance.kjob_run.test_failures import refusal
from tests.acceptance.kjob_run.test_waiting import KINDS, NO_QUOTA, arguments, hold
from tests.sandbox import web
from tests.sandbox.kubernetes.node import Outcome

AT_ONCE = {"stuck_timeout": "0s"}
BRIEFLY = AT_ONCE | {"timeouts": {"create": "500ms"}}
UNCOVERED = "couldn't assign flavors to pod set main: resource nvidia.com/gpu unavailable in ClusterQueue"


def waits(message, reason="Pending"):
    return NO_QUOTA | {"reason": reason, "message": message}


def deny(lab, plural, when=lambda: True):
    inner = lab.cluster.intercept or (lambda request, forward: forward(request))

    def intercept(request, forward):
        denied = request.method == "GET" and f"/{plural}" in request.path and when()
        return refusal(403, f"{plural} is forbidden") if denied else inner(request, forward)

    lab.cluster.intercept = intercept


@pytest.mark.parametrize("mode", KINDS)
def test_a_run_that_kueue_can_never_admit_is_cancelled(lab, run, sandbox, mode):
    hold(lab, mode, waits(UNCOVERED))
    errors = run.apply(arguments(lab, mode, **AT_ONCE), fails=True).error("run_failed")
    assert f"Kueue cannot admit it: {UNCOVERED}" in errors and "The run was cancelled" in errors
    assert (run["status"], UNCOVERED in run["status_reason"]) == ("Failed", True)
    sandbox.wait(lambda: not lab.list(KINDS[mode]))


def test_it_gets_stuck_timeout_first(lab, run):
    hold(lab, "Job", waits(UNCOVERED))
    assert run.apply(lab.arguments(timeouts={"create": "500ms"}), fails=True).error("timeout")


def test_a_message_about_a_queue_that_exists_by_now_is_outdated(lab, run):
    hold(lab, "Job", waits("LocalQueue q doesn't exist", "Inadmissible"))
    assert run.apply(lab.arguments(**BRIEFLY), fails=True).error("timeout")


def test_an_inactive_queue_that_may_not_be_read_fails_the_apply_and_leaves_the_run(lab, run):
    hold(lab, "Job", waits("ClusterQueue all is inactive", "Inadmissible"))
    deny(lab, "clusterqueues")
    errors = run.apply(lab.arguments(**AT_ONCE), fails=True).error("watch_denied")
    assert "`get` on clusterqueues.kueue.x-k8s.io" in errors and "`create` in `timeouts`" in errors
    assert "deletionTimestamp" not in lab.get("jobs", run["name"])["metadata"]


@pytest.mark.parametrize(("queue", "cause"), [(None, "is in no queue"), ("q", "no Workload for it in the queue q")])
def test_a_held_run_with_no_workload_is_cancelled(lab, run, queue, cause):
    lab.set_job_spec(suspend=True)
    assert cause in run.apply(lab.arguments(localqueue=queue, **AT_ONCE), fails=True).error("run_failed")
    assert cause in run.host.invoke(
        "muster_kjob_start_run", lab.arguments(localqueue=queue, **AT_ONCE), fails=True
    ).error("run_failed")


def test_a_job_that_a_person_suspends_is_waited_for(lab, run):
    def suspend(request, forward):
        response = forward(request)
        if request.method == "POST":
            lab.cluster.must("PATCH", lab.path("jobs", response.json["metadata"]["name"]), {"spec": {"suspend": True}})
        return response

    lab.steer(Outcome(None))
    lab.cluster.intercept = suspend
    assert run.apply(lab.arguments(**BRIEFLY), fails=True).error("timeout")


def test_a_job_that_may_run_no_pod_is_cancelled(lab, run):
    assert "parallelism is 0" in run.apply(lab.arguments(parallelism=0, completions=1, **AT_ONCE), fails=True).error(
        "run_failed"
    )


def test_a_ray_cluster_with_no_operator_is_cancelled(lab, run):
    def no_status(request, forward):
        response = forward(request)
        if "/rayclusters/" in request.path and request.method == "GET" and response.status == 200:
            return web.reply(200, response.json | {"status": {}})
        return response

    lab.cluster.intercept = no_status
    assert "Ray operator" in run.apply(lab.arguments("RayCluster", **AT_ONCE), fails=True).error("run_failed")


def test_a_volume_that_does_not_exist_ends_the_wait(lab, run):
    lab.set_job_spec(template={"spec": {"volumes": [{"name": "any", "secret": {"secretName": "data"}}]}})
    errors = run.apply(lab.arguments(**AT_ONCE), fails=True).error("run_failed")
    assert 'secret "data" not found' in errors and "The run was cancelled" in errors


@pytest.mark.parametrize(("plural", "right"), [("pods", "pods"), ("workloads", "workloads.kueue.x-k8s.io")])
def test_a_wait_that_could_not_see_the_run_is_refused_before_it_starts(lab, run, plural, right):
    deny(lab, plural)
    config = lab.arguments(localqueue="q")
    errors = run.apply(config, fails=True).error("watch_denied")
    assert f"`list` on {right}" in errors and "`create` in `timeouts`" in errors and "wait = false" in errors
    assert "`invoke` in `timeouts`" in run.host.invoke("muster_kjob_start_run", config, fails=True).error(
        "watch_denied"
    )
    assert (run.state, lab.leftovers()) == (None, [])
    run.apply(config | {"timeouts": {"create": "1m"}})
    assert run["status"] == "Succeeded"


def test_a_run_without_a_queue_needs_no_right_on_workloads(lab, run):
    deny(lab, "workloads")
    run.apply(lab.arguments())
    assert run["status"] == "Succeeded"


@pytest.mark.parametrize("plural", ["pods", "workloads", "events"])
def test_a_right_that_is_lost_during_the_wait_fails_the_apply_and_leaves_the_run(lab, run, plural):
    lab.steer(Outcome(waiting="Unschedulable"))
    if plural == "workloads":
        hold(lab, "Job", NO_QUOTA)
    elif plural == "events":
        lab.add_quota({"pods": "0"})
    deny(lab, plural, when=lambda: lab.list("jobs"))
    errors = run.apply(lab.arguments(localqueue="q", **AT_ONCE), fails=True).errors
    assert f"`list` on {plural}" in errors and "may still be running" in errors
    assert run["interrupted"] and "deletionTimestamp" not in lab.get("jobs", run["name"])["metadata"]
    run.destroy()


def test_a_wait_that_is_taken_up_again_ends_too(lab, run):
    hold(lab, "Job", waits(UNCOVERED))
    kueue = lab.cluster.intercept
    deny(lab, "workloads", when=lambda: lab.list("jobs"))
    run.apply(config := lab.arguments(**AT_ONCE), fails=True)
    lab.cluster.intercept, run.tainted = kueue, False
    assert UNCOVERED in run.apply(config, fails=True).error("run_failed")


def test_a_destroy_that_may_not_look_for_orphaned_pods_fails(lab, run, sandbox):
    lab.steer(Outcome(None))
    run.apply(lab.arguments(wait=False))
    sandbox.wait(lambda: lab.list("pods"))
    lab.cluster.must("DELETE", lab.path("jobs", run["name"]), {"propagationPolicy": "Orphan"})
    sandbox.wait(lambda: not lab.list("jobs"))
    deny(lab, "pods")
    assert "Grant `list` on pods" in run.destroy(fails=True).error("orphan_check_denied")
    lab.cluster.intercept = None
    run.destroy()
    sandbox.wait(lambda: not lab.list("pods"))
