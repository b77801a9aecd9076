import pytest

from tests.acceptance.batch.configs import (
    ENVIRONMENT,
    OWN_ROLE,
    QUEUE,
    environment,
    later,
    make_environment,
    make_queue,
    queue,
    writes,
)
from tests.harness.hcl import block, resource
from tests.sandbox.restjson import Refusal

POOL = "compute-environment/pool"
ATTACHED = Refusal("ClientException", "Cannot delete, found existing JobQueue relationship")


def last_change(batch):
    return batch.sent("update_compute_environment")[-1]["computeResources"]


def test_life_cycle(tf, batch):
    batch.stale_reads = 2
    policy = block("update_policy", terminate_jobs_on_update="true")
    tf.apply(environment(policy, ec2_key_pair='"ops"', tags='{ Name = "pool" }'))
    assert batch.get(POOL)["updatePolicy"] == {"terminateJobsOnUpdate": True, "jobExecutionTimeoutMinutes": 30}
    assert tf.state(ENVIRONMENT)["service_role"].endswith("/AWSServiceRoleForBatch")

    hcl = environment(policy, 'state = "DISABLED"', max_vcpus=32, inner=[block("ec2_configuration", image_type='"X"')])
    assert tf.apply(hcl).actions == {ENVIRONMENT: "update"}
    assert last_change(batch) == {
        "maxvCpus": 32,
        "ec2KeyPair": "",
        "tags": {},
        "ec2Configuration": [{"imageType": "X"}],
    }

    tf.forget(ENVIRONMENT)
    tf.import_(ENVIRONMENT, batch.arn(POOL))
    tf.assert_no_changes()
    batch.get(POOL)["computeResources"]["maxvCpus"] = 8
    assert tf.plan().actions == {ENVIRONMENT: "update"}
    batch.get(POOL)["status"] = "DELETED"
    assert tf.apply().actions == {ENVIRONMENT: "create"}
    tf.destroy()
    assert batch.holdings() == []


def test_an_environment_under_a_queue_is_left_enabled_and_the_queue_is_named(tf, batch):
    short = block("timeouts", delete='"10s"')
    tf.apply(environment(short, OWN_ROLE), replan=False)
    make_queue(batch, "theirs")
    since = len(batch.calls)
    result = tf.apply(environment(short, OWN_ROLE, instance_type='["c5"]'), fails=True)
    assert "theirs" in result.warning("in_use")
    assert "instance_type" in (cause := result.warning("replacement_required")) and "service-linked role" in cause
    assert "theirs" in result.error("in_use")
    assert writes(batch, since) == []


def test_a_replacement_under_a_queue_outlasts_a_lagging_detach(tf, batch):
    def hcl(strategy):
        first = block("lifecycle", create_before_destroy="true")
        pool = environment(first, 'name_prefix = "pool-"', name=None, allocation_strategy=strategy)
        return pool + queue(on=f"{ENVIRONMENT}.arn")

    tf.apply(hcl(None))
    batch.fail("delete_compute_environment", ATTACHED, ATTACHED)
    assert tf.apply(hcl('"BEST_FIT_PROGRESSIVE"')).actions == {ENVIRONMENT: "replace", QUEUE: "update"}
    assert len(batch.sent("delete_compute_environment")) == 3
    assert batch.holdings() == [f"compute-environment/{tf.state(ENVIRONMENT)['name']}", "job-queue/main"]


def test_a_refused_delete_enables_the_environment_again(tf, batch):
    tf.apply(environment(), replan=False)
    batch.fail("delete_compute_environment", Refusal("AccessDeniedException", "not authorized", 403))
    assert "not authorized" in tf.destroy(fails=True).errors
    assert batch.get(POOL)["state"] == "ENABLED"


@pytest.mark.parametrize(("role", "action"), [("", "update"), (OWN_ROLE, "replace")])
def test_an_unknown_launch_template_counts_as_changed(tf, batch, role, action):
    def hcl(version):
        template = block("launch_template", launch_template_name='"disk"', version="terraform_data.version.output")
        return later("version", version) + environment(role, inner=[template])

    tf.apply(environment(role), replan=False)
    for version in (1, 2):
        assert tf.apply(hcl(version)).actions[ENVIRONMENT] == action
    assert batch.get(POOL)["computeResources"]["launchTemplate"] == {"launchTemplateName": "disk", "version": "2"}
    assert tf.apply(environment(role)).actions[ENVIRONMENT] == action
    assert "launchTemplate" not in batch.get(POOL)["computeResources"]


def test_an_invalid_environment_stays_in_state_and_can_be_destroyed(tf, batch):
    refused = tf.apply(environment(subnets='["missing"]'), fails=True)
    assert "INVALID: CLIENT_ERROR - The subnet" in refused.error("unexpected_status")
    assert tf.tainted(ENVIRONMENT)
    assert "INVALID: CLIENT_ERROR" in tf.destroy().warning("invalid_status")
    assert batch.holdings() == []


def test_scaling_is_no_drift_and_is_never_undone(tf, batch):
    tf.apply(environment(desired_vcpus=0), replan=False)
    batch.get(POOL)["computeResources"]["desiredvCpus"] = 8
    assert not tf.assert_no_changes().drift
    tf.apply(environment(desired_vcpus=4, max_vcpus=32))
    assert last_change(batch) == {"maxvCpus": 32}
    tf.apply(environment(desired_vcpus=12, max_vcpus=32), replan=False)
    assert last_change(batch) == {"desiredvCpus": 12}


def test_what_batch_can_change_is_changed_in_place(tf, batch):
    spot = {"type": '"SPOT"', "allocation_strategy": '"SPOT_PRICE_CAPACITY_OPTIMIZED"', "bid_percentage": 60}
    tf.apply(environment(), replan=False)
    result = tf.apply(environment(placement_group='"close"', **spot))
    assert result.actions == {ENVIRONMENT: "update"}
    assert result.warning("instances_will_be_replaced")
    spot["bid_percentage"] = None
    assert tf.apply(environment(update_to_latest_image_version="true", **spot)).actions == {ENVIRONMENT: "update"}
    assert last_change(batch) == {"placementGroup": "", "bidPercentage": 100, "updateToLatestImageVersion": True}
    assert tf.plan(environment(OWN_ROLE, **spot)).actions == {ENVIRONMENT: "replace"}


def test_spelling_out_the_image_that_batch_chose_changes_nothing(tf, batch):
    tf.apply(environment(OWN_ROLE), replan=False)
    since, image = len(batch.calls), block("ec2_configuration", image_type='"ECS_AL2023"')
    assert tf.apply(environment(OWN_ROLE, inner=[image])).actions == {ENVIRONMENT: "update"}
    assert tf.apply(environment(OWN_ROLE)).actions == {ENVIRONMENT: "update"}
    assert writes(batch, since) == []


def test_fargate_and_unmanaged_environments(tf, batch):
    def hcl(subnet, vcpus, key):
        compute = block("compute_resources", type='"fargate"', max_vcpus=4, subnets=subnet, security_group_ids='["s"]')
        own = resource(f"{ENVIRONMENT}s", type='"UNMANAGED"', unmanaged_vcpus=vcpus, **{key: '"own"'})
        return own + resource(ENVIRONMENT, compute, OWN_ROLE, type='"MANAGED"')

    tf.apply(hcl('["a"]', 8, "compute_environment_name"))
    tf.assert_no_changes(hcl('["a"]', 8, "name"))
    assert set(tf.apply(hcl('["a", "b"]', 16, "name")).actions.values()) == {"update"}
    assert batch.get("compute-environment/own")["unmanagedvCpus"] == 16
    assert batch.get(f"compute-environment/{tf.state(ENVIRONMENT)['id']}")["computeResources"]["subnets"] == ["a", "b"]


def test_an_environment_of_someone_else_is_not_adopted(tf, batch):
    make_environment(batch)
    assert "pool" in tf.apply(environment(), fails=True).error("already_exists")
    assert tf.addresses() == []


def test_an_interrupted_create_is_kept(tf, batch):
    batch.delay = 600
    tf.interrupt(lambda: batch.sent("create_compute_environment"), environment())
    assert tf.tainted(ENVIRONMENT)
