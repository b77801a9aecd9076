"""The real Kueue judges our queues, and admits, preempts and times out our runs."""

import pytest

from resources.catalog import MUSTER
from tests.acceptance.kueue.support import FULL, LEAST, REFUSED, group
from tests.sandbox import web
from tests.sandbox.kubernetes.node import Outcome
from tfplugin.base.codec import from_json
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.provider import resolve
from tfplugin.schema.model import load
from tfplugin.schema.nested import with_defaults

WAIT = {"wait": True}


@pytest.fixture
def queue(place, lab, time_scale):
    """The cluster queue behind the lab's local queue `main`: 4 CPUs."""
    time_scale(0.5)
    place.made("resource_flavor")
    quotas = [group(place.name, cpu="4", memory="1Ti")]
    preemption = {"within_cluster_queue": "LowerPriority"}
    wide, config = place.made("cluster_queue", resource_groups=quotas, preemption=preemption, **WAIT)
    place.manage("local_queue").apply({"namespace": lab.name, "name": "main", "cluster_queue": place.name})
    assert wide["active"]
    wide.config = config
    return wide


def until(sandbox, run, status, reason=""):
    sandbox.wait(lambda: run.refresh() and run["status"] == status and reason in (run["pending_reason"] or ""), 60)


@pytest.mark.parametrize("case", REFUSED, ids=" ".join)
def test_kueue_refuses_what_validate_does(cluster, case):
    kind, arguments = REFUSED[case]
    handler = resolve(MUSTER.resources[f"muster_kueue_{kind}"])
    shape = handler_shape(handler)
    model = load(shape.python, with_defaults(shape, from_json(shape.cty, arguments)))
    body = {"apiVersion": handler.kind.api_version, "kind": handler.kind.name, "metadata": {"name": "x"}}
    status, answer = cluster.call("POST", f"{handler.kind.path(None)}?dryRun=All", body | handler(None).expand(model))
    assert status in (400, 403, 422), answer


@pytest.mark.parametrize("version", ["v1beta2", "v1beta1"])
@pytest.mark.parametrize("kind", FULL)
def test_every_argument_in_each_version(place, kind, version):
    absent = web.Response(404, b"404 page not found\n")
    place.cluster.intercept = lambda r, forward: absent if version == "v1beta1" and "beta2" in r.path else forward(r)
    it, config = place.made(kind, **FULL[kind])
    assert it.plan(config).action is None
    place.cluster.intercept, intercept = None, place.cluster.intercept
    assert it.plan(config).action is None
    place.cluster.intercept = intercept
    assert it.apply(config := place.config(kind, **LEAST[kind])).action == "update"
    assert it.plan(config).action is None
    it.destroy()


def test_a_queue_says_what_it_lacks_and_is_active_once_it_has_it(place, time_scale):
    time_scale(0.5)
    it = place.manage("cluster_queue")
    config = place.config("cluster_queue", resource_groups=[group(place.name, cpu="1")], **WAIT)
    assert "FlavorNotFound" in it.apply(config | {"timeouts": {"create": "3s"}}, fails=True).error("queue_inactive")
    flavor, _ = place.made("resource_flavor", timeouts={"delete": "2s"})
    it.apply(config)
    it.apply(config | {"queueing_strategy": "StrictFIFO"})
    assert it["active"]
    local, local_config = place.made("local_queue", cluster_queue=place.name, **WAIT)
    local.apply(local_config | {"fair_sharing": {"weight": "2"}})
    assert local["active"]
    assert f"use it: {place.name}" in flavor.destroy(fails=True).error("timeout")
    it.destroy()
    flavor.destroy()


def test_admit_and_preempt(place, lab, queue, run, manage, sandbox):
    lab.steer(Outcome(None))
    run.apply(lab.sbatch("-p main -N2 -c2", body="srun true", wait=False))
    until(sandbox, run, "Running")
    named = "muster_kueue_local_queue", {"namespace": lab.name, "name": "main"}
    use = sandbox.wait(lambda: (found := run.host.read_data_source(*named).values)["admitted_workloads"] and found)
    assert (use["admitted_workloads"], use["quotas"][0]["used"], use["quotas"][0]["nominal_quota"]) == (1, "4", "4")

    place.made("workload_priority_class", value=100)
    (urgent := manage(lab.cluster, "muster_kjob_run")).apply(lab.sbatch("-p main -c3", priority=place.name, wait=False))
    until(sandbox, urgent, "Running")
    until(sandbox, run, "Suspended", "Preempted")
    lab.steer(Outcome(0))
    until(sandbox, run, "Succeeded")


def test_a_delete_names_the_workload_that_holds_it(lab, queue, run, sandbox):
    lab.steer(Outcome(None))
    run.apply(lab.sbatch("-p main", wait=False))
    until(sandbox, run, "Running")
    queue.apply(queue.config | {"timeouts": {"delete": "2s"}})
    outcome = queue.destroy(fails=True)
    assert "1 admitted" in outcome.warning("has_workloads") and f"{lab.name}/job-{run['name']}" in outcome.errors
    run.destroy()
    queue.destroy()


@pytest.mark.parametrize("mode", ["Job", "RayCluster"])
def test_kueue_times_a_run_out(lab, queue, run, sandbox, mode):
    """The Job's own deadline would come at the same moment, so the template's label alone sets this one."""
    lab.steer(Outcome(None) if mode == "Job" else Outcome(waiting="Starting"))
    label = b'"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "2", '

    def limit(request, forward):
        headers = {key: value for key, value in request.headers.items() if key.lower() != "content-length"}
        return forward(request._replace(headers=headers, body=request.body.replace(b'"labels": {', label, 1)))

    lab.cluster.intercept = limit if mode == "Job" else None
    time = "0:2" if mode == "RayCluster" else None
    errors = run.apply(lab.arguments(mode, localqueue="main", time=time, timeouts={"create": "60s"}), fails=True).errors
    assert "Kueue has terminated it: DeactivatedDueToMaximumExecutionTimeExceeded" in errors
    run.destroy()


@pytest.mark.parametrize("mode", ["Job", "Interactive", "RayJob", "RayCluster"])
def test_a_held_queue_is_the_reason_in_every_mode(lab, queue, run, sandbox, mode):
    lab.steer(Outcome(waiting="Unschedulable"))
    template = {"template": {"spec": {"shutdownAfterJobFinishes": True}}}
    lab.cluster.must("PATCH", lab.path("rayjobtemplates", "rj"), template)
    queue.apply(queue.config | {"stop_policy": "Hold"})
    run.apply(lab.arguments(mode, localqueue="main", time="10", wait=False))
    until(sandbox, run, "Suspended", "is inactive")
    run.destroy()


def test_a_run_too_large_for_its_queue_says_so(lab, queue, run, sandbox):
    run.apply(lab.sbatch("-p main -c5", wait=False))
    until(sandbox, run, "Suspended", "maximum capacity")


NEVER = {
    "resource nvidia.com/gpu unavailable in ClusterQueue": ("--gpus=1", None, {}),
    "maximum capacity": ("-c5", None, {}),
    "maximum capacity (4)": ("-c5 -a 1-3", None, {}),
    "doesn't match ClusterQueue selector": ("", "clusterqueues", {"namespaceSelector": {"matchLabels": {"a": "b"}}}),
    "untolerated taint": ("", "resourceflavors", {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}),
    "doesn't match node affinity": ("", "resourceflavors", {"nodeLabels": {"pool": "other"}}),
    "missing AdmissionCheck": ("", "clusterqueues", {"admissionChecksStrategy": {"admissionChecks": [{"name": "x"}]}}),
}


@pytest.mark.parametrize("reason", NEVER)
def test_a_run_that_can_never_be_admitted_is_cancelled(place, lab, queue, run, reason):
    directives, plural, spec = NEVER[reason]
    lab.set_job_spec(template={"spec": {"nodeSelector": {"pool": "ours"}}})
    if plural:
        lab.cluster.must("PATCH", lab.cluster.path(plural, None, place.name), {"spec": spec})
    errors = run.apply(lab.sbatch(f"-p main {directives}", stuck_timeout="1s"), fails=True).errors
    assert "Kueue cannot admit it" in errors and reason in errors and "The run was cancelled" in errors


@pytest.mark.parametrize(
    ("name", "reason"), [("absent", "LocalQueue absent doesn't exist"), ("q", "ClusterQueue all doesn't exist")]
)
def test_a_run_whose_queue_is_missing_is_cancelled(lab, run, name, reason):
    config = lab.arguments(localqueue=name, skip_localqueue_validation=True, stuck_timeout="1s")
    assert reason in run.apply(config, fails=True).errors


def test_a_run_for_which_kueue_makes_no_workload_is_cancelled(lab, queue, run):
    lab.set_job_spec(template={"spec": {"priorityClassName": "absent"}})
    assert "created no Workload" in run.apply(lab.sbatch("-p main", stuck_timeout="1s"), fails=True).errors


@pytest.mark.parametrize("plural", ["clusterqueues", "localqueues"])
def test_a_stopped_queue_is_waited_for(place, lab, queue, run, plural):
    path = lab.path(plural, "main") if plural == "localqueues" else lab.cluster.path(plural, None, place.name)
    lab.cluster.must("PATCH", path, {"spec": {"stopPolicy": "Hold"}})
    errors = run.apply(lab.sbatch("-p main", stuck_timeout="1s", timeouts={"create": "4s"}), fails=True).errors
    assert "Timed out" in errors and "is inactive" in errors


@pytest.mark.parametrize("directives", ["-c2", "-c2 -a 1-10"])
def test_a_busy_flavor_is_waited_for_beside_one_that_is_too_small(place, lab, queue, run, manage, sandbox, directives):
    place.manage("resource_flavor").apply({"name": f"{place.name}-small"})
    both = group(place.name, cpu="4", memory="1Ti")
    both["flavors"] += group(f"{place.name}-small", cpu="1", memory="1Ti")["flavors"]
    queue.apply(queue.config | {"resource_groups": [both]})
    lab.steer(Outcome(None))
    (first := manage(lab.cluster, "muster_kjob_run")).apply(lab.sbatch("-p main -c4", wait=False))
    until(sandbox, first, "Running")
    config = lab.sbatch(f"-p main {directives}", stuck_timeout="1s", timeouts={"create": "4s"})
    errors = run.apply(config, fails=True).errors
    assert "Timed out" in errors and "maximum capacity" in errors


def test_an_array_wider_than_the_quota_runs_in_rounds(lab, queue, run):
    run.apply(lab.sbatch("-p main -a 1-10 -c2 -t5", timeouts={"create": "90s"}))
    job = lab.get("jobs", run["name"])
    assert (job["status"]["succeeded"], job["spec"]["parallelism"] in (2, 10)) == (10, True)


def test_the_example(cluster, workspace):
    namespace = cluster.namespace("example")
    work = workspace(cluster, mode="binary", env={"TF_VAR_namespace": namespace})
    work.use_example("kueue-torchrun")
    assert "controller_not_running" not in work.apply().warning_codes
    [workload] = cluster.list("workloads", namespace)
    assert (workload["status"]["admission"]["clusterQueue"], workload["spec"]["priority"]) == ("training", 100)
    work.destroy()
