from tests.acceptance.parallelcluster.support import CLUSTER, IMAGE, IMAGE_YAML, STOP, cluster, cluster_yaml, image
from tests.sandbox import web


def test_life_cycle(tf, service, gateway, name):
    tf.apply(image(name, more='suppress_validators = ["all", "type:KeyPairValidator"]'))
    (build,) = gateway.seen("POST")
    assert build.query["suppressValidators"] == ["ALL", "type:KeyPairValidator"]
    assert "dryrun" not in build.query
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
        warnings = tf.assert_no_changes().warnings
        assert cause in warnings
        assert "abcdefgh" not in warnings
    tf.forget(IMAGE)
    tf.import_(IMAGE, name)
    assert tf.apply().actions == {IMAGE: "update"}


def test_a_failed_build(tf, service, name):
    service.steer(name, "fail")
    assert f"is BUILD_FAILED: {name} CREATE_FAILED: The sandbox was told" in tf.apply(image(name), fails=True).errors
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
    assert "set force_delete = true" in tf.destroy(fails=True).errors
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
    warnings = tf.plan(config(larger)).warnings
    assert f"{old} of image {name}-ami is to be deleted, and these clusters use it: {name}." in warnings
    assert "image_id_prefix" in warnings

    naming = f'image_id_prefix = "{name}-"\nlifecycle {{\n create_before_destroy = true\n}}'
    assert tf.apply(config(naming=naming)).actions == {IMAGE: "update"}
    gateway.on("POST", lambda request: service.steer(request.json["imageId"], "fail") or gateway.real(request), times=1)
    assert "still bills" in tf.apply(config(larger, naming), fails=True).errors
    assert exists(old)
    gateway.requests.clear()
    tf.apply()
    assert tf.state(IMAGE)["ami_id"] in tf.state(CLUSTER)["cluster_configuration"] and not exists(old)
    sent = [(each.method, each.path) for each in gateway.requests]
    assert sent.index(("PUT", f"/v3/clusters/{name}")) < sent.index(("DELETE", f"/v3/images/custom/{name}-ami"))
    tf.destroy()
