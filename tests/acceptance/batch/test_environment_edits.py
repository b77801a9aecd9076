"""What an edit of a compute environment sends, keeps and warns of."""

import pytest

from tests.acceptance.batch.configs import ENVIRONMENT, NETWORK, environment, later, pool, writes
from tests.harness.hcl import document
from tests.sandbox.batch import LINKED_ROLE
from tfplugin.testing import UNKNOWN

POOL, OWN = "compute-environment/pool", {"service_role": "arn:aws:iam::123456789012:role/batch"}
NO_INSTANCES = {"allocation_strategy": None, "instance_type": None, "instance_role": None}
ORDERED = "BEST_FIT_PROGRESSIVE_ORDERED"
KILLING = {"update_policy": [{"terminate_jobs_on_update": True}]}
EKS = {"eks_cluster_arn": "arn:aws:eks:us-east-1:123456789012:cluster/ml", "kubernetes_namespace": "batch"}
TEMPLATE = {"launch_template_name": "disk", "version": "1"}
OVERRIDE = {"launch_template_id": "lt-1", "target_instance_types": ["m5.large"]}


def by_ecs(tags=None, provider=(), **template):
    network = [{"subnets": ["subnet-1"], "security_groups": ["sg-1"]}]
    launch = [{"ec2_instance_profile_arn": "arn:profile", "network_configuration": network, **template}]
    managed = [{"infrastructure_role_arn": "arn:role", "instance_launch_template": launch, **dict(provider)}]
    unset = NO_INSTANCES | dict.fromkeys(NETWORK)
    return pool(type="ECS_MANAGED_INSTANCES", managed_instances_provider=managed, capacity_tags=tags, **unset)


@pytest.fixture
def it(manage, batch):
    return manage(batch, ENVIRONMENT)


def settle(it, config, action="update"):
    outcome = it.apply(config)
    assert (outcome.action, it.plan(config).action) == (action, None)
    return outcome.warnings


def resources(batch):
    return batch.get(POOL)["computeResources"]


def test_a_role_that_is_known_late_replaces_nothing(tf, batch):
    def hcl(role, run):
        source = later("role", f'"{role}"').replace("input", f"triggers_replace = {run}\ninput")
        return source + environment("service_role = terraform_data.role.output")

    tf.apply(hcl(LINKED_ROLE, 1), replan=False)
    since = len(batch.calls)
    assert "service_role" in tf.apply(hcl(LINKED_ROLE, 2)).warning("may_need_replacement")
    tf.apply(hcl(OWN["service_role"], 2), fails=True)
    assert writes(batch, since) == []
    assert tf.apply().actions == {ENVIRONMENT: "replace"}


@pytest.mark.parametrize(
    "name", ["type", "allocation_strategy", "spot_iam_fleet_role", "subnets", "launch_template", None]
)
@pytest.mark.parametrize(("role", "action"), [({}, "update"), (OWN, "replace")])
def test_an_unknown_value_replaces_only_what_could_not_be_updated(it, batch, name, role, action):
    it.apply(pool(role))
    unknown = pool(role, **{name: UNKNOWN}) if name else pool(role) | {"compute_resources": UNKNOWN}
    outcome = it.apply(pool(role), planned_as=unknown)
    assert (outcome.action, bool(batch.sent("delete_compute_environment"))) == (action, action == "replace")
    assert "instances_will_be_replaced" not in outcome.warning_codes
    assert ("replacement_required" in outcome.warning_codes) == (action == "replace")


def test_an_ordered_strategy_gets_the_written_order(it, batch):
    def ordered(*types):
        return pool(allocation_strategy=ORDERED, instance_type=None, ordered_instance_types=types and list(types))

    as_set = pool(allocation_strategy=ORDERED, instance_type=["r7i", "c5"])
    assert "Rename it to ordered_instance_types" in settle(it, as_set, "create")
    since = len(batch.calls)
    assert not settle(it, ordered("c5", "r7i")) and writes(batch, since) == []
    assert "will replace the instances" in settle(it, ordered("r7i", "m7i", "c5"))
    assert resources(batch)["instanceTypes"] == ["r7i", "m7i", "c5"]
    it.import_("pool")
    assert it.plan(ordered("r7i", "m7i", "c5")).action is None
    resources(batch)["instanceTypes"].reverse()
    settle(it, ordered("r7i", "m7i", "c5"))
    settle(it, pool(instance_type=["c5", "m7i", "r7i"]))
    assert batch.sent("update_compute_environment")[-1]["computeResources"].keys() == {"allocationStrategy"}


def test_a_removed_update_policy_is_reset_before_the_instances_change(it, batch):
    settle(it, pool(KILLING), "create")
    assert "at once" in it.plan(pool(KILLING, instance_type=["c5"])).warning("instances_will_be_replaced")
    since = len(batch.calls)
    assert "provided that no job runs on it" in settle(it, pool(instance_type=["c5"]))
    first, second = batch.sent("update_compute_environment", since)
    assert first["updatePolicy"] == {"terminateJobsOnUpdate": False, "jobExecutionTimeoutMinutes": 30}
    assert second["computeResources"] == {"instanceTypes": ["c5"]}


def test_a_policy_that_was_set_elsewhere_is_named_and_can_be_undone(it, batch):
    it.apply(pool())
    batch.get(POOL)["updatePolicy"] = {"terminateJobsOnUpdate": True, "jobExecutionTimeoutMinutes": 30}
    warning = it.plan(pool(instance_type=["c5"])).warning("instances_will_be_replaced")
    assert "at once" in warning and "not in the configuration" in warning
    settle(it, pool({"update_policy": [{}]}))
    assert not batch.get(POOL)["updatePolicy"]["terminateJobsOnUpdate"]


def test_an_update_policy_on_fargate_settles(it, batch):
    assert "update_policy has no effect" in settle(it, pool(KILLING, type="FARGATE", **NO_INSTANCES), "create")
    settle(it, pool(type="FARGATE", **NO_INSTANCES))
    assert not batch.sent("update_compute_environment")


def full(role=(), version="1"):
    outer = {"eks_configuration": [EKS | {"access_entry": [{"desired_state": "ENABLED"}]}], **dict(role)}
    template = TEMPLATE | {"version": version, "userdata_type": "EKS_NODEADM", "overrides": [OVERRIDE]}
    outer["ecs_settings"] = [{"container_insights": "ENHANCED"}]
    return pool(outer, launch_template=[template], scaling_policy=[{"min_scale_down_delay_minutes": 60}])


def bare(role=(), version="1"):
    return pool({"eks_configuration": [EKS], **dict(role)}, launch_template=[TEMPLATE | {"version": version}])


def as_an_earlier_release_stored_it(it):
    (compute,), (eks,) = it["compute_resources"], it["eks_configuration"]
    del it.state["ecs_settings"], eks["access_entry"], compute["scaling_policy"]
    del compute["launch_template"][0]["overrides"], compute["launch_template"][0]["userdata_type"]
    it.open(it.state)


def test_a_block_is_set_drifts_and_is_reset(it, batch):
    it.apply(bare())
    settle(it, full())
    it.import_("pool")
    assert it.plan(full()).action is None
    del resources(batch)["scalingPolicy"]
    assert not settle(it, full())
    settle(it, bare())
    held = batch.get(POOL)
    assert held["ecsSettings"] == {"containerInsights": "DISABLED"}
    assert held["eksConfiguration"]["accessEntry"]["desiredState"] == "INHERIT_FROM_CLUSTER"
    assert "scalingPolicy" not in resources(batch) and "overrides" not in resources(batch)["launchTemplate"]


def test_what_an_earlier_release_did_not_store_is_kept_or_named(it, batch):
    it.apply(full())
    as_an_earlier_release_stored_it(it)
    assert it.plan(bare()).action is None
    settle(it, bare(version="2"))
    template = resources(batch)["launchTemplate"]
    assert (template["version"], template["userdataType"], len(template["overrides"])) == ("2", "EKS_NODEADM", 1)
    overrides = "compute_resources.launch_template.overrides"
    assert f": {overrides}." in it.plan(pool({"eks_configuration": [EKS]})).warning("settings_dropped")
    resources(batch)["ec2Configuration"] = [{"imageType": "EKS_AL2"}]
    warnings = it.plan(bare() | {"name": "other"}).warnings
    lost = (overrides, "scaling_policy", "access_entry", "ecs_settings", "userdata_type", "ec2_configuration")
    assert [name for name in lost if name not in warnings] == []


def test_spelling_out_what_batch_has_replaces_nothing(it, batch):
    it.apply(full(OWN))
    as_an_earlier_release_stored_it(it)
    since = len(batch.calls)
    assert not settle(it, full(OWN)) and writes(batch, since) == []


def test_instances_that_ecs_manages(it, batch):
    settle(it, by_ecs(), "create")
    more = {
        "instance_requirements": [{"allowed_instance_types": ["g5"]}],
        "storage_configuration": [{"storage_size_gib": 200}],
        "capacity_reservations": [{"reservation_preference": "RESERVATIONS_FIRST"}],
        "local_storage_configuration": [{"use_local_storage": True}],
        "monitoring": "DETAILED",
    }
    config = by_ecs({"team": "ml"}, {"infrastructure_optimization": [{"scale_in_after": -1}]}, **more)
    settle(it, config)
    it.import_("pool")
    assert it.plan(config).action is None

    assert "keeps its storage_configuration and capacity_reservations and infra" in settle(it, by_ecs({"team": "ml"}))
    template = resources(batch)["managedInstancesProvider"]["instanceLaunchTemplate"]
    assert template["instanceRequirements"] == {"allowedInstanceTypes": []}
    assert template["localStorageConfiguration"] == {"useLocalStorage": False}
    for fixed in (by_ecs(), by_ecs({"team": "ml"}, capacity_option_type="SPOT"), pool()):
        planned = it.plan(fixed)
        assert planned.action == "replace" and planned.warning("replacement_required", at="compute_resources")


def test_the_cli_accepts_each_plan(workspace, batch, cli):
    """Each apply ends with a plan that must be empty."""
    tf = workspace(batch, cli=cli)
    ordered = pool(KILLING, allocation_strategy=ORDERED, instance_type=None, ordered_instance_types=["r7i", "c5"])
    sized = by_ecs({"team": "ml"}, storage_configuration=[{"storage_size_gib": 200}], capacity_reservations=[{}])
    for config, action in (
        (bare(), "create"),
        (full(), "update"),
        (bare(), "update"),
        (ordered, "replace"),
        (pool(), "update"),
        (by_ecs(), "replace"),
        (sized, "update"),
    ):
        tf.write(document(ENVIRONMENT, config), "main.tf.json")
        assert tf.apply().actions == {ENVIRONMENT: action}


def with_overrides(*targets):
    return pool(launch_template=[TEMPLATE | {"overrides": [OVERRIDE | {"target_instance_types": list(targets)}]}])


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (pool(allocation_strategy="SPOT_CAPACITY_OPTIMIZED"), "allocation_strategy"),
        (pool(type="SPOT", allocation_strategy=ORDERED), "allocation_strategy"),
        (pool({"eks_configuration": [EKS]}, allocation_strategy=None), "allocation_strategy"),
        (pool({"eks_configuration": [EKS | {"kubernetes_namespace": "default"}]}), "kubernetes_namespace"),
        (pool(type="SPOT", allocation_strategy=None), "spot_iam_fleet_role"),
        (pool(instance_type=[]), "instance_type"),
        (pool(instance_type=None, ordered_instance_types=["m5"]), "ordered_instance_types"),
        (pool(allocation_strategy=ORDERED, ordered_instance_types=["m5"]), "ordered_instance_types"),
        (pool(instance_role=None), "instance_role"),
        (pool(subnets=None), "subnets"),
        (pool(security_group_ids=None), "security_group_ids"),
        (pool(capacity_tags={"a": "b"}), "capacity_tags"),
        (pool(scaling_policy=[{"min_scale_down_delay_minutes": 5}]), "min_scale_down_delay_minutes"),
        (pool(type="FARGATE", scaling_policy=[{}], **NO_INSTANCES), "scaling_policy"),
        (with_overrides("c5.large"), "launch_template"),
        (with_overrides("m5", "m5.large"), "overrides"),
    ],
)
def test_what_batch_refuses_fails_at_validate(it, batch, config, name):
    (path,) = it.plan(config, fails=True).paths
    assert path.endswith(name) and not batch.calls


def test_the_older_name_of_the_prefix(it):
    it.apply({"compute_environment_name_prefix": "a-", "type": "UNMANAGED"})
    assert it["name"].startswith("a-") and it.plan({"name_prefix": "a-", "type": "UNMANAGED"}).action is None
