"""Why a run waits, and what limits its time. The tests play Kueue; tests/kueue has the real one."""

import pytest

from resources.kjob.run import deadline
from tests.acceptance.kjob_run.test_failures import refusal
from tests.sandbox import web
from tests.sandbox.kubernetes.node import Outcome

KINDS = {"Job": "jobs", "Slurm": "jobs", "Interactive": "pods", "RayJob": "rayjobs", "RayCluster": "rayclusters"}
GATE = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
NO_QUOTA = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "insufficient quota for cpu"}


def evicted(reason, message="it had to go"):
    return {"type": "Evicted", "status": "True", "reason": reason, "message": message}


def arguments(lab, mode, **more):
    return lab.sbatch(**more) if mode == "Slurm" else lab.arguments(mode, **more)


def hold(lab, mode, *conditions, active=True, **status):
    """Suspend what is launched, as Kueue's webhook does, and give it a Workload."""
    lab.steer(Outcome(waiting="Unschedulable"))

    def kueue(request, forward):
        if (request.method, request.path.rpartition("/")[2]) != ("POST", KINDS[mode]):
            return forward(request)
        body = request.json
        body["spec"] |= GATE if mode == "Interactive" else {"suspend": True}
        answer = lab.cluster.must("POST", request.path, body)
        meta = {"name": "held", "labels": {"kueue.x-k8s.io/job-uid": answer["metadata"]["uid"]}}
        workload = {"metadata": meta, "spec": {"active": active}, "status": {"conditions": conditions, **status}}
        lab.add_kueue("workloads", "Workload", lab.name, "held", **workload)
        return web.reply(201, answer)

    lab.cluster.intercept = kueue


@pytest.mark.parametrize("mode", KINDS)
def test_kueues_reason_shows_in_the_state_and_in_a_timeout(lab, run, mode):
    hold(lab, mode, NO_QUOTA)
    errors = run.apply(arguments(lab, mode, timeouts={"create": "1s"}), fails=True).errors
    assert "insufficient quota for cpu" in errors and "cancelled" in errors
    run.destroy()
    lab.cluster.must("DELETE", lab.path("workloads", "held"))
    run.apply(arguments(lab, mode, wait=False))
    assert (run["status"], run["status_reason"]) == ("Suspended", None)
    assert run["pending_reason"] == "Kueue has no quota for it: Pending: insufficient quota for cpu"


@pytest.mark.parametrize(
    ("conditions", "more", "expected"),
    [
        ([evicted("Preempted"), NO_QUOTA], {}, "will queue it again: Preempted: it had to go; Kueue has no quota"),
        ([evicted("Deactivated")], {"active": False}, "held until spec.active is true"),
        ([evicted("DeactivatedDueToRequeuingLimitExceeded")], {}, "will queue it again"),
        ([], {"admissionChecks": [{"name": "nodes", "state": "Pending", "message": "soon"}]}, "nodes is Pending: soon"),
    ],
)
def test_what_kueue_may_yet_admit_is_waited_for(lab, run, conditions, more, expected):
    hold(lab, "Job", *conditions, **more)
    run.apply(lab.arguments(wait=False))
    assert (run["status"], expected in run["pending_reason"]) == ("Suspended", True), run["pending_reason"]


@pytest.mark.parametrize("mode", KINDS)
def test_a_workload_that_kueue_has_ended_fails_the_run_for_good(lab, run, mode):
    hold(lab, mode, evicted("DeactivatedDueToMaximumExecutionTimeExceeded", "it took too long"), active=False)
    assert "it took too long" in run.apply(arguments(lab, mode), fails=True).errors
    lab.cluster.must("DELETE", lab.path("workloads", "held"))
    run.refresh()
    assert (run["status"], run["pending_reason"], "Kueue has ended it" in run["status_reason"]) == (
        "Failed",
        None,
        True,
    )
    run.destroy()
    assert lab.leftovers() == []


def test_without_the_right_to_see_workloads_a_run_still_waits(lab, run):
    lab.set_job_spec(suspend=True)
    lab.cluster.intercept = lambda r, forward: refusal(403, "no") if r.path.endswith("/workloads") else forward(r)
    run.apply(lab.arguments(wait=False))
    assert "suspended" in run["pending_reason"]


def test_ctrl_c_says_why_the_run_waited(lab, workspace):
    hold(lab, "Job", NO_QUOTA)
    looks = lambda: sum(each.path.endswith("/workloads") and lab.name in each.path for each in lab.cluster.calls)  # noqa: E731
    assert (
        "insufficient quota" in workspace(lab.cluster, mode="source").interrupt(lambda: looks() > 1, lab.run()).errors
    )


@pytest.mark.parametrize("mode", ["Job", "Slurm", "Interactive"])
def test_the_schedulers_message_shows_until_the_run_starts(lab, run, sandbox, mode):
    lab.steer(Outcome(waiting="Unschedulable", message="0/3 nodes are available"))
    run.apply(arguments(lab, mode, wait=False))
    sandbox.wait(lambda: run.refresh() and "0/3 nodes are available" in (run["pending_reason"] or ""))
    lab.steer(Outcome(None))
    sandbox.wait(lambda: run.refresh() and run["status"] in ("Running", "Ready"))
    assert run["pending_reason"] is None


def test_pods_that_are_refused_end_the_wait_unless_a_quota_refuses_them(lab, run):
    lab.add_quota({"pods": "0"})
    errors = run.apply(lab.arguments(stuck_timeout="0s", timeouts={"create": "3s"}), fails=True).errors
    assert "Timed out" in errors and "exceeded quota" in errors
    lab.set_job_spec(template={"spec": {"priorityClassName": "absent"}})
    errors = run.apply(lab.arguments(stuck_timeout="0s"), fails=True).errors
    assert "no PriorityClass with name absent" in errors and "raise stuck_timeout" in errors


def test_a_wait_on_200_pods_lists_a_few(lab, run, sandbox):
    lab.steer(Outcome(waiting="Unschedulable", message="no room"))
    listed = []

    def count(request, forward):
        answer = forward(request)
        if request.path.endswith("/pods"):
            listed.append(len(answer.json["items"]))
            if len(listed) > 20 and lab.list("jobs")[0]["status"].get("active") == 200:
                run.host.stop()
        return answer

    lab.cluster.intercept = count
    assert "no room" in run.apply(lab.sbatch("--array=1-200"), fails=True).errors
    assert 0 < max(listed) <= 5
    lab.cluster.intercept = None
    run.destroy()


def test_a_wait_on_pods_that_all_run_lists_none(lab, run, sandbox):
    lab.steer(Outcome(None))
    run.apply(lab.sbatch("-N3", wait=False))
    sandbox.wait(lambda: lab.list("jobs")[0]["status"].get("ready") == 3)
    before = len(lab.cluster.calls)
    run.refresh()
    assert [each.path.split("/")[-2] for each in lab.cluster.calls[before:]] == ["jobs"]


def test_time_ends_a_job_without_kueue(lab, run):
    lab.steer(Outcome(None))
    assert "DeadlineExceeded" in run.apply(lab.arguments(time="0:2"), fails=True).errors


def test_time_is_the_deadline_of_a_pod_and_of_a_ray_job(lab, run):
    lab.cluster.must(
        "PATCH", lab.path("rayjobtemplates", "rj"), {"template": {"spec": {"shutdownAfterJobFinishes": True}}}
    )
    for mode in ("Interactive", "RayJob"):
        run.apply(lab.arguments(mode, time="1:30"))
        assert (lab.get(KINDS[mode], run["name"])["spec"]["activeDeadlineSeconds"], lab.list("jobs")) == (90, [])


@pytest.mark.parametrize("mode", ["RayCluster", "RayJob"])
def test_time_removes_ray_work_that_nothing_else_would_stop(lab, run, sandbox, monkeypatch, mode):
    monkeypatch.setattr(deadline, "LATE_SECONDS", 0)
    lab.steer(Outcome(None))
    run.apply(lab.arguments(mode, time="60", wait=False))
    assert (len(lab.list("jobs")), lab.list("pods")) == (1, [])
    run.destroy()
    sandbox.wait(lambda: not lab.leftovers())

    run.apply(config := lab.arguments(mode, time="0:2", wait=False))
    sandbox.wait(lambda: not lab.leftovers())
    assert (run.plan(config).action, run.refresh() and run["status"]) == (None, "Deleted")


def test_a_ray_cluster_that_kueue_holds_gets_no_timer(lab, run):
    hold(lab, "RayCluster", NO_QUOTA)
    run.apply(lab.arguments("RayCluster", time="1", wait=False))
    assert lab.list("jobs") == []
