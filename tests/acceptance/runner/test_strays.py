"""The command `machines`: what it shows, what it removes, and above all what it leaves."""
# ruff: noqa: F811

import json
import os
import re
import signal

import pytest

from resources.common.compute import machine_ids
from resources.common.compute.clouds import machine_tags
from resources.common.compute.clouds.azure.parts import CREATED
from resources.runner.strays.report import duration
from tests.acceptance.runner.azure_gcp import Cloud
from tests.acceptance.runner.strays import PAST, machines, on, site  # noqa: F401
from tests.harness import rights
from tests.paths import ROOT
from tests.sandbox import web
from tests.sandbox.ci import TOKEN
from tests.sandbox.ec2 import failure
from tests.sandbox.fakecloud import CALLER, Refusal
from tests.sandbox.kubernetes.node import Outcome

SWEEP = ("--delete", "--yes", "--json")
GUIDE = ROOT / "docs/guides/strays.md"


def yes_after(change):
    def answer():
        change()
        return b"yes\n"

    return answer


def test_only_runners_that_are_stopped_or_overdue_go_unnamed(site, machines):
    stopped, overdue = site.stray(), site.runner(max_lifetime="90m", driver="gitlab", repo=site.ci.gitlab)
    healthy, plain, go = site.runner(max_lifetime="6h"), site.machine(max_lifetime="1h"), site.go_machine()
    site.add_foreign(foreign := "cml-lookalike-1x7k2m9q-4eucdbpy")
    for name in (overdue, plain, go) if site.cloud != "azure" else (overdue, plain):
        site.mark(name, machine_tags.EXPIRES, PAST)
    site.stop(plain)
    before = site.left()

    rows = {line.split()[0]: re.split(r"  +", line) for line in machines().out.splitlines()}
    assert rows.keys() == {"ID", stopped, overdue, healthy, plain, go}
    assert rows[stopped][1:4] + rows[stopped][6:] == [site.native, "muster", "runner", "7d", "stopped", "stray"]
    assert rows[overdue][6:] == ["1h30m", "running, overdue", "stray"]
    assert (rows[healthy][6:], rows[plain][6:]) == (["6h", "running"], ["1h", "stopped, overdue"])
    listed = machines("--json")
    assert (listed.code, listed.err) == (0, "")
    assert {name for name, each in listed.by_id.items() if each["stray"]} == {stopped, overdue}
    assert listed.by_id[healthy]["lifetime_seconds"] == 6 * 3600 and 0 <= listed.by_id[healthy]["age_seconds"] < 900

    for answer in (None, lambda: b"", lambda: b"no\n", lambda: b"\n", lambda: b"\xff\n"):
        refused = machines("--delete", answer=answer)
        assert refused.code == 3 and "Nothing was removed" in refused.err
        assert stopped in refused.out and overdue in refused.out and healthy not in refused.out
        assert ("--yes" in refused.err) == (not answer or not answer())
    assert site.left() == before

    swept = machines("--delete", "--json", answer=lambda: b" YES\r\n")
    assert (swept.code, swept.outcomes) == (0, {stopped: "removed", overdue: "removed"}), swept
    assert all(f"`{key}`" in GUIDE.read_text() for key in swept.by_id[stopped])
    assert site.left() == [each for each in before if stopped not in each and overdue not in each]
    assert site.ci.statuses() == {healthy: "online"}
    assert "No strays" in machines("--delete").out

    for wrong in (foreign, "cml-absent", "", healthy[:-1]):
        refused = machines("--yes", "--delete", plain, wrong)
        assert refused.code == 2 and "is not among the machines" in refused.err and site.holds(plain)
    named = machines("--yes", "--delete", plain.upper(), listed.by_id[go]["import_id"], "--delete", healthy, healthy)
    assert named.code == 0 and named.out.count("Removed ") == 3, named
    assert site.left() == [each for each in before if foreign in each] and site.ci.statuses() == {}


def test_a_copied_or_damaged_record_proves_nothing(site, machines):
    original, damaged = site.runner(), site.stray()
    site.mark(damaged, site.record, '{"cloud":"aws","repo":"https://github.com/a/b","driver":"git')
    copy = site.clone(original, "cml-copy")
    before = site.left()
    swept = machines(*SWEEP)
    doubts = {each["instance_id"]: each["doubt"] for each in json.loads(swept.out)}
    assert (
        doubts[copy] == "its record was copied or edited" and swept.by_id[damaged]["doubt"] == "its record is damaged"
    )
    assert (swept.code, swept.outcomes, site.left()) == (0, {}, before)

    if site.cloud == "aws":
        refused = machines("--yes", "--delete", original)
        assert refused.code == 2 and f"2 machines are named {original}" in refused.err and copy in refused.err
    named = machines("--yes", "--delete", copy)
    assert named.code == 0 and not site.holds("cml-copy"), named
    assert site.holds(original) and site.ci.statuses()[original] == "online"


def test_a_runners_record_on_a_plain_machine_does_not_make_it_one(site, machines):
    runner, plain = site.runner(), site.machine()
    record = next(site.list_instances(only=runner)).identity.record
    site.destroy(runner)
    site.mark(plain, site.record, record)
    site.stop(plain)
    shown = machines(*SWEEP).by_id[plain]
    assert (shown["doubt"], shown["repo"], shown["outcome"]) == ("its record was copied or edited", None, None)


@on("aws")
def test_a_copy_with_the_same_key_pair_or_one_of_the_users_own(site, machines):
    original = site.runner()
    held = {tag["Key"]: tag["Value"] for tag in site.instance(original)["Tags"]}
    site.client.terminate_instances(InstanceIds=[site.instance(original)["InstanceId"]])
    site.client.create_key_pair(KeyName="cml-mine")
    copies = [site.launch(key, held) for key in (original, "cml-mine")]
    site.client.stop_instances(InstanceIds=copies)
    assert "No strays" in machines("--delete", "--yes").out
    assert machines("--yes", "--delete", *copies).code == 0
    assert site.left() == ["key pair cml-mine"]


@on("azure", "gcp", "kubernetes")
def test_a_copy_that_was_renamed_throughout(site, machines):
    original = site.stray()
    if site.cloud == "kubernetes":
        held = site.fake.get("jobs", site.ns, original)["metadata"]["annotations"]
        site.add_job("cml-copy", {"name": "cml-copy"}, held)
        site.stop("cml-copy")
    else:
        site.clone(original, "cml-copy")
        if site.cloud == "azure":
            site.fake.part("cml-copy")["properties"]["osProfile"]["computerName"] = "cml-copy"
        else:
            site.fake.instance("cml-copy")["tags"] = {"items": ["cml-copy"]}
    assert {name: each["stray"] for name, each in machines("--json").by_id.items()} == {
        original: True,
        "cml-copy": False,
    }
    for name in (original, "cml-copy"):  # as an earlier release made them
        site.mark(name, machine_tags.CHECKSUM, None)
    swept = machines(*SWEEP)
    assert {each["doubt"] for each in swept.by_id.values()} == {"another machine has the same record"}
    assert swept.outcomes == {}


def test_each_is_looked_at_again_after_the_answer(site, machines):
    extended, remade, vanished = site.runner(max_lifetime="1h"), site.stray(id="cml-remade"), site.stray()
    site.mark(extended, machine_tags.EXPIRES, PAST)

    def meanwhile():
        site.mark(extended, machine_tags.EXPIRES, "2999-01-01T00:00:00Z")
        site.destroy(vanished)
        site.destroy(remade)
        if site.cloud == "kubernetes":
            site.fake.node.steer(site.ns, site.fake.node.boot, remade)
        site.stray(id=remade)

    swept = machines("--delete", "--json", answer=yes_after(meanwhile))
    assert (swept.code, swept.outcomes) == (1, {extended: "changed", remade: "changed", vanished: "gone"}), swept
    assert site.holds(extended) and site.holds(remade) and site.ci.statuses().keys() == {extended, remade}


@on("aws")
def test_a_named_machine_that_someone_has_started_stays(site, machines):
    site.stop(name := site.machine())
    done = machines("--delete", name, answer=yes_after(lambda: site.start(name)))
    assert done.code == 1 and "has changed since it was listed" in done.out and site.holds(name)


@on("gcp")
def test_a_machine_of_the_same_id_that_appears_after_the_second_listing_stays(site, machines, monkeypatch):
    name, perform = site.stray(), site.fake.perform
    site.fake.calls.clear()

    def swap(call, answer):
        if site.fake.calls["instances.get"] == 1:
            site.fake.instance(name)["id"] = "7"
        return perform(call, answer)

    monkeypatch.setattr(site.fake, "perform", swap)
    assert machines(*SWEEP).outcomes == {name: "changed"} and not site.fake.calls["instances.delete"]


def test_one_failure_stops_no_other(site, machines):
    names = [site.stray(), site.stray()]
    site.refuse_delete()
    swept = machines(*SWEEP)
    assert swept.code == 1 and sorted(swept.outcomes.values()) == ["failed", "removed"]
    (kept,) = filter(site.holds, names)
    assert "It is protected" in swept.by_id[kept]["messages"][0] and list(site.ci.statuses()) == [kept]


@on("gcp", "kubernetes")
def test_one_that_is_still_starting_stays_even_if_overdue(site, machines):
    site.mark(name := site.runner(max_lifetime="1h"), machine_tags.EXPIRES, PAST)
    if site.cloud == "gcp":
        site.fake.instance(name)["status"] = "STAGING"
    else:
        site.fake.node.steer(site.ns, Outcome(waiting="ContainerCreating"), name)
        site.sandbox.wait(lambda: next(site.list_instances()).phase == "starting")
    shown = machines(*SWEEP).by_id[name]
    assert (shown["status"], shown["overdue"], shown["outcome"]) == ("starting", True, None)


@on("azure")
def test_what_a_killed_create_leaves_on_azure_goes_after_an_hour(site, machines):
    bare, failed, shared, plain, undated = site.runner(), site.runner(), site.runner(), site.machine(), site.runner()
    for name in (bare, shared, plain, undated):
        site.fake.evict(name)
    site.mark(undated, CREATED, None)
    site.fake._power.clear()
    site.fake.part(failed)["properties"].update(provisioningState="Failed")
    data = site.fake.add_foreign(shared, "Storage/storageAccounts/data")
    young = machines(*SWEEP)
    assert [young.by_id[name]["status"] for name in (bare, failed)] == ["remains", "failed"] and not young.outcomes

    site.fake.part(failed)["properties"].update(timeCreated=PAST)
    for name in (bare, shared, plain):
        site.mark(name, CREATED, PAST)
    swept = machines(*SWEEP)
    assert (swept.code, swept.outcomes) == (0, dict.fromkeys((bare, failed, shared), "removed"))
    assert f"The resource group {shared} was not deleted" in swept.err and data in site.left()
    assert not site.holds(bare) and not site.holds(failed)
    assert machines("--json").by_id.keys() == {plain, undated}


@on("gcp")
def test_a_registration_that_may_remain_is_named(site, machines, monkeypatch):
    def sweep(repos=(site.ci.github,), **arguments):
        name = site.stray(**arguments)
        monkeypatch.setenv("CML_TOKEN", token)
        site.ci.intercept = intercept
        swept = machines("--delete", "--yes", repos=repos)
        monkeypatch.setenv("CML_TOKEN", TOKEN)
        site.ci.intercept = None
        assert f"{name} may still be registered at {site.ci.github}" in swept.err and name in site.ci.statuses()
        assert not site.holds(name)
        return swept

    token, intercept = TOKEN, None
    assert sweep(id="cml-chosen").code == 0  # it is online, perhaps from another region
    token = ""
    assert sweep(repos=()).code == 0
    token = "two\nlines"
    assert sweep().code == 1
    token, intercept = TOKEN, lambda request: web.reply(401, {"message": f"Bad credentials: {TOKEN}"})
    refused = sweep()
    assert refused.code == 1 and "Bad credentials: (sensitive)" in refused.err


def test_the_token_goes_only_to_a_repository_of_the_command_line(site, machines, monkeypatch):
    ours, forged, asked = site.stray(), site.stray(), []
    with web.Server(lambda request: asked.append(request) or web.Response(404)) as theirs:
        site.mark(forged, machine_tags.CHECKSUM, None)
        record = {"cloud": site.cloud, "driver": "github", "repo": f"{theirs.url}/example/model"}
        site.mark(forged, site.record, json.dumps(record))
        site.ci.calls.clear()
        swept = machines(
            "--delete", "--yes", repos=[f"{site.ci.github.upper()}.git/".replace("EXAMPLE/MODEL", "example/model")]
        )
    assert (swept.code, asked, site.holds(ours), site.holds(forged)) == (0, [], False, False)
    assert list(site.ci.statuses()) == [forged] and f"{forged} may still be registered at {theirs.url}" in swept.err

    unnamed = site.stray()
    site.ci.calls.clear()
    assert "No --repo names these" in machines("--delete", "--yes", repos=()).out
    assert not site.ci.calls and not site.holds(unnamed)
    assert machines("--delete", repos=["git@example.com:a/b"]).code == machines("--repo", site.ci.github).code == 2
    monkeypatch.setenv("CML_TOKEN", "")
    assert "needs a token" in machines("--delete").err


def test_without_a_region_every_one_is_covered(site, machines):
    near, far = site.stray(), site.machine(region=site.elsewhere if site.cloud != "kubernetes" else site.region)
    listed = machines("--json", region=None)
    assert listed.code == 0 and listed.by_id.keys() >= {near, far}
    covered = {"aws": "eu-north-1, eu-", "kubernetes": "this namespace"}.get(
        site.cloud, f"every region of {site.cloud}"
    )
    assert covered in listed.err
    assert machines("--yes", "--delete", near, far, region=None).code == 0
    assert not site.holds(near) and not {near, far} & machines("--json", region=None).by_id.keys()


@on("aws")
def test_regions_that_cannot_be_read_are_named(site, machines):
    def first_fails(status, code):
        refusals = [failure(status, code, "Not here.")]
        site.fake.intercept = lambda action, send: (
            refusals.pop() if action == "DescribeInstances" and refusals else send()
        )
        return machines(region=None)

    site.client.create_key_pair(KeyName=(left := machine_ids.new_id("killed")))
    site.fake.denied = {"DescribeRegions"}
    few = machines(region=None)
    assert few.code == 0 and "allow ec2:DescribeRegions" in few.err and f"have no machine: {left}." in few.err
    for refusal, code in (((403, "UnauthorizedOperation"), 0), ((400, "InvalidRequest"), 1)):
        shown = first_fails(*refusal)
        assert (shown.code, shown.err.count(" is not covered: ")) == (code, 1)


@on("aws")
def test_tags_garble_nothing(site, machines):
    name = site.runner(metadata={"note": f"\u202e\x9b2J {TOKEN}"})
    site.stop(name)
    site.mark(name, machine_tags.EXPIRES, "soon\x9b2J")
    record = {"cloud": "aws", "driver": "github", "repo": f"{site.ci.url}/a/\x1b[2J\u202e", "max_lifetime": "\x1b[2J"}
    site.mark(name, site.record, json.dumps(record))
    site.mark(name, machine_tags.CHECKSUM, None)
    shown = [machines(), machines("--delete"), machines("--delete", "\x1b[2J"), machines("--json")]
    assert all(re.fullmatch(r"[ -~\n]*", each.out + each.err) for each in shown)
    assert r"/a/\x1b[2J\u202e" in shown[1].out
    one = shown[-1].by_id[name]
    assert (one["metadata"], one["expires"], one["overdue"]) == ({"note": "\u202e\x9b2J (sensitive)"}, None, False)


@on("azure", "gcp")
def test_the_documented_permissions_suffice(site, machines):
    name, listing = site.stray(), rights.sections()[rights.RUNNERS[site.cloud]].for_listing
    site.fake.permissions[CALLER] = set()
    refused = machines("--json")
    assert (refused.code, refused.out) == (1, "") and any(each in refused.err for each in listing)
    site.fake.permissions[CALLER] = listing
    assert machines("--json").by_id.keys() == {name}
    site.fake.permissions[CALLER] |= Cloud(site.sandbox, site.cloud).least_permissions()
    assert machines(*SWEEP).outcomes == {name: "removed"}


@on("gcp")
def test_a_listing_that_breaks_off_removes_nothing(site, machines):
    name = site.stray()
    site.fake.faults["instances.list"] = [None, Refusal(403, "forbidden", "Not in this zone.")]
    swept = machines(*SWEEP)
    assert (swept.code, swept.out) == (1, "") and "Not in this zone" in swept.err and site.holds(name)


@on("gcp")
def test_ctrl_c_during_a_removal_says_what_is_open(site, machines, monkeypatch):
    name, perform = site.stray(), site.fake.perform
    site.fake.stalled.add("instances.delete")

    def interrupt(call, answer):
        if call == "instances.delete":
            os.kill(os.getpid(), signal.SIGINT)
        return perform(call, answer)

    monkeypatch.setattr(site.fake, "perform", interrupt)
    swept = machines(*SWEEP)
    assert (swept.code, swept.outcomes) == (130, {name: "interrupted"})
    assert "may continue to delete" in swept.err and "may still be registered" in swept.err


def test_flags_are_read_as_the_resource_reads_its_arguments(site, machines):
    site.add_go(name := machine_ids.new_id("go"))
    alias = {"azure": "AZ", "kubernetes": "K8s"}.get(site.cloud, site.cloud.upper())
    assert name in machines("--cloud", f" {alias} ", "--region", f" {site.native.upper()}").out
    elsewhere = machines("--region", "nowhere!")
    assert name in elsewhere.out if site.cloud == "kubernetes" else (elsewhere.code, elsewhere.out) == (2, "")
    misspelt = machines("--cloud", "azur")
    assert misspelt.code == 2 and 'Did you mean "azure"?' in misspelt.err
    assert [machines(*flags).code for flags in (["--yes"], ["--del"], [name], ["--help"])] == [2, 2, 2, 0]


@on("gcp")
def test_an_empty_region_and_a_lifetime_from_the_environment(site, machines, monkeypatch):
    assert (machines().out, machines("--json").out) == ("No machines were found in gcp/eu-north.\n", "[]\n")
    monkeypatch.setenv("MUSTER_RUNNER_MAX_LIFETIME", "3h")
    name = site.runner()
    assert machines("--json").by_id[name]["lifetime_seconds"] == pytest.approx(3 * 3600, abs=120)


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (59, "59s"), (3601, "1h"), (5400, "1h30m"), (183900, "2d3h")])
def test_a_duration(seconds, text):
    assert duration(seconds) == text
