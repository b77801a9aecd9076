"""Stopping and starting a fleet as an action, and finding clusters."""

import pytest

from tests.acceptance.batch.configs import make_environment, make_queue
from tests.acceptance.parallelcluster.support import fleet_status
from tests.harness import hcl
from tests.sandbox import web
from tfplugin.testing import UNKNOWN

STOP, START = "muster_stop_compute_fleet", "muster_start_compute_fleet"


@pytest.fixture
def host(service, gateway, manage):
    return manage(service, "muster_cluster", endpoint=gateway.url).host


def test_the_example(workspace, service, batch, standing):
    make_environment(batch)
    make_queue(batch)
    existing = {"TF_VAR_existing_cluster": standing, "TF_VAR_existing_queue": "main"}
    tf = workspace(service, batch, mode="binary", env=existing)
    tf.use_example("actions")
    assert tf.apply().progress[-1].endswith("has succeeded.")
    assert [each["jobDefinition"][-7:] for each in batch.sent("submit_job")] == ["train:1"]

    night = f"-invoke=action.{STOP}.night"
    assert standing in tf.plan(None, night).warning("fleet_will_stop")
    assert fleet_status(service, standing) == "RUNNING"
    assert tf.apply(None, night, replan=False).progress[-1] == f"The compute fleet of {standing} is STOPPED."
    assert fleet_status(service, standing) == "STOPPED"
    assert not tf.apply(None, f"-invoke=action.{START}.morning").warnings
    assert fleet_status(service, standing) == "RUNNING" and len(batch.sent("submit_job")) == 1


def test_ctrl_c_leaves_the_wait_and_says_that_the_request_stands(tf, service, standing, sandbox):
    service.steer(standing, "hold")
    try:
        config = hcl.action(f"{STOP}.it", cluster_name=hcl.quote(standing))
        result = tf.interrupt(lambda: "STOP_REQUESTED" in tf.printed(), config, options=[f"-invoke=action.{STOP}.it"])
    finally:
        service.steer(standing, "run")
    assert result.code and "STOPPED" in result.error("interrupted")
    sandbox.wait(lambda: fleet_status(service, standing) == "STOPPED")


def test_it_may_be_repeated_and_need_not_wait(host, service, standing, sandbox):
    for _ in range(2):
        host.invoke(STOP, {"cluster_name": standing}, planned_as={"cluster_name": UNKNOWN})
        assert fleet_status(service, standing) == "STOPPED"
    assert len(host.invoke(START, {"cluster_name": standing, "wait": False}).progress) == 1
    sandbox.wait(lambda: fleet_status(service, standing) == "RUNNING")


def test_a_cluster_with_aws_batch_is_disabled(host, gateway, standing):
    gateway.on("PATCH|GET .*computefleet", lambda _: web.reply(200, {"status": "DISABLED"}))
    gateway.edit("GET", lambda found: found | {"scheduler": {"type": "awsbatch"}})
    host.invoke(STOP, {"cluster_name": standing})
    assert [each.json for each in gateway.seen("PATCH")] == [{"status": "DISABLED"}]


def test_a_fleet_that_cannot_move_fails_the_action(host, gateway, standing):
    assert "does not exist" in host.invoke(START, {"cluster_name": "missing"}, fails=True).error("not_found")
    assert host.invoke(START, {"cluster_name": "a b"}, fails=True).paths == ["cluster_name"]
    gateway.edit("GET", lambda found: found | {"computeFleetStatus": "STOPPED", "headNode": {"state": "stopped"}})
    assert host.invoke(START, {"cluster_name": standing}, fails=True).error("head_node_stopped")
    assert not gateway.seen("PATCH")


def test_a_query_goes_by_a_clusters_tags(host, standing):
    def found(**tags):
        return [each.display_name for each in host.query("muster_cluster", {"name": standing, "tags": tags}).results]

    assert found(**{"parallelcluster:version": None}) == [standing] and not found(**{"parallelcluster:version": "2"})


def test_a_protected_fleet_is_listed_only_on_request_and_then_gets_a_valid_configuration(host, gateway, standing):
    gateway.edit("GET .*computefleet", lambda found: found | {"status": "PROTECTED"})
    outcome = host.query("muster_compute_fleet_status", {"name": standing})
    assert not outcome.results and "PROTECTED" in outcome.warning("left_out_of_list")
    (found,) = host.query("muster_compute_fleet_status", {"name": standing, "status": "PROTECTED"}).results
    (fleet := host.manage("muster_compute_fleet_status")).import_(found.identity)
    assert fleet.plan(fleet.generated()).values["status_request"] == "START_REQUESTED"


@pytest.mark.parametrize(
    ("kind", "filters"), [("muster_compute_fleet_status", {}), ("muster_cluster", {"tags": {"a": "b"}})]
)
def test_a_cluster_of_a_newer_version_fails_no_query(host, gateway, standing, kind, filters):
    refusal = f"Bad Request: Cluster '{standing}' belongs to an incompatible ParallelCluster major version."
    gateway.on(f"GET /v3/clusters/{standing}", lambda _: web.reply(400, {"message": refusal}))
    assert standing in host.query(kind, filters).warning("left_out_of_list")
