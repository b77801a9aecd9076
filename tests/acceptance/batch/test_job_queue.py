from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.acceptance.batch.configs import POLICY, QUEUE, later, make_environment, policy, queue, writes
from tests.harness.hcl import block

MAIN, TEAMS = "job-queue/main", "scheduling-policy/teams"
LIMIT = block("job_state_time_limit_action", action='"CANCEL"', max_time_seconds=600, reason='"X"', state='"RUNNABLE"')


@pytest.fixture(autouse=True)
def environments(batch):
    make_environment(batch)
    make_environment(batch, "spare")


def slots(**orders):
    return [block("compute_environment_order", order=n, compute_environment=f'"{name}"') for name, n in orders.items()]


def order(batch):
    held = sorted(batch.get(MAIN)["computeEnvironmentOrder"], key=lambda slot: slot["order"])
    return [slot["computeEnvironment"].rpartition("/")[2] for slot in held]


def shares(**weights):
    each = (block("share_distribution", share_identifier=f'"{name}"', weight_factor=w) for name, w in weights.items())
    return block("fair_share_policy", *each)


def test_life_cycle(tf, batch):
    batch.stale_reads = 2
    tf.apply(later("rank", 1) + queue(LIMIT, *slots(spare=5, pool=2), on=None, priority="terraform_data.rank.output"))
    tf.apply(later("rank", 1) + queue(LIMIT, *slots(pool=2, spare=5), on=None))
    assert not batch.sent("update_job_queue")
    assert tf.apply(queue(*slots(spare=1, pool=2), on=None, priority=0)).actions[QUEUE] == "update"
    assert (order(batch), batch.get(MAIN)["jobStateTimeLimitActions"]) == (["spare", "pool"], [])

    tf.forget(QUEUE)
    tf.import_(QUEUE, batch.arn(MAIN))
    tf.assert_no_changes()
    batch.get(MAIN)["state"] = "DISABLED"
    assert tf.plan().actions == {QUEUE: "update"}
    batch.get(MAIN)["status"] = "DELETED"
    assert tf.apply().actions == {QUEUE: "create"}
    assert not tf.destroy().warnings
    assert MAIN not in batch.holdings()


def test_the_older_list_of_environments(tf, batch):
    tf.apply(queue(on=None, compute_environments='["spare", "pool"]'))
    assert order(batch) == ["spare", "pool"]
    tf.apply(queue(on=None, compute_environments='["pool", "spare"]'))
    assert order(batch) == ["pool", "spare"]
    since = len(batch.calls)
    tf.apply(queue(*slots(pool=0, spare=1), on=None))
    assert writes(batch, since) == []


def test_a_policy_is_swapped_in_place_but_added_or_removed_by_replacing(tf, batch):
    def hcl(name):
        first = block("lifecycle", create_before_destroy="true")
        return policy(first, name=name) + queue(scheduling_policy_arn=f"{POLICY}.arn")

    tf.apply(queue(), replan=False)
    assert tf.apply(hcl('"first"')).actions[QUEUE] == "replace"
    assert tf.apply(hcl('"teams"')).actions == {POLICY: "replace", QUEUE: "update"}
    assert batch.get(MAIN)["schedulingPolicyArn"] == batch.arn(TEAMS)
    assert tf.plan(policy() + queue()).actions == {QUEUE: "replace"}


def test_a_refused_create_leaves_nothing(tf):
    assert "nowhere does not exist" in tf.apply(queue(on='"nowhere"'), fails=True).errors
    assert tf.addresses() == []


def test_there_are_no_fixed_sleeps(tf, batch):
    """Deadlines far below the half minute that hashicorp/aws sleeps for each step."""
    deadlines = block("timeouts", create='"20s"', update='"20s"', delete='"20s"')
    tf.apply(queue(deadlines), replan=False)
    tf.apply(queue(deadlines, priority=2), replan=False)
    tf.destroy()
    assert MAIN not in batch.holdings()


def test_life_cycle_of_a_policy(tf, batch):
    tf.apply(later("weight", 0.1) + policy(shares(a=None, b="terraform_data.weight.output")))
    sent = batch.sent("create_scheduling_policy")[0]["fairsharePolicy"]["shareDistribution"]
    assert {share["shareIdentifier"]: share["weightFactor"] for share in sent} == {"a": 1, "b": 0.1}
    assert tf.apply(policy(shares(c=0.3))).actions[POLICY] == "update"

    tf.forget(POLICY)
    tf.import_(POLICY, batch.arn(TEAMS))
    tf.assert_no_changes()
    tf.apply(policy())
    assert batch.get(TEAMS)["fairsharePolicy"]["shareDistribution"] == []
    batch.get(TEAMS)["fairsharePolicy"]["computeReservation"] = 5
    assert tf.plan().actions == {POLICY: "update"}
    batch.client().delete_scheduling_policy(arn=batch.arn(TEAMS))
    assert tf.plan().actions == {POLICY: "create"}
    batch.client().create_scheduling_policy(name="teams")
    tf.forget(POLICY)
    assert "teams" in tf.apply(fails=True).error("already_exists", at="name")


def test_a_policy_needs_no_permission_to_list(tf, batch):
    batch.fail("create_scheduling_policy", "lost")
    tf.apply(policy())
    tf.destroy()
    assert not batch.sent("list_scheduling_policies") and TEAMS not in batch.holdings()


def test_an_imported_weight_is_the_one_that_was_written(tf, batch):
    shared = {"shareDistribution": [{"shareIdentifier": "a", "weightFactor": 0.3}]}
    arn = batch.client().create_scheduling_policy(name="teams", fairsharePolicy=shared)["arn"]
    tf.write(policy(shares(a=0.3)))
    tf.import_(POLICY, arn)
    assert tf.state(POLICY)["fair_share_policy"][0]["share_distribution"][0]["weight_factor"] == 0.3


def test_an_apply_after_an_interrupted_destroy_makes_the_queue_anew(tf, batch):
    tf.apply(queue(), replan=False)
    batch.get(MAIN).update(state="DISABLED", status="DELETING")
    looks = len(batch.sent("describe_job_queues"))
    with ThreadPoolExecutor() as pool:
        applied = pool.submit(tf.apply)
        tf.sandbox.wait(lambda: applied.done() or len(batch.sent("describe_job_queues")) > looks + 1)
        batch.get(MAIN)["status"] = "DELETED"
    assert applied.result().actions == {QUEUE: "create"}
