"""The plan shows what each Pod will get, and the apply agrees with it whatever happens to the template."""

import json

import pytest

from tests.harness import hcl
from tests.sandbox import web
from tfplugin.base.values import UNKNOWN

IT = "muster_kjob_run.it"


def main(cpu, memory="1Gi", gpus=0):
    return {"main": {"cpu": cpu, "memory": memory, "gpus": gpus}}


def job_spec(cpu):
    container = {"name": "main", "image": "i", "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}}
    return {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}


def managed(lab, spec):
    """A template, its profile and a run, each referring to the one before. `spec` is an expression."""
    named = hcl.literals({"namespace": lab.name, "name": "own"})
    modes = '[{ name = "Job", template = muster_kjob_job_template.t.name }]'
    links = "profile = muster_kjob_application_profile.p.name\ntriggers = { spec = muster_kjob_job_template.t.spec }"
    return (
        hcl.resource("muster_kjob_job_template.t", f"spec = {spec}", **named)
        + hcl.resource("muster_kjob_application_profile.p", f"supported_modes = {modes}", **named)
        + hcl.resource(IT, links, **hcl.literals({"namespace": lab.name, "mode": "Job"}))
    )


def test_each_mode(lab, run):
    def planned(config):
        return run.plan(config).values["pod_resources"]

    assert planned(lab.arguments(cmd=UNKNOWN, env=UNKNOWN, image=UNKNOWN, time=UNKNOWN)) == main("1")
    assert planned(lab.arguments("Interactive", request={"cpu": "0.5", "amd.com/gpu": "2"})) == main("500m", None, 2)
    assert planned(lab.sbatch("-n4 -c2 --gres=gpu:1", args=UNKNOWN)) == main("8", gpus=1)
    assert planned(lab.sbatch("--mem=4000")) == main("1", "4000Mi")
    assert planned(lab.arguments("RayCluster")).keys() == {"head", "worker-g"}
    assert planned(lab.arguments("RayJob")).keys() == {"head", "worker-g", "submitter"}
    assert planned(lab.arguments("RayJob", raycluster="theirs")).keys() == {"submitter"}
    assert planned(lab.arguments(request=UNKNOWN)) is UNKNOWN
    assert planned(lab.arguments() | {"profile": "absent"}) is UNKNOWN


def test_without_the_cluster_it_is_known_after_the_apply(lab, run):
    lab.cluster.intercept = lambda *_: web.Response(503, b"")
    assert run.plan(lab.arguments()).values["pod_resources"] is UNKNOWN
    lab.cluster.intercept = None
    run.apply(lab.arguments(request={"cpu": "2"}), planned_as=lab.arguments(request=UNKNOWN))
    assert run["pod_resources"] == main("2", None)


def test_many_runs_share_two_requests_and_a_stored_run_needs_none(lab, run):
    def reads(since):
        return [each.path.split("/")[-2] for each in lab.cluster.calls[since:]]

    before = len(lab.cluster.calls)
    with run.host.one_process():
        for number in range(1, 101):
            run.plan(lab.arguments(request={"cpu": str(number)}))
    assert reads(before) == ["applicationprofiles", "jobtemplates"]
    run.apply(lab.arguments())
    lab.set_job_spec(**job_spec("7"))
    before = len(lab.cluster.calls)
    assert (run.plan(lab.arguments()).action, reads(before), run["pod_resources"]) == (None, ["jobs"], main("1"))


def test_a_template_of_the_same_apply(lab, workspace):
    work = workspace(lab.cluster)
    for cpu in ("2", "3"):
        work.plan(managed(lab, json.dumps(json.dumps(job_spec(cpu)))))
        assert work.planned(IT)["after"]["pod_resources"] == main(cpu)
        work.run("apply", "plan.bin")
    later = f'resource "terraform_data" "x" {{ input = {json.dumps(json.dumps(job_spec("4")))} }}\n'
    work.plan(later + managed(lab, "terraform_data.x.output"))
    assert work.planned(IT)["after_unknown"]["pod_resources"] is True
    work.run("apply", "plan.bin")
    assert work.state(IT)["pod_resources"] == main("4")


@pytest.mark.parametrize(("cli", "saved"), [("terraform", True), ("tofu", False)])
def test_a_template_that_is_edited_between_the_plan_and_the_apply(lab, workspace, cli, saved):
    def edit_after_it_is_read(request, forward):
        response = forward(request)
        if "/jobtemplates/" in request.path:
            lab.set_job_spec(**job_spec("5"))
        return response

    work, lab.cluster.intercept = workspace(lab.cluster, cli=cli, mode="source"), edit_after_it_is_read
    if saved:
        work.plan(lab.run())
        assert work.planned(IT)["after"]["pod_resources"] == main("1")
    result = work.run("apply", "-json", "plan.bin") if saved else work.apply(lab.run(), replan=False)
    assert "cpu = 5" in result.warning("pod_resources_changed")
    work.plan(lab.run(triggers={"again": "1"}))
    assert [work.planned(IT)[key]["pod_resources"] for key in ("before", "after")] == [main("5")] * 2
