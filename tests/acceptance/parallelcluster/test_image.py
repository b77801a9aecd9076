import itertools
import json

import pytest

from tests.acceptance.parallelcluster.support import CLUSTER, IMAGE, IMAGE_YAML, STOP, cluster, cluster_yaml, image
from tests.sandbox import web


def test_life_cycle(tf, service, gateway, name):
    tf.apply(image(name, more='suppress_validators = ["all", "type:KeyPairValidator"]'))
    (build,) = gateway.seen("POST(?!.*dryrun)")
    assert build.query["suppressValidators"] == ["ALL", "type:KeyPairValidator"]
    built = tf.state(IMAGE)
    assert (built["image_build_status"], built["cloudformation_stack_status"]) == ("BUILD_COMPLETE", None)
    assert built["cloudformation_stack_arn"].startswith("arn:aws:cloudformation:")

    assert tf.apply(image(name, "# a comment\r\n" + IMAGE_YAML)).actions == {IMAGE: "update"}
    assert tf.state(IMAGE) == built | {"suppress_validators": None}
    assert tf.plan(image(name, IMAGE_YAML.replace("c5.large", "c5.xlarge"))).actions == {IMAGE: "replace"}
    assert tf.plan(image(name, more='region = "eu-west-1"')).actions == {IMAGE: "replace"}

    lookups = f"""
        data "muster_image" "d" {{ image_id = "{name}" }}
        data "muster_list_images" "d" {{ image_status = "available" }}
    """
    tf.apply(image(name) + lookups)
    found = tf.state("data.muster_image.d")
    assert (found["image"]["imageConfiguration"], found["image"]["cloudformationStackStatus"]) == (IMAGE_YAML, "")
    assert {"Key": "parallelcluster:image_id", "Value": name} in found["image"]["ec2AmiInfo"]["tags"]
    assert found["image"]["cloudformationStackCreationTime"] == "0001-01-01 00:00:00 +0000 UTC"
    assert ([each["uploadSequenceToken"] for each in found["log_streams"]], found["stack_events"]) == ([None], [])
    listed = {each["imageId"]: each["ec2AmiInfo"] for each in tf.state("data.muster_list_images.d")["images"]}
    assert listed[name] == {"amiId": built["ami_id"]}

    service.call("DELETE", f"/images/custom/{name}")
    assert tf.plan(image(name)).actions == {IMAGE: "create"}


def test_an_unreadable_configuration_replaces_nothing(tf, gateway, name):
    tf.apply(image(name), replan=False)
    gateway.on("GET /s3", lambda _: web.Response(403, b"<Error><Code>AccessDenied</Code></Error>"))
    link = {}
    gateway.edit("GET /v3/images", lambda found: found | {"imageConfiguration": link})
    for url, cause in (("NOT_AVAILABLE", "not available"), (f"{gateway.url}/s3?Signature=abcdefgh", "status 403")):
        link["url"] = url
        result = tf.assert_no_changes()
        assert cause in result.warning("configuration_unreadable")
        assert "abcdefgh" not in result.warnings
    tf.forget(IMAGE)
    tf.import_(IMAGE, name)
    assert tf.apply().actions == {IMAGE: "update"}


def test_a_failed_build(tf, service, name):
    service.steer(name, "fail")
    assert f"is BUILD_FAILED: {name} CREATE_FAILED: The sandbox was told" in tf.apply(image(name), fails=True).error(
        "stack_failed"
    )
    assert tf.tainted(IMAGE)
    tf.apply(
        image(name) + f'data "muster_image" "d" {{ image_id = "{name}" }}', "-target=data.muster_image.d", replan=False
    )
    found = tf.state("data.muster_image.d")
    assert (found["log_streams"], found["stack_events"][0]["clientRequestToken"]) == ([], "")
    assert tf.apply(image(name)).actions == {IMAGE: "replace"}


def test_unknown_inputs_and_force_delete(tf, service, name):
    later = 'resource "terraform_data" "later" { input = "INFO" }\n'
    more = 'suppress_validators = ["ALL"]\nvalidation_failure_level = terraform_data.later.output\n'
    tf.apply(later + image(name, more=more))
    ec2 = service.moto.client("ec2")
    user = ec2.run_instances(ImageId=tf.state(IMAGE)["ami_id"], MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]
    assert "set force_delete = true" in tf.destroy(fails=True).error("image_in_use")
    tf.apply(later + image(name, more=more + "force_delete = true"))
    tf.destroy()
    ec2.terminate_instances(InstanceIds=[user])
    assert service.call("GET", f"/images/custom/{name}").status == 404


def test_a_rebuild_under_a_cluster(tf, service, gateway, name):
    def config(text=IMAGE_YAML, naming=f'image_id = "{name}-ami"'):
        queue = "- Name: q1\n      Image: {CustomAmi: AMI}\n"
        users = cluster(name, cluster_yaml(service.subnet).replace("- Name: q1\n", queue), STOP)
        users = users.replace("AMI", f"${{{IMAGE}.ami_id}}").replace(STOP, f'{STOP}\nsuppress_validators = ["ALL"]')
        return users + image("NAME", text).replace('image_id = "NAME"', naming)

    def exists(ami):
        return ami in [
            each["ImageId"] for each in service.moto.client("ec2").describe_images(Owners=["self"])["Images"]
        ]

    tf.apply(config(), replan=False)
    old, larger = tf.state(IMAGE)["ami_id"], IMAGE_YAML.replace("c5.large", "c5.xlarge")
    refused = tf.apply(config(larger), fails=True)
    for text in (refused.warning("image_in_use"), refused.error("image_in_use")):
        assert f"{name}-ami ({old})" in text and f": {name}." in text and "image_id_prefix" in text
    assert exists(old)

    naming = f'image_id_prefix = "{name}-"\nlifecycle {{\n create_before_destroy = true\n}}'
    assert tf.apply(config(naming=naming)).actions == {IMAGE: "update"}
    gateway.on("POST(?!.*dryrun)", lambda it: service.steer(it.json["imageId"], "fail") or gateway.real(it), times=1)
    assert "billed" in tf.apply(config(larger, naming), fails=True).error("stack_failed")
    assert exists(old)
    gateway.requests.clear()
    tf.apply()
    assert tf.state(IMAGE)["ami_id"] in tf.state(CLUSTER)["cluster_configuration"] and not exists(old)
    sent = [(each.method, each.path) for each in gateway.requests]
    assert sent.index(("PUT", f"/v3/clusters/{name}")) < sent.index(("DELETE", f"/v3/images/custom/{name}-ami"))
    tf.destroy()


@pytest.fixture
def built(manage, service, gateway, name):
    """An image, and its configuration."""
    config = {"image_id": name, "image_configuration": IMAGE_YAML}
    (it := manage(service, IMAGE, endpoint=gateway.url)).apply(config)
    return it, config


def show_a_cluster(gateway, text, *statuses):
    """The API lists the cluster `hpc` with each status in turn, and stays at the last. None means gone."""
    turns = itertools.chain(statuses, itertools.repeat(statuses[-1]))

    def listed(_):
        status = next(turns)
        return web.reply(200, {"clusters": [{"clusterName": "hpc", "clusterStatus": status}] if status else []})

    gateway.rules.clear()
    gateway.on(r"GET /v3/clusters(\?|$)", listed)
    gateway.on("GET /v3/clusters/hpc", lambda _: web.reply(200, {"clusterConfiguration": {"url": f"{gateway.url}/s3"}}))
    gateway.on("GET /s3", lambda _: web.Response(200, text.encode()) if text else web.Response(404, b""))


def test_an_image_that_a_cluster_names_goes_only_when_forced(built, gateway):
    it, config = built
    show_a_cluster(gateway, json.dumps({"Tags": "#1", "Image": {"CustomAmi": it["ami_id"]}}), "CREATE_COMPLETE")
    larger = config | {"image_configuration": IMAGE_YAML.replace("c5.large", "c5.xlarge")}
    for refused in (it.destroy(fails=True), it.apply(larger, fails=True), it.apply(config, replace=True, fails=True)):
        assert ": hpc." in refused.error("image_in_use") and "force_delete = true" in refused.error("image_in_use")
    assert not gateway.seen("DELETE")
    it.apply(config | {"force_delete": True})
    assert ": hpc." in it.destroy().warning("image_in_use")


def test_a_cluster_that_is_changing_is_waited_for(built, gateway):
    it, config = built
    naming = f"Image: {{CustomAmi: {it['ami_id']}}}"
    show_a_cluster(gateway, naming, *["DELETE_IN_PROGRESS"] * 3, "DELETE_FAILED")
    assert ": hpc." in it.destroy(fails=True).error("image_in_use")
    it.apply(config | {"timeouts": {"delete": "1s"}})
    show_a_cluster(gateway, "Image: {Os: alinux2023}", "UPDATE_IN_PROGRESS")
    assert ": hpc" in it.destroy(fails=True).error("timeout")
    assert not gateway.seen("DELETE")
    it.apply(config)
    show_a_cluster(gateway, naming, *["CREATE_COMPLETE"] * 2, *["DELETE_IN_PROGRESS"] * 3, None)
    it.destroy()


def test_an_image_is_kept_while_the_clusters_cannot_be_read(built, gateway):
    it, _ = built
    denied = web.reply(403, {"Message": "User is not authorized to perform: execute-api:Invoke"})
    for call in (r"GET /v3/clusters(\?|$)", "GET /v3/clusters/hpc"):
        show_a_cluster(gateway, "Image: {}", "CREATE_COMPLETE")
        gateway.rules.insert(0, (call, lambda _: denied, itertools.count()))
        errors = it.plan(None, fails=True).error("image_check_denied")
        assert "ListClusters and DescribeCluster" in errors and "force_delete = true" in errors
    gateway.rules.insert(0, (call, gateway.rules[2][1], iter([1])))  # the plan passes, as where there is none
    refused = it.destroy(fails=True)
    assert refused.action == "delete" and refused.error("image_check_denied")
    show_a_cluster(gateway, None, "CREATE_COMPLETE")
    assert "hpc: S3 responded with status 404" in it.destroy(fails=True).error("image_users_unreadable")
    assert not gateway.seen("DELETE")

    show_a_cluster(gateway, f"Tags: [{{Key: earlier, Value: {it['ami_id']}}}] # {it['ami_id']}", "CREATE_COMPLETE")
    assert not it.destroy().warnings
