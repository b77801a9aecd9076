"""Whose a machine and its parts are, a cloud that lags, and a CLI that is cut off."""

import os
import signal

import psutil
import pytest

from tests.acceptance.runner.azure_gcp import on_azure  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, machine, runner
from tests.harness import hcl
from tests.harness.processes import has_ended
from tests.sandbox import azure, web
from tests.sandbox.ec2 import failure
from tests.sandbox.fakecloud import CALLER, Refusal

UNLISTED = web.Response(200, b"<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>")


def test_two_resources_cannot_share_an_id(workspace, ec2):
    w = workspace(ec2)
    twins = machine("a", id="cml-twin", region="us-east") + runner(ec2, "b", id="cml-twin", region="us-east-1")
    refused = w.plan(twins, fails=True)
    assert "cml-twin" in refused.error("duplicate_id") and refused.snippets == ['id = "cml-twin"']
    w.plan(machine("a", id="cml-twin") + machine("b", id="cml-twin", region="eu-west"))

    later = hcl.resource("terraform_data.later", input='"cml-twin"')
    w.apply(later + machine(raw="count = 2\nid = terraform_data.later.output"), fails=True)
    assert ec2.holdings("cml-twin") == ["instance cml-twin"]
    w.destroy()


def test_what_a_later_release_refuses_locks_no_destroy(workspace, ec2):
    w = workspace(ec2)
    w.apply(machine(name="retired") + runner(ec2, name="retired"), replan=False)
    state = w.dir / "terraform.tfstate"
    state.write_text(state.read_text().replace('"instance_type": "m"', '"instance_type": "m+k80"'))
    retired = {"name": "retired", "instance_type": "m+k80"}
    w.assert_no_changes(machine(**retired) + runner(ec2, **retired))
    assert w.plan(runner(ec2, **retired, labels="edited"), fails=True).error("retired_instance_type")
    ec2.client().terminate_instances(InstanceIds=[w.state(each)["instance_id"] for each in (MACHINE, RUNNER)])
    assert w.plan(machine(**retired) + runner(ec2, **retired)).warning("retired_instance_type")
    w.destroy()


def test_an_instance_that_no_listing_shows_is_terminated_by_its_id(workspace, ec2):
    ec2.intercept = lambda action, send: UNLISTED if action == "DescribeInstances" else send()
    w = workspace(ec2)
    w.interrupt(lambda: ec2.calls["DescribeInstances"], machine(name="hidden"))
    assert (w.addresses(), ec2.holdings("cml-hidden")) == ([], [])


def test_a_new_profile_and_a_group_that_outlives_its_instance_are_waited_for(workspace, ec2):
    refusals = {
        "RunInstances": [
            failure(400, "InvalidParameterValue", "Value (fresh) is invalid. Invalid IAM Instance Profile name"),
            failure(400, "InvalidParameterValue", 'IAM Instance Profile "fresh" has no associated IAM Roles'),
        ],
        "DeleteSecurityGroup": [failure(400, "DependencyViolation", "resource has a dependent object")],
    }
    ec2.intercept = lambda action, send: refusals[action].pop() if refusals.get(action) else send()
    w = workspace(ec2)
    w.apply(machine(region="eu-west-3"), replan=False)
    assert not w.destroy().warnings
    assert [each["GroupName"] for each in ec2.client("eu-west-3").describe_security_groups()["SecurityGroups"]] == [
        "default"
    ]
    assert not any(refusals.values())


@pytest.mark.parametrize(
    ("cut", "nohup"),
    [(signal.SIGKILL, False), (signal.SIGHUP, False), (signal.SIGHUP, True)],
    ids=["killed", "hung-up", "nohup"],
)
def test_a_cli_that_is_cut_off_leaves_no_machine(workspace, sandbox, ec2, cut, nohup):
    w, pending = workspace(ec2, mode="binary"), [True]

    def slowly(action, send):
        answer = send()
        return answer._replace(body=answer.body.replace(b"<name>running<", b"<name>pending<")) if pending else answer

    ec2.intercept = slowly
    w.write(machine(name="cut"))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)
    try:
        cli = w.start("apply", "-auto-approve")
    finally:
        signal.signal(signal.SIGHUP, before)
    sandbox.wait(lambda: ec2.calls["DescribeInstances"])
    family = psutil.Process(cli.pid).children(recursive=True)
    (os.kill if cut == signal.SIGKILL else os.killpg)(cli.pid, cut)
    if nohup:
        pending.clear()
    cli.wait(120)
    sandbox.wait(lambda: all(map(has_ended, family)))
    assert len(ec2.holdings("cml-cut")) == len(w.addresses()) == nohup
    w.destroy()


def test_a_group_that_holds_anothers_resource_stays(workspace, on_azure, tmp_path):  # noqa: F811
    w, fake, config = workspace(on_azure), on_azure.fake, on_azure.runner(id="cml-shared", forward_credentials=True)
    w.apply(config, replan=False)
    theirs = fake.add_foreign("cml-shared", "Compute/disks/cml-shared-data")
    assert on_azure.remove_itself("cml-shared", tmp_path).returncode == 0
    assert theirs in fake.holds() and not [each for each in fake.holds() if "/virtualMachines/" in each]
    w.age()
    assert "cml-shared-data" in w.apply().warning("resource_group_kept")
    assert "cml-shared-data" in w.destroy().warning("resource_group_kept")
    assert fake.holds() == [f"{azure.ROOT}/resourceGroups/cml-shared", theirs]


def test_a_group_that_cannot_be_listed_stays(workspace, on_azure):  # noqa: F811
    w, fake = workspace(on_azure), on_azure.fake
    fake.permissions[CALLER] = on_azure.without_reading_all()
    w.apply(on_azure.machine(id="cml-blind"), replan=False)
    assert "cannot be listed" in w.destroy().warning("resource_group_kept")
    assert [each.rpartition("/")[2] for each in fake.holds()] == ["cml-blind", "cml-blind-nsg", "cml-blind-vnet"]

    fake.add_go_machine(name := "cml-go-1x7k2m9q-4eucdbpy", "westus2")
    w.import_(MACHINE, f"azure/{name}")
    assert "The group cannot be deleted instead" in w.destroy(fails=True).errors
    assert not [each for each in fake.holds() if "/virtualMachines/" in each]
    fake.permissions[CALLER] = on_azure.least_permissions()
    w.destroy()
    assert not [each for each in fake.holds() if name in each]


def test_a_late_replica_and_a_deletion_that_azure_gives_up(workspace, on_azure):  # noqa: F811
    w, fake = workspace(on_azure), on_azure.fake
    fake.faults["networkSecurityGroups/write"] = [Refusal(404, "ResourceGroupNotFound", "Not here yet.")] * 2
    fake.faults["virtualMachines/read"] = [Refusal(404, "ResourceNotFound", "Not here yet.")] * 2
    w.apply(on_azure.machine(id="cml-late"))
    group = fake.objects[f"{azure.ROOT}/resourceGroups/cml-late"]["properties"]
    group["provisioningState"] = "Deleting"
    w.apply(None, "-refresh-only", replan=False)
    group["provisioningState"] = "Succeeded"
    w.destroy()
    assert fake.holds() == []


@pytest.mark.parametrize("who", ["provider", "machine"])
@pytest.mark.parametrize("gap", ["no read", "read excluded", "404", "403"])
def test_an_incomplete_listing_does_not_prove_that_a_group_holds_only_the_machine(manage, on_azure, tmp_path, who, gap):  # noqa: F811
    it, fake = manage(on_azure, RUNNER), on_azure.fake
    wanted = {"cloud": "azure", "driver": "github", "repo": on_azure.ci.github}
    it.apply(wanted | {"instance_permission_set": on_azure.identity, "manual_removal": True})
    theirs = fake.add_foreign(it["id"], "Storage/storageAccounts/data")
    principal, lists = CALLER if who == "provider" else on_azure.identity, "resourceGroups/resources/read"
    narrow = on_azure.without_reading_all() | {"Microsoft.Authorization/permissions/read", f"*/{lists}"}
    fake.permissions[principal] = narrow if gap == "no read" else {"*"}
    fake.roles.excluded[principal] = ["Microsoft.Stor*"] * (gap == "read excluded")
    if gap.isdecimal():
        fake.faults[lists] = [
            Refusal(int(gap), {"404": "ResourceGroupNotFound", "403": "AuthorizationFailed"}[gap], "No.")
        ]
    if who == "provider":
        assert "cannot be listed" in it.destroy().warning("resource_group_kept")
    else:
        assert on_azure.remove_itself(it["id"], tmp_path).returncode == 0
    assert theirs in fake.holds() and not [each for each in fake.holds() if "/virtualMachines/" in each]


def test_a_machine_that_can_delete_neither_its_vm_nor_list_its_group_leaves_the_group(manage, on_azure, tmp_path):  # noqa: F811
    it, fake = manage(on_azure, RUNNER), on_azure.fake
    it.apply({"cloud": "azure", "driver": "github", "repo": on_azure.ci.github})
    for call in ("resourceGroups/resources/read", "virtualMachines/delete"):
        fake.faults[call] = [Refusal(409, "Conflict", "Not now.")]
    assert on_azure.remove_itself(it["id"], tmp_path).returncode == 1 and not fake.calls["resourceGroups/delete"]


def test_a_contributor_may_delete_the_group(manage, on_azure):  # noqa: F811
    """Its role excludes only writes, deletes and actions."""
    on_azure.fake.roles.excluded[CALLER] = [
        "Microsoft.Authorization/*/Write",
        "Microsoft.Authorization/elevateAccess/Action",
    ]
    (it := manage(on_azure, MACHINE)).apply({"cloud": "azure"})
    assert not it.destroy().warnings and on_azure.fake.holds() == []
