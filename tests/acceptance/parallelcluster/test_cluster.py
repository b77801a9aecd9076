"""The cluster's life cycle."""

import pytest

from tests.acceptance.parallelcluster.support import CLUSTER, FLEET, IMAGE, cluster, cluster_yaml, fleet, image, status
from tests.sandbox import web


@pytest.mark.parametrize(("cli", "mode"), [("terraform", "binary"), ("tofu", "source")])
def test_the_example(workspace, service, cli, mode):
    tf = workspace(service, cli=cli, mode=mode)
    tf.use_example("parallelcluster")
    tf.apply()
    assert tf.outputs()["head_node"] == status(service, "research", "headNode")["privateIpAddress"]
    assert tf.outputs()["ami"].startswith("ami-")
    tf.env["TF_VAR_max_nodes"] = "20"
    assert tf.apply().actions == {"muster_cluster.research": "update"}
    tf.destroy()
    assert service.call("GET", "/clusters/research").status == service.call("GET", "/images/custom/tools").status == 404


def test_edits_that_change_nothing_then_drift_then_deletion_outside(tf, service, gateway, name):
    text = cluster_yaml(service.subnet)
    created = tf.apply(cluster(name, "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"))
    assert "KeyPairValidator" in created.warning("validation_warnings")
    assert gateway.seen("POST")[0].query["rollbackOnFailure"] == ["false"]

    tf.assert_no_changes(cluster(name, text + "# only a comment\n", 'region = "us-east-1"'))
    tf.apply(cluster(name, text, 'validation_failure_level = "error"\nrollback_on_failure = true\nregion = ""'))
    assert not gateway.seen("PUT")
    strategy = cluster_yaml(service.subnet, scheduling="\n  SlurmSettings:\n    QueueUpdateStrategy: TERMINATE")
    assert tf.apply(cluster(name, strategy)).actions == {CLUSTER: "update"}
    assert (len(gateway.seen("PUT")), status(service, name)) == (1, "CREATE_COMPLETE")
    assert tf.plan(cluster(name, text, 'region = "eu-west-1"')).actions == {CLUSTER: "replace"}

    outside = {"clusterConfiguration": cluster_yaml(service.subnet, nodes=30)}
    assert service.call("PUT", f"/clusters/{name}", outside).status == 202
    assert tf.plan(cluster(name, strategy)).actions == {CLUSTER: "update"}
    assert "MaxCount: 30" in tf.planned(CLUSTER)["before"]["cluster_configuration"]

    tf.sandbox.wait(lambda: status(service, name) == "UPDATE_COMPLETE")
    service.call("DELETE", f"/clusters/{name}")
    tf.sandbox.wait(lambda: status(service, name) is None)
    tf.apply(None, "-refresh-only", replan=False)
    assert not tf.addresses()


def test_another_region_from_create_to_import(tf, service, gateway, name):
    no_logs = "Monitoring:\n  Logs:\n    CloudWatch:\n      Enabled: false\n"
    text, region = cluster_yaml(service.new_subnet("eu-west-1"), more=no_logs), 'region = "eu-west-1"'
    after = f"{region}\ndepends_on = [{CLUSTER}]"
    config = cluster(name, text, region, check="warn") + fleet(name, "START_REQUESTED", after)
    config += image(f"{name}-image", more=region)
    config += f'data "muster_cluster" "d" {{\n cluster_name = "{name}"\n{after}\n}}'
    tf.apply(config)
    assert tf.state("data.muster_cluster.d")["log_streams"] == []
    for address, import_id in ((CLUSTER, name), (FLEET, name), (IMAGE, f"{name}-image")):
        tf.forget(address)
        tf.import_(address, f"{import_id}@EU-West-1")
    tf.assert_no_changes()
    tf.destroy()
    assert {each.query["region"][0] for each in gateway.requests} == {"eu-west-1"}


def test_a_failed_create_is_explained_kept_and_replaced(tf, service, name):
    service.steer(name, "fail")
    config = cluster(name, cluster_yaml(service.subnet), "deletion_protection = true", check="error")
    errors = tf.apply(config, fails=True).error("stack_failed")
    assert "ClusterCreationFailure: Failed to create the cluster." in errors
    assert f"Failed stack events:\n- {name} CREATE_FAILED: The sandbox was told to fail this." in errors
    assert name in errors
    assert "head node and storage" in errors and "billed" in errors
    assert tf.tainted(CLUSTER)
    replaced = tf.apply()
    assert replaced.actions == {CLUSTER: "replace"} and replaced.warning("create_failed")

    assert "Refusing to destroy" in tf.plan(None, "-destroy", fails=True).error("deletion_protection")
    assert "Refusing to replace" in tf.plan(None, f"-replace={CLUSTER}", fails=True).error("deletion_protection")
    assert "Refusing to replace" in tf.plan(cluster("other", cluster_yaml(service.subnet)), fails=True).error(
        "deletion_protection"
    )
    tf.run("taint", CLUSTER)
    assert "Refusing to replace" in tf.apply(cluster(name, cluster_yaml(service.subnet)), fails=True).error(
        "deletion_protection"
    )
    tf.run("untaint", CLUSTER)
    tf.apply()
    service.steer(name, "fail")
    assert "is DELETE_FAILED" in tf.destroy(fails=True).error("stack_failed")
    assert "is DELETE_FAILED" in tf.plan().warning("delete_incomplete")
    tf.destroy()


def test_ctrl_c_during_a_create_leaves_the_cluster_in_state(workspace, service, name):
    tf = workspace(service, mode="source")
    service.steer(name, "hold")
    result = tf.interrupt(lambda: status(service, name), cluster(name, cluster_yaml(service.subnet)))
    assert result.error("interrupted")
    assert tf.tainted(CLUSTER)
    service.steer(name, "run")
    tf.run("untaint", CLUSTER)
    tf.assert_no_changes()


def test_a_lost_response_causes_no_second_request(tf, service, gateway, name):
    def lose(request):
        return gateway.real(request) and web.reply(504, {"message": "Endpoint request timed out"})

    gateway.on("POST", lambda _: web.reply(429, {"message": "Too Many Requests"}), times=1)
    gateway.on("POST|PUT", lose)
    failures = iter([web.reply(429, {}), None, web.Response(502, b"<html>")])
    gateway.on(
        "GET",
        lambda request: next(failures, gateway.real(request)) if gateway.seen("POST")[1:] else gateway.real(request),
    )
    tf.apply(cluster(name, cluster_yaml(service.subnet)))
    tf.apply(cluster(name, cluster_yaml(service.subnet, nodes=11)))
    assert (len(gateway.seen("POST")), len(gateway.seen("PUT"))) == (2, 1)
    assert tf.state(CLUSTER)["cluster_status"] == "UPDATE_COMPLETE"


def test_unknown_inputs(tf, service, name):
    config = f"""
        resource "terraform_data" "later" {{
          input = {{ subnet = "{service.subnet}", level = "ERROR", region = "us-east-1", serial = SERIAL }}
        }}
        resource "muster_cluster" "c" {{
          cluster_name             = "{name}"
          region                   = terraform_data.later.output.region
          validation_failure_level = terraform_data.later.output.level
          cluster_configuration    = <<-YAML
{cluster_yaml("${terraform_data.later.output.subnet}")}YAML
        }}
    """
    tf.apply(config.replace("SERIAL", "1"))
    assert tf.apply(config.replace("SERIAL", "2")).actions[CLUSTER] == "update"
    assert status(service, name) == "CREATE_COMPLETE"


def test_someone_elses_cluster_is_never_adopted(tf, service, gateway, standing):
    errors = tf.apply(cluster(standing, cluster_yaml(service.subnet)), fails=True).error("already_exists")
    assert f'import it with the id "{standing}"' in errors
    assert not tf.addresses()
    assert not gateway.seen("POST")


def test_a_refused_create_leaves_nothing(tf, service, name):
    misspelt = cluster_yaml(service.subnet, more="Nonsense: 1").replace("MaxCount", "MaxCont")
    errors = tf.apply(cluster(name, misspelt), fails=True).error("invalid_configuration")
    assert "ConfigSchemaValidator: Nonsense: Unknown field." in errors
    assert "ConfigSchemaValidator: Scheduling.SlurmQueues[0].ComputeResources[0].MaxCont: Unknown field." in errors
    assert not tf.addresses()


@pytest.mark.parametrize(
    ("config", "code", "at", "fact"),
    [
        (cluster("a_b", "a: 1"), "invalid_format", "cluster_name", "'a_b'"),
        (cluster("ab", "a: ["), "invalid_yaml", "cluster_configuration", ""),
        (cluster("ab", "cluster.yaml"), "not_a_mapping", "cluster_configuration", "file(PATH)"),
        (cluster("ab", "Region: eu-west-1", 'region = "us-east-1"'), "region_mismatch", "region", "eu-west-1"),
        (image("ab", more='suppress_validators = ["--debug"]'), "invalid_format", "suppress_validators", ""),
        (fleet("ab", "STOP"), "invalid_choice", "status_request", "START_REQUESTED, STOP_REQUESTED"),
    ],
    ids=["name", "yaml", "path", "regions", "validators", "request"],
)
def test_bad_input_fails_validation(workspace, config, code, at, fact):
    assert fact in workspace().validate(config, fails=True).error(code, at=at)
