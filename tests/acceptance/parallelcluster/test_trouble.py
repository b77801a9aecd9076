"""Each state that a cluster can be stuck in gets its way out, and no wait."""

import base64

from tests.acceptance.parallelcluster.support import CLUSTER, STOP, fleet, fleet_status
from tests.sandbox import web

CUT = web.reply(504, {"message": "Endpoint request timed out"})


def test_a_failed_rollback(tf, service, gateway, name, held):
    command = f"continue-update-rollback --region us-east-1 --stack-name {name}"

    def wedge(request):
        service.steer(name, "run" if "dryrun" in request.query else "wedge")
        return gateway.real(request)

    gateway.on("PUT", wedge, times=2)
    failed = tf.apply(held(STOP, nodes=5), fails=True)
    assert command in failed.errors and "until the rollback has been continued" in failed.warnings
    gateway.requests.clear()
    again = tf.apply(held(STOP), fails=True)
    assert command in again.warnings and command in again.errors
    assert not gateway.seen("PUT|PATCH")
    service.steer(name, "run")
    tf.apply()
    assert fleet_status(service, name) == "RUNNING"


def test_a_stopped_head_node(tf, service, gateway, name, held):
    ec2, head = service.moto.client("ec2"), tf.state(CLUSTER)["head_node_instance_id"]
    ec2.stop_instances(InstanceIds=[head])
    command = f"aws ec2 start-instances --region us-east-1 --instance-ids {head}"
    assert not tf.apply(held() + fleet(name, "START_REQUESTED"), replan=False).warnings
    assert command in tf.apply(held() + fleet(name, "STOP_REQUESTED"), fails=True).errors
    gateway.requests.clear()
    assert command in tf.plan(held(check="warn", nodes=20)).warnings
    assert command in tf.apply(held(STOP, nodes=5), fails=True).errors
    assert not gateway.seen("PUT|PATCH")

    ec2.start_instances(InstanceIds=[head])
    gateway.on("PATCH", lambda request: ec2.stop_instances(InstanceIds=[head]) and gateway.real(request), times=1)
    assert command in tf.apply(fails=True).errors
    ec2.start_instances(InstanceIds=[head])
    tf.apply()
    assert fleet_status(service, name) == "RUNNING"


def test_a_dry_run_that_the_gateway_cuts_off(tf, service, gateway, name, held):
    gateway.on("PUT(?!.*suppressValidators=ALL).*dryrun=true", lambda _: CUT)
    warnings = tf.plan(held(STOP, check="error", nodes=5)).warnings
    assert "validators did not check" in warnings and "will stop the compute fleet" in warnings
    assert len(gateway.seen("PUT")) == 2

    gateway.on("PUT.*dryrun=true", lambda _: CUT)
    assert "set the provider's pcluster_cli" in tf.plan(held(check="error", nodes=20), fails=True).errors
    assert "may stop the compute fleet" in tf.apply(held(STOP, check="warn", nodes=20), replan=False).warnings
    assert "Max count must be greater" in tf.apply(held(STOP, nodes="1\n          MinCount: 2"), fails=True).errors
    assert not gateway.seen("PATCH")
    tf.apply(held(STOP, nodes=5))
    assert [request.json["status"] for request in gateway.seen("PATCH")] == ["STOP_REQUESTED", "START_REQUESTED"]


def test_a_change_that_needs_both_kinds_of_node_stopped(tf, service, gateway, name, held):
    key = base64.b64encode(bytes(64)).decode()
    arn = service.moto.client("secretsmanager").create_secret(Name=name, SecretString=key)["ARN"]
    config = held(STOP, check="error", scheduling=f"\n  SlurmSettings: {{MungeKeySecretArn: '{arn}'}}")
    assert "will stop the compute fleet" in tf.plan(config).warnings
    gateway.edit("GET /v3/clusters/[^/]+$", lambda found: found | {"loginNodes": [{"healthyNodes": 1}]})
    assert "Set the pool's Count to 0" in tf.plan(fails=True).errors
    gateway.rules.clear()
    tf.apply()
    assert fleet_status(service, name) == "RUNNING"
