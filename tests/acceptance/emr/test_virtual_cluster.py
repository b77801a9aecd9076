import pytest

from tests.acceptance.emr.configs import CLUSTER, EXPIRED, ROLE, cluster, provider_in
from tests.harness.hcl import default_tags, document, nested
from tests.sandbox.aws import Moto
from tests.sandbox.emr import invalid
from tests.sandbox.restjson import Refusal
from tfplugin.testing import UNKNOWN

LOOKUP = f'data "muster_emrcontainers_virtual_cluster" "it" {{ virtual_cluster_id = {CLUSTER}.id }}\n'


def test_life_cycle(tf, emr):
    tf.apply(default_tags('{ owner = "a" }') + cluster('tags = { team = "data", old = "x" }') + LOOKUP)
    (held,) = emr.named("virtualclusters", "spark")
    assert held["tags"] == {"owner": "a", "team": "data", "old": "x"}
    found = tf.state(f"data.{CLUSTER}")
    assert (found["arn"], found["state"], found["tags"]) == (held["arn"], "RUNNING", held["tags"])
    assert found["container_provider"][0]["info"] == [{"eks_info": [{"namespace": "spark-jobs"}]}]
    assert found["created_at"] == held["createdAt"].strftime("%Y-%m-%d %H:%M:%S +0000 UTC")

    held["tags"]["stray"] = "1"
    limits = nested("scheduler_configuration", "max_concurrent_job_runs = 3")
    changed = tf.apply(default_tags('{ owner = "b" }') + cluster('tags = { team = "ml" }', limits))
    assert changed.actions[CLUSTER] == "update"
    assert held["tags"] == {"owner": "b", "team": "ml"}
    assert held["schedulerConfiguration"] == {"maxConcurrentJobRuns": 3}

    tf.forget(CLUSTER)
    tf.import_(CLUSTER, held["arn"])
    tf.assert_no_changes()
    tf.apply(cluster())
    assert (held["schedulerConfiguration"], held["tags"]) == ({"maxConcurrentJobRuns": 1000}, {})

    assert tf.apply(cluster(namespace="other")).actions == {CLUSTER: "replace"}
    assert held["state"] == "TERMINATED"
    tf.destroy()
    assert not emr.holdings()


def test_one_deleted_outside_is_made_again_once_its_namespace_is_free(tf, emr):
    tf.apply(cluster('region = "eu-west-1"'), replan=False)
    (first,) = emr.named("virtualclusters", "spark")
    emr.client("eu-west-1").delete_virtual_cluster(id=first["id"])
    assert tf.plan().actions == {CLUSTER: "create"}
    first["state"] = "TERMINATING"
    tf.run("apply", "plan.bin")
    assert emr.holdings() == [tf.state(CLUSTER)["arn"]] != [first["arn"]]
    assert ":eu-west-1:" in tf.state(CLUSTER)["arn"]


def test_a_refused_create_says_what_to_do(tf, emr, cluster_id):
    hcl = cluster(namespace="given") + cluster(namespace="forbidden", address=f"{CLUSTER}2")
    refused = tf.apply(hcl, fails=True)
    assert cluster_id in refused.error("already_exists")
    assert "eksctl" in refused.error("namespace_access_denied")
    assert not tf.addresses()


def test_faults_make_no_second_object(tf, emr):
    emr.fail("create_virtual_cluster", "throttle", "lost", "error")
    emr.fail("delete_virtual_cluster", "error", "lost")
    tf.apply(cluster())
    assert len({each["clientToken"] for each in emr.sent("create_virtual_cluster")}) == 1
    tf.destroy()
    assert not emr.holdings()

    emr.fail("create_virtual_cluster", "lost", *EXPIRED)
    error = tf.apply(fails=True).error("request_unconfirmed")
    assert "may exist" in error and "next refresh" in error and '"spark"' in error
    emr.fail("create_virtual_cluster")
    tf.destroy()
    assert not emr.holdings()


def test_destroy_ends_the_work_of_others_only_when_forced(tf, emr):
    tf.apply(cluster(), replan=False)
    job = {"virtualClusterId": tf.state(CLUSTER)["id"], "executionRoleArn": ROLE, "releaseLabel": "emr-7.2.0-latest"}
    emr.held.add("theirs")
    emr.page_size = 1
    sql = {"sparkSqlJobDriver": {"entryPoint": "s3://lake/q.sql"}}
    done, *live = (emr.client().start_job_run(name="theirs", jobDriver=sql, **job)["id"] for _ in range(3))
    emr.finish(emr.objects["jobruns"][done])
    gateway = emr.client().create_managed_endpoint(name="theirs", type="JUPYTER_ENTERPRISE_GATEWAY", **job)["id"]

    refused, named = tf.destroy(fails=True), f"in use: job run {live[0]}, job run {live[1]}, endpoint {gateway}."
    assert named in refused.warning("in_use") and named in refused.error("in_use")
    assert len(emr.holdings()) == 4
    tf.apply(cluster("force_destroy = true"), replan=False)
    assert tf.destroy().warning("jobs_will_be_terminated")
    assert [each["id"] for each in emr.sent("cancel_job_run")] == live
    assert not emr.holdings()


@pytest.mark.parametrize("listing", ["list_job_runs", "list_managed_endpoints"])
def test_a_cluster_whose_use_cannot_be_checked_goes_only_when_forced(manage, emr, listing):
    (it := manage(emr, CLUSTER)).apply(spark())
    denied = [Refusal("AccessDeniedException", "Not authorized to list", 403)] * 20
    emr.fail(listing, *denied)
    for config in (None, spark("other")):
        errors = it.plan(config, fails=True).error("check_denied")
        assert "emr-containers:ListJobRuns and emr-containers:ListManagedEndpoints" in errors
        assert "force_destroy = true" in errors
    emr.fail(listing, None, *denied)  # the plan passes, as where there is none
    assert it.destroy(fails=True).error("check_denied") and not emr.sent("delete_virtual_cluster")
    it.apply(spark(force_destroy=True))
    it.destroy()
    calls = [call.operation for call in emr.calls]
    assert calls[calls.index("delete_virtual_cluster") + 1 :] == ["describe_virtual_cluster"] * 2


def test_an_arrested_cluster_warns_and_stays(tf, emr):
    tf.apply(cluster(), replan=False)
    (held,) = emr.named("virtualclusters", "spark")
    held.update(state="ARRESTED", schedulerConfiguration={"maxInQueueJobRuns": 5})
    assert "ARRESTED" in tf.assert_no_changes().warning("invalid_status")


def spark(namespace="jobs", label=None, **more):
    info = [{"eks_info": [{"namespace": namespace, "node_label": label}]}]
    return {"name": "spark", "container_provider": [{"id": "analytics", "type": "EKS", "info": info}], **more}


def test_access_that_has_just_been_granted_is_waited_for(manage, emr):
    emr.fail("create_virtual_cluster", *[invalid("Unauthorized to perform read namespace on jobs")] * 3)
    (it := manage(emr, CLUSTER)).apply(spark())
    assert emr.holdings() == [it["arn"]]


def test_one_limit_alone_settles(manage, emr):
    (it := manage(emr, CLUSTER)).apply(limited := spark(scheduler_configuration=[{"max_in_queue_job_runs": 5}]))
    assert it.plan(limited).action is None
    it.apply(spark())
    it.import_(it["id"])
    assert it.plan(spark()).action is None


def test_settings_that_the_configuration_omits_stay_until_a_replacement_names_them(manage, emr):
    whole = spark(label="gpu", session_enabled=True)
    (it := manage(emr, CLUSTER)).apply(whole)
    (held,) = emr.named("virtualclusters", "spark")
    assert (held["containerProvider"]["info"]["eksInfo"]["nodeLabel"], held["sessionEnabled"]) == ("gpu", True)
    held["schedulerConfiguration"]["maxConcurrentJobRuns"] = 3
    del it.state["session_enabled"], it["container_provider"][0]["info"][0]["eks_info"][0]["node_label"]
    it.open(it.state)
    assert [it.plan(each).action for each in (spark(), whole, spark(label="cpu"))] == [None, None, "replace"]
    assert ": scheduler_configuration, session_enabled, node_label." in it.plan(spark("other")).warning(
        "settings_dropped"
    )


def test_a_new_namespace_that_is_taken_fails_the_plan(manage, emr, cluster_id):
    (it := manage(emr, CLUSTER)).apply(spark())
    assert cluster_id in it.plan(spark("given"), fails=True).error("already_exists", at="container_provider")
    assert it.plan(spark() | {"name": "renamed"}).action == "replace"


def test_a_replacement_is_planned_while_the_providers_region_is_unknown(manage, emr):
    (it := manage(emr, CLUSTER)).apply(spark())
    it.host.settings["region"] = UNKNOWN
    assert it.plan(spark(), replace=True, refresh=False).action == "replace"


def test_a_node_label_and_sessions_under_the_cli(tf, emr):
    tf.write(document(CLUSTER, spark(label="gpu", session_enabled=True)), "main.tf.json")
    emr.fail("create_virtual_cluster", invalid("Unauthorized to perform read namespace on jobs"))
    tf.apply()
    (held,) = emr.named("virtualclusters", "spark")
    assert (held["containerProvider"]["info"]["eksInfo"]["nodeLabel"], held["sessionEnabled"]) == ("gpu", True)


def test_against_moto(workspace, sandbox):
    moto = sandbox.get(Moto)
    tf = workspace(moto)
    tf.apply(cluster('tags = { team = "data" }', namespace="emr-moto") + LOOKUP)
    made = tf.state(CLUSTER)["id"]
    tf.destroy()
    found = moto.client("emr-containers").describe_virtual_cluster(id=made)["virtualCluster"]
    assert (found["state"], found["containerProvider"]) == ("TERMINATED", provider_in("emr-moto"))
