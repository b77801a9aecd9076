"""Where a pod goes and what keeps it there, by the real scheduler."""
# ruff: noqa: F811

import pytest

from tests.acceptance.runner.support import MACHINE, RUNNER, assert_reported
from tests.acceptance.runner.test_kubernetes import machine, place  # noqa: F401
from tests.paths import CONDA_BIN
from tests.sandbox import web

NODES = {
    "cloud.google.com/gke-accelerator": ("nvidia-tesla-t4", "nvidia-l4"),
    "karpenter.k8s.aws/instance-gpu-name": ("t4", "a10g"),
    "node.kubernetes.io/instance-type": ("Standard_NC4as_T4_v3", "g5.xlarge"),
    "nvidia.com/gpu.product": ("Tesla-T4", "NVIDIA-L4"),
    "accelerator": ("nvidia-tesla-t4", "nvidia-tesla-v100"),
}
"""A label, with its value for a T4 and for another GPU."""
TOLERATION = 'kubernetes_toleration {\nkey = "team"\nvalue = "ml"\n}\n'


def add_node(cluster, name, labels):
    room = {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "20Gi", "pods": "9", "nvidia.com/gpu": "1"}
    node = {
        "metadata": {"name": name, "labels": {"kubernetes.io/arch": "amd64"} | labels},
        "status": {"capacity": room, "allocatable": room},
    }
    cluster.must("POST", "/api/v1/nodes", node)
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}, {"key": "team", "value": "ml", "effect": "NoSchedule"}]
    cluster.must("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})


def test_a_gpu_pod_goes_to_each_clouds_node_with_its_model_and_to_no_other(workspace, sandbox, place):
    w, cluster = workspace(place), place.cluster
    w.apply(machine(instance_gpu="nvidia-tesla-t4", raw=TOLERATION))
    spec, elsewhere = place.only("jobs")["spec"]["template"]["spec"], cluster.namespace("scheduled")
    w.destroy()
    for number, (label, (right, wrong)) in enumerate(NODES.items()):
        add_node(cluster, f"right-{number}", {label: right})
        add_node(cluster, f"wrong-{number}", {label: wrong})
        add_node(cluster, f"arm-{number}", {label: right, "kubernetes.io/arch": "arm64"})
    for number in range(len(NODES) + 1):  # their Secret is missing, so the sandbox's node leaves them alone
        cluster.must("POST", cluster.path("pods", elsewhere), {"metadata": {"name": f"p{number}"}, "spec": spec})
    options = (f"--kubeconfig={cluster.dir}/direct", "--secure-port=0", "--leader-elect=false")
    with sandbox.briefly("scheduler", CONDA_BIN / "kube-scheduler", *options):
        sandbox.wait(lambda: all(pod["status"].get("conditions") for pod in cluster.list("pods", elsewhere)))
    chosen = sorted(pod["spec"].get("nodeName", "") for pod in cluster.list("pods", elsewhere))
    cluster.must("DELETE", cluster.path("pods", elsewhere))
    assert chosen == ["", *(f"right-{number}" for number in range(len(NODES)))]


def test_labels_and_annotations_reach_the_pod_and_an_import_replaces_nothing(workspace, place):
    w = workspace(place)
    hcl = machine(
        metadata={"team": "ml"},
        kubernetes_pod_labels={"azure.workload.identity/use": "true"},
        kubernetes_pod_annotations={"karpenter.sh/do-not-disrupt": "false"},
        raw=TOLERATION,
    )
    w.apply(hcl)
    meta = place.only("pods")["metadata"]
    assert meta["labels"].items() >= {"team": "ml", "azure.workload.identity/use": "true"}.items()
    assert meta["annotations"] == {
        "team": "ml",
        "karpenter.sh/do-not-disrupt": "false",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    }
    name = w.state(MACHINE)["id"]
    w.forget(MACHINE)
    w.import_(MACHINE, f"k8s/{name}")
    assert w.apply().actions == {MACHINE: "update"}
    assert w.plan(hcl.replace('value = "ml"', 'value = "hpc"')).actions == {MACHINE: "replace"}
    w.destroy()


def test_what_the_api_server_would_refuse_fails_at_validate(workspace):
    cases = [
        ('kubernetes_toleration {\noperator = "Exists"\nvalue = "a"\n}', "invalid_toleration", "Exists"),
        ("kubernetes_toleration {}", "invalid_toleration", "key"),
        ('kubernetes_toleration {\nkey = "a"\ntoleration_seconds = 5\n}', "invalid_toleration", "NoExecute"),
        ('kubernetes_pod_labels = { a = "b c" }', "invalid_label"),
    ]
    hcl = "".join(machine(f"m{number}", raw=case[0]) for number, case in enumerate(cases))
    result = workspace().validate(hcl, fails=True)
    assert_reported(result, {f"m{number}": case[1:] for number, case in enumerate(cases)})


def limit(place, **rule):
    body = {"metadata": {"name": "rules"}, "spec": {"limits": [{"type": "Container"} | rule]}}
    place.cluster.must("POST", f"/api/v1/namespaces/{place.ns}/limitranges", body)


@pytest.mark.parametrize(
    "rule",
    [
        {"min": {"memory": "8Mi"}},
        {"min": {"cpu": "1500m", "memory": "2Gi", "ephemeral-storage": "1Gi"}},
        {"maxLimitRequestRatio": {"cpu": "3", "memory": "7"}},
        {"max": {"cpu": "1", "ephemeral-storage": "10Gi"}, "defaultRequest": {"cpu": "100m"}},
        {"type": "Pod", "min": {"cpu": "250m"}, "maxLimitRequestRatio": {"memory": "2"}},
    ],
)
def test_a_runner_starts_under_a_limit_range(manage, place, rule):
    limit(place, **rule)
    place.restrict()
    wanted = {"cloud": "k8s", "driver": "github", "repo": place.ci.github, "instance_type": "s"}
    manage(place, RUNNER).apply(wanted | {"timeouts": {"create": "60s"}})
    assert list(place.ci.statuses().values()) == ["online"] and place.only("pods")


def test_a_limit_range_that_the_pod_cannot_meet_or_the_caller_cannot_read_fails_at_once(manage, place):
    limit(place, min={"memory": "8Mi"}, max={"cpu": "4"})
    assert "4 of cpu" in manage(place, MACHINE).apply({"cloud": "k8s"}, fails=True).error(
        "limit_range_exceeded", at="instance_type"
    )
    denied = web.reply(403, {"kind": "Status", "message": "forbidden"})
    place.cluster.intercept = lambda request, send: denied if request.path.endswith("/limitranges") else send(request)
    errors = (
        manage(place, MACHINE).apply({"cloud": "k8s", "instance_type": "s"}, fails=True).error("machine_start_failed")
    )
    assert "minimum memory usage" in errors and "list limitranges" in errors and place.becomes_empty()


@pytest.mark.parametrize("position", [0, 1])
def test_a_runner_whose_container_has_ended_is_made_again_despite_a_sidecar(workspace, place, position):
    def report(ended):
        """As a kubelet does for a pod to which a webhook has added a container."""
        statuses = [status | {"name": name} for name in ("sidecar", own)[:: 1 - 2 * position]]
        for each in statuses:
            each["state"] = {"terminated": {"exitCode": 0}} if each["name"] == ended else {"running": {}}
        path = place.cluster.path("pods", place.ns, pod["metadata"]["name"])
        place.cluster.must("PATCH", f"{path}/status", {"status": {"containerStatuses": statuses}})

    w = workspace(place)
    w.apply(place.runner(), replan=False)
    pod, own = place.only("pods"), w.state(RUNNER)["id"]
    (status,) = pod["status"]["containerStatuses"]
    report(None)
    w.assert_no_changes()
    report(own)
    assert w.apply().actions == {RUNNER: "replace"}
    assert place.only("jobs")["metadata"]["name"] != own


def test_the_default_image_is_refused_on_arm(manage, place):
    it, arm = manage(place, MACHINE), {"cloud": "k8s", "kubernetes_node_selector": {"kubernetes.io/arch": "arm64"}}
    assert it.plan(arm, fails=True).error("image_architecture_mismatch", at="image")
    assert it.plan(arm | {"image": "ubuntu:24.04"}).action == "create"
