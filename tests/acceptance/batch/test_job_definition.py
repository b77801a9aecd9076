import json

import pytest

from tests.acceptance.batch.configs import DEFINITION, definition, later, make_definition, writes
from tests.harness.hcl import block, default_tags, quote, resource
from tests.sandbox.restjson import Refusal

RESOURCES = ['{ type = "VCPU", value = "1" }', '{ type = "MEMORY", value = "512" }']
RETRY = block("retry_strategy", block("evaluate_on_exit", action='"RETRY"', on_exit_code='"1"'), attempts=2)
DENIED = Refusal("AccessDeniedException", "not authorized", 403)


def test_life_cycle(tf, batch):
    def hcl(image):
        return later("image", f'"{image}"') + definition(container="{ image = terraform_data.image.output }")

    tf.apply(hcl("etl:1"))
    assert tf.apply(hcl("etl:2")).actions[DEFINITION] == "update"
    assert batch.holdings() == ["job-definition/etl:2"]
    tf.forget(DEFINITION)
    assert "revision" in tf.import_(DEFINITION, "etl", fails=True).error("invalid_import_id")
    tf.import_(DEFINITION, "etl:2")
    tf.assert_no_changes()
    batch.client().deregister_job_definition(jobDefinition="etl:2")
    assert tf.plan().actions == {DEFINITION: "create"}
    assert "Image should not be null" in tf.apply(definition(container="{ memory = 8 }"), fails=True).errors
    assert tf.addresses() == []


def test_only_a_change_of_meaning_makes_a_revision(tf, batch):
    variables = '[{ name = "B", value = "2" }, { name = "A", value = "1" }, { name = "NONE", value = "" }]'
    container = f'{{ image = "etl:1", environment = {variables}, resourceRequirements = [{", ".join(RESOURCES)}] }}'
    idle = block("timeout", attempt_duration_seconds="null")
    result = tf.apply(definition(RETRY, idle, container=container, platform_capabilities='["FARGATE"]'))
    assert "NONE" in result.warning("empty_variables_dropped", at="container_properties")
    assert '"NONE"' in tf.state(DEFINITION)["container_properties"]

    respelt = {
        "Image": "etl:1",
        "ENVIRONMENT": [{"Name": "A", "Value": 1}, {"Name": "B", "Value": "2"}],
        "resourceRequirements": [{"type": "MEMORY", "value": 512}, {"type": "VCPU", "value": "1"}],
        "fargatePlatformConfiguration": {"platformVersion": "LATEST"},
        "volumes": [],
        "user": None,
    }
    text = quote("\ufeff" + json.dumps(respelt, indent=2).replace("\n", "\r\n"))
    same = {"container_properties": text, "platform_capabilities": '["FARGATE"]'}
    tf.assert_no_changes(definition(RETRY.replace("RETRY", "retry"), idle, **same))
    since = len(batch.calls)
    tf.apply(definition(RETRY, **same))
    tf.forget(DEFINITION)
    tf.import_(DEFINITION, batch.arn("job-definition/etl:1"))
    tf.assert_no_changes()
    assert writes(batch, since) == []


def test_dependants_get_the_new_revision_and_a_priority_of_zero_is_sent(tf, batch):
    user = resource("terraform_data.user", input=f"[{DEFINITION}.arn, {DEFINITION}.id, {DEFINITION}.revision]")
    tf.apply(definition(RETRY) + user, replan=False)
    assert "schedulingPriority" not in batch.sent("register_job_definition")[0]
    tf.apply(definition(RETRY, scheduling_priority=0) + user)
    arn = batch.arn("job-definition/etl:2")
    assert tf.state("terraform_data.user")["output"]["value"] == [arn, arn, 2]
    assert batch.get("job-definition/etl:2")["schedulingPriority"] == 0


def test_tags_change_in_place_and_follow_to_a_new_revision(tf, batch):
    tf.apply(default_tags('{ owner = "ops", tier = "low" }') + definition(tags='{ tier = "high", no = null }'))
    held = batch.get("job-definition/etl:1")["tags"]
    assert held == {"owner": "ops", "tier": "high"}
    held |= {"aws:made-by": "aws", "stray": "1"}
    assert tf.apply(default_tags('{ owner = "data" }') + definition(tags='{ a = "1" }')).drift == {DEFINITION: "update"}
    assert held == {"owner": "data", "a": "1", "aws:made-by": "aws"}
    unknown = definition(container='{ image = "etl:2" }', tags="{ a = terraform_data.tag.output }")
    tf.apply(default_tags('{ owner = "data" }') + later("tag", '"2"') + unknown)
    assert batch.get("job-definition/etl:2")["tags"] == {"owner": "data", "a": "2"}


def test_destroy_deregisters_only_its_own_revision(tf, batch):
    make_definition(batch)
    tf.apply(definition(deregister_on_new_revision="false"), replan=False)
    tf.apply(definition(container='{ image = "etl:2" }', deregister_on_new_revision="false"), replan=False)
    make_definition(batch)
    tf.destroy()
    assert batch.holdings() == ["job-definition/etl:1", "job-definition/etl:2", "job-definition/etl:4"]


def test_a_misspelt_key_fails_the_plan(tf, batch):
    misspelt = tf.plan(definition(container='{ image = "a", enviroment = [] }'), fails=True)
    error = misspelt.error("unknown_key", at="container_properties")
    assert '"enviroment"' in error and '"environment"' in error
    assert batch.calls == []


def test_a_revision_that_could_not_be_deregistered_is_not_forgotten(tf, batch):
    tf.apply(definition(), replan=False)
    batch.fail("deregister_job_definition", DENIED)
    assert "etl:1" in tf.apply(definition(container='{ image = "etl:2" }'), fails=True).error("deregister_failed")
    assert tf.apply().actions == {DEFINITION: "update"}
    assert batch.holdings() == ["job-definition/etl:2"]


def test_a_revision_that_was_never_confirmed_is_found_later(tf, batch):
    make_definition(batch, image="etl:1")
    batch.fail("register_job_definition", "lost")
    batch.fail("describe_job_definitions", None, DENIED, DENIED)
    assert "Revision 2" in tf.apply(definition(), fails=True).error("request_unconfirmed")
    tf.destroy()
    assert batch.holdings() == ["job-definition/etl:1"]


def test_a_pod(tf, batch):
    def hcl(*lines, user=0, image='"a:1"'):
        variables = [block("env", name=f'"{name}"', value='"1"') for name in "BA"]
        security = block("security_context", run_as_user=user, privileged="true", read_only_root_file_system="true")
        container = block("containers", *variables, security, block("resources", limits='{ cpu = "1" }'), image=image)
        volume = block("volumes", block("empty_dir", size_limit='"1Gi"'), name='"tmp"')
        pod = block("pod_properties", container, volume, block("image_pull_secret", name='"hub"'), *lines)
        return definition(block("eks_properties", pod), container=None)

    tf.apply(hcl())
    pod = batch.sent("register_job_definition")[0]["eksProperties"]["podProperties"]
    security = pod["containers"][0]["securityContext"]
    assert security == {
        "runAsUser": 0,
        "privileged": True,
        "readOnlyRootFilesystem": True,
    }
    assert (pod["imagePullSecrets"], "hostNetwork" in pod) == ([{"name": "hub"}], False)
    tf.forget(DEFINITION)
    tf.import_(DEFINITION, "etl:1")
    tf.assert_no_changes()
    tf.apply(later("image", '"a:1"') + hcl(image="terraform_data.image.output"), replan=False)
    tf.apply(hcl("host_network = false"))
    tf.apply(hcl(user=7) + f'data "muster_batch_job_definition" "it" {{ arn = {DEFINITION}.arn }}')
    assert batch.holdings() == ["job-definition/etl:3"]
    (pod,) = tf.state(f"data.{DEFINITION}")["eks_properties"][0]["pod_properties"]
    assert (pod["host_network"], pod["containers"][0]["security_context"][0]["run_as_user"]) == (False, 7)


def test_nodes_tasks_and_lookups_in_another_region(tf, batch):
    public = {"assignPublicIp": "ENABLED"}
    container = {"image": "mpi", "ephemeralStorage": {"sizeInGiB": 30}, "networkConfiguration": public}
    ranges = [{"targetNodes": "0:", "container": container}]
    nodes = json.dumps({"mainNode": 0, "numNodes": 2, "nodeRangeProperties": ranges})
    there = {"region": '"eu-west-1"', "container": None}
    tf.apply(definition(type='"multinode"', node_properties=f"jsonencode({nodes})", **there), replan=False)
    tasks = definition(ecs_properties='jsonencode({ taskProperties = [{ containers = [{ image = "a" }] }] })', **there)
    lookups = "".join(
        f'data "muster_batch_job_definition" "{label}" {{\nname = {DEFINITION}.name\nregion = "eu-west-1"\n{more}\n}}\n'
        for label, more in {"latest": "", "first": "revision = 1"}.items()
    )
    tf.apply(tasks + lookups)
    assert {call.region for call in batch.calls} == {"eu-west-1"}
    assert tf.state("data.muster_batch_job_definition.latest")["revision"] == 2
    first = tf.state("data.muster_batch_job_definition.first")
    (node,) = first["node_properties"][0]["node_range_properties"][0]["container"]
    assert (first["status"], node["ephemeral_storage"]) == ("INACTIVE", [{"size_in_gib": 30}])
    assert node["network_configuration"] == [{"assign_public_ip": True}]
    missing = 'data "muster_batch_job_definition" "no" { name = "etl" }'
    assert "etl has no ACTIVE revision" in tf.plan(tasks + missing, fails=True).error("not_found")


def test_a_root_id_that_the_revision_already_has_makes_no_other(tf, batch):
    def hcl(**ids):
        container = block("containers", block("security_context", privileged="true", **ids), image='"a:1"')
        return definition(block("eks_properties", block("pod_properties", container)), container=None)

    tf.apply(hcl(), replan=False)
    (held,) = batch.get("job-definition/etl:1")["eksProperties"]["podProperties"]["containers"]
    held["securityContext"]["runAsUser"] = 0  # as a move from hashicorp/aws leaves it
    tf.apply(hcl(run_as_user=0), replan=False)
    assert batch.holdings() == ["job-definition/etl:1"]
    tf.apply(hcl(run_as_user=0, run_as_group=0))
    assert batch.holdings() == ["job-definition/etl:2"]


@pytest.mark.parametrize(("fault", "found"), [("lost", "etl:2"), ("error", "etl:1")])
def test_an_update_that_was_never_confirmed_loses_no_revision(tf, batch, fault, found):
    tf.apply(definition(), replan=False)
    batch.fail("register_job_definition", fault)
    batch.fail("describe_job_definitions", None, None, None, DENIED, DENIED)
    assert "next refresh" in tf.apply(definition(container='{ image = "etl:2" }'), fails=True).error(
        "request_unconfirmed"
    )
    assert "with a refresh" in tf.apply(None, "-refresh=false", fails=True).error("request_unconfirmed")
    assert tf.plan().actions == {DEFINITION: "update"}
    assert tf.planned(DEFINITION)["before"]["arn"].endswith(found)
    tf.apply()
    assert batch.holdings() == ["job-definition/etl:2"]


def test_ignoring_tags_all_blocks_no_change_of_tags(tf, batch):
    ignore = block("lifecycle", ignore_changes="[tags_all]")
    tf.apply(default_tags('{ team = "a" }') + definition(ignore, tags='{ old = "1" }'), replan=False)
    tf.apply(default_tags('{ team = "b" }') + definition(ignore, tags='{ new = "2" }'))
    assert batch.get("job-definition/etl:1")["tags"] == {"team": "a", "new": "2"}


def test_json_as_an_editor_saves_it(tf, batch):
    text = '\ufeff{\r\n  "image": "etl:1",\r\n  "command": ["echo", "Zoë 日本"]\r\n}\r\n\r\n'
    tf.write(text, "container.json")
    tf.apply(definition(container=None, container_properties='file("container.json")'))
    assert batch.get("job-definition/etl:1")["containerProperties"]["command"] == ["echo", "Zoë 日本"]
