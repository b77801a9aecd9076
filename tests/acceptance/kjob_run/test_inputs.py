"""`image`, `env` and `args`, and what muster adds to a template. tests/node shows that they arrive."""

import json

import pytest

from tests.acceptance.kjob_run.test_failures import refusal
from tests.sandbox.kubernetes.node import Outcome

SECRET = 'hunter2 "$quoted"'


def test_they_reach_the_first_container_of_a_run_and_of_an_action(lab, run):
    given = lab.arguments(image="mine:1", env={"A": "$(B)", "DATA": "$$"}, args=["$(A)"])
    run.apply(given)
    run.host.invoke("muster_kjob_start_run", given)
    for job in lab.list("jobs"):
        first, side = job["spec"]["template"]["spec"]["containers"]
        assert (first["image"], first["args"], side["image"]) == ("mine:1", ["$$(A)"], "busybox")
        assert first["env"][:2] == [{"name": "A", "value": "$$(B)"}, {"name": "DATA", "value": "$$$$"}]
        assert {"name": "DATA", "value": "/data"} in side["env"]
        assert all("/dev/shm" in str(each["volumeMounts"]) for each in (first, side))
    for change in ({"image": "mine:2"}, {"env": {"A": "1"}}, {"args": None}):
        assert run.plan(given | change).action == "replace"


def test_no_diagnostic_has_a_value_of_env(lab, run):
    lab.set_job_spec(backoffLimit=0)
    lab.steer(Outcome(1, f"the token is {SECRET}\n"))
    config = lab.arguments(env={"TOKEN": SECRET})
    assert "hunter2" not in run.apply(config, fails=True).error("run_failed") and SECRET in run["logs"]
    lab.cluster.intercept = lambda r, forward: refusal(422, r.body.decode()) if r.method == "POST" else forward(r)
    errors = run.apply(config, fails=True).errors
    assert "TOKEN" in errors and "hunter2" not in errors


@pytest.mark.parametrize(
    ("code", "at", "arguments"),
    [
        ("invalid_variable_name", "env", {"env": {"TOKEN=hunter2": ""}}),
        ("nul_character", "env", {"env": {"A": "hunter2\0"}}),
        ("nul_character", "args", {"args": ["\0"]}),
        ("flag_not_in_mode", "args", {"mode": "RayCluster", "args": ["a"]}),
        ("conflicting_arguments", "image", {"mode": "RayJob", "raycluster": "c", "image": "i"}),
        ("env_would_be_expanded", "env", {"mode": "RayJob", "raycluster": "c", "env": {"A": "$hunter2"}}),
    ],
)
def test_what_the_plan_refuses(lab, run, code, at, arguments):
    assert "hunter2" not in run.plan(lab.arguments(**arguments), fails=True).error(code, at=at)


def test_a_job_on_a_ray_cluster_that_could_never_take_it(lab, run):
    head = {"name": "head", "image": "ray", "ports": [{"containerPort": 6379}]}
    spec = {"headGroupSpec": {"template": {"spec": {"containers": [head]}}}}
    lab.add_kueue("rayclusters", "RayCluster", lab.name, "theirs", spec=spec)
    refused = run.apply(lab.arguments("RayJob", raycluster="theirs"), fails=True)
    assert refused.error("ray_dashboard_port_missing", at="raycluster") and not lab.list("rayjobs")

    lab.cluster.must("PATCH", lab.path("rayclustertemplates", "rc"), {"template": {"spec": spec}})
    run.apply(lab.arguments("RayCluster"))
    job = run.host.manage("muster_kjob_run")
    job.apply(lab.arguments("RayJob", raycluster=run["name"], env={"A": "b"}))
    assert json.loads(lab.get("rayjobs", job["name"])["spec"]["runtimeEnvYAML"]) == {"env_vars": {"A": "b"}}
