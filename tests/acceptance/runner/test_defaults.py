"""A new machine goes where the user expects: the provider's region and tags, and a network with a way out."""
# ruff: noqa: F811

import re

import pytest

from resources.catalog import MUSTER
from tests.acceptance.runner.azure_gcp import on_azure  # noqa: F401
from tests.acceptance.runner.strays import site  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, machine, resource, runner, tags
from tfplugin.testing import UNKNOWN, Host


def provider(region, cost_center="ml"):
    return (
        f'provider "muster" {{\nregion = {region}\ndefault_tags {{ tags = {{ cost_center = "{cost_center}" }} }}\n}}\n'
    )


def test_a_new_runner_takes_the_providers_region_and_default_tags_and_then_stays(workspace, ec2, cli):
    w = workspace(ec2, cli=cli)
    w.plan(provider('"eu-west-1"') + runner(ec2))
    assert w.planned(RUNNER)["after"]["region"] == "eu-west-1"
    w.apply()
    (instance,) = ec2.instances(w.state(RUNNER)["id"], "eu-west-1")
    assert tags(instance)["cost_center"] == "ml"

    moved = provider('"us-east-1"', "other")
    w.assert_no_changes(moved + runner(ec2))
    w.assert_no_changes(moved + runner(ec2, region="eu-west"))
    w.apply(moved + runner(ec2, labels="new"))
    assert tags(ec2.instances(w.state(RUNNER)["id"], "us-east-1")[0])["cost_center"] == "other"
    w.destroy()


def test_a_providers_region_that_is_known_only_in_the_apply(workspace, ec2):
    w = workspace(ec2)
    w.apply(
        'resource "terraform_data" "region" { input = "eu-west-1" }\n'
        + provider("terraform_data.region.output")
        + machine()
    )
    assert ec2.instances(w.state(MACHINE)["id"], "eu-west-1")
    w.destroy()


def test_the_name_iterative_keeps_its_region_and_so_does_a_provider_without_one(workspace, ec2):
    w = workspace(ec2, providers=["iterative"], env={"AWS_REGION": "eu-west-1"})
    w.apply(resource("iterative_machine"))
    assert w.state("iterative_machine.it")["region"] == "us-west"
    w.destroy()
    unset = workspace(ec2, env={"AWS_REGION": "", "AWS_DEFAULT_REGION": ""})
    unset.plan(machine())
    assert unset.planned(MACHINE)["after"]["region"] == "us-west"


def test_a_query_lists_the_providers_region(manage, ec2):
    it = manage(ec2, MACHINE, region="eu-west-1")
    it.apply({"cloud": "aws"})
    assert it["id"] in [each.display_name for each in it.host.query("muster_machine", {"cloud": "aws"}).results]
    it.destroy()


def test_default_tags_reach_every_cloud_in_a_form_that_it_takes(site):
    defaults = {"Cost Center/EU": "ML Team", "team": "default", "1st": "x"}
    it = Host(MUSTER, region="us-east-1", default_tags={"tags": defaults}).manage("muster_machine")
    it.apply(wanted := {"cloud": site.cloud, "region": site.region, "metadata": {"team": "own"}})
    expected = {
        "aws": {"Cost Center/EU": "ML Team", "1st": "x"},
        "azure": {"Cost Center_EU": "ML Team", "1st": "x"},
        "gcp": {"cost_center_eu": "ml_team", "tag_1st": "x"},
        "kubernetes": {"Cost_Center_EU": "ML Team", "1st": "x"},
    }
    assert next(site.list_instances(only=it["id"])).metadata == expected[site.cloud] | {"team": "own"}
    assert it["metadata"] == {"team": "own"} and it.plan(wanted).action is None


def test_default_tags_that_do_not_fit_are_named_and_unknown_ones_hold_up_no_plan(manage, ec2):
    many = manage(ec2, MACHINE, default_tags={"tags": {f"k{number}": "v" for number in range(40)}})
    assert "default_tags" in many.plan({"cloud": "aws"}, fails=True).error("too_many_tags", at="metadata")
    assert manage(ec2, MACHINE, default_tags={"tags": {"at": UNKNOWN}}).plan({"cloud": "aws"}).action == "create"


def test_without_a_default_vpc_no_other_is_picked(workspace, ec2):
    def no_default(action, send):
        answer = send()
        return answer._replace(body=re.sub(rb"<isDefault>true", b"<isDefault>false", answer.body))

    ec2.intercept = no_default
    assert "aws_subnet_id" in workspace(ec2).apply(runner(ec2), fails=True).error("no_default_vpc")
    assert (ec2.calls["RunInstances"], ec2.ci.statuses()) == (0, {})


@pytest.mark.parametrize(
    ("table", "target", "asks"),
    [("main", "gateway", True), ("own", "gateway", True), ("own", "nat", False), ("main", "nothing", False)],
)
def test_a_public_address_is_requested_where_the_subnet_needs_one(manage, ec2, table, target, asks):
    client = ec2.client()
    vpc = client.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = client.create_subnet(VpcId=vpc, CidrBlock="10.9.1.0/24", AvailabilityZone="us-west-1a")["Subnet"][
        "SubnetId"
    ]
    gateway = client.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    client.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    (routes,) = client.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])["RouteTables"]
    everywhere = {"DestinationCidrBlock": "0.0.0.0/0"}
    if table == "own":  # the main table then says the opposite
        if not asks:
            client.create_route(RouteTableId=routes["RouteTableId"], GatewayId=gateway, **everywhere)
        routes = client.create_route_table(VpcId=vpc)["RouteTable"]
        client.associate_route_table(RouteTableId=routes["RouteTableId"], SubnetId=subnet)
    if target == "nat":
        nat = client.create_nat_gateway(SubnetId=subnet)["NatGateway"]["NatGatewayId"]
        client.create_route(RouteTableId=routes["RouteTableId"], NatGatewayId=nat, **everywhere)
    elif target == "gateway":
        client.create_route(RouteTableId=routes["RouteTableId"], GatewayId=gateway, **everywhere)

    it = manage(ec2, MACHINE)
    assert not it.apply(wanted := {"cloud": "aws", "aws_subnet_id": subnet}).warnings
    assert (ec2.launches[it["id"]].get("NetworkInterface.1.AssociatePublicIpAddress") == "true") == asks
    assert ec2.instances(it["id"])[0]["SubnetId"] == subnet
    ec2.denied = {"DescribeRouteTables"}
    assert "ec2:DescribeRouteTables" in it.apply(wanted, replace=True).warning("route_check_denied")
    it.destroy()


def test_an_azure_subnet_without_a_way_out_is_named(manage, on_azure):
    it, wanted = manage(on_azure, MACHINE), {"cloud": "azure", "max_lifetime": "1h"}
    wanted["azure_subnet_id"] = on_azure.fake.add_subnet(defaultOutboundAccess=False)
    assert it.apply(wanted).warning("subnet_has_no_egress", at="azure_subnet_id")
    on_azure.fake.add_subnet(defaultOutboundAccess=False, natGateway={"id": "nat"})
    assert not it.apply(wanted, replace=True).warnings


def test_a_new_runner_has_a_lifetime_unless_it_is_told_otherwise(site):
    names = site.runner(), site.runner(max_lifetime=" None"), site.machine()
    assert [next(site.list_instances(only=each)).expires is not None for each in names] == [True, False, False]
