"""Two applies of one id, a provider that is killed in a create, and a wrong clock."""
# ruff: noqa: F811

import contextlib
import email.utils
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from resources.common.compute.clouds import CLOUDS
from tests.acceptance.runner.azure_gcp import cloud, on_azure  # noqa: F401
from tests.acceptance.runner.strays import site  # noqa: F401
from tests.acceptance.runner.support import MACHINE, machine, resource, runner
from tests.harness import processes
from tests.sandbox import web
from tests.sandbox.ec2 import failure
from tests.sandbox.fakecloud import Refusal

AZURE_PARTS = ("networkSecurityGroups", "virtualNetworks", "publicIPAddresses", "networkInterfaces", "virtualMachines")


def meet(barrier):
    """Each apply waits here for the other, once."""
    with contextlib.suppress(threading.BrokenBarrierError):
        barrier.wait(60)
        barrier.abort()


def together(workspaces, hcl):
    """The workspace whose apply succeeded, and the other's errors."""
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda w: w.apply(hcl, fails=None, replan=False), workspaces))
    assert sorted(each.code for each in results) == [0, 1], results
    winner = int(bool(results[0].code))
    assert not workspaces[1 - winner].addresses()
    return workspaces[winner], results[1 - winner].error("id_taken")


def test_two_applies_of_one_id_make_one_instance_on_aws(workspace, ec2):
    barrier, lock, imported = threading.Barrier(2), threading.Lock(), []

    def race(action, send):
        if action != "ImportKeyPair":
            return send()
        meet(barrier)
        with lock:
            answer = send()
            imported.extend(
                ec2.client().describe_key_pairs(KeyNames=["cml-twice"])["KeyPairs"] * (answer.status == 200)
            )
        return answer

    ec2.intercept = race
    winner, errors = together([workspace(ec2), workspace(ec2)], runner(ec2, id="cml-twice"))
    assert "cml-twice" in errors and len(imported) == 1
    assert (ec2.holdings("cml-twice"), ec2.ci.statuses()) == (["instance cml-twice"], {"cml-twice": "online"})
    winner.destroy()


def test_an_apply_that_is_overtaken_on_aws_makes_no_second_instance(manage, ec2):
    slow, quick, wanted = manage(ec2, MACHINE), manage(ec2, MACHINE), {"cloud": "aws", "id": "cml-overtaken"}

    def overtake(action, send):
        if action == "ImportKeyPair":
            ec2.intercept = None
            quick.apply(wanted)
        return send()

    ec2.intercept = overtake
    assert slow.apply(wanted, fails=True).error("id_taken")
    assert (slow.state, ec2.holdings("cml-overtaken")) == (None, ["instance cml-overtaken"])
    quick.destroy()


def test_a_lost_answer_to_the_keys_import_is_no_second_apply(manage, ec2):
    lost = ["ImportKeyPair"]
    ec2.intercept = lambda action, send: (send(), lost.clear())[1] if action in lost else send()
    it = manage(ec2, MACHINE)
    it.apply({"cloud": "aws", "id": "cml-lost-key"})
    assert ec2.calls["ImportKeyPair"] == 2
    it.destroy()


def test_the_apply_that_loses_on_azure_leaves_the_vm_alone(workspace, on_azure):
    fake, before, after = on_azure.fake, threading.Barrier(2), threading.Barrier(2)

    def race(request):
        creates_group = request.method == "PUT" and "/providers/" not in request.path
        if creates_group:
            meet(before)
        answer = fake.handle(request)
        if creates_group:
            meet(after)
        return answer

    with web.Server(race) as front, pytest.MonkeyPatch.context() as patch:
        patch.setattr(fake, "url", front.url)  # for its links
        both = [workspace(on_azure, env={"ARM_RESOURCE_MANAGER_ENDPOINT": front.url}) for _ in range(2)]
        winner, errors = together(both, on_azure.runner(id="cml-twice"))
    assert "cml-twice" in errors
    assert [fake.calls[f"{kind}/write"] for kind in AZURE_PARTS] == [1] * len(AZURE_PARTS)
    (key,) = fake.part("cml-twice")["properties"]["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"]
    assert key["keyData"] == winner.state("muster_cml_runner.it")["ssh_public"].strip()
    assert on_azure.ci.statuses() == {"cml-twice": "online"}


@pytest.mark.parametrize(("stale_reads", "part_fails"), [(0, False), (1, False), (2, False), (1, True), (2, True)])
def test_an_overtaken_apply_on_azure_leaves_the_vm_alone(manage, on_azure, monkeypatch, stale_reads, part_fails):
    slow, quick, wanted = manage(on_azure, MACHINE), manage(on_azure, MACHINE), {"cloud": "azure", "id": "cml-late"}
    fake, waiting = on_azure.fake, [True]

    def overtake(request):
        if request.method == "PUT" and waiting and waiting.pop():
            quick.apply(wanted)
            fake.faults["virtualMachines/read"] = [Refusal(404, "ResourceNotFound", "Not found.")] * stale_reads
            if part_fails:
                fake.faults["virtualNetworks/write"] = [Refusal(400, "InUseSubnetCannotBeUpdated", "It is in use.")]
        return fake.handle(request)

    with web.Server(overtake) as front:
        monkeypatch.setattr(fake, "url", front.url)
        monkeypatch.setenv("ARM_RESOURCE_MANAGER_ENDPOINT", front.url)
        result = slow.apply(wanted, fails=True)
        assert quick.plan(wanted).action is None and slow.state is None
        assert quick["ssh_public"].strip() in str(fake.part("cml-late"))
        assert "It is in use" in result.errors if part_fails and stale_reads == 2 else result.error("id_taken")
        assert fake.calls["networkSecurityGroups/write"] == (2 if stale_reads else 1)
        quick.destroy()
    assert fake.holds() == []


@pytest.mark.parametrize("refresh", [True, False])
def test_a_failed_create_that_stays_in_the_state_never_takes_the_winners_vm(manage, on_azure, monkeypatch, refresh):
    slow, quick, wanted = manage(on_azure, MACHINE), manage(on_azure, MACHINE), {"cloud": "azure", "id": "cml-late"}
    fake, waiting = on_azure.fake, [True]

    def overtake(request):
        if request.method == "PUT" and waiting and waiting.pop():
            quick.apply(wanted)
            fake.faults["virtualMachines/read"] = [Refusal(403, "AuthorizationFailed", "Not allowed.")] * 2
        return fake.handle(request)

    with web.Server(overtake) as front:
        monkeypatch.setattr(fake, "url", front.url)
        monkeypatch.setenv("ARM_RESOURCE_MANAGER_ENDPOINT", front.url)
        assert slow.apply(wanted, fails=True).warning("rollback_failed") and slow.state
        assert slow.destroy(refresh=refresh).warning("identity_mismatch")
        assert quick.plan(wanted).action is None
        quick.destroy()
    assert fake.holds() == []


def test_a_lost_answer_to_the_vms_put_is_no_second_apply(manage, on_azure):
    on_azure.fake.faults["virtualMachines/write"] = ["lost"]
    assert manage(on_azure, MACHINE).apply({"cloud": "azure", "id": "cml-lost"}).action == "create"
    assert on_azure.fake.calls["virtualMachines/write"] == 3


def kill_the_provider_in_a_create(w, site, hcl):
    """Once the machine exists. The runner never comes online, so the create is still waiting."""
    site.ci.intercept = lambda request: web.reply(200, {"runners": []}) if request.path.endswith("/runners") else None
    w.write(hcl)
    apply = w.start("apply", "-auto-approve")
    first = site.sandbox.wait(lambda: next((each for each in site.list_instances() if each.phase == "running"), None))
    for child in psutil.Process(apply.pid).children(recursive=True):
        processes.kill(child)
    assert apply.wait() and not w.addresses()
    site.ci.intercept = None
    return f"{site.cloud}/{site.region}/{first.id}"


@pytest.mark.parametrize(
    ("site", "then"), [*((each, "apply") for each in CLOUDS), ("gcp", "import"), ("gcp", "delete")], indirect=["site"]
)
def test_the_apply_after_a_killed_provider_names_the_first_machine(workspace, site, then):
    w = workspace(site, mode="source")
    hcl = resource("muster_cml_runner", cloud=site.cloud, region=site.region, driver="github", repo=site.ci.github)
    first = kill_the_provider_in_a_create(w, site, hcl)
    assert first in w.plan().warning("unrecorded_machine")
    assert f'"{first}"' in w.apply(fails=True).error("unrecorded_machine") and len(list(site.list_instances())) == 1
    if then == "import":
        w.import_("muster_cml_runner.it", first)
        assert not w.apply(None, "-replace=muster_cml_runner.it", replan=False).warnings
    elif then == "delete":
        site.fake.vanish(first.rpartition("/")[2])
        for note in w.dir.glob(".terraform/handover/*/machine-creates/*"):
            note.write_text(note.read_text().replace('"at": 1', '"at": '))  # long ago
        assert not w.apply(replan=False).warnings
    else:
        assert first in w.apply(replan=False).warning("unrecorded_machine")
    assert len(list(site.list_instances())) == 1 + (then == "apply")


def test_creates_that_run_side_by_side_do_not_take_each_other_for_killed(workspace, ec2):
    w = workspace(ec2, mode="source")
    aliased = "".join(
        f'provider "muster" {{ alias = "p{n}" }}\n' + machine(f"m{n}", raw=f"provider = muster.p{n}") for n in range(2)
    )
    assert not w.apply(aliased + machine(raw="count = 3"), "-parallelism=2", replan=False).warnings
    assert not list(w.dir.glob(".terraform/handover/*/machine-creates/*"))
    w.destroy()


def dated(answer, seconds):
    return answer._replace(
        headers=(answer.headers or {}) | {"Date": email.utils.formatdate(time.time() + seconds, usegmt=True)}
    )


@pytest.mark.parametrize(("status", "code"), [(400, "RequestExpired"), (401, "AuthFailure")])
def test_a_wrong_clock_is_not_blamed_on_the_keys(workspace, ec2, status, code):
    w = workspace(ec2)
    for ahead, said in (
        (1200, "clock is 20 minutes behind"),
        (-7200, "clock is 120 minutes ahead"),
        (0, "AWS_ACCESS_KEY_ID"),
    ):
        ec2.intercept = lambda *_, ahead=ahead: dated(failure(status, code, "Refused."), ahead)
        errors = w.apply(machine(), fails=True).errors
        assert said in errors and ("clock" in errors) != ("AWS_ACCESS_KEY_ID" in errors)


def test_a_sign_in_that_is_refused_for_its_time_names_the_clock(cloud, manage, monkeypatch):
    said = cloud.pick(
        "AADSTS700024: Client assertion is not within its valid time range.",
        "Invalid JWT: Token must be a short-lived token (60 minutes) and in a reasonable timeframe.",
    )
    refusal, route = web.reply(400, {"error": "invalid_grant", "error_description": said}), cloud.fake.route
    monkeypatch.setattr(
        cloud.fake, "route", lambda it: dated(refusal, 1200) if it.path.endswith("/token") else route(it)
    )
    assert "clock is 20 minutes behind" in manage(cloud, MACHINE).apply({"cloud": cloud.name}, fails=True).errors
