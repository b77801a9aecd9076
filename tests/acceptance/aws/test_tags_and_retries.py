"""`ignore_tags` and `max_retries`."""

import pytest

from resources.catalog import MUSTER
from tests.acceptance.batch import configs
from tests.sandbox.batch import rules
from tests.sandbox.emr import Emr
from tfplugin.base.values import UNKNOWN
from tfplugin.testing import Host

POLICY, KEY = "muster_batch_scheduling_policy", "scheduling-policy/teams"
IGNORE = {"keys": ["owner"], "key_prefixes": ["scan:", ""]}


@pytest.fixture
def batch(batch, monkeypatch):
    for name, value in batch.env.items():
        monkeypatch.setenv(name, value)
    return batch


def teams(**tags):
    return {"name": "teams", "tags": tags}


def test_ignored_tags_are_no_drift_and_stay(workspace, batch):
    tf = workspace(batch, env={"TF_AWS_IGNORE_TAGS_KEYS": "a, b,", "TF_AWS_IGNORE_TAGS_KEY_PREFIXES": "bot/"})
    tf.write('provider "muster" {\nignore_tags {\nkeys = ["owner"]\nkey_prefixes = ["scan:"]\n}\n}', "provider.tf")
    tf.apply(configs.policy(tags='{ team = "x" }'), replan=False)
    others = dict.fromkeys(["owner", "scan:date", "b", "bot/x"], "theirs")
    batch.get(KEY)["tags"] |= others
    tf.assert_no_changes()
    batch.get(KEY)["tags"]["Owner"] = "stray"
    tf.apply(configs.policy())
    assert batch.get(KEY)["tags"] == others


@pytest.mark.parametrize("refresh", [True, False])
def test_a_tag_that_was_read_before_it_was_ignored_stays(batch, refresh):
    policy = Host(MUSTER).manage(POLICY)
    policy.apply(teams(team="x"))
    batch.get(KEY)["tags"]["owner"] = "theirs"
    policy.refresh()
    policy.host.settings["ignore_tags"] = IGNORE
    assert policy.plan(teams(team="x")).action is None
    policy.apply(teams(team="y"), refresh=refresh)
    assert batch.get(KEY)["tags"] == {"team": "y", "owner": "theirs"}
    assert policy.host.read_data_source(POLICY, {"arn": policy["arn"]}).values["tags"] == {"team": "y"}


def test_an_ignored_tag_that_is_configured_is_set_once(batch):
    policy = Host(MUSTER, ignore_tags=IGNORE, default_tags={"tags": {"scan:made": "1"}}).manage(POLICY)
    policy.apply(teams(owner="me"))
    assert batch.get(KEY)["tags"] == {"owner": "me", "scan:made": "1"}
    batch.get(KEY)["tags"]["owner"] = "theirs"
    policy.host.settings["default_tags"] = {"tags": {"scan:made": "2"}}
    assert policy.plan(teams(owner="me")).action is None
    for config in (teams(owner="you"), teams()):
        policy.apply(config)
        assert policy.plan(config).action is None
    assert batch.get(KEY)["tags"] == {"owner": "theirs", "scan:made": "1"}


def test_a_new_revision_gets_the_configured_ignored_tags(batch):
    definition = Host(MUSTER, ignore_tags=IGNORE).manage("muster_batch_job_definition")
    for image in "ab":
        config = {"name": "etl", "type": "container", "container_properties": f'{{"image": "{image}"}}'}
        batch.fail("register_job_definition", "lost")
        definition.apply(config := config | {"tags": {"owner": "me"}})
        assert definition.plan(config).action is None
    assert batch.holdings() == ["job-definition/etl:2"]
    assert batch.get("job-definition/etl:2")["tags"] == {"owner": "me"}


def test_emr_ignores_tags_and_waits_for_an_unknown_list(sandbox, monkeypatch):
    emr = Emr(sandbox)
    for name, value in emr.env.items():
        monkeypatch.setenv(name, value)
    cluster = Host(MUSTER, ignore_tags=IGNORE).manage("muster_emrcontainers_virtual_cluster")
    provider = {"id": "analytics", "type": "EKS", "info": [{"eks_info": [{"namespace": "jobs"}]}]}
    cluster.apply(config := {"name": "spark", "container_provider": [provider]})
    emr.objects["virtualclusters"][cluster["id"]]["tags"]["owner"] = "theirs"
    assert cluster.plan(config).action is None
    cluster.host.settings["ignore_tags"] = {"keys": UNKNOWN}
    cluster.refresh().warning("refresh_skipped")
    assert cluster["tags"] == {}


@pytest.mark.parametrize("fault", ["throttle", "error"])
@pytest.mark.parametrize("retries", [0, 2])
def test_a_call_is_repeated_max_retries_times(batch, fault, retries):
    batch.fail("describe_job_queues", *[fault] * 9)
    Host(MUSTER, max_retries=retries).read_data_source("muster_batch_job_queue", {"name": "q"}, fails=True)
    assert len(batch.sent("describe_job_queues")) == retries + 1


def test_a_high_value_outlasts_the_usual_time(batch, time_scale):
    time_scale(0.0005)
    configs.make_environment(batch)
    for retries, fails in ((UNKNOWN, True), (40, False)):
        batch.fail("describe_compute_environments", *["error"] * 30)
        Host(MUSTER, max_retries=retries).read_data_source(
            "muster_batch_compute_environment", {"name": "pool"}, fails=fails
        )


def test_no_retries_lose_no_object(batch):
    batch.fail("create_scheduling_policy", "lost")
    batch.fail("describe_scheduling_policies", None, "error", "throttle", "error")
    policy = Host(MUSTER, max_retries=0).manage(POLICY)
    policy.apply(teams())
    assert not policy.tainted and batch.holdings() == [KEY]


def test_no_retries_cancel_no_run(batch, monkeypatch):
    for make in (configs.make_environment, configs.make_queue, configs.make_definition):
        make(batch)
    batch.fail("describe_jobs", *["error", "throttle"] * 3)
    describe = batch.describe_jobs

    def finished(**parameters):
        for each in batch.jobs():
            rules.finish(each, exit_code=0, at=each["createdAt"])
        return describe(**parameters)

    monkeypatch.setattr(batch, "describe_jobs", finished)
    job = Host(MUSTER, max_retries=0).manage("muster_batch_job")
    job.apply({"name": "load", "job_queue": "main", "job_definition": "etl", "wait": True})
    assert job["status"] == "SUCCEEDED" and len(batch.sent("describe_jobs")) > 6
    assert not batch.sent("terminate_job")
