"""EMR's passing refusals and stale reads are waited out, and a delete that has failed is not."""

import pytest

from tests.acceptance.emr import configs as c
from tests.sandbox.emr import invalid

UNREACHABLE = invalid("Cluster analytics is not reachable as its connection is currently being updated")
JOB = {"execution_role_arn": c.ROLE, "release_label": "emr-7.2.0-latest"}
DRIVER = {"job_driver": [{"spark_submit_job_driver": [{"entry_point": "s3://lake/job.py"}]}]}
LIMITS = {"scheduler_configuration": [{"max_concurrent_job_runs": 2}]}
WRITES = {
    c.CLUSTER: ["create_virtual_cluster", "update_virtual_cluster", "delete_virtual_cluster"],
    c.ENDPOINT: ["create_managed_endpoint", "delete_managed_endpoint"],
    c.RUN: ["start_job_run", "cancel_job_run"],
}


@pytest.fixture
def configs(cluster_id):
    place = [{"id": "analytics", "type": "EKS", "info": [{"eks_info": [{"namespace": "jobs"}]}]}]
    inside = {"name": "own", "virtual_cluster_id": cluster_id, **JOB}
    return {
        c.CLUSTER: {"name": "own", "container_provider": place},
        c.TEMPLATE: {"name": "own", "job_template_data": [JOB | DRIVER]},
        c.ENDPOINT: inside,
        c.RUN: inside | DRIVER | {"name": "held", "wait": False},
    }


@pytest.mark.parametrize("address", WRITES)
def test_an_eks_cluster_that_has_just_become_active_is_waited_for(manage, emr, configs, address):
    emr.held.add("held")
    before, since = emr.holdings(), len(emr.calls)
    for operation in WRITES[address]:
        emr.fail(operation, UNREACHABLE, UNREACHABLE)
    (it := manage(emr, address)).apply(configs[address])
    it.apply(configs[address] | (LIMITS if address == c.CLUSTER else {}))
    it.destroy()
    assert {len(emr.sent(operation, since)) for operation in WRITES[address]} == {3} and emr.holdings() == before


def test_an_eks_cluster_that_stays_unreachable_fails_with_the_reason(manage, emr, configs):
    emr.fail("create_virtual_cluster", *[UNREACHABLE] * 1000)
    refused = (it := manage(emr, c.CLUSTER)).apply(configs[c.CLUSTER] | {"timeouts": {"create": "1s"}}, fails=True)
    assert "is not reachable" in refused.error("eks_unreachable") and it.state is None


@pytest.mark.parametrize("address", [c.CLUSTER, c.TEMPLATE, c.ENDPOINT, c.RUN])
def test_each_write_has_shown_when_the_apply_returns(manage, emr, configs, address):
    emr.held.add("held")
    emr.stale_reads, before, it = 1, emr.holdings(), manage(emr, address)
    for step in ({"tags": {"a": "1"}}, {"tags": {"b": "2"}}, {}, *[LIMITS, {}] * (address == c.CLUSTER)):
        it.apply(configs[address] | step)
        assert not emr._stale[it["id"]]
        assert it.plan(configs[address] | step).action is None
    last = it["id"]
    it.destroy()
    assert emr.holdings() == before and not emr._stale[last]


def test_a_stale_failure_is_not_the_outcome_of_a_delete(manage, emr, configs):
    (it := manage(emr, c.ENDPOINT)).apply(configs[c.ENDPOINT] | {"name": "failing"}, fails=True)
    emr.stale_reads = 1
    assert "terminated_with_errors" not in it.destroy().warning_codes
    assert emr.named("endpoints", "failing")[0]["state"] == "TERMINATED"


def test_a_delete_that_emr_gives_up_fails_at_once(manage, emr, configs, monkeypatch):
    (it := manage(emr, c.CLUSTER)).apply(configs[c.CLUSTER])
    with monkeypatch.context() as patch:
        patch.setattr(emr, "_terminate", lambda found: found.update(state="ARRESTED"))
        assert "ARRESTED" in it.destroy(fails=True).error("delete_failed")
    emr.stale_reads = 1
    it.destroy()
    assert emr.named("virtualclusters", "own")[0]["state"] == "TERMINATED"


def test_a_delete_that_ends_with_errors_fails_once(manage, emr, configs, monkeypatch):
    (it := manage(emr, c.ENDPOINT)).apply(configs[c.ENDPOINT])
    monkeypatch.setattr(emr, "_terminate", lambda found: found.update(state="TERMINATED_WITH_ERRORS"))
    assert "load balancers" in it.destroy(fails=True).error("terminated_with_errors")
    assert "load balancers" in it.destroy().warning("terminated_with_errors")
