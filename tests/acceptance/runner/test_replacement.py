"""A machine is deleted for a replacement only if that can launch, and a plan says when it cancels a job."""
# ruff: noqa: F811

import pytest

from resources.catalog import MUSTER
from tests.acceptance.runner.azure_gcp import cloud  # noqa: F401
from tests.acceptance.runner.strays import site  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, machine, runner
from tests.sandbox import azure
from tests.sandbox.ec2 import failure
from tests.sandbox.fakecloud import CALLER
from tfplugin.testing import Host

GALLERY = f"{azure.ROOT}/resourceGroups/ci/providers/Microsoft.Compute/galleries/g/images"
SUBNETS = f"{azure.ROOT}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/own/subnets"
CANNOT_LAUNCH = {
    "aws": [
        ({"instance_type": "x9z.large"}, "x9z.large"),
        ({"image": "ami-0123456789abcdef0"}, "ami-0123456789abcdef0"),
        ({"aws_subnet_id": "subnet-0123456789abcdef0"}, "subnet-0123456789abcdef0"),
        ({"aws_security_group": "absent"}, "absent"),
    ],
    "azure": [
        ({"instance_type": "Standard_D999_v9"}, "Standard_D999_v9"),
        ({"instance_type": "m+t4"}, "Standard_NC4as_T4_v3"),
        ({"image": "Canonical:ubuntu-99:server:latest"}, "ubuntu-99"),
        ({"image": "Canonical:ubuntu-24_04-lts:server:9.9.9"}, "9.9.9"),
        ({"image": f"{GALLERY}/missing"}, "/missing"),
        ({"image": "/CommunityGalleries/g/images/missing/versions/latest"}, "/missing/"),
        ({"azure_subnet_id": f"{SUBNETS}/absent"}, "/absent"),
        ({"azure_subnet_id": f"{SUBNETS}/private"}, "westus2"),
    ],
    "gcp": [
        ({"instance_type": "z9-standard-4"}, "z9-standard-4"),
        ({"image": "ubuntu-os-cloud/ubuntu-99"}, "ubuntu-99"),
        ({"gcp_subnet_id": "absent"}, "/absent"),
    ],
    "kubernetes": [({"instance_permission_set": "absent"}, "absent")],
}


def test_a_replacement_that_cannot_launch_keeps_the_working_runner(workspace, ec2, cli):
    w = workspace(ec2, cli=cli)
    w.apply(runner(ec2, name="kept", region="us-west"))
    before = ec2.holdings("cml-kept")
    errors = w.apply(runner(ec2, name="kept", region="us-west", instance_type="m+a10"), fails=True).error(
        "replacement_cannot_launch"
    )
    assert "g5.xlarge" in errors
    assert ec2.holdings("cml-kept") == before and not ec2.calls["TerminateInstances"]
    w.write(runner(ec2, name="kept", region="us-west"))
    w.destroy()


def test_the_plan_checks_the_type_the_image_and_the_network_on_every_cloud(site):
    it = Host(MUSTER).manage("muster_machine")
    it.apply(wanted := {"cloud": site.cloud, "region": site.region})
    if site.cloud == "azure":
        site.fake.add_subnet()
        site.fake.unoffered.add((site.native, "Standard_NC4as_T4_v3"))
    for change, fact in CANNOT_LAUNCH[site.cloud]:
        (argument,) = change
        assert fact in it.plan(wanted | change, fails=True).error("replacement_cannot_launch", at=argument)
    first = it["id"]
    assert not it.apply(wanted | {"instance_type": "l"}).warnings and not site.holds(first)


@pytest.mark.parametrize("how", ["edit", "replace", "taint"])
def test_the_apply_checks_again_with_its_own_token_and_a_destroy_is_not_held_up(workspace, ec2, cli, how):
    w = workspace(ec2, cli=cli)
    w.apply(runner(ec2, name="rechecked"), replan=False)
    first = w.state(RUNNER)["id"]
    if how == "taint":
        w.run("taint", RUNNER)
    w.plan(
        runner(ec2, name="rechecked", labels="new" if how == "edit" else None),
        *[f"-replace={RUNNER}"] * (how == "replace"),
    )
    w.env["CML_TOKEN"] = "revoked"
    errors = w.run("apply", "-json", "plan.bin", fails=True).error("replacement_cannot_launch")
    assert first in errors and "HTTP 401" in errors
    assert ec2.holdings("cml-rechecked") == [f"instance {first}"] and w.state(RUNNER)["instance_status"] == "running"
    w.destroy()
    assert ec2.holdings("cml-rechecked") == []


def test_a_tainted_machine_whose_image_has_gone_is_kept(workspace, ec2):
    w = workspace(ec2)
    w.apply(machine(name="imageless", image="ami-00000000000000101"), replan=False)
    gone = failure(400, "InvalidAMIID.NotFound", "The image id does not exist")
    ec2.intercept = lambda action, send: gone if action == "DescribeImages" else send()
    assert "image" in w.plan(None, f"-replace={MACHINE}", fails=True).error("replacement_cannot_launch")
    w.run("taint", MACHINE)
    assert "image" in w.apply(fails=True).error("replacement_cannot_launch") and ec2.holdings("cml-imageless")
    w.destroy()


def test_a_check_that_is_denied_fails_the_apply_and_not_the_plan(manage, ec2):
    it = manage(ec2, MACHINE)
    it.apply({"cloud": "aws"})
    ec2.denied, larger = {"DescribeImages"}, {"cloud": "aws", "instance_type": "l"}
    assert it.plan(larger).action == "replace"
    assert "ec2:DescribeImages" in it.apply(larger, fails=True).error("replacement_check_denied") and ec2.holdings(
        it["id"]
    )
    it.destroy()


@pytest.mark.parametrize("cloud", ["gcp"], indirect=True)
def test_a_denied_check_keeps_the_machine_even_if_a_launch_needs_no_such_right(manage, cloud):
    it, larger = manage(cloud, MACHINE), {"cloud": "gcp", "instance_type": "l"}
    it.apply({"cloud": "gcp"})
    first, cloud.fake.permissions[CALLER] = it["id"], cloud.least_permissions()
    errors = it.apply(larger, fails=True).error("replacement_check_denied")
    assert "compute.machineTypes.get" in errors and "create_before_destroy" in errors and it["id"] == first
    it.apply(larger, create_first=True)
    assert it["id"] != first


def test_a_caller_who_could_not_let_the_new_runner_remove_itself_keeps_the_old(manage, cloud):
    it, wanted = manage(cloud, RUNNER), {"cloud": cloud.name, "driver": "github", "repo": cloud.ci.github}
    it.apply(wanted)
    first, cloud.fake.permissions[CALLER] = it["id"], {*cloud.least_permissions(), "compute.machineTypes.get"}
    assert it.plan(wanted | {"labels": "new"}).action == "replace"  # a plan may have only the right to read
    assert "manual_removal" in it.apply(wanted | {"labels": "new"}, fails=True).error("replacement_cannot_launch")
    assert it["id"] == first and any(first in each for each in cloud.fake.holds())


def test_a_caller_who_could_not_hide_the_registration_token_keeps_the_old_runner(manage, ec2):
    it, wanted = manage(ec2, RUNNER), {"cloud": "aws", "driver": "github", "repo": ec2.ci.github}
    it.apply(wanted | {"single": True})
    ec2.denied = {"ModifyInstanceMetadataOptions"}
    assert "ec2:ModifyInstanceMetadataOptions" in it.apply(wanted, fails=True).error(
        "replacement_cannot_launch"
    ) and ec2.holdings(it["id"])
    it.destroy()


def test_what_is_not_known_yet_is_not_held_against_a_replacement(workspace, ec2):
    w = workspace(ec2)
    w.apply(machine(), replan=False)
    (subnet, *_) = ec2.client().describe_subnets()["Subnets"]
    later = f'resource "terraform_data" "later" {{ input = ["{subnet["SubnetId"]}", "l"] }}\n'
    ec2.denied = {"DescribeVpcs"}
    assert not w.plan(later + machine(raw="aws_subnet_id = terraform_data.later.output[0]")).warnings
    planned = w.plan(later + machine(raw="instance_type = terraform_data.later.output[1]"))
    assert "create_before_destroy" in planned.warning("replacement_unchecked")
    w.destroy()


@pytest.mark.parametrize("driver", ["github", "gitlab"])
def test_a_plan_that_destroys_or_replaces_a_busy_runner_says_so(workspace, ec2, driver):
    def config(**more):
        return runner(ec2, driver=driver, repo=ec2.ci.repo(driver), **more)

    w = workspace(ec2)
    w.apply(config(), replan=False)
    assert not w.plan(config(labels="new")).warnings and not w.plan(config(), "-destroy").warnings
    ec2.ci.find()[0].busy = True
    busy = f"The runner {w.state(RUNNER)['id']} is running a job."
    assert not w.assert_no_changes().warnings
    assert f"{busy} Destroying it" in w.plan(None, "-destroy").warning("runner_busy")
    assert f"{busy} Destroying it" in w.plan("").warning("runner_busy")
    assert f"{busy} Replacing it" in w.plan(config(labels="new")).warning("runner_busy")
    w.run("taint", RUNNER)
    assert f"{busy} If it is tainted" in w.plan(config()).warning("runner_busy")
    w.env["CML_TOKEN"] = ""
    assert w.plan(None, "-destroy").warning("runner_may_be_busy")
    w.destroy()
