"""What is particular to an EMR job run. test_run_contract.py has what it shares with other runs."""

import json

from tests.acceptance.emr.configs import (
    CLUSTER,
    JOB,
    ROLE,
    RUN,
    TEMPLATE,
    bare_run,
    cluster,
    driver,
    endpoint,
    run,
    template,
)
from tests.harness.hcl import default_tags, nested, quote

OVERRIDES = {
    "applicationConfiguration": [
        {
            "classification": "spark-defaults",
            "properties": {"spark.executor.Cores": "2", "spark.eventLog.enabled": "true"},
        }
    ],
    "monitoringConfiguration": {"s3MonitoringConfiguration": {"logUri": "s3://lake/logs"}},
}
CAPITALISED = """\ufeff# as an ACK manifest has it\r
ApplicationConfiguration:\r
  - Classification: spark-defaults\r
    Configurations: []\r
    Properties: {spark.executor.Cores: 2, spark.eventLog.enabled: true}\r
MonitoringConfiguration:\r
  S3MonitoringConfiguration: {LogUri: "s3://lake/logs"}\r
"""


def overrides(text):
    return f"configuration_overrides = {quote(text)}"


def test_a_sql_run_with_overrides_a_retry_policy_and_tags(tf, emr, cluster_id):
    def config(text, *lines):
        sql = nested("job_driver.spark_sql_job_driver", 'entry_point = "s3://lake/q.sql"')
        retry = nested("retry_policy_configuration", "max_attempts = 3")
        return default_tags('{ owner = "a" }') + bare_run(cluster_id, JOB, sql, retry, overrides(text), *lines)

    tf.apply(config(CAPITALISED))
    (sent,) = emr.sent("start_job_run")
    assert sent["configurationOverrides"] == OVERRIDES
    assert sent["jobDriver"] == {"sparkSqlJobDriver": {"entryPoint": "s3://lake/q.sql"}}
    assert (sent["retryPolicyConfiguration"], sent["tags"]) == ({"maxAttempts": 3}, {"owner": "a"})
    (held,), state = emr.named("jobruns", "job"), tf.state(RUN)
    assert (state["state"], state["configuration_overrides"]) == ("COMPLETED", CAPITALISED)
    assert state["finished_at"] == held["finishedAt"].strftime("%Y-%m-%dT%H:%M:%SZ") >= state["created_at"]

    tf.assert_no_changes(config(json.dumps(OVERRIDES)))
    assert tf.plan(config(CAPITALISED.replace("Cores", "cores"))).actions == {RUN: "replace"}
    held["state"], emr.held = "RUNNING", {"job"}  # EMR tags only a live run
    assert tf.apply(config(CAPITALISED, 'tags = { b = "2" }')).actions == {RUN: "update"}
    assert held["tags"] == {"owner": "a", "b": "2"}

    tf.forget(RUN)
    tf.import_(RUN, f"{cluster_id}/nosuchrun", fails=True)
    tf.import_(RUN, f"{cluster_id}/{held['id']}")
    tf.assert_no_changes()
    assert tf.apply(config(CAPITALISED, 'triggers = { day = "1" }')).actions == {RUN: "update"}
    assert tf.plan(config(CAPITALISED, 'triggers = { day = "2" }')).actions == {RUN: "replace"}
    assert len(emr.sent("start_job_run")) == 1


def test_a_run_from_a_template_with_inputs_unknown_at_plan(tf, emr):
    def config(day):
        late = "terraform_data.late.output"
        return (
            'resource "terraform_data" "late" { input = "late" }\n'
            + cluster(f"tags = {{ a = {late} }}", namespace=f"${{{late}}}")
            + template(
                "parameter_configuration = { Day = {} }", 'job_tags = { t = "1" }', arguments=f'[{late}, "$${{Day}}"]'
            )
            + endpoint(f"${{{CLUSTER}.id}}", f"tags = {{ a = {late} }}")
            + bare_run(
                f"${{{CLUSTER}.id}}",
                f"job_template_id = {TEMPLATE}.id",
                f'job_template_parameters = {{ Day = "{day}" }}',
                f'configuration_overrides = "applicationConfiguration: [classification: ${{{late}}}]"',
            )
        )

    tf.apply(config("monday"))
    (held,) = emr.named("jobruns", "job")
    assert held["jobDriver"]["sparkSubmitJobDriver"]["entryPointArguments"] == ["late", "monday"]
    assert (held["state"], held["tags"], held["executionRoleArn"]) == ("COMPLETED", {"t": "1"}, ROLE)

    tf.forget(RUN)
    tf.import_(RUN, held["arn"])
    assert tf.apply().actions == {RUN: "update"}
    assert tf.plan(config("tuesday")).actions == {RUN: "replace"}
    tf.destroy()
    assert not emr.holdings()
    assert len(emr.sent("start_job_run")) == 1


def test_bad_input_fails_before_any_call(tf, emr):
    both = nested("job_driver", nested("spark_sql_job_driver"), nested("spark_submit_job_driver", 'entry_point = "x"'))
    cases = {
        ("missing_argument", "job_driver"): [JOB],
        ("conflicting_arguments", "job_driver[0].spark_sql_job_driver"): [JOB, both],
        ("not_applicable", "job_template_parameters"): [JOB, driver(), 'job_template_parameters = { a = "b" }'],
        ("invalid_format", "job_template_id"): ['job_template_id = "Nightly"'],
        ("invalid_yaml", "configuration_overrides"): [JOB, driver(), overrides("a: [")],
        ("document_too_deep", "configuration_overrides"): [JOB, driver(), overrides("[" * 100 + "]" * 100)],
    }
    hcl = "".join(bare_run("abc", *lines, address=f"{RUN}{i}") for i, lines in enumerate(cases.values()))
    hcl += cluster(namespace="Spark") + template(
        'parameter_configuration = { N = { type = "NUMBER", default_value = "x" } }'
    )
    refused = tf.validate(hcl, fails=True)
    assert all(refused.error(code, at) for code, at in cases)
    assert refused.error("invalid_format", at="container_provider[0].info[0].eks_info[0].namespace")
    assert "default_value" in refused.error("wrong_type")

    hcl = run("abc", overrides("monitoringConfigration: {}")) + endpoint(
        "abc", overrides("applicationConfiguration: [{}]")
    )
    refused = tf.plan(hcl, fails=True)
    assert '"monitoringConfiguration"' in refused.error("unknown_key", at="configuration_overrides")
    assert '"classification"' in refused.error("missing_key", at="configuration_overrides")
    assert not emr.calls
