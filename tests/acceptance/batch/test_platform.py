"""All the types together: examples, faults, bad input, moto and the cost of a refresh."""

import pytest

from tests.acceptance.batch.configs import (
    DEFINITION,
    ENVIRONMENT,
    POLICY,
    QUEUE,
    definition,
    environment,
    job,
    make_environment,
    policy,
    queue,
)
from tests.harness.hcl import block, resource
from tests.sandbox.aws import Moto

NETWORK = {"TF_VAR_subnets": '["subnet-1"]', "TF_VAR_security_groups": '["sg-1"]'}
WRITES = [
    *(f"{verb}_{kind}" for verb in ("create", "update", "delete") for kind in ("compute_environment", "job_queue")),
    *(f"{verb}_scheduling_policy" for verb in ("create", "update", "delete")),
    "register_job_definition",
    "deregister_job_definition",
    "tag_resource",
]


@pytest.mark.parametrize(("cli", "mode"), [("tofu", "attached"), ("terraform", "binary")])
def test_the_examples(workspace, batch, cli, mode):
    platform, jobs = workspace(batch, cli=cli, mode=mode, env=NETWORK), workspace(batch, cli=cli, mode=mode)
    platform.use_example("batch-queue")
    platform.apply()
    jobs.use_example("batch-job")
    jobs.apply(replan=False)
    assert jobs.outputs() == {"status": "SUCCEEDED"}
    platform.apply(None, "-var=image=busybox:1.38", replan=False)
    assert platform.outputs()["definition"].endswith("analytics-report:2")
    jobs.assert_no_changes()
    platform.destroy()
    assert batch.holdings() == []


@pytest.mark.parametrize("fault", ["throttle", "error", "lost"])
def test_every_write_outlasts_a_fault(tf, batch, fault):
    def hcl(n):
        return (
            environment(max_vcpus=n)
            + policy(block("fair_share_policy", compute_reservation=n), tags=f"{{ n = {n} }}")
            + queue(on=f"{ENVIRONMENT}.arn", priority=n, scheduling_policy_arn=f"{POLICY}.arn")
            + definition(scheduling_priority=n)
        )

    for operation in WRITES:
        batch.fail(operation, fault)
    tf.apply(hcl(1), replan=False)
    tf.apply(hcl(2))
    assert batch.holdings() == [
        "compute-environment/pool",
        "job-definition/etl:2",
        "job-queue/main",
        "scheduling-policy/teams",
    ]
    tf.destroy()
    assert batch.holdings() == []


def test_a_refresh_shares_its_calls(tf, batch):
    make_environment(batch)
    many = {"count": 100, "name": '"n${count.index}"'}
    tf.apply(queue(**many) + definition(**many), replan=False)
    batch.get("job-definition/n7:1")["status"] = "INACTIVE"
    batch.get("job-queue/n70")["priority"] = 2
    since = len(batch.calls)
    assert tf.plan().actions == {f"{DEFINITION}[7]": "create", f"{QUEUE}[70]": "update"}
    assert len(batch.calls) - since <= 30


def test_bad_input_fails_at_validate(tf):
    twice = block("compute_environment_order", order=1, compute_environment='"b"')
    overlap = (block("share_distribution", share_identifier=name) for name in ('"a*"', '"ab"'))
    cases = [
        ("invalid_json", "container_properties", "not JSON", definition(container_properties='"{"')),
        ("not_a_mapping", "container_properties", "JSON object", definition(container="[]")),
        ("document_too_deep", "container_properties", "64", definition(container_properties=f'"{"[" * 100}"')),
        ("not_applicable", "container_properties", "multinode", definition(type='"multinode"')),
        ("reserved_tag", "tags", "aws:x", definition(tags='{ "aws:x" = "1" }')),
        ("invalid_format", "region", "us-east-1", definition(region='"example.com/x"')),
        ("not_applicable", None, "FARGATE", environment(type='"FARGATE"')),
        ("out_of_range", "compute_resources[0].min_vcpus", "max_vcpus", environment(min_vcpus=17)),
        ("conflicting_arguments", "name_prefix", "with name", environment('name_prefix = "a"')),
        ("missing_argument", "compute_resources", "MANAGED", resource(ENVIRONMENT, type='"MANAGED"')),
        ("duplicate_order", "compute_environment_order", "`order`", queue(twice)),
        ("missing_argument", None, "compute_environment_order, compute_environments", queue(on=None)),
        ("overlapping_shares", None, "a* and ab", policy(block("fair_share_policy", *overlap))),
        ("not_applicable", "dependency", "array_size", job(block("dependency", type='"SEQUENTIAL"'))),
    ]
    refused = tf.validate("".join(it[-1].replace('"it"', f'"case{i}"', 1) for i, it in enumerate(cases)), fails=True)
    assert [fact for code, at, fact, _ in cases if fact not in refused.error(code, at)] == []


def test_against_moto(workspace, sandbox):
    """A second opinion on the requests, for what moto does faithfully."""

    def hcl(n):
        pool = resource(ENVIRONMENT, name='"batch-moto"', type='"UNMANAGED"', service_role=f'"{role}"')
        shares = block("fair_share_policy", block("share_distribution", share_identifier='"a"', weight_factor=n))
        return (
            pool
            + policy(shares, name='"batch-moto"')
            + queue(name='"batch-moto"', on=f"{ENVIRONMENT}.arn", priority=n, tags=f"{{ n = {n} }}")
            + definition(name='"batch-moto"', container=f'{{ image = "etl:{n}", vcpus = 1, memory = 512 }}')
        )

    moto = sandbox.get(Moto)
    role = moto.client("iam").create_role(RoleName="batch-moto", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    tf = workspace(moto)
    tf.apply(hcl(1))
    assert tf.apply(hcl(2)).actions == dict.fromkeys((POLICY, QUEUE, DEFINITION), "update")
    tf.destroy()
    assert (
        moto.client("batch").describe_compute_environments(computeEnvironments=["batch-moto"])["computeEnvironments"]
        == []
    )
    moto.client("iam").delete_role(RoleName="batch-moto")
