"""Runs that fail, hang or are interrupted, and calls that go wrong."""

from tests.sandbox import web
from tests.sandbox.kubernetes import TOKEN
from tests.sandbox.kubernetes.node import Outcome

IT = "muster_kjob_run.it"


def refusal(status, message):
    return web.reply(status, {"kind": "Status", "message": message, "code": status})


def test_a_failed_run_fails_the_apply_with_its_log(lab, workspace):
    lab.set_job_spec(backoffLimit=0)
    log = "".join(f"step {number}\n" for number in range(500)) + "CUDA out of memory\n"
    lab.steer(Outcome(3, {"main": log, "side": "from the side\n"}))
    lab.steer(Outcome(1, message="Job entrypoint command failed"), "p-ray")
    work = workspace(lab.cluster)
    hcl = lab.run() + lab.run("both", stream_container=["side", "main"]) + lab.run("ray", "RayJob")
    errors = work.apply(hcl, fails=True).errors
    for expected in (
        "BackoffLimitExceeded",
        "exited with code 3",
        "step 499\nCUDA out of memory",
        "entrypoint command",
    ):
        assert expected in errors
    assert "step 400\n" not in errors
    assert work.state("muster_kjob_run.both")["logs"].startswith("==> side <==\nfrom the side\n")
    assert (work.tainted(IT), work.state(IT)["status"]) == (True, "Failed")

    lab.steer(Outcome(0))
    work.apply(lab.run())
    assert [each["metadata"]["name"] for each in lab.list("jobs")] == [work.state(IT)["name"]]


def test_the_log_of_a_pod_that_the_job_deletes_is_kept(lab, workspace):
    """With restartPolicy OnFailure, a Job that gives up deletes the Pod."""
    lab.set_job_spec(backoffLimit=5, template={"spec": {"restartPolicy": "OnFailure"}})
    lab.steer(Outcome(4, "no such file\n"))
    errors = workspace(lab.cluster).apply(lab.run(), fails=True).error("run_failed")
    assert "exited with code 4" in errors and "no such file" in errors


def test_a_run_that_cannot_start_says_why_and_is_cancelled(lab, workspace, sandbox):
    lab.steer(Outcome(waiting="ImagePullBackOff", message="no such image"))
    work = workspace(lab.cluster)

    def intercept(request, forward):
        response = forward(request)
        if request.method == "POST":
            sandbox.wait(lambda: lab.list("pods")[0]["status"].get("containerStatuses"))
        return response

    lab.cluster.intercept = intercept
    errors = work.apply(lab.run(mode="Interactive", extra='timeouts { create = "3s" }'), fails=True).error("timeout")
    assert "ImagePullBackOff: no such image" in errors and "cancelled" in errors
    sandbox.wait(lambda: not lab.leftovers())
    work.destroy()


def test_ctrl_c_cancels_the_run(lab, workspace, sandbox):
    lab.steer(Outcome(None))
    work = workspace(lab.cluster, mode="source")
    result = work.interrupt(lambda: lab.list("services"), lab.run(mode="Slurm", script="sleep 1000"))
    assert "The run was cancelled" in result.error("interrupted")
    sandbox.wait(lambda: not lab.leftovers())
    lab.steer(Outcome(0))
    work.apply(replan=False)
    assert work.state(IT)["status"] == "Succeeded"


def test_a_cancelled_run_that_goes_after_the_plan_is_not_taken_for_forgotten(lab, run, sandbox):
    lab.steer(Outcome(waiting="Unschedulable"))
    assert "cancelled" in run.apply(lab.arguments("Interactive", timeouts={"create": "1s"}), fails=True).error(
        "timeout"
    )
    sandbox.wait(lambda: not lab.leftovers())
    lab.steer(Outcome(None))
    run.apply(lab.arguments("Interactive"), refresh=False)
    assert run["status"] == "Ready"


def test_each_call_may_fail_once(lab, workspace):
    seen = set()

    def intercept(request, forward):
        key = request.method, request.path
        if key in seen:
            return forward(request)
        seen.add(key)
        if request.method == "GET":
            return refusal(429 if len(seen) % 2 else 500, "not now")
        forward(request)
        return None

    lab.cluster.intercept = intercept
    work = workspace(lab.cluster)
    work.apply(lab.run(mode="Slurm", script="true", localqueue="q"), replan=False)
    assert (lab.jobs_started(), work.state(IT)["status"]) == ({work.state(IT)["name"]}, "Succeeded")
    assert [each.partition("/")[0] for each in lab.leftovers()] == ["configmaps", "jobs", "pods", "services"]
    assert work.state(IT)["logs"]
    seen.clear()
    work.destroy()
    assert lab.leftovers() == []


def test_a_job_whose_script_is_refused_is_removed(lab, workspace, sandbox):
    lab.steer(Outcome(waiting="ContainerCreating"))
    lab.cluster.intercept = lambda r, forward: refusal(403, "quota") if r.path.endswith("/configmaps") else forward(r)
    assert "quota" in workspace(lab.cluster).apply(lab.run(mode="Slurm", script="true"), fails=True).errors
    sandbox.wait(lambda: not lab.leftovers())


def test_a_run_that_succeeds_after_the_credentials_expire_is_not_repeated(lab, workspace, sandbox):
    lab.cluster.intercept = lambda r, forward: refusal(401, "expired") if lab.list("jobs") else forward(r)
    work = workspace(lab.cluster)
    assert "may still be running" in work.apply(lab.run(), fails=True).error("polling_failed")
    lab.cluster.intercept = None
    sandbox.wait(lambda: lab.list("jobs")[0]["status"].get("completionTime"))
    work.apply()
    assert (lab.jobs_started(), work.state(IT)["status"]) == ({work.state(IT)["name"]}, "Succeeded")


def test_a_container_that_will_not_start_ends_the_wait(lab, workspace, sandbox):
    lab.steer(Outcome(waiting="InvalidImageName", message="must be lowercase"), "p-job")
    lab.steer(Outcome(waiting="ImagePullBackOff", message="no such image"), "p-interactive")
    lab.steer(Outcome(waiting="CreateContainerConfigError", message='secret "s" not found'), "p-slurm")
    work = workspace(lab.cluster)
    soon = {"stuck_timeout": "1s"}
    hcl = lab.run() + lab.run("pod", "Interactive", **soon) + lab.run("slurm", "Slurm", script="true", **soon)
    errors = work.apply(hcl, fails=True).error("run_failed")
    for cause in ("InvalidImageName: must be lowercase", "ImagePullBackOff: no such image", 'secret "s" not found'):
        assert cause in errors
    assert (errors.count("The run was cancelled"), errors.count("raise stuck_timeout")) == (3, 2)
    assert (work.tainted(IT), work.state(IT)["status"]) == (True, "Failed")
    sandbox.wait(lambda: not lab.leftovers())


def test_an_image_that_comes_late_is_waited_for(lab, workspace):
    lab.steer(Outcome(waiting="ErrImagePull"))

    def intercept(request, forward):
        response = forward(request)
        if request.path.endswith("/pods") and b"ErrImagePull" in response.body:
            lab.steer(Outcome(0))
        return response

    lab.cluster.intercept = intercept
    work = workspace(lab.cluster)
    work.apply(lab.run(), replan=False)
    assert work.state(IT)["status"] == "Succeeded"


def test_rays_pods_give_the_log_or_the_cause(lab, workspace):
    """The Pods are named and labelled as the Ray operator's are."""
    lab.steer(Outcome(1, message="the entrypoint failed"), "p-rayjob")
    lab.steer(Outcome(1, "ZeroDivisionError\n"), "submitter")
    lab.steer(Outcome(None, "Ray runtime started\n"), "head")
    lab.steer(Outcome(None, "a worker's log\n"), "worker")

    def operator(request, forward):
        response = forward(request)
        if request.method == "POST":
            name = response.json["metadata"]["name"]
            if "rayjob" in name:
                lab.add_pod(f"submitter-{name}", {"job-name": name})
            else:
                for role in ("head", "worker"):
                    labels = {"ray.io/cluster": name, "ray.io/node-type": role, "ray.io/group": role}
                    lab.add_pod(f"{role}-{name}", labels)
        return response

    lab.cluster.intercept = operator
    work = workspace(lab.cluster)
    errors = work.apply(lab.run(mode="RayCluster") + lab.run("job", "RayJob"), fails=True).error("run_failed")
    assert "the entrypoint failed" in errors and "ZeroDivisionError" in errors
    assert work.state(IT)["logs"] == "Ray runtime started\n"

    lab.steer(Outcome(waiting="Initializing"), "p-raycluster")
    lab.steer(Outcome(waiting="InvalidImageName"), "worker")
    errors = work.apply(lab.run("other", "RayCluster"), fails=True).error("run_failed")
    assert "of Pod worker-p-raycluster" in errors and "InvalidImageName" in errors


def test_a_run_that_ends_as_it_is_cancelled_keeps_its_outcome(lab, workspace, sandbox):
    lab.steer(Outcome(None))

    def intercept(request, forward):
        if request.method == "DELETE":
            sandbox.wait(lambda: lab.list("pods"))
            lab.steer(Outcome(0))
            sandbox.wait(lambda: lab.list("jobs")[0]["status"].get("completionTime"))
        return forward(request)

    lab.cluster.intercept = intercept
    work = workspace(lab.cluster)
    work.apply(lab.run(extra='timeouts { create = "2s" }'), replan=False)
    assert (work.state(IT)["status"], len(lab.list("jobs"))) == ("Succeeded", 1)


def test_no_token_reaches_the_log(lab, workspace, tmp_path):
    """Not even from a server that repeats it."""
    echo = lambda request: refusal(403, f"{request.headers['Authorization']} may not")  # noqa: E731
    lab.cluster.intercept = lambda r, forward: echo(r) if r.path.endswith("/services") else forward(r)
    log = tmp_path / "trace.log"
    work = workspace(lab.cluster, mode="source", env={"TF_LOG": "trace", "TF_LOG_PATH": str(log)})
    errors = work.apply(lab.run(mode="Slurm", script="true"), fails=True).errors
    lab.cluster.intercept = None
    work.apply(replan=False)
    work.destroy()
    assert "(sensitive) may not" in errors and "calling DELETE" in log.read_text()
    assert TOKEN not in errors + log.read_text()
