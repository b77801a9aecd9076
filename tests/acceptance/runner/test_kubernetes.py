"""Runners and machines on a real API server, with its Job controller and garbage collector."""

import base64
import json

import pytest
import yaml

from resources.catalog import MUSTER
from tests.acceptance.runner.support import MACHINE, RUNNER, assert_reported, codes, encoded, resource, summaries
from tests.paths import ROOT
from tests.sandbox import web
from tests.sandbox.ci import READY, TOKEN, Ci, failed, laid_open
from tests.sandbox.kubernetes import Kubernetes, OtherKubernetes
from tests.sandbox.kubernetes.node import Outcome
from tfplugin.testing import Host


class Place:
    """A new namespace, and the environment that points a runner at it."""

    def __init__(self, sandbox):
        self.cluster, self.ci, self.wait = sandbox.get(Kubernetes), sandbox.get(Ci), sandbox.wait
        self.ns = self.cluster.namespace("runners")
        self.env = self.ci.env | {"KUBERNETES_CONFIGURATION": self.cluster.kubeconfig(self.ns)}

    def runner(self, label="it", kind="muster_cml_runner", **arguments):
        return resource(kind, label, **{"cloud": "k8s", "driver": "github", "repo": self.ci.github} | arguments)

    def steer(self, outcome, prefix=""):
        self.cluster.node.steer(self.ns, outcome, prefix)

    def only(self, plural):
        (item,) = self.cluster.list(plural, self.ns)
        return item

    def becomes_empty(self):
        return self.wait(lambda: not self.cluster.holdings(self.ns))

    def restrict(self, *without):
        """Act as the example's service account, less its rules for some resources."""
        for item in yaml.safe_load_all((ROOT / "examples/runner-kubernetes/rbac.yaml").read_text()):
            if "rules" in item:
                item["rules"] = [rule for rule in item["rules"] if rule["resources"][0] not in without]
            root = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
            self.cluster.must("POST", f"{root}/namespaces/{self.ns}/{item['kind'].lower()}s", item)
        grant = self.cluster.must("POST", f"/api/v1/namespaces/{self.ns}/serviceaccounts/muster/token", {})
        self.env["KUBERNETES_CONFIGURATION"] = self.cluster.kubeconfig(
            self.ns, user={"token": grant["status"]["token"]}
        )


@pytest.fixture
def place(sandbox):
    made = Place(sandbox)
    made.ci.reset()
    yield made
    made.cluster.intercept = None


def machine(label="it", **arguments):
    return resource("muster_machine", label, **{"cloud": "kubernetes"} | arguments)


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


@pytest.mark.parametrize(("cli", "mode"), [("terraform", "attached"), ("tofu", "binary")])
def test_the_example_with_the_least_permissions(workspace, place, cli, mode):
    place.restrict()
    w = workspace(place, cli=cli, mode=mode, env={"TF_LOG_PROVIDER": "debug"})
    w.use_example("runner-kubernetes")
    applied = w.apply()
    job, secret = place.only("jobs"), place.only("secrets")
    pod = job["spec"]["template"]["spec"]
    assert job["metadata"]["name"] == w.state("muster_cml_runner.trainer")["id"]
    assert job["metadata"]["labels"] == {"team": "ml"}
    assert (job["spec"]["backoffLimit"], job["spec"]["activeDeadlineSeconds"]) == (0, 6 * 3600)
    assert pod["nodeSelector"] == {"cloud.google.com/gke-accelerator": "nvidia-l4", "kubernetes.io/arch": "amd64"}
    assert pod["automountServiceAccountToken"] is False
    limits = {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "1", "ephemeral-storage": "35G"}
    assert pod["containers"][0]["resources"]["limits"] == limits
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [job["metadata"]["uid"]]
    assert TOKEN not in laid_open(json.dumps(secret))
    seen = json.dumps(job) + applied.stderr + "".join(path.read_text() for path in w.dir.glob("*.log"))
    seen += (w.dir / "terraform.tfstate").read_text()
    assert "calling POST /apis/batch" in seen
    assert TOKEN not in seen
    assert encoded(TOKEN) not in seen
    w.destroy()
    assert not place.cluster.list("pods", place.ns)
    assert place.becomes_empty()


def test_an_ended_runner_leaves_the_state_and_the_cluster(workspace, place):
    w = workspace(place)
    w.apply(place.runner(), replan=False)
    place.steer(Outcome(0, f"{READY}\nmuster-status: job started\n"))
    place.ci.reset()
    assert w.plan().actions == {RUNNER: "create"}
    job = place.only("jobs")
    assert job["spec"]["ttlSecondsAfterFinished"] == 120
    expired = {"spec": {"ttlSecondsAfterFinished": 0}}
    place.cluster.must("PATCH", place.cluster.path("jobs", place.ns, job["metadata"]["name"]), expired)
    assert place.becomes_empty()
    assert w.apply(replan=False).actions == {RUNNER: "create"}  # this one's job is over before the first look


def test_a_machine_its_import_and_a_changed_namespace(workspace, place, tmp_path):
    script = "#!/bin/bash\necho \"$$ $(HOME) '$(id)'\"\ncat <<EOF\nEOF\nsleep 1d\n"
    hcl = machine(
        startup_script=script,
        instance_type="2-4000+nvidia-l40s*2",
        instance_permission_set="trainer",
        image="ubuntu:24.04",
        metadata={"team": "ml", "note": "not a label!"},
    )
    (tmp_path / "config").write_text(place.cluster.kubeconfig(place.ns))
    env = {"KUBECONFIG": str(tmp_path / "config")}
    first = workspace(env=env)
    first.apply(hcl)
    job = place.only("jobs")
    pod = job["spec"]["template"]["spec"]
    assert decoded(place.only("secrets"))["boot.sh"] == script
    assert (pod["serviceAccountName"], "nodeSelector" in pod) == ("trainer", False)
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert (job["metadata"]["labels"], job["metadata"]["annotations"]["note"]) == ({"team": "ml"}, "not a label!")

    second = workspace(env=env)
    second.write(hcl)
    second.import_(MACHINE, f"k8s/{first.state(MACHINE)['id']}")
    assert second.apply().actions.get(MACHINE) in (None, "update")
    assert place.only("jobs")["metadata"]["uid"] == job["metadata"]["uid"]

    first.env |= place.cluster.env
    first.assert_no_changes()
    first.destroy()
    assert place.becomes_empty()
    assert second.plan().actions == {MACHINE: "create"}


def test_another_cluster_never_drops_the_machine(workspace, sandbox, place):
    w, other = workspace(place), sandbox.get(OtherKubernetes)
    w.apply(machine(), replan=False)
    assert w.state(MACHINE)["cloud_account"] == f"{place.cluster.url}/namespaces/{place.ns}"
    w.env["KUBERNETES_CONFIGURATION"] = place.cluster.kubeconfig(server=place.cluster.direct_url)
    w.apply(replan=False)  # the same cluster under another address
    assert w.state(MACHINE)["cloud_account"] == f"{place.cluster.direct_url}/namespaces/{place.ns}"

    place.cluster.intercept = lambda request, _: other.forward(request)
    w.env |= place.env  # now an empty cluster answers there
    for command in (["plan"], ["destroy", "-auto-approve", "-refresh=false"]):
        assert place.cluster.direct_url in w.run(*command, "-json", fails=True).error("scope_mismatch")
    place.cluster.intercept = None
    w.destroy()
    assert place.becomes_empty()


def test_unknown_inputs(workspace, place):
    values = {
        "cloud": '"k8s"',
        "image": '"ubuntu:24.04"',
        "instance_type": '"2-4000"',
        "instance_permission_set": '"trainer"',
        "max_lifetime": '"1h"',
        "startup_script": 'base64encode("true")',
    }
    later = 'terraform_data.later.id == "" ? null :'
    maps = f'metadata = {{ a = {later} "b" }}\nkubernetes_node_selector = {{ pool = {later} "gpu" }}\n'
    every = maps + "\n".join(f"{name} = {later} {value}" for name, value in values.items())
    block = f'resource "muster_cml_runner" "every" {{\ndriver = "github"\nrepo = "{place.ci.github}"\n{every}\n}}\n'
    w = workspace(place)
    w.apply('resource "terraform_data" "later" {}\n' + block + machine(raw=maps))
    for job in place.cluster.list("jobs", place.ns):
        assert (job["metadata"]["labels"], job["spec"]["template"]["spec"]["nodeSelector"]["pool"]) == (
            {"a": "b"},
            "gpu",
        )
    job = place.cluster.get("jobs", place.ns, w.state("muster_cml_runner.every")["id"])["spec"]
    assert (job["activeDeadlineSeconds"], job["template"]["spec"]["serviceAccountName"]) == (3600, "trainer")
    w.destroy()


def test_a_failed_create_says_why_and_leaves_nothing(workspace, place):
    missing = 'failed to resolve reference "example.com/typo:1": not found'
    place.steer(Outcome(1, f"using {TOKEN}\n{failed('Bad credentials')}\n"), "cml-token")
    place.steer(Outcome(137, "loading weights\n", message="OOMKilled"), "cml-memory")
    place.steer(Outcome(waiting="ErrImagePull", message=missing), "cml-image")
    w = workspace(place)
    result = w.apply("".join(place.runner(name, name=name) for name in ("token", "memory", "image")), fails=True)
    said = summaries(result)
    assert "Bad credentials" in said["token"]
    assert "OOMKilled: exit code 137" in said["memory"]
    assert missing in said["image"]
    assert "loading weights" in result.errors
    assert TOKEN not in result.errors
    assert w.addresses() == []
    assert place.becomes_empty()


def test_what_ran_and_exited_between_two_polls_was_created(workspace, place):
    idled = f"{READY}\nmuster-status: ended: the agent has finished\n"
    place.steer(Outcome(3), "cml-brief")
    place.steer(Outcome(0, idled), "cml-idle")
    place.steer(Outcome(0, '{"msg":"Checking for jobs... failed"}\n' + idled), "cml-unreachable")
    gitlab = {"driver": "gitlab", "repo": place.ci.gitlab, "idle_timeout": 2}
    hcl = machine(id="cml-brief", startup_script="exit 3")
    hcl += "".join(place.runner(name, name=name, **gitlab) for name in ("idle", "unreachable"))
    w = workspace(place)
    assert_reported(w.apply(hcl, fails=True), {"unreachable": ["machine_start_failed"]})
    assert sorted(w.addresses()) == ["muster_cml_runner.idle", MACHINE]


def test_ctrl_c_while_the_pod_waits(workspace, place):
    place.steer(Outcome(waiting="Unschedulable"))
    w = workspace(place)
    w.interrupt(lambda: place.cluster.list("secrets", place.ns), place.runner())
    assert w.addresses() == []
    assert place.becomes_empty()


def test_what_a_pod_waits_for_is_reported(place, monkeypatch):
    monkeypatch.setenv("KUBERNETES_CONFIGURATION", place.env["KUBERNETES_CONFIGURATION"])

    def waits(name, words):
        machine = Host(MUSTER).manage("muster_machine")
        config = {"id": name, "cloud": "kubernetes", "timeouts": {"create": "4s"}}
        errors = machine.apply(config, fails=True).error("timeout")
        assert "The machine is starting: " in errors and words in errors
        assert "The end of its log" not in errors
        assert machine.state is None

    place.steer(Outcome(waiting="Unschedulable", message="0/3 nodes are available"))
    waits("cml-crowded", "Unschedulable: 0/3 nodes are available")
    strict = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    place.cluster.must("PATCH", f"/api/v1/namespaces/{place.ns}", strict)
    waits("cml-refused", "violates PodSecurity")


def test_a_missing_permission_is_found_before_anything_is_made(workspace, place):
    place.restrict("secrets")
    w = workspace(place)
    assert 'cannot create resource "secrets"' in summaries(w.apply(place.runner(), fails=True))["it"]
    assert w.addresses() == []
    assert not [pod for pod in place.cluster.node.started if pod["metadata"]["namespace"] == place.ns]


def test_without_the_log_the_ci_service_tells(workspace, place):
    place.restrict("pods/log", "events")
    assert not workspace(place).apply(place.runner(), replan=False).warnings


def test_lost_answers_make_no_second_job(workspace, place):
    lost = set()

    def flaky(request, forward):
        answer = forward(request)
        if "dryRun" in request.query or (request.method, request.path) in lost:
            return answer
        lost.add((request.method, request.path))
        return web.reply(500, {"message": "not now"}) if request.method == "GET" else None

    place.cluster.intercept = flaky
    w = workspace(place)
    w.apply(machine())
    assert decoded(place.only("secrets"))["boot.sh"] == "exec sleep infinity\n"
    w.destroy()
    assert [method for method, _ in sorted(lost) if method != "GET"] == ["DELETE", "POST", "POST"]
    assert len([pod for pod in place.cluster.node.started if pod["metadata"]["namespace"] == place.ns]) == 1
    assert place.becomes_empty()


def test_a_job_of_the_go_provider(workspace, place):
    """It has no Secret, and may retry once. Its selector is the one that clusters before 1.27 gave."""
    name, labels = "cml-old-1x7k2m9q-4eucdbpy", {"controller-uid": "old"}
    pod = {"restartPolicy": "Never", "containers": [{"name": name, "image": "cml", "command": ["bash", "-c", "cml"]}]}
    spec = {
        "backoffLimit": 1,
        "ttlSecondsAfterFinished": 0,
        "manualSelector": True,
        "selector": {"matchLabels": labels},
    }
    job = {"metadata": {"name": name}, "spec": spec | {"template": {"metadata": {"labels": labels}, "spec": pod}}}
    place.cluster.must("POST", place.cluster.path("jobs", place.ns), job)
    place.wait(lambda: any(pod["status"]["phase"] == "Running" for pod in place.cluster.list("pods", place.ns)))
    attributes = {
        "id": name,
        "name": "old",
        "cloud": "k8s",
        "driver": "github",
        "repo": place.ci.github,
        "token": TOKEN,
        "region": "us-west",
        "instance_type": "m",
        "instance_hdd_size": 35,
        "spot": False,
        "spot_price": -1,
        "labels": "cml",
        "idle_timeout": 300,
        "single": False,
        "instance_ip": None,
        "instance_launch_time": None,
    }
    stored = {
        "mode": "managed",
        "type": "iterative_cml_runner",
        "name": "it",
        "provider": 'provider["registry.terraform.io/iterative/iterative"]',
        "instances": [{"schema_version": 0, "attributes": attributes}],
    }
    w = workspace(place, providers=["iterative"])
    w.write(json.dumps({"version": 4, "serial": 1, "lineage": "old", "resources": [stored]}), "terraform.tfstate")
    assert not w.apply(place.runner(kind="iterative_cml_runner", name="old"), replan=False).actions
    assert w.state("iterative_cml_runner.it")["instance_status"] == "running"
    w.destroy()
    assert place.cluster.holdings(place.ns) == []


def test_the_plan_refuses_what_cannot_work(workspace, place):
    cases = [
        ({"instance_gpu": "p100"}, "invalid_instance_type", "'m+p100'"),
        ({"instance_type": "m5.large"}, "invalid_instance_type", "'m5.large'"),
        ({"instance_type": "2-4000+a*1", "instance_gpu": "t4"}, "conflicting_gpus"),
        ({"instance_permission_set": "arn:aws:iam::1:role/a"}, "invalid_name", "service account"),
        ({"metadata": {"a b": "c"}}, "invalid_key", "'a b'"),
        ({"kubernetes_node_selector": {"zone": "a,b"}}, "invalid_label", "'a,b'"),
        ({"startup_script": "#cloud-config\npackages: [git]\n"}, "cloud_config_unsupported"),
    ]
    hcl = "".join(machine(f"m{index}", **case[0]) for index, case in enumerate(cases))
    hcl += place.runner("large", startup_script=encoded("#" * 100_000))
    hcl += place.runner("fits", startup_script=encoded("#" * 85_000))
    result = workspace().plan(hcl, fails=True)
    assert_reported(result, {"large": ["user_data_too_large", "131,000"]}, "warning")
    assert "fits" not in codes(result) and "user_data_too_large" not in codes(result, "warning")["fits"]
    assert_reported(result, {f"m{index}": case[1:] for index, case in enumerate(cases)})
