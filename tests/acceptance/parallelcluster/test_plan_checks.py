"""What is certain to fail fails the plan, and what ParallelCluster gets wrong is decided by muster."""

import json

import pytest

from tests.acceptance.parallelcluster.support import IMAGE_YAML, cluster_yaml, fleet_status, fresh_name, status, values
from tests.sandbox import web
from tfplugin.base.values import UNKNOWN

BOUNDARY = "arn:aws:iam::123456789012:policy/boundary"
ROLE = "arn:aws:iam::123456789012:role/existing"


def test_a_misspelt_key_and_a_change_that_needs_a_new_cluster(host, service, gateway, standing):
    def config(name=standing, **options):
        return {"cluster_name": name, "cluster_configuration": cluster_yaml(service.subnet, **options)}

    cluster = host.manage("muster_cluster")
    message = cluster.plan(config("fresh", more="Sharedstorage: []"), fails=True).error("invalid_configuration")
    assert "Sharedstorage: Unknown field" in message
    assert cluster.plan(config(UNKNOWN, more="Sharedstorage: []"), fails=True).error("invalid_configuration")
    cluster.import_(standing)
    typo = config(more="Sharedstorage: []")
    for each in (typo, typo | {"suppress_validators": UNKNOWN}):
        assert cluster.plan(each, fails=True).error("invalid_configuration")
    gateway.edit("GET", lambda found: found | {"headNode": {"state": "stopped"}})
    assert cluster.plan(typo, fails=True).error("invalid_configuration")
    gateway.rules.clear()
    assert "Region is eu-west-1" in cluster.plan(config(more="Region: eu-west-1"), fails=True).error("region_mismatch")
    invalid = "1\n          MinCount: 2"
    assert cluster.plan(config(nodes=invalid)).warning("invalid_configuration")
    message = cluster.plan(config(nodes=invalid, head="t3.large"), fails=True).error("needs_new_cluster")
    assert "HeadNode.InstanceType" in message

    notes = [{"level": "INFO", "type": "A", "message": "a note"}, {"level": "WARNING", "type": "B", "message": "risk"}]
    passed = {"message": "Request would have succeeded", "validationMessages": notes}
    gateway.on("PUT", lambda _: web.reply(412, passed))
    warnings = cluster.plan(config(nodes=20)).warnings
    assert "risk" in warnings and "a note" not in warnings


def test_a_misspelt_key_of_an_image(host, service, gateway):
    image, iam = host.manage("muster_image"), service.moto.client("iam")
    roles, config = iam.list_roles()["Roles"], {"image_id_prefix": "new-", "image_configuration": IMAGE_YAML}
    assert not image.plan(config).warnings
    config["image_configuration"] += "  Instancetype: c5.large"
    assert "Build.Instancetype: Unknown field" in image.plan(config, fails=True).error("invalid_configuration")
    assert len(iam.list_roles()["Roles"]) == len(roles)
    assert all("CleanupLambdaRole" in each.json["imageConfiguration"] for each in gateway.seen("POST"))
    host.settings["cluster_defaults"] = {"plan_check": "off"}
    image.plan(config)


def test_the_parameters_of_the_apis_stack(host, service, gateway):
    gateway.on("POST", lambda _: web.reply(412, {"message": "Request would have succeeded"}))

    def plan(text=cluster_yaml("subnet-1"), kind="cluster", **parameters):  # noqa: B008
        given = {"EnableIamAdminAccess": "false", "EnableFSxS3Access": "false"} | parameters
        template = {
            "Parameters": {key: {"Type": "String"} for key in given},
            "Resources": {},
            "Outputs": {"ParallelClusterApiInvokeUrl": {"Value": gateway.url}},
        }
        host.settings = {"api_stack_name": (stack := f"api-{fresh_name()}")}
        service.moto.client("cloudformation").create_stack(
            StackName=stack,
            TemplateBody=json.dumps(template),
            Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in given.items()],
        )
        config = {"cluster_name" if kind == "cluster" else "image_id": "new", f"{kind}_configuration": text}
        return host.manage(f"muster_{kind}").plan(config, fails=None)

    for refused in (plan(), plan(IMAGE_YAML, "image"), plan(ParallelClusterFunctionAdditionalPolicies="")):
        assert "EnableIamAdminAccess is false" in refused.error("api_cannot_create_roles")
    assert f"Set Iam.PermissionsBoundary to {BOUNDARY}" in plan(PermissionsBoundaryPolicy=BOUNDARY).error(
        "api_needs_permissions_boundary"
    )
    own_roles = cluster_yaml("subnet-1", more=f"Iam: {{Roles: {{LambdaFunctionsRole: {ROLE}}}}}")
    own_roles = own_roles.replace("HeadNode:", f"HeadNode:\n  Iam: {{InstanceRole: {ROLE}}}")
    assert "roles in SlurmQueues[q1].Iam.InstanceRole." in plan(own_roles).error("api_cannot_create_roles")
    for passed in (
        plan(EnableIamAdminAccess="true"),
        plan(ParallelClusterFunctionRole=ROLE),
        plan(own_roles.replace("Name: q1", f"Name: q1\n      Iam: {{InstanceRole: {ROLE}}}")),
        plan(cluster_yaml("s", more=f"Iam: {{PermissionsBoundary: {BOUNDARY}}}"), PermissionsBoundaryPolicy=BOUNDARY),
    ):
        assert not passed.diagnostics
    assert plan(ParallelClusterFunctionAdditionalPolicies=BOUNDARY).warning("api_cannot_create_roles")
    linked = "SharedStorage: [{Name: f, StorageType: FsxLustre, FsxLustreSettings: {ImportPath: 's3://b'}}]"
    assert "EnableFSxS3Access" in plan(cluster_yaml("s", more=linked), EnableIamAdminAccess="true").warning(
        "api_cannot_link_s3"
    )


def test_a_denied_role_is_explained(host, service, gateway, name):
    event = {"logicalResourceId": "Role", "resourceStatus": "CREATE_FAILED"}
    denied = event | {"resourceStatusReason": "User: x is not authorized to perform: iam:CreateRole on resource: y"}
    gateway.on("GET .*stackevents", lambda _: web.reply(200, {"events": [denied]}))
    service.steer(name, "fail")
    failed = host.manage("muster_image").apply({"image_id": name, "image_configuration": IMAGE_YAML}, fails=True)
    assert "EnableIamAdminAccess = true" in failed.error("stack_failed")


def test_several_apis_of_one_name(host, service, standing, request):
    gateway, api = service.moto.client("apigateway"), fresh_name()
    for _ in range(2):
        made = gateway.create_rest_api(name=api)["id"]
        request.addfinalizer(lambda made=made: gateway.delete_rest_api(restApiId=made))
    host.settings = {"api_name": api}
    cluster, config = host.manage("muster_cluster"), values("new", cluster_yaml(service.subnet))
    assert cluster.plan(config, fails=True).error("ambiguous_api")
    assert cluster.apply(config | {"plan_check": "off"}, fails=True).error("ambiguous_api")
    assert cluster.import_(standing).warning("ambiguous_api")
    assert cluster.plan(config | {"plan_check": "off"}, fails=True).error("ambiguous_api")
    image = {"image_id": "new", "image_configuration": IMAGE_YAML}
    assert host.manage("muster_image").plan(image, fails=True).error("ambiguous_api")


def test_a_changed_mount_dir_stops_the_fleet(host, service, gateway, name):
    def config(mount, head="t3.medium", **more):
        storage = f"SharedStorage: [{{Name: d, MountDir: {mount}, StorageType: Efs}}]"
        return values(name, cluster_yaml(service.subnet, head=head, more=storage), **more)

    cluster, stop = host.manage("muster_cluster"), {"stop_fleet_for_update": True}
    cluster.apply(config("/old", plan_check="off"))
    for more in ({}, {"force_update": True}):
        assert cluster.apply(config("/new", **more), fails=True).error("fleet_must_be_stopped")
    assert cluster.apply(config("/new", "t3.large", plan_check="off", **stop), fails=True).error("needs_new_cluster")
    assert not gateway.seen("PATCH|PUT(?!.*dryrun)")
    assert cluster.apply(config("/new", **stop)).warning("fleet_will_stop")
    assert (status(service, name), fleet_status(service, name)) == ("UPDATE_COMPLETE", "RUNNING")


@pytest.mark.parametrize("managed", [False, True])
def test_a_fleet_whose_state_records_no_stack(host, gateway, standing, managed):
    fleet, cluster = host.manage("muster_compute_fleet_status"), host.manage("muster_cluster")
    fleet.open({"id": standing, "cluster_name": standing, "status_request": "START_REQUESTED"})
    stop = {"cluster_name": standing, "status_request": "STOP_REQUESTED"}
    with host.one_process():
        if managed:
            cluster.import_(standing)
        fleet.refresh()
    assert bool(fleet["cloudformation_stack_arn"]) == managed
    assert ("cluster_not_recorded" in fleet.plan(stop, fails=not managed).error_codes) != managed
    assert fleet.plan(stop | {"status_request": "START_REQUESTED"}).action is None
