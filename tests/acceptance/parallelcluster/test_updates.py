"""Dry runs at plan, and updates that need the fleet stopped."""

from tests.acceptance.parallelcluster.support import CLUSTER, STOP, cluster, cluster_yaml, fleet_status, status
from tests.sandbox import web


def test_a_plan_shows_what_the_update_needs(tf, gateway, applied_config):
    grow = tf.plan(applied_config(check="warn", nodes=20))
    assert "\n- Scheduling.SlurmQueues[q1].ComputeResources[cr1].MaxCount: 10 -> 20" in grow.warning("change_set")
    assert "KeyPairValidator" in grow.warning("validation_warnings")
    assert "set stop_fleet_for_update = true" in tf.plan(applied_config(check="warn", nodes=5)).warning(
        "fleet_must_be_stopped"
    )
    assert tf.plan(applied_config(STOP, check="error", nodes=5)).warning("fleet_will_stop")
    assert tf.plan(applied_config(check="error", head="t3.large"), fails=True).error("needs_new_cluster")
    assert tf.plan(applied_config("force_update = true", "error", head="t3.large")).warning("update_forced")
    assert all(request.query["dryrun"] == ["true"] for request in gateway.seen("PUT"))

    gateway.requests.clear()
    assert not tf.plan(applied_config(nodes=5)).warnings
    assert tf.plan(applied_config(STOP, nodes=5)).warning("fleet_may_stop")
    assert not tf.plan(applied_config(check="warn")).warnings
    assert not gateway.seen("PUT")
    gateway.on("PUT", lambda _: web.reply(403, {"message": "no"}), times=1)
    assert tf.plan(applied_config(check="warn", nodes=20)).warning("api_access_denied")

    assert "set stop_fleet_for_update = true" in tf.apply(applied_config(nodes=5), fails=True).error(
        "fleet_must_be_stopped"
    )
    protect = f"{STOP}\ndeletion_protection = true"
    assert tf.apply(applied_config(protect, nodes=5, head="t3.large"), fails=True).error("needs_new_cluster")
    assert tf.state(CLUSTER)["deletion_protection"]
    assert not gateway.seen("PATCH")
    assert "MaxCount: 10" in tf.state(CLUSTER)["cluster_configuration"]


def test_a_plan_checks_a_new_cluster(tf, service, name):
    invalid = cluster_yaml(service.subnet, nodes="1\n          MinCount: 2")
    finding = "ERROR ComputeResourceSizeValidator: Max count must be greater"
    assert finding in tf.plan(cluster(name, invalid, check="warn")).warning("invalid_configuration")
    assert finding in tf.plan(cluster(name, invalid, check="error"), fails=True).error("invalid_configuration")
    tf.plan(cluster(name, invalid, 'suppress_validators = ["type:ComputeResourceSizeValidator"]', check="error"))


def test_the_fleet_stops_only_when_needed_and_returns_to_its_status(tf, service, gateway, name, applied_config):
    tf.apply(applied_config(STOP, nodes=20), replan=False)
    assert not gateway.seen("PATCH")
    tf.apply(applied_config(STOP, nodes=8))
    assert [request.json["status"] for request in gateway.seen("PATCH")] == ["STOP_REQUESTED", "START_REQUESTED"]
    assert fleet_status(service, name) == "RUNNING"

    service.steer(name, "fail")
    assert "is UPDATE_FAILED" in tf.apply(applied_config(STOP, nodes=4), fails=True).error("stack_failed")
    assert fleet_status(service, name) == "RUNNING"
    assert "MaxCount: 8" in tf.state(CLUSTER)["cluster_configuration"]

    service.call("PATCH", f"/clusters/{name}/computefleet", {"status": "STOP_REQUESTED"})
    assert tf.apply().actions == {CLUSTER: "update"}
    assert fleet_status(service, name) == "STOPPED"


def test_the_next_apply_starts_a_fleet_that_ctrl_c_left_stopped(tf, service, gateway, name, applied_config):
    def hold(request):
        if "dryrun" not in request.query:
            service.steer(name, "hold")
        return gateway.real(request)

    gateway.on("PUT", hold)
    result = tf.interrupt(lambda: status(service, name) == "UPDATE_IN_PROGRESS", applied_config(STOP, nodes=5))
    assert result.warning("fleet_left_stopped")
    service.steer(name, "run")
    gateway.requests.clear()
    assert tf.apply().warning("fleet_will_restart")
    assert fleet_status(service, name) == "RUNNING"
    assert not gateway.seen("PUT")


def test_turning_force_update_on_runs_one_update(tf, gateway, applied_config):
    tf.apply(applied_config("force_update = true"))
    tf.apply(applied_config())
    assert [request.query["forceUpdate"] for request in gateway.seen("PUT")] == [["true"]]
    assert tf.state(CLUSTER)["cluster_status"] == "UPDATE_COMPLETE"


def test_the_next_apply_starts_a_fleet_that_a_killed_apply_left_stopped(tf, service, gateway, name, applied_config):
    def hold_and_kill(request):
        if "dryrun" in request.query:
            return gateway.real(request)
        service.steer(name, "hold")
        response = gateway.real(request)
        tf.kill()
        return response

    gateway.on("PUT", hold_and_kill, times=2)
    answers = []
    gateway.on("PATCH", lambda request: answers.append(gateway.real(request)) or answers[-1])
    tf.apply(applied_config(STOP, nodes=5), fails=True)
    tf.sandbox.wait(lambda: [each.status for each in answers] == [200, 400])  # a busy stack's fleet cannot be started
    service.steer(name, "run")
    assert tf.apply().warning("fleet_will_restart")
    assert fleet_status(service, name) == "RUNNING"
    assert "muster" not in tf.state(CLUSTER)["cluster_configuration"]

    service.call("PATCH", f"/clusters/{name}/computefleet", {"status": "STOP_REQUESTED"})
    tf.forget(CLUSTER)
    tf.import_(CLUSTER, name)
    assert not tf.state(CLUSTER)["fleet_restart_pending"]
