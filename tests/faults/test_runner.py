"""No argument of a runner or a machine changes in place, so that there is no step "update"."""

import pytest

from tests.acceptance.runner.support import resource
from tests.faults import Scenario
from tests.harness.sites.machines import AzureSite, Ec2Site, GcpSite, KubernetesSite


def runner(site):
    return resource("muster_cml_runner", cloud=site.cloud, region=site.region, driver="github", repo=site.repo)


def machine(site):
    return resource("muster_machine", cloud=site.cloud, region=site.region, max_lifetime="1h")


@pytest.mark.parametrize("site", [Ec2Site, AzureSite, GcpSite, KubernetesSite], ids=lambda site: site.cloud)
def test_runner(matrix, site):
    matrix(site, [Scenario("runner", runner), Scenario("machine", machine)])
