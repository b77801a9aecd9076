import functools

from tests.acceptance.batch import configs as c
from tests.faults import SAME_NAME, Scenario
from tests.harness.hcl import block
from tests.harness.sites.aws import BatchSite

TAGS, OTHER_TAGS = '{ team = "a" }', '{ owner = "b" }'
UPDATE_POLICY = block("update_policy", job_execution_timeout_minutes=10)
ENDLESS = '["sleep", "infinity"]'


def environment(tags, **resources):
    return c.environment('name_prefix = "pool-"', f"tags = {tags}", UPDATE_POLICY, name=None, **resources)


lagging = functools.partial(Scenario, outdated=True)
SCENARIOS = [
    lagging("environment", environment(TAGS), environment(OTHER_TAGS, max_vcpus=32, instance_type='["c5"]')),
    Scenario("named-environment", c.environment(), c.environment(max_vcpus=32), named=True, only=[SAME_NAME]),
    lagging("queue", c.queue(tags=TAGS), c.queue(priority=2, tags=OTHER_TAGS), prepare=BatchSite.with_environments),
    lagging(
        "definition",
        c.definition(tags=TAGS),
        {"revise": c.definition(container='{ image = "etl:2" }', tags=TAGS), "retag": c.definition(tags=OTHER_TAGS)},
    ),
    lagging(
        "policy", c.policy(tags=TAGS), c.policy(block("fair_share_policy", compute_reservation=5), tags=OTHER_TAGS)
    ),
    Scenario("job", c.job(), steps=["create"], prepare=BatchSite.with_queue_and_definition),
    lagging(
        "live-job",
        c.job(command=ENDLESS, wait="false", tags=TAGS),
        c.job(command=ENDLESS, wait="false", tags=OTHER_TAGS),
        prepare=BatchSite.with_queue_and_definition,
    ),
]


def test_batch(matrix):
    matrix(BatchSite, SCENARIOS)
