"""A plan names what an edit, a replacement or a destroy costs, and nothing is destroyed for a create that must fail."""

import pytest
import yaml

from resources.parallelcluster import storage
from tests.acceptance.parallelcluster.support import CLUSTER, STOP, cluster, cluster_yaml, fleet, status
from tests.harness.hcl import quote
from tests.sandbox import web

DISKS = """SharedStorage:
  - {Name: data, MountDir: /data, StorageType: Ebs, EbsSettings: {Size: 500}}
  - {Name: keep, MountDir: /keep, StorageType: Efs, EfsSettings: {DeletionPolicy: Retain}}
"""
TERMINATE = "\n  SlurmSettings: {QueueUpdateStrategy: TERMINATE}"
DOOMED = 'The Ebs storage "data" is deleted, with its data'


def updates(gateway):
    return [each for each in gateway.seen("PUT") if "dryrun" not in each.query]


def later(config, text):
    """The same, with a configuration that is unknown at plan."""
    source = f'resource "terraform_data" "text" {{\n input = {quote(text)}\n}}\n'
    return source + config.replace(quote(text), "terraform_data.text.output")


def test_storage_is_deleted_only_by_name(tf, service, gateway, name):
    text = cluster_yaml(service.subnet, more=DISKS)
    tf.apply(cluster(name, text))
    assert tf.state(CLUSTER)["storage_deleted_on_destroy"] == ["data"]
    renamed, allow = text.replace("Name: data", "Name: projects"), f'{STOP}\nallow_storage_deletion = ["data"]'
    for more, check in ((STOP, "warn"), ("force_update = true", "off"), ('allow_storage_deletion = ["keep"]', "error")):
        errors = tf.plan(cluster(name, renamed, more, check), fails=True).error("storage_deletion")
        assert DOOMED in errors and 'add "data" to allow_storage_deletion' in errors
    protected = tf.plan(cluster(name, renamed, f"{allow}\ndeletion_protection = true"), fails=True)
    assert "deletion_protection" in protected.error("storage_deletion")

    unknown = tf.apply(later(cluster(name, renamed, STOP), renamed), fails=True)
    assert unknown.warning("update_unchecked") and DOOMED in unknown.error("storage_deletion")
    assert not updates(gateway) and not gateway.seen("PATCH")

    assert DOOMED in tf.apply(cluster(name, renamed, allow)).warning("storage_removed")
    assert tf.state(CLUSTER)["storage_deleted_on_destroy"] == ["projects"]
    without = "".join(line for line in renamed.splitlines(keepends=True) if "keep" not in line)
    assert '"keep" is kept' in tf.plan(cluster(name, without, STOP)).warning("storage_removed")


def test_the_apply_heeds_a_policy_that_was_changed_after_the_plan(tf, service, gateway, name):
    text = cluster_yaml(service.subnet, more=DISKS)
    tf.apply(cluster(name, text), replan=False)
    tf.plan(cluster(name, text.rpartition("  - {Name: keep")[0], STOP))
    assert (
        service.call("PUT", f"/clusters/{name}", {"clusterConfiguration": text.replace("Retain", "Delete")}).status
        == 202
    )
    assert '"keep" is deleted' in tf.run("apply", "-json", "plan.bin", fails=True).error("storage_deletion")
    assert not updates(gateway)


def test_what_is_deleted_is_what_leaves_the_real_template(service, sandbox, name):
    """ParallelCluster's own templates, before and after, give the expected result."""

    def owned():
        url = status(service, name, "clusterConfiguration")["url"].removeprefix(f"{service.moto.url}/")
        bucket, key = url.split("/configs/")[0].split("/", 1)
        found = service.moto.client("s3").get_object(Bucket=bucket, Key=f"{key}/templates/aws-parallelcluster.cfn.yaml")
        kinds = ("AWS::EC2::Volume", "AWS::EFS::FileSystem", "AWS::FSx::FileSystem")
        resources = yaml.load(found["Body"].read(), yaml.CSafeLoader)["Resources"]
        return {key: each for key, each in resources.items() if each["Type"] in kinds}

    def named(resource):
        properties = resource["Properties"]
        return next(it["Value"] for it in properties.get("Tags") or properties["FileSystemTags"] if it["Key"] == "Name")

    def disks(subnet, *rows):
        listed = [{"Name": n, "MountDir": f"/{n}", "StorageType": t, f"{t}Settings": s} for n, t, s in rows]
        text = cluster_yaml(service.subnet, more=yaml.dump({"SharedStorage": listed}))
        text = text.replace("HeadNode:", "HeadNode:\n  SharedStorageType: Efs")
        return text.replace(f"[{service.subnet}]", f"[{subnet}]")

    ec2 = service.moto.client("ec2")
    volume = ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
    (vpc,) = (each["VpcId"] for each in ec2.describe_subnets(SubnetIds=[service.subnet])["Subnets"])
    other = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.7.0/24", AvailabilityZone="us-east-1a")["Subnet"]["SubnetId"]
    lustre = ("lustre", "FsxLustre", {"StorageCapacity": 1200})
    same = [("same", "Ebs", {}), ("theirs", "Ebs", {"VolumeId": volume}), lustre]
    before = disks(
        service.subnet,
        *same,
        *[(each, "Ebs", {}) for each in ("adopted", "retyped", "raid")],
        *[("gone", "Efs", {}), ("retained", "Efs", {"DeletionPolicy": "Retain"})],
        ("snapped", "Ebs", {"DeletionPolicy": "Snapshot"}),
    )
    after = disks(
        other,
        *[("same", "Ebs", {"Iops": 4000}), lustre, ("adopted", "Ebs", {"VolumeId": volume})],
        *[("retyped", "Efs", {}), ("raid", "Ebs", {"Raid": {"Type": 0}})],
    )
    query, body = "?suppressValidators=ALL", {"clusterName": name, "clusterConfiguration": before}
    assert service.call("POST", f"/clusters{query}", body).status == 202
    sandbox.wait(lambda: status(service, name) == "CREATE_COMPLETE")
    was = owned()
    response = service.call("PUT", f"/clusters/{name}{query}&forceUpdate=true", {"clusterConfiguration": after})
    assert response.status == 202, response.body
    now = owned()

    def ends(key, old):
        return key not in now or now[key]["Properties"].get("SubnetIds") != old["Properties"].get("SubnetIds")

    expected = {named(old): old["DeletionPolicy"] == "Delete" for key, old in was.items() if ends(key, old)}
    found = {each.storage.name: each.storage.loses_data for each in storage.removals(before, after, forced=True)}
    assert found == expected and len(found) == 7
    assert storage.INTERNAL in map(named, was.values())
    assert {each.name for each in storage.managed(before)} == set(map(named, was.values()))
    sandbox.wait(lambda: status(service, name) == "UPDATE_COMPLETE")


def test_a_destroy_and_each_replacement_list_what_they_delete(workspace, service, name, cli):
    tf, text = workspace(service, cli=cli), cluster_yaml(service.subnet, more=DISKS)
    tf.apply(cluster(name, text), replan=False)
    destroy = tf.plan(None, "-destroy").warning("cluster_will_be_deleted")
    assert "will be destroyed" in destroy and DOOMED in destroy and '"keep" is kept' in destroy
    assert DOOMED in tf.plan(cluster("other", text), fails=True).error("storage_deletion")
    assert DOOMED in tf.plan(cluster(name, text), f"-replace={CLUSTER}", fails=True).error("storage_deletion")
    allow = 'allow_storage_deletion = ["data"]'
    assert DOOMED in tf.plan(cluster("other", text, allow)).warning("cluster_will_be_deleted")
    tf.plan(cluster(name, text, allow), f"-replace={CLUSTER}")  # whose warnings the CLI drops
    shown = " ".join(tf.run("show", "-no-color", "plan.bin").stdout.split())
    assert 'storage_deleted_on_destroy = [ - "data", ] -> (known after apply)' in shown
    tf.run("taint", CLUSTER)
    assert DOOMED in tf.plan().warning("cluster_will_be_deleted")


def test_a_replacement_is_checked_before_the_cluster_is_destroyed(tf, service, gateway, name):
    volume = service.moto.client("ec2").create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
    disk = f"SharedStorage: [{{Name: d, MountDir: /d, StorageType: Ebs, EbsSettings: {{VolumeId: {volume}}}}}]"
    text = cluster_yaml(service.subnet, more=disk)
    tf.apply(cluster(name, text), replan=False)
    head, first = (tf.state(CLUSTER)[key] for key in ("head_node_instance_id", "cloudformation_stack_arn"))
    service.moto.client("ec2").attach_volume(VolumeId=volume, InstanceId=head, Device="/dev/sdf")
    larger = text.replace("t3.medium", "t3.large")
    typo = larger.replace("MaxCount", "MaxCont")
    assert "-replace=ADDRESS" in tf.plan(cluster(name, larger, check="error"), fails=True).error("needs_new_cluster")
    for chosen, options in (("other", ()), (name, (f"-replace={CLUSTER}",))):
        errors = tf.apply(cluster(chosen, typo, check="warn"), *options, fails=True).error("invalid_configuration")
        assert "MaxCont" in errors
    invalid = cluster("other", text.replace("MaxCount: 10", "MaxCount: 1\n          MinCount: 2"), check="warn")
    assert "would be destroyed" in tf.plan(invalid, fails=True).error("invalid_configuration")
    assert tf.plan(later(cluster("other", typo, check="warn"), typo)).warning("replacement_unchecked")

    tf.run("taint", CLUSTER)
    assert "MaxCont" in tf.apply(cluster(name, typo, check="warn"), fails=True).error("invalid_configuration")
    assert not gateway.seen("DELETE")
    for check in ("warn", "error", "off"):
        assert tf.plan(cluster(name, larger, check=check)).actions == {CLUSTER: "replace"}
    tf.apply(cluster(name, cluster_yaml(service.subnet, head="t3.large"), check="error"))
    assert tf.state(CLUSTER)["cloudformation_stack_arn"] != first


def test_a_plan_says_when_jobs_end_and_a_new_order_of_queues_reaches_the_cluster(tf, service, gateway, name):
    def config(*queues, **options):
        text = cluster_yaml(service.subnet, **options)
        head, marker, first = text.partition("    - Name: q1")
        return cluster(name, head + "".join((marker + first).replace("q1", each) for each in queues))

    tf.apply(config("q1", "q2"), replan=False)
    assert not tf.plan(config("q1", "q2", nodes=20, scheduling=TERMINATE)).warnings
    assert f"cluster {name}: q2." in tf.plan(config("q1", scheduling=TERMINATE)).warning("jobs_terminated")
    assert tf.plan(config("q1", "q2") + fleet(name, "STOP_REQUESTED")).warning("fleet_will_stop")

    assert tf.apply(config("q1", "q2", scheduling=TERMINATE), replan=False).warning("edit_not_sent")
    assert "edit_not_sent" not in tf.apply(config("q2", "q1").replace('"off"', '"warn"')).warning_codes
    url = status(service, name, "clusterConfiguration")["url"]
    stored = web.call("GET", service.moto.url, url.removeprefix(service.moto.url)).body.decode()
    assert stored.index("q2") < stored.index("q1")


@pytest.mark.parametrize("hook", ["OnNodeUpdated", "OnNodeStart"])
def test_a_value_that_may_be_secret_is_not_printed(tf, service, name, hook):
    """One is in the change set alone, and the other in an update policy's message too."""

    def config(token, more='suppress_validators = ["ALL"]', **options):
        actions = f"  CustomActions:\n    {hook}: {{Script: 'ftp://b/join.sh?key={token}', Args: ['{token}']}}\n"
        text = cluster_yaml(service.subnet, **options).replace("Scheduling:", f"{actions}Scheduling:")
        return cluster(name, text, more, "warn").replace(quote(text), f"sensitive({quote(text)})")

    tf.apply(config("tok-old"), replan=False)
    planned = tf.plan(config("tok-new", nodes=20), fails=hook == "OnNodeStart")
    messages = planned.warnings + planned.errors
    assert f"{hook}.Args: changed" in messages and "MaxCount: 10 -> 20" in messages
    refused = tf.apply(config("tok-new", nodes=5), fails=True)
    # The validator says nothing of an address that it has just seen.
    invalid = tf.plan(config(f"tok-{hook}", "force_update = true"))
    assert f"HeadNode.CustomActions.{hook}.Script" in invalid.warning("invalid_configuration")
    assert "tok-" not in planned.stdout + invalid.stdout + refused.errors + refused.warnings
