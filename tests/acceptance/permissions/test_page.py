"""The page's form, and that the check on every test can fail."""

import re

from resources.catalog import MUSTER
from tests.harness import rights
from tests.sandbox.ledger import Ledger
from tfplugin.testing import Host


def test_the_policies_are_well_formed_and_name_each_action():
    for policy in (each for section in rights.sections().values() for each in section.policies):
        assert policy["Version"] == "2012-10-17"
        for statement in policy["Statement"]:
            assert statement.keys() - {"Sid"} == {"Effect", "Action", "Resource"}
            assert all(re.fullmatch(r"[a-z0-9-]+:[A-Z]\w+", each) for each in rights.actions([statement]))


def test_what_is_excused_from_a_call_is_on_the_page():
    for title, excused in rights.WITHOUT_A_CALL.items():
        section = rights.sections()[title]
        assert excused <= section.needed | section.optional


def test_a_right_counts_only_in_its_family_and_its_scope():
    taken = {"batch:SubmitJob", "ec2:CreateSecurityGroup", "list pods", "list pods cluster-wide"}
    assert rights.lacking(taken, ["EMR on EKS", "Researcher"]) == sorted(taken - {"list pods"})


def test_only_the_providers_calls_are_noted(sandbox, batch, cluster, monkeypatch):
    taken = sandbox.get(Ledger).reader()
    batch.client().list_scheduling_policies()
    batch.moto.client("ec2").describe_regions()
    namespace = cluster.namespace()
    assert taken() == set()
    for name, value in (batch.env | cluster.env).items():
        monkeypatch.setenv(name, value)
    Host(MUSTER).query("muster_batch_job_queue")
    Host(MUSTER).query("muster_kjob_pod_template", {"namespace": namespace})
    assert taken() == {"batch:DescribeJobQueues", "list podtemplates"}
