"""Each state that a cluster can be stuck in gets its way out, and no wait."""

import base64

from tests.acceptance.parallelcluster.support import CLUSTER, STOP, fleet, fleet_status
from tests.sandbox import web

CUT = web.reply(504, {"message": "Endpoint request timed out"})


def test_a_failed_rollback(tf, service, gateway, name, applied_config):
    command = f"continue-update-rollback --region us-east-1 --stack-name {name}"

    def wedge(request):
        service.steer(name, "run" if "dryrun" in request.query else "wedge")
        return gateway.real(request)

    gateway.on("PUT", wedge, times=2)
    failed = tf.apply(applied_config(STOP, nodes=5), fails=True)
    assert command in failed.error("stack_failed") and "rollback" in failed.warning("fleet_left_stopped")
    gateway.requests.clear()
    again = tf.apply(applied_config(STOP), fails=True)
    assert command in again.warning("stack_rollback_failed") and command in again.error("stack_rollback_failed")
    assert not gateway.seen("PUT|PATCH")
    service.steer(name, "run")
    tf.apply()
    assert fleet_status(service, name) == "RUNNING"


def test_a_stopped_head_node(tf, service, gateway, name, applied_config):
    ec2, head = service.moto.client("ec2"), tf.state(CLUSTER)["head_node_instance_id"]
    ec2.stop_instances(InstanceIds=[head])
    command = f"aws ec2 start-instances --region us-east-1 --instance-ids {head}"
    assert not tf.apply(applied_config() + fleet(name, "START_REQUESTED"), replan=False).warnings
    assert command in tf.apply(applied_config() + fleet(name, "STOP_REQUESTED"), fails=True).error("head_node_stopped")
    gateway.requests.clear()
    assert command in tf.plan(applied_config(check="warn", nodes=20)).warning("head_node_stopped")
    assert command in tf.apply(applied_config(STOP, nodes=5), fails=True).error("head_node_stopped")
    assert not gateway.seen("PUT|PATCH")

    ec2.start_instances(InstanceIds=[head])
    gateway.on("PATCH", lambda request: ec2.stop_instances(InstanceIds=[head]) and gateway.real(request), times=1)
    assert command in tf.apply(fails=True).error("head_node_stopped")
    ec2.start_instances(InstanceIds=[head])
    tf.apply()
    assert fleet_status(service, name) == "RUNNING"


def test_a_dry_run_that_the_gateway_cuts_off(tf, service, gateway, name, applied_config):
    gateway.on("PUT(?!.*suppressValidators=ALL).*dryrun=true", lambda _: CUT)
    planned = tf.plan(applied_config(STOP, check="error", nodes=5))
    assert planned.warning("validators_skipped") and planned.warning("fleet_will_stop")
    assert len(gateway.seen("PUT")) == 2

    gateway.on("PUT.*dryrun=true", lambda _: CUT)
    assert "pcluster_cli" in tf.plan(applied_config(check="error", nodes=20), fails=True).error("dry_run_timeout")
    assert tf.apply(applied_config(STOP, check="warn", nodes=20), replan=False).warning("fleet_may_stop")
    assert "Max count must be greater" in tf.apply(
        applied_config(STOP, nodes="1\n          MinCount: 2"), fails=True
    ).error("invalid_configuration")
    assert not gateway.seen("PATCH")
    tf.apply(applied_config(STOP, nodes=5))
    assert [request.json["status"] for request in gateway.seen("PATCH")] == ["STOP_REQUESTED", "START_REQUESTED"]


def test_a_change_that_needs_both_kinds_of_node_stopped(tf, service, gateway, name, applied_config):
    key = base64.b64encode(bytes(64)).decode()
    arn = service.moto.client("secretsmanager").create_secret(Name=name, SecretString=key)["ARN"]
    config = applied_config(STOP, check="error", scheduling=f"\n  SlurmSettings: {{MungeKeySecretArn: '{arn}'}}")
    assert tf.plan(config).warning("fleet_will_stop")
    gateway.edit("GET /v3/clusters/[^/]+$", lambda found: found | {"loginNodes": [{"healthyNodes": 1}]})
    assert "Count to 0" in tf.plan(fails=True).error("login_nodes_must_be_stopped")
    gateway.rules.clear()
    tf.apply()
    assert fleet_status(service, name) == "RUNNING"
