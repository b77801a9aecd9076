"""No argument of a runner or a machine changes in place, so that there is no step "update"."""

import pytest

from tests.acceptance.runner.support import resource
from tests.faults import SAME_NAME, Scenario
from tests.harness.sites.machines import AzureSite, Ec2Site, GcpSite, KubernetesSite


def runner(site):
    return resource("muster_cml_runner", cloud=site.cloud, region=site.region, driver="github", repo=site.repo)


def machine(site):
    return resource("muster_machine", cloud=site.cloud, region=site.region, max_lifetime="1h")


def named(site):
    return resource("muster_machine", cloud=site.cloud, region=site.region, id="cml-named")


@pytest.mark.parametrize("site", [Ec2Site, AzureSite, GcpSite, KubernetesSite], ids=lambda site: site.cloud)
def test_runner(matrix, site):
    with_its_own_id = Scenario("named", named, steps=["delete"], named=True, only=[SAME_NAME])
    matrix(site, [Scenario("runner", runner), Scenario("machine", machine), with_its_own_id])
