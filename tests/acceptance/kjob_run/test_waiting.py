"""Why a run waits, and what limits its time. The tests play Kueue; tests/kueue has the real one."""

import pytest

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
        response = lab.cluster.must("POST", request.path, body)
        meta = {"name": "held", "labels": {"kueue.x-k8s.io/job-uid": response["metadata"]["uid"]}}
        workload = {"metadata": meta, "spec": {"active": active}, "status": {"conditions": conditions, **status}}
        lab.add_kueue("workloads", "Workload", lab.name, "held", **workload)
        return web.reply(201, response)

    lab.cluster.intercept = kueue


@pytest.mark.parametrize("mode", KINDS)
def test_kueues_reason_shows_in_the_state_and_in_a_timeout(lab, run, mode):
    hold(lab, mode, NO_QUOTA)
    errors = run.apply(arguments(lab, mode, timeouts={"create": "1s"}), fails=True).error("timeout")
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
        ([evicted("Deactivated")], {"active": False}, "paused until spec.active is true"),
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
    assert "it took too long" in run.apply(arguments(lab, mode), fails=True).error("run_failed")
    lab.cluster.must("DELETE", lab.path("workloads", "held"))
    run.refresh()
    assert (run["status"], run["pending_reason"], "Kueue has terminated it" in run["status_reason"]) == (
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
    polls = lambda: sum(each.path.endswith("/workloads") and lab.name in each.path for each in lab.cluster.calls)  # noqa: E731
    assert "insufficient quota" in workspace(lab.cluster, mode="source").interrupt(
        lambda: polls() > 1, lab.run()
    ).error("interrupted")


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
    errors = run.apply(lab.arguments(stuck_timeout="0s", timeouts={"create": "3s"}), fails=True).error("timeout")
    assert "exceeded quota" in errors
    lab.set_job_spec(template={"spec": {"priorityClassName": "absent"}})
    errors = run.apply(lab.arguments(stuck_timeout="0s"), fails=True).error("run_failed")
    assert "no PriorityClass with name absent" in errors and "raise stuck_timeout" in errors


def warn(lab, name, reason, message):
    event = {"metadata": {"generateName": "e-"}, "type": "Warning", "reason": reason, "message": message}
    about = {"involvedObject": {"name": name, "namespace": lab.name}}
    lab.cluster.must("POST", f"/api/v1/namespaces/{lab.name}/events", event | about)


def warn_of_each(lab, plural, reason, message):
    """As soon as one is made."""

    def operator(request, forward):
        response = forward(request)
        if request.method == "POST" and request.path.endswith(plural):
            warn(lab, response.json["metadata"]["name"], reason, message)
        return response

    lab.cluster.intercept = operator


def test_a_volume_that_does_not_mount_is_the_reason(lab, run, sandbox):
    lab.steer(Outcome(waiting="PodInitializing"))
    run.apply(lab.sbatch(wait=False))
    [pod] = sandbox.wait(lambda: lab.list("pods"))
    warn(lab, pod["metadata"]["name"], "FailedMount", 'secret "data" not found')
    sandbox.wait(lambda: run.refresh() and 'secret "data" not found' in (run["pending_reason"] or ""))


@pytest.mark.parametrize(
    ("reason", "stuck_timeout"), [("InvalidRayClusterSpec", "1h"), ("FailedToCreateHeadPod", "0s")]
)
def test_what_the_ray_operator_refuses_ends_the_wait(lab, run, reason, stuck_timeout):
    lab.steer(Outcome(waiting="Starting"))
    warn_of_each(lab, "rayclusters", reason, "it will not do")
    errors = run.apply(lab.arguments("RayCluster", stuck_timeout=stuck_timeout), fails=True).error("run_failed")
    assert f"{reason}: it will not do" in errors and "The run was cancelled" in errors


def test_an_old_refusal_does_not_cancel_a_job_whose_pods_cannot_be_seen(lab, run):
    lab.steer(Outcome(waiting="Unschedulable"))
    warn_of_each(lab, "jobs", "FailedCreate", "the webhook was down")
    operator = lab.cluster.intercept
    lab.cluster.intercept = lambda r, forward: refusal(403, "no") if r.path.endswith("/pods") else operator(r, forward)
    assert run.apply(lab.arguments(stuck_timeout="0s", timeouts={"create": "2s"}), fails=True).error("timeout")


def test_a_workload_that_kueue_could_not_start_fails_the_run(lab, run):
    hold(lab, "Job", {"type": "Finished", "status": "True", "reason": "FailedToStart", "message": "conflicting labels"})
    assert "FailedToStart: conflicting labels" in run.apply(lab.arguments(), fails=True).error("run_failed")


def test_a_wait_on_200_pods_lists_a_few(lab, run, sandbox):
    lab.steer(Outcome(waiting="Unschedulable", message="no room"))
    listed = []

    def count(request, forward):
        response = forward(request)
        if request.path.endswith("/pods"):
            listed.append(len(response.json["items"]))
            if len(listed) > 20 and lab.list("jobs")[0]["status"].get("active") == 200:
                run.host.stop()
        return response

    lab.cluster.intercept = count
    assert "no room" in run.apply(lab.sbatch("--array=1-200"), fails=True).error("interrupted")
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
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(None))
    assert "DeadlineExceeded" in run.apply(lab.arguments(time="0:2"), fails=True).error("run_failed")


def test_time_is_the_deadline_of_a_pod_and_of_a_ray_job_with_its_cluster(lab, run):
    for mode in ("Interactive", "RayJob"):
        run.apply(lab.arguments(mode, time="1:30"))
        spec = lab.get(KINDS[mode], run["name"])["spec"]
        assert (spec["activeDeadlineSeconds"], lab.list("jobs")) == (90, [])
    assert spec["shutdownAfterJobFinishes"]


def test_a_ray_job_past_its_time_on_a_shared_cluster_is_deleted_which_stops_it(lab, run, sandbox):
    lab.steer(Outcome(None))

    def expire(request, forward):
        if request.method == "GET" and "/rayjobs/" in request.path:
            late = {"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded"}
            lab.cluster.call("PATCH", f"{request.path}/status", {"status": late})
        return forward(request)

    lab.cluster.intercept = expire
    assert "DeadlineExceeded" in run.apply(lab.arguments("RayJob", raycluster="theirs", time="1"), fails=True).error(
        "run_failed"
    )
    sandbox.wait(lambda: not lab.leftovers())
    assert run["status"] == "Failed"


def test_time_removes_a_ray_cluster(lab, run, sandbox):
    run.apply(lab.arguments("RayCluster", time="60"))
    assert (len(lab.list("jobs")), lab.list("pods")) == (1, [])
    run.destroy()
    sandbox.wait(lambda: not lab.leftovers())

    run.apply(config := lab.arguments("RayCluster", time="0:2", wait=False))
    sandbox.wait(lambda: not lab.leftovers())
    assert (run.plan(config).action, run.refresh() and run["status"]) == (None, "Deleted")

    lab.cluster.intercept = lambda r, forward: refusal(403, "no") if r.path.endswith("/jobs") else forward(r)
    assert "or remove time" in run.apply(lab.arguments("RayCluster", time="60"), fails=True).errors


def test_a_ray_cluster_that_kueue_holds_gets_no_timer(lab, run):
    hold(lab, "RayCluster", NO_QUOTA)
    run.apply(lab.arguments("RayCluster", time="1", wait=False))
    assert lab.list("jobs") == []
