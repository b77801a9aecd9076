"""After a write, Batch may describe an object as it was."""

import copy

import pytest

from tests.acceptance.batch import configs as c

QUEUE = {"name": "own", "priority": 1, "compute_environments": ["pool"]}
DEFINITION = {"name": "own", "type": "container", "container_properties": '{"image": "etl:1"}'}
JOB = {"name": "own", "job_queue": "main", "job_definition": "etl"}
LIVES = {
    c.ENVIRONMENT: (c.pool({"name": "own"}), {"state": "DISABLED", "update_policy": [{}]}),
    c.QUEUE: (QUEUE, {"priority": 2}),
    c.POLICY: ({"name": "own"}, {"fair_share_policy": [{"compute_reservation": 5}]}),
    c.DEFINITION: (DEFINITION, {"container_properties": '{"image": "etl:2"}'}),
    c.JOB: (JOB, {"wait": False, "container_overrides": '{"command": ["sleep", "infinity"]}'}),
}


@pytest.mark.parametrize("address", LIVES)
def test_each_write_has_shown_when_the_apply_returns(manage, batch, address):
    c.make_environment(batch)
    c.make_queue(batch)
    c.make_definition(batch)
    (config, edit), it, before = LIVES[address], manage(batch, address), batch.holdings()
    batch.stale_reads = 1
    for step in ({"tags": {"a": "1"}}, {"tags": {"b": "2"}}, {}, edit):
        outcome = it.apply(config | step)
        if address == c.JOB and outcome.action != "update":  # nothing depends on the removal of its mark showing
            batch._stale.clear()
        if address == c.DEFINITION and outcome.action == "create":  # no older revision could show in its place
            assert it.plan(config | step).action is None
        assert not any(batch._stale.values())
        assert it.plan(config | step).action is None
    it.destroy()
    assert batch.holdings() == before and not any(batch._stale.values())


def stale_answers(batch, monkeypatch, answers):
    """After the next update, describe calls give these first."""
    update = batch.update_compute_environment

    def then_lag(**request):
        made = update(**request)
        batch._stale[made["computeEnvironmentArn"]] = answers[::-1]
        return made

    monkeypatch.setattr(batch, "update_compute_environment", then_lag)


@pytest.mark.parametrize("statuses", [["VALID"], ["UPDATING", "VALID"], ["VALID"] * 14])
def test_an_earlier_valid_does_not_hide_a_failed_update(manage, batch, monkeypatch, statuses):
    (it := manage(batch, c.ENVIRONMENT)).apply(c.pool())
    earlier = copy.deepcopy(batch.get("compute-environment/pool"))
    earlier["computeResources"]["desiredvCpus"] = 8  # so it is unlike the last description before the update
    stale_answers(batch, monkeypatch, [earlier | {"status": each} for each in statuses])
    assert "INVALID" in it.apply(c.pool(subnets=["subnet-missing"]), fails=True).error("unexpected_status")


def test_an_update_that_never_shows_fails(manage, batch, monkeypatch):
    (it := manage(batch, c.ENVIRONMENT)).apply(c.pool())
    monkeypatch.setattr("resources.batch.stale_reads.UNSHOWN_SECONDS", 2)
    stale_answers(batch, monkeypatch, [copy.deepcopy(batch.get("compute-environment/pool"))] * 100)
    assert "computeResources.maxvCpus" in it.apply(c.pool(max_vcpus=8), fails=True).error("update_not_applied")
