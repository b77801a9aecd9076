"""The services' own agents: what the machine is given, and the runner's entry at its service."""

import json
import os
import random

import pytest

from tests.acceptance.runner.support import RUNNER, assert_reported, encoded, resource, runner
from tests.sandbox import ci, web
from tests.sandbox.azure import Azure
from tests.sandbox.gcp import Gcp
from tests.sandbox.kubernetes import Kubernetes

ARM = {"aws": "m6g.large", "azure": "Standard_D4pds_v6", "gcp": "c4a-standard-4"}
KINDS = {"once": ("github", True), "many": ("github", False), "lab": ("gitlab", False)}


@pytest.fixture
def it(manage, ec2):
    made = manage(ec2, RUNNER)
    yield made
    ec2.reset()
    ec2.ci.intercept = None
    made.destroy(refresh=False)


def config(ec2, driver="github", **more):
    return {"cloud": "aws", "driver": driver, "repo": ec2.ci.repo(driver), **more}


def on(cloud, arm):
    if not arm:
        return {"cloud": cloud}
    pod = {"kubernetes_node_selector": {"kubernetes.io/arch": "arm64"}, "image": "ubuntu:24.04"}
    return {"cloud": cloud, **({"instance_type": ARM[cloud]} if cloud in ARM else pod)}


@pytest.mark.parametrize(("cli", "provider", "arm"), [("terraform", "muster", False), ("tofu", "iterative", True)])
def test_the_callers_token_is_nowhere_on_any_cloud(workspace, sandbox, ec2, cli, provider, arm):
    azure, gcp, cluster = map(sandbox.get, (Azure, Gcp, Kubernetes))
    azure.reset()
    gcp.reset()
    namespace = cluster.namespace("agents")
    env = {"KUBERNETES_CONFIGURATION": cluster.kubeconfig(namespace)}
    w = workspace(ec2, azure, gcp, cli=cli, providers=[provider], env=env)
    blocks = [
        resource(f"{provider}_cml_runner", cloud + kind, name=f"{provider}-{kind}", **given, **on(cloud, arm))
        for cloud in (*ARM, "k8s")
        for kind, (driver, single) in KINDS.items()
        for given in [{"driver": driver, "repo": ec2.ci.repo(driver), "single": single, "labels": "cml, gpu"}]
    ]
    assert not w.apply("".join(blocks)).warnings
    states = [w.state(address) for address in w.addresses()]
    assert {(each["id"], each["runner_id"], each["agent"]) for each in states} == {
        (each.name, str(each.id), "native") for each in ec2.ci.find(status="online")
    }
    assert len(states) == 12
    own = ["self-hosted", "Linux", "ARM64" if arm else "X64", "cml", "gpu"]
    assert [each.labels for each in ec2.ci.find(one_use=True)] == [own] * 4
    assert [each.labels for each in ec2.ci.find(driver="gitlab")] == [["cml", "gpu"]] * 4

    on_ec2 = [(ec2.launches.get(each["id"]), ec2.instances(each["id"])) for each in states]
    in_cluster = [cluster.list(plural, namespace) for plural in ("jobs", "pods", "secrets")]
    at_boot = [gcp.script(each["id"]) for each in states if each["cloud"] == "gcp"]
    held = ci.laid_open(json.dumps([on_ec2, azure.objects, gcp.objects, at_boot, in_cluster], default=str))
    stored = ci.laid_open((w.dir / "terraform.tfstate").read_text())
    credentials = [
        *ec2.ci.hub.tokens,
        *(each.credential for each in ec2.ci.find(one_use=True) + ec2.ci.find(driver="gitlab")),
    ]
    assert [each in held and each not in stored for each in credentials] == [True] * 12  # so the search is deep enough
    assert ci.TOKEN not in held + stored

    assert not w.destroy().warnings
    assert (ec2.ci.statuses(), azure.holds(), gcp.holds(), ec2.holdings(f"cml-{provider}-")) == ({}, [], [], [])


def test_what_the_agents_are_given(it, ec2):
    it.apply(config(ec2, "gitlab", repo=ec2.ci.gitlab_below, idle_timeout=7, single=True, docker_volumes=["/a:/b"]))
    given = ec2.user_data(it["id"])
    assert ci.arguments(given) == [f"--name={it['id']}", "--wait-timeout=7", "--max-builds=1", "--docker-volumes=/a:/b"]
    assert ci.decoded(given, "URL").endswith("/lab")

    it.apply(config(ec2))
    downloads = [line.split() for line in ci.decoded(ec2.user_data(it["id"]), "DOWNLOADS").splitlines()]
    assert [(machine, address.split("-")[-2], checksum) for machine, address, checksum in downloads] == [
        ("x86_64", "x64", ec2.ci.hub.checksum),
        ("aarch64", "arm64", ec2.ci.hub.checksum),
    ]
    ec2.ci.hub.checksum = None
    it.destroy()
    assert it.apply(config(ec2), fails=True).error("agent_checksum_missing", at="agent_sha256") and it.state is None
    it.apply(config(ec2, agent_sha256=f" {'AB' * 32}\r\n"))
    assert f" {'ab' * 32} " in ci.decoded(ec2.user_data(it["id"]), "DOWNLOADS")


@pytest.mark.parametrize("driver", ["github", "gitlab"])
def test_an_agents_own_word_is_not_enough(it, ec2, driver):
    ec2.guest = lambda _: ci.READY
    errors = it.apply(config(ec2, driver, single=True, timeouts={"create": "4s"}), fails=True).error("timeout")
    assert "does not list it as online" in errors
    assert (it.state, ec2.ci.statuses()) == (None, {})


def test_an_error_that_a_script_logs_is_no_failure(it, ec2):
    ec2.guest = lambda data: '{"level":"error","message":"mirror 1 timed out"}\n' + ec2.ci.boot(data)
    assert not it.apply(config(ec2, agent="cml")).warnings


def test_a_single_job_may_be_over_between_two_looks(it, ec2):
    def done_after_the_first_look(request):
        if request.method == "GET" and ec2.ci.calls[f"GET {request.path}"] == 2:
            ec2.ci.remove(one_use=True)

    ec2.guest, ec2.denied, ec2.ci.intercept = lambda _: "", {"GetConsoleOutput"}, done_after_the_first_look
    assert not it.apply(config(ec2, single=True)).warnings


@pytest.mark.parametrize("driver", ["github", "gitlab"])
def test_a_lost_answer_leaves_one_entry(it, ec2, driver):
    answers = ["lost"]
    ec2.ci.intercept = lambda request: answers.pop() if request.method == "POST" and answers else None
    it.apply(config(ec2, driver, single=True))
    assert [(str(each.id), each.status) for each in ec2.ci.find()] == [(it["runner_id"], "online")]


@pytest.mark.parametrize(("driver", "agent"), [("github", "native"), ("gitlab", "native"), ("github", "cml")])
def test_a_launch_that_the_cloud_refuses_leaves_no_entry(it, ec2, driver, agent):
    ec2.denied = {"RunInstances"}
    assert "RunInstances" in it.apply(config(ec2, driver, agent=agent, single=True), fails=True).errors
    assert (it.state, ec2.ci.statuses()) == (None, {})


@pytest.mark.parametrize("driver", ["github", "gitlab", "bitbucket"])
def test_a_destroy_unregisters_cmls_runner_and_no_other(it, ec2, driver):
    ec2.ci.lab.shows_runners_token = True
    it.apply(config(ec2, driver, agent="cml"))
    ec2.ci.add(driver, other := f"{it['id']}-2", status="online")
    assert "runner_still_registered" not in it.destroy().warning_codes
    assert ec2.ci.statuses() == {other: "online"}


def test_a_runner_that_github_still_calls_busy_is_unregistered(it, ec2):
    def lets_go(request):
        entry.busy = ec2.ci.calls[f"DELETE {request.path}"] < 3

    it.apply(config(ec2))
    (entry,), ec2.ci.intercept = ec2.ci.find(), lets_go
    assert "runner_still_registered" not in it.destroy().warning_codes
    assert ec2.ci.statuses() == {}


def test_a_runner_that_stays_busy_stays_in_the_state_until_github_lets_it_go(it, ec2):
    it.apply(wanted := config(ec2, id="cml-busy"))
    (entry,) = ec2.ci.find()
    entry.busy = True
    assert it.destroy(fails=True).error("runner_still_busy")
    assert (it["instance_status"], ec2.holdings("cml-busy")) == ("remains", [])
    entry.busy = False
    assert it.apply(wanted).action == "replace"
    assert [each.id for each in ec2.ci.find()] == [int(it["runner_id"])] != [entry.id]


@pytest.mark.parametrize("agent", ["native", "cml"])
def test_a_gitlab_runner_takes_only_jobs_with_its_labels_unless_told_otherwise(it, ec2, agent):
    ec2.ci.lab.shows_runners_token = True
    for given, untagged in (({}, False), ({"run_untagged": True}, True)):
        assert not it.apply(config(ec2, "gitlab", agent=agent, labels="gpu", **given)).warnings
        assert [each.run_untagged for each in ec2.ci.find()] == [untagged]


def test_cml_restarts_a_pipeline_only_on_spot_and_never_on_github(it, ec2):
    ec2.ci.lab.shows_runners_token = True
    for driver, spot, reruns in (("gitlab", True, True), ("gitlab", False, False), ("github", True, False)):
        it.apply(config(ec2, driver, agent="cml", spot=spot))
        assert ("--no-retry=true" in ci.arguments(ec2.user_data(it["id"]))) != reruns


def test_a_one_job_credential_fits_where_the_plan_said_so(it, ec2):
    def with_script(size):
        return config(ec2, single=True, startup_script=encoded(random.Random(1).randbytes(size).hex()))

    largest = max(
        size for size in range(2000, 8000, 50) if "user_data_too_large" not in it.plan(with_script(size)).warning_codes
    )
    it.apply(with_script(largest))
    assert len(ci.decoded(ec2.user_data(it["id"]), "CREDENTIAL")) > 3600

    def larger(request):
        if request.path.endswith("/generate-jitconfig"):
            runner_id = ec2.ci.add("github", request.json["name"]).id
            return web.reply(201, {"runner": {"id": runner_id}, "encoded_jit_config": os.urandom(6000).hex()})
        return None

    it.destroy()
    ec2.calls.clear()
    ec2.ci.intercept = larger
    assert "16,384" in it.apply(with_script(largest), fails=True).error("user_data_too_large", at="startup_script")
    assert (it.state, ec2.ci.statuses(), ec2.calls["RunInstances"]) == (None, {}, 0)


@pytest.mark.parametrize("token", ["", "revoked"])
def test_without_a_usable_token_the_machine_still_goes(workspace, ec2, token):
    w = workspace(ec2)
    w.apply(runner(ec2, name="tokenless"), replan=False)
    w.env["CML_TOKEN"] = token
    assert w.destroy().warning("runner_still_registered")
    assert (ec2.holdings("cml-tokenless"), len(ec2.ci.entries)) == ([], 1)


def test_the_entry_of_a_machine_that_ended_is_not_forgotten(it, ec2):
    it.apply(config(ec2))
    ec2.client().terminate_instances(InstanceIds=[it["instance_id"]])
    assert it.apply(config(ec2)).action == "replace"
    assert ec2.ci.statuses() == {it["id"]: "online"}


def test_a_chosen_id_takes_over_only_an_entry_that_is_offline(it, ec2):
    entry = ec2.ci.add("github", "cml-entry", status="online")
    assert it.apply(config(ec2, id="cml-entry"), fails=True).error("runner_name_in_use", at="id")
    assert (ec2.ci.find(), ec2.calls["RunInstances"]) == ([entry], 0)
    entry.status = "offline"
    it.apply(config(ec2, id="cml-entry", single=True))
    assert [each.one_use for each in ec2.ci.find()] == [True]


def test_no_machine_starts_where_the_runner_cannot_work(workspace, ec2):
    ec2.ci.intercept = lambda request: web.reply(403, {"message": "Forbidden"}) if "/orgs/" in request.path else None
    result = workspace(ec2).apply(
        runner(ec2, "modern", driver="gitlab", repo=ec2.ci.gitlab, agent="cml")
        + runner(ec2, "below", driver="gitlab", repo=ec2.ci.gitlab_below, agent="cml")
        + runner(ec2, "rights", repo=f"{ec2.ci.url}/example")
        + runner(ec2, "typo", driver="gitlab", repo=f"{ec2.ci.url}/group/modle"),
        fails=True,
    )
    causes = {
        "modern": ["no_registration_token"],
        "below": ["cml_agent_unsupported"],
        "rights": ["token_rights_missing", "Forbidden"],
        "typo": ["token_rights_missing", "Not Found"],
    }
    assert_reported(result, causes)
    assert "admin:org" in result.errors and 'Set agent = "native"' in result.errors
    assert not ec2.calls["RunInstances"] + ec2.calls["ImportKeyPair"]


def test_cml_is_launched_with_a_warning_if_the_token_may_not_list_runners(it, ec2):
    ec2.ci.intercept = lambda _: web.reply(403, {"message": "Must have admin rights"})
    assert it.apply(config(ec2, agent="cml")).warning("token_rights_missing", at="token")


@pytest.mark.parametrize("agent", ["cml", "native"])
def test_only_another_agent_replaces_a_runner(it, ec2, agent):
    it.apply(config(ec2, agent=agent))
    other = {"cml": "native", "native": "cml"}[agent]
    assert [it.plan(config(ec2, agent=each)).action for each in (None, agent, other)] == [None, None, "replace"]
    it.import_(f"aws/us-west/{it['id']}")
    assert it["agent"] == agent


def test_a_state_without_an_agent_means_cml(it, ec2):
    it.apply(config(ec2, agent="cml"))
    it.open({name: value for name, value in it.state.items() if name not in ("agent", "runner_id", "manual_removal")})
    assert [it.plan(config(ec2, agent=each)).action for each in (None, "cml")] == [None, None]
    it.apply(config(ec2, labels="other"))
    assert it["agent"] == "native"


def test_a_key_of_the_users_opens_the_port(it, ec2):
    def ports():
        ids = [ec2.launches[it["id"]]["SecurityGroupId.1"]]
        (group,) = ec2.client().describe_security_groups(GroupIds=ids)["SecurityGroups"]
        return [rule["FromPort"] for rule in group["IpPermissions"]]

    it.apply(config(ec2))
    assert ports() == []
    it.apply(config(ec2, ssh_private=it["ssh_private"]), replace=True)
    assert ports() == [22]
