"""Runs under the real Ray operator. Each Ray cluster is only a head, and serves several checks."""

import json

import pytest

from tests.node.test_runs import DUMP, TEXTS, VARIABLES
from tests.sandbox.kubernetes.statuses import Outcome, ray_status
from tests.sandbox.nodes import images

pytestmark = pytest.mark.xdist_group("ray")

ALONE = {"replicas": {"workers": 0}}


def declare_only_the_gcs_port(lab):
    """The image is one that `image` must replace."""
    lab.profile()
    pod = lab.pod_spec(images.BUSYBOX, {"ports": [{"containerPort": 6379}]})
    spec = {"headGroupSpec": {"template": {"spec": pod}}}
    lab.cluster.must("PATCH", lab.path("rayclustertemplates", "p"), {"template": {"spec": spec}})
    lab.cluster.must("PATCH", lab.path("rayjobtemplates", "p"), {"template": {"spec": {"rayClusterSpec": spec}}})
    (lab.shared / "dump.py").write_text(DUMP)


def assert_simulated_alike(item, outcome):
    real, simulated = item["status"], {key: it for key, it in ray_status(item, outcome).items() if it}
    assert simulated.keys() <= real.keys()
    for key in ("state", "jobDeploymentStatus", "jobStatus", "reason"):
        assert simulated.get(key) == real.get(key)
    pairs = [{(it["type"], it["status"]) for it in each.get("conditions", ())} for each in (simulated, real)]
    assert pairs[0] <= pairs[1]


def printed(run):
    return next(json.loads(line) for line in run["logs"].splitlines() if line.startswith("[["))


def test_a_job_whose_head_lacks_the_dashboard_port_gets_its_image_env_and_args(lab, run):
    declare_only_the_gcs_port(lab)
    work = {"cmd": ["python", "/shared/dump.py", *TEXTS[:2]], "args": TEXTS[2:], "env": VARIABLES}
    run.apply(lab.arguments("RayJob", image=images.RAY, **ALONE, **work))
    assert printed(run) == [TEXTS, TEXTS] and "\x1b" not in run["logs"]
    assert_simulated_alike(lab.get("rayjobs", run["name"]), Outcome(0))
    (submitter,) = (each for each in lab.list("pods") if "job-name" in each["metadata"]["labels"])
    requests = submitter["spec"]["containers"][0]["resources"]["requests"]
    assert run["pod_resources"]["submitter"] == requests | {"gpus": 0}


def test_jobs_on_a_shared_cluster(lab, run, manage):
    declare_only_the_gcs_port(lab)
    run.apply(lab.arguments("RayCluster", image=images.RAY, **ALONE))
    assert_simulated_alike(lab.get("rayclusters", run["name"]), Outcome(None))
    assert "/dev/shm" in str(lab.list("pods")[0]["spec"]["containers"][0]["volumeMounts"])
    lab.cluster.must(
        "PATCH", lab.path("rayjobtemplates", "p"), {"template": {"spec": {"shutdownAfterJobFinishes": None}}}
    )

    job, plain = manage(lab.cluster, "muster_kjob_run"), ["a  'b' \"c\"", "", "é\n\\", "*", "; x", "{1}"]
    shared = lab.arguments("RayJob", raycluster=run["name"], cmd=["python", "/shared/dump.py"])
    job.apply(shared | {"args": ["--lr=0.1", "a b", ""], "env": dict(zip(VARIABLES, plain, strict=True))})
    assert printed(job) == [["--lr=0.1", "a b", ""], plain]

    error = job.apply(shared, fails=True).error("run_failed")
    assert "KeyError" in error and "\x1b" not in error
    assert_simulated_alike(lab.get("rayjobs", job["name"]), Outcome(1))

    slow = {"cmd": ["python", "-uc"], "args": ["import time; print('epoch', 1); time.sleep(600)"], "time": "1"}
    error = job.apply(shared | slow, fails=True).error("run_failed")
    assert "DeadlineExceeded" in error and "epoch 1" in error
