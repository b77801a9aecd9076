"""What a run changes in a template's Pods, and how their resources add up."""

import shlex
import subprocess
import sys

import pytest

from resources.common.kube.shared_memory import mount_shared_memory
from resources.kjob.run import pod_resources
from tests.unit.kjob_run.support import make

TEXTS = ["$(id)", "$$", "a  'b' \"c\"", "", "é\n\\", "*", ";", "100%25", "~"]


def ray_job(spec=(), head=(), **flags):
    pod = {"spec": {"containers": [{"name": "head", "image": "ray", **dict(head)}]}}
    spec = {"rayClusterSpec": {"headGroupSpec": {"template": pod}}, **dict(spec)}
    template = {"kind": "RayJobTemplate", "metadata": {"name": "rj"}, "template": {"spec": spec}}
    return make(mode="RayJob", objects=[template], **flags)[0]["spec"]


def head_of(spec):
    return spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("join", [subprocess.list2cmdline, shlex.join])
@pytest.mark.parametrize("texts", [TEXTS, ["--lr=0.1", "a b", ""]])
def test_a_ray_jobs_arguments_survive_both_shells(tmp_path, join, texts):
    """`join` is how `ray job submit` puts together the words that the submitter's shell gives it."""
    (tmp_path / "show.py").write_text("import sys; print(ascii(sys.argv[1:]))")
    (tmp_path / "python").symlink_to(sys.executable)
    entrypoint = ray_job({"entrypoint": "python show.py\n"}, args=texts)["entrypoint"]
    assert "$" not in entrypoint
    command, env = ["/bin/sh", "-c", join(shlex.split(entrypoint))], {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True) == f"{texts!a}\n"


def test_env_overrides_a_ray_jobs_runtime_environment():
    spec = ray_job({"runtimeEnvYAML": "env_vars: {A: old, B: kept}"}, env={"A": "new"}, image="mine")
    assert ("old" in spec["runtimeEnvYAML"], "kept" in spec["runtimeEnvYAML"]) == (False, True)
    assert (head_of(spec)["image"], head_of(spec)["env"][-1]) == ("mine", {"name": "A", "value": "new"})


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ([], []),
        ([{"containerPort": 6379}], [(None, 6379), ("dashboard", 8265)]),
        ([{"name": "web", "containerPort": 8265}], [("dashboard", 8265)]),
        ([{"name": "dashboard", "containerPort": 80}], [("dashboard", 80)]),
    ],
)
def test_a_ray_head_that_has_ports_has_the_dashboards(ports, expected):
    found = head_of(ray_job(head={"ports": ports}))["ports"]
    assert [(each.get("name"), each["containerPort"]) for each in found] == expected


def test_the_slurm_worker_gets_the_image_and_the_variables():
    job = make("two", script="true", worker_container=["side"], image="mine", env={"B": "1"})[0]
    first, side = job["spec"]["template"]["spec"]["containers"]
    assert (first["image"], side["image"]) == ("python:3", "mine")
    assert [{"name": "B", "value": "1"} in each["env"] for each in (first, side)] == [False, True]


@pytest.mark.parametrize(
    ("pod", "container", "expected"),
    [
        ({}, {}, [{"medium": "Memory"}]),
        ({}, {"resources": {"limits": {"memory": "2Gi"}}}, [{"medium": "Memory", "sizeLimit": "2Gi"}]),
        ({}, {"volumeMounts": [{"name": "own", "mountPath": "/dev/shm/"}]}, []),
        ({"hostIPC": True}, {}, []),
    ],
)
def test_shared_memory(pod, container, expected):
    mount_shared_memory(spec := pod | {"containers": [container]}, container)
    assert [each["emptyDir"] for each in spec.get("volumes", ())] == expected


def test_a_pod_needs_the_most_of_any_stage():
    def sized(cpu, memory, **more):
        return {"resources": {"requests": {"cpu": cpu}, "limits": {"memory": memory}}} | more

    inits = [sized("250m", "64Mi", restartPolicy="Always"), sized(3, "32Mi")]
    spec = {"initContainers": inits, "containers": [sized(1, "1Gi"), sized("0.5", "1Gi")]}
    found = pod_resources.by_role({"kind": "Pod", "spec": spec})
    assert found == {"main": {"cpu": "3250m", "memory": "2112Mi", "gpus": 0}}
