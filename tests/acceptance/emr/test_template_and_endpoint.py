import json

import psutil

from tests.acceptance.emr.configs import ENDPOINT, ROLE, TEMPLATE, endpoint, template
from tests.harness import processes
from tests.harness.hcl import default_tags, nested
from tests.sandbox.emr import invalid

ARGUMENTS = ["--out", "s3://lake/b", "--in", "s3://lake/a", "--retries", "3", "--shards", "3"]
DATA = [
    'parameter_configuration = { Day = {}, Shards = { type = "number", default_value = 3 } }',
    'job_tags = { team = "data" }',
    nested(
        "configuration_overrides",
        nested(
            "application_configuration",
            'classification = "spark-env"',
            nested("configurations", 'classification = "export"', 'properties = { DAY = "$${Day}" }'),
        ),
        nested("monitoring_configuration.cloud_watch_monitoring_configuration", 'log_group_name = "/emr/nightly"'),
    ),
]


def test_template_life_cycle(tf, emr):
    def config(tags):
        return template(*DATA, arguments=json.dumps(ARGUMENTS), more=f"tags = {tags}")

    emr.fail("create_job_template", "lost")
    tf.apply(config('{ a = "1" }'))
    (held,) = emr.named("jobtemplates", "nightly")
    data = held["jobTemplateData"]
    assert data["jobDriver"]["sparkSubmitJobDriver"]["entryPointArguments"] == ARGUMENTS
    assert data["parameterConfiguration"] == {
        "Day": {"type": "STRING"},
        "Shards": {"type": "NUMBER", "defaultValue": "3"},
    }
    assert data["configurationOverrides"] == {
        "applicationConfiguration": [
            {
                "classification": "spark-env",
                "configurations": [{"classification": "export", "properties": {"DAY": "${Day}"}}],
            }
        ],
        "monitoringConfiguration": {"cloudWatchMonitoringConfiguration": {"logGroupName": "/emr/nightly"}},
    }

    assert tf.apply(config('{ b = "2" }')).actions == {TEMPLATE: "replace"}
    (held,) = emr.named("jobtemplates", "nightly")
    assert held["tags"] == {"b": "2"}

    tf.forget(TEMPLATE)
    tf.import_(TEMPLATE, held["id"])
    tf.assert_no_changes()

    emr.client().delete_job_template(id=held["id"])
    emr.fail("create_job_template", invalid("No such release"))
    failed = tf.apply(fails=True)
    assert failed.actions == {TEMPLATE: "create"} and "No such release" in failed.errors
    assert not tf.addresses()


def test_a_template_is_replaced_only_for_a_change_of_its_own(tf, emr):
    tf.apply(template(), replan=False)
    (held,) = emr.named("jobtemplates", "nightly")
    held["jobTemplateData"]["configurationOverrides"] = {"monitoringConfiguration": {"persistentAppUI": "ENABLED"}}
    tf.assert_no_changes()
    held["decryptionError"], held["jobTemplateData"]["releaseLabel"] = "The key is disabled", "garbled"
    assert "The key is disabled" in tf.assert_no_changes().warning("cannot_decrypt")

    assert tf.apply(template(arguments='["b"]')).actions == {TEMPLATE: "replace"}
    emr.fail("delete_job_template", "lost")
    tf.destroy()
    assert not emr.holdings()


def test_only_its_own_tags_replace_a_template(tf, emr):
    tf.apply(default_tags('{ owner = "a" }') + template(), replan=False)
    (held,) = emr.named("jobtemplates", "nightly")
    held["tags"]["scanned"] = "yes"
    assert tf.assert_no_changes(default_tags('{ owner = "b" }') + template()).warning("tags_not_updated")
    tf.assert_no_changes(default_tags("{ owner = timestamp() }") + template())
    assert tf.state(TEMPLATE)["tags_all"] == {"owner": "a"}


def test_a_replacement_names_what_it_has_no_argument_for(manage, emr, cluster_id):
    job = {"executionRoleArn": ROLE, "releaseLabel": "emr-7.2.0-latest"}
    deep = [
        {
            "classification": "a",
            "configurations": [{"classification": "b", "configurations": [{"classification": "c"}]}],
        }
    ]
    data = job | {"jobDriver": {"sparkSqlJobDriver": {"entryPoint": "q.sql"}}}
    data["configurationOverrides"] = {"applicationConfiguration": deep}
    certificate = "arn:aws:acm:us-east-1:123456789012:certificate/1"
    job |= {"virtualClusterId": cluster_id, "type": "JUPYTER_ENTERPRISE_GATEWAY", "certificateArn": certificate}
    for address, made, name in (
        (TEMPLATE, emr.client().create_job_template(name="a", jobTemplateData=data), "configurations.configurations"),
        (ENDPOINT, emr.client().create_managed_endpoint(name="a", **job), "certificateArn"),
    ):
        (it := manage(emr, address)).import_(made["arn"])
        assert name in it.plan(it.generated() | {"name": "b"}).warning("unsupported_setting_dropped")


def test_an_endpoints_idle_timeout_is_sent_and_after_an_import_recorded(manage, emr, cluster_id):
    config = {"name": "a", "virtual_cluster_id": cluster_id, "execution_role_arn": ROLE, "release_label": "emr-7.2.0"}
    (it := manage(emr, ENDPOINT)).apply(timed := config | {"session_idle_timeout_in_minutes": 30})
    assert emr.sent("create_managed_endpoint")[0]["sessionIdleTimeoutInMinutes"] == 30
    it.import_(it["arn"])
    assert (it.apply(timed).action, it.plan(timed).action, it.plan(config).action) == ("update", None, "replace")


def test_endpoint_life_cycle(tf, emr, cluster_id):
    overrides = 'configuration_overrides = "ApplicationConfiguration: [{Classification: jeg-config}]"'
    tf.apply(endpoint(cluster_id, overrides))
    (held,) = emr.named("endpoints", "notebooks")
    state = tf.state(ENDPOINT)
    assert (state["state"], state["server_url"], state["subnet_ids"]) == ("ACTIVE", held["serverUrl"], ["subnet-1"])
    assert state["certificate_authority"]["certificate_data"] == held["certificateAuthority"]["certificateData"]
    assert held["configurationOverrides"]["applicationConfiguration"] == [{"classification": "jeg-config"}]

    assert tf.apply(endpoint(cluster_id, overrides, 'tags = { a = "1" }')).actions == {ENDPOINT: "update"}
    assert held["tags"] == {"a": "1"}

    tf.forget(ENDPOINT)
    assert "VIRTUAL_CLUSTER_ID/ENDPOINT_ID" in tf.import_(ENDPOINT, held["id"], fails=True).error("invalid_import_id")
    tf.import_(ENDPOINT, f"{cluster_id}/{held['id']}")
    tf.assert_no_changes()

    held.update(state="TERMINATED_WITH_ERRORS", stateDetails="The node went away.")
    repaired = tf.apply()
    assert repaired.actions == {ENDPOINT: "replace"} and "The node went away." in repaired.warning("endpoint_failed")
    assert held["state"] == "TERMINATED"

    emr.client().delete_managed_endpoint(id=tf.state(ENDPOINT)["id"], virtualClusterId=cluster_id)
    assert tf.plan().actions == {ENDPOINT: "create"}


def test_an_endpoint_that_does_not_come_up_stays_in_the_state(tf, emr, cluster_id):
    refused = tf.apply(endpoint(cluster_id, name="fails"), fails=True)
    assert "USER_ERROR: No load balancer." in refused.error("unexpected_status")
    assert tf.tainted(ENDPOINT)

    emr.held.add("slow")
    tf.interrupt(lambda: emr.named("endpoints", "slow"), endpoint(cluster_id, name="slow"))
    assert tf.tainted(ENDPOINT)
    tf.destroy()
    assert [each["state"] for each in emr.objects["endpoints"].values()] == ["TERMINATED"] * 2


def test_spelling_out_a_default_replaces_no_template(tf, emr):
    def monitored(ui):
        return template(nested("configuration_overrides.monitoring_configuration", f"persistent_app_ui = {ui}"))

    tf.apply(monitored("null"))
    for hcl in (template(), monitored("null"), template(), monitored('"ENABLED"')):
        assert tf.apply(hcl).actions == {TEMPLATE: "update"}
    assert tf.plan(monitored('"DISABLED"')).actions == {TEMPLATE: "replace"}


def test_the_apply_after_a_killed_provider_tells_of_the_first_endpoint(workspace, emr, cluster_id):
    tf = workspace(emr, mode="source")
    emr.held.add("notebooks")
    tf.write(endpoint(cluster_id))
    apply = tf.start("apply", "-auto-approve")
    tf.sandbox.wait(lambda: emr.named("endpoints", "notebooks"))
    for child in psutil.Process(apply.pid).children(recursive=True):
        processes.kill(child)
    assert apply.wait() and not tf.addresses()
    emr.held.clear()
    assert '"notebooks"' in tf.apply(replan=False).warning("possible_duplicate")
    assert not tf.apply(None, f"-replace={ENDPOINT}", replan=False).warnings
