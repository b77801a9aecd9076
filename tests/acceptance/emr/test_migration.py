"""Coming from hashicorp/aws. recorded/ holds the schema of its release 6.46, and states that it wrote."""

import json
from pathlib import Path

from tests.acceptance.emr.configs import JOB, ROLE, cluster, driver, provider_in
from tests.harness.compatible import gaps
from tests.harness.hcl import default_tags, nested, resource
from tests.harness.launch import SOURCES

RECORDED = Path(__file__).with_name("recorded")
NIGHTLY = "muster_emrcontainers_job_template.nightly"
WRITTEN = ["--out", "s3://lake/b", "--in", "s3://lake/a", "--retries", "3", "--shards", "3"]
SENT = ["s3://lake/a", "--shards", "--in", "--retries", "--out", "s3://lake/b", "3"]
"""What hashicorp/aws made of WRITTEN. Its state has a third order."""


def recorded_state(name):
    """The CLI starts every provider that a state names, and hashicorp/aws is not installed here."""
    text = (RECORDED / name).read_text()
    return text.replace("registry.terraform.io/hashicorp/aws", SOURCES["muster"])


def moved(address):
    return f"moved {{\nfrom = {address.replace('muster_', 'aws_')}\nto = {address}\n}}\n"


def test_the_schema_has_one_gap(tf):
    reference = json.loads((RECORDED / "aws_schema.json").read_text())
    ours = tf.schemas()["provider_schemas"][SOURCES["muster"]]
    assert gaps(reference, ours, rename=("aws_", "muster_")) == [
        "muster_emrcontainers_job_template.job_template_data.job_driver.spark_submit_job_driver"
        ".entry_point_arguments: type ['list', 'string'], expected ['set', 'string']"
    ]


def test_a_virtual_cluster_moves_with_no_change(workspace, emr, cli):
    tags = {"owner": "platform", "team": "data"}
    made = emr.client().create_virtual_cluster(name="spark", containerProvider=provider_in("spark-jobs"), tags=tags)
    tf, address = workspace(emr, cli=cli), "muster_emrcontainers_virtual_cluster.spark"
    state = json.loads(recorded_state("aws_state.json").replace("ou7ygduw5r112luewpqprysqs", made["id"]))
    state["resources"] = [each for each in state["resources"] if each["mode"] == "managed"]
    tf.write(json.dumps(state), "terraform.tfstate")
    hcl = default_tags('{ owner = "platform" }') + cluster('tags = { team = "data" }', address=address) + moved(address)
    assert tf.apply(hcl).actions == {address: "move"}
    assert {call.operation for call in emr.calls[1:]} == {"describe_virtual_cluster"}


def stage_template(tf, emr, arguments):
    """Make the recorded template as hashicorp/aws did, and give its configuration with these arguments."""
    data = {
        "executionRoleArn": ROLE,
        "releaseLabel": "emr-7.2.0-latest",
        "jobDriver": {"sparkSubmitJobDriver": {"entryPoint": "s3://lake/nightly.py", "entryPointArguments": SENT}},
        "jobTags": {"team": "data"},
        "configurationOverrides": {
            "applicationConfiguration": [
                {"classification": "spark-defaults", "properties": {"spark.executor.memory": "4G"}}
            ],
            "monitoringConfiguration": {
                "persistentAppUI": "ENABLED",
                "cloudWatchMonitoringConfiguration": {"logGroupName": "/emr/nightly"},
                "s3MonitoringConfiguration": {"logUri": "s3://lake/logs"},
            },
        },
    }
    made = emr.client().create_job_template(name="nightly", jobTemplateData=data, tags={"owner": "platform"})
    state = recorded_state("aws_template_state.json").replace("d4ee2c7b7f1c96c40c8cb900", made["id"])
    tf.write(state, "terraform.tfstate")
    memory = 'properties = { "spark.executor.memory" = "4G" }'
    overrides = nested(
        "configuration_overrides",
        nested("application_configuration", 'classification = "spark-defaults"', memory),
        nested(
            "monitoring_configuration",
            'persistent_app_ui = "ENABLED"',
            nested("cloud_watch_monitoring_configuration", 'log_group_name = "/emr/nightly"'),
            nested("s3_monitoring_configuration", 'log_uri = "s3://lake/logs"'),
        ),
    )
    job = driver("s3://lake/nightly.py", f"entry_point_arguments = {json.dumps(arguments)}")
    body = nested("job_template_data", JOB, job, overrides, 'job_tags = { team = "data" }')
    return default_tags('{ owner = "platform" }') + resource(NIGHTLY, 'name = "nightly"', body) + moved(NIGHTLY)


def test_a_template_moves_with_the_order_that_the_service_holds(tf, emr):
    assert tf.apply(stage_template(tf, emr, SENT)).actions == {NIGHTLY: "move"}
    assert len(emr.sent("create_job_template")) == 1


def test_a_template_whose_arguments_were_shuffled_is_repaired_with_a_warning(tf, emr):
    result = tf.apply(stage_template(tf, emr, WRITTEN))
    assert result.actions == {NIGHTLY: "replace"} and result.warning("arguments_reordered")
    (held,) = emr.named("jobtemplates", "nightly")
    assert held["jobTemplateData"]["jobDriver"]["sparkSubmitJobDriver"]["entryPointArguments"] == WRITTEN
