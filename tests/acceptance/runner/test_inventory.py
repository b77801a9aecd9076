"""What a survey of each cloud shows, and what it leaves out."""
# ruff: noqa: F811

import json

from resources.catalog import MUSTER
from resources.common.compute import machine_ids
from resources.common.compute.clouds import machine_tags
from resources.common.compute.clouds.aws import inventory as on_ec2
from tests.acceptance.runner.strays import on, site  # noqa: F401
from tests.acceptance.runner.support import tags
from tests.harness.diagnostics import raises
from tests.sandbox.fakecloud import CALLER
from tfplugin.testing import Host

TYPES = {"aws": "t3.micro", "azure": "Standard_B2ts_v2", "gcp": "e2-small", "kubernetes": "1-1Gi"}


def test_it_shows_what_the_providers_made_and_nothing_else(site):
    runner = site.runner(instance_type="s", max_lifetime="2h", metadata={"team": "ml"})
    machine, go = site.machine(id="cml-chosen"), site.go_machine()
    site.add_foreign("cml-lookalike-1x7k2m9q-4eucdbpy")
    site.stop(machine)
    seen = {each.id: each for each in site.list_instances()}
    assert {name: (each.created_by, each.role, each.phase, each.record_problem) for name, each in seen.items()} == {
        runner: ("muster", "runner", "running", ""),
        machine: ("muster", "machine", "stopped", ""),
        go: ("go", "unknown" if site.cloud in ("aws", "azure") else "machine", "running", ""),
    }
    one = seen[runner]
    assert (one.region, one.instance_type, one.metadata) == (site.native, TYPES[site.cloud], {"team": "ml"})
    assert one.launch_time < one.expires and seen[machine].expires is None
    assert [list(site.list_instances(only=name)) for name in seen] == [[each] for each in seen.values()]
    assert list(site.list_instances(only="cml-absent")) == []
    assert list(site.list_instances(site.native)) == list(seen.values())
    assert not site.elsewhere or runner not in [each.id for each in site.list_instances(site.elsewhere)]
    for name, kind in ((runner, "muster_cml_runner"), (go, "muster_machine")):
        (imported := Host(MUSTER).manage(kind)).import_(f"{site.cloud}/{seen[name].region}/{name}")
        assert imported.state["instance_id"] == seen[name].identity.instance
        assert imported.state["cloud_account"] == seen[name].account


def test_a_record_of_the_first_release_counts(site):
    """It had no request's id and no seal."""
    name = site.runner()
    site.mark(name, site.record, json.dumps({"cloud": site.cloud, "repo": site.ci.github, "driver": "github"}))
    assert [each.record_problem for each in site.list_instances()] == ["its record was copied or edited"]
    site.mark(name, machine_tags.CHECKSUM, None)
    assert [(each.id, each.created_by, each.role, each.record_problem) for each in site.list_instances()] == [
        (name, "muster", "runner", "")
    ]


@on("aws", "azure", "gcp")
def test_calls_go_by_the_page_and_no_sooner_than_needed(site, monkeypatch):
    monkeypatch.setattr(on_ec2, "PAGE", 5)
    site.fake.page_size, names = 5, {site.go_machine() for _ in range(12)}
    call = {"aws": "DescribeInstances", "azure": "resourceGroups/list", "gcp": "instances.list"}[site.cloud]
    site.fake.calls.clear()
    seen = [next(listing := site.list_instances(site.native))]
    assert site.fake.calls[call] == 1
    assert sorted(each.id for each in [*seen, *listing]) == sorted(names)
    calls = {name: count for name, count in site.fake.calls.items() if "token" not in name}
    assert calls == {call: 3} | ({"virtualMachines/list": 6} if site.cloud == "azure" else {})


@on("kubernetes")
def test_a_namespace_takes_two_calls_and_a_runner_of_the_go_provider_is_known_by_its_script(site):
    names = {site.go_machine() for _ in range(2)}
    site.fake.node.steer(site.ns, lambda pod: site.fake.node.boot(pod), name := machine_ids.new_id("runner"))
    script = {"name": name, "command": ["bash", "-c", "exec cml runner --token secret --tf-resource e30="]}
    site.add_job(name, script, backoffLimit=1, ttlSecondsAfterFinished=0)
    before = len(site.fake.calls)
    assert {each.id: each.role for each in site.list_instances()} == dict.fromkeys(names, "machine") | {name: "runner"}
    assert len(site.fake.calls) - before == 2


@on("aws")
def test_a_zone_a_terminated_instance_and_tags_that_the_go_provider_let_a_user_replace(site):
    zoned, renamed, ended = site.machine(region="eu-north-1b"), machine_ids.new_id("go"), site.go_machine()
    site.launch(renamed, {"Name": renamed, "Id": "mine"}, Placement={"AvailabilityZone": "eu-north-1a"})
    site.client.terminate_instances(InstanceIds=[site.instance(ended)["InstanceId"]])
    assert {each.id: each.metadata for each in site.list_instances()} == {zoned: {}, renamed: {"Id": "mine"}}
    assert [each.id for each in site.list_instances("eu-north-1b")] == [zoned]


@on("azure")
def test_a_misspelt_region_of_azure_is_no_empty_one(site):
    assert list(site.list_instances("eastus2")) == []
    with raises("invalid_region", at="region"):
        list(site.list_instances("eastsu"))
    reads = {"Microsoft.Compute/virtualMachines/read", "Microsoft.Resources/subscriptions/resourceGroups/read"}
    site.fake.permissions[CALLER] = reads
    assert list(site.list_instances("eastus2")) == []


@on("aws", "azure")
def test_the_seal_gives_way_to_the_users_tags(site):
    on_aws = site.cloud == "aws"
    metadata = {f"key-{number}": "x" * 30 for number in range(39 if on_aws else 41)}
    name = site.runner(metadata=metadata, max_lifetime="1h")
    held = tags(site.instance(name)) if on_aws else site.group(name)["tags"]
    assert len(held) == 50 and machine_tags.CHECKSUM not in held
    assert [(each.role, each.metadata) for each in site.list_instances()] == [("runner", metadata)]
