"""No replacement deletes storage unasked, and every plain destroy goes through. See unit/test_cluster_guards.py too."""

from tests.acceptance.parallelcluster.support import CLUSTER, cluster, cluster_yaml, fresh_name, status, values
from tests.sandbox import web

DATA = "SharedStorage: [{Name: data, MountDir: /data, StorageType: Efs}]"
ALLOW, FIRST = 'allow_storage_deletion = ["data"]', "lifecycle { create_before_destroy = true }"
QUICK = 'suppress_validators = ["ALL"]'


def test_a_tainted_cluster_with_a_new_name(workspace, service, name):
    """No plan shows the provider that this create replaces that cluster."""
    tf, text, second = workspace(service), cluster_yaml(service.subnet, more=DATA), fresh_name()
    tf.apply(cluster(name, text, QUICK), replan=False)
    tf.run("taint", CLUSTER)
    assert tf.apply(cluster(second, text, QUICK), fails=True).error("storage_deletion")
    assert status(service, second) is None
    first = cluster(second, text, f"{QUICK}\n{FIRST}")
    for _ in range(2):  # the second time, only the old cluster is left to delete
        assert "only cluster_defaults" in tf.apply(first, fails=True).error("storage_deletion")
    assert status(service, name) == "CREATE_COMPLETE"
    tf.apply(f'{first}provider "muster" {{\ncluster_defaults {{ allow_storage_deletion = ["{name}/data"] }}\n}}')
    assert status(service, name) is None
    tf.apply(cluster(name, text, f"{QUICK}\n{FIRST}\n{ALLOW}"), replan=False)
    assert status(service, second) is None


def test_what_fails_a_plan_blocks_no_destroy(workspace, service, name):
    """The provider is launched by the CLI, whose command line it reads."""
    tf, text = workspace(service, mode="source"), cluster_yaml(service.subnet, more=DATA)
    tf.apply(cluster(name, text, QUICK), replan=False)
    larger = cluster(name, text.replace("t3.medium", "t3.large"), f"{QUICK}\n{ALLOW}", "warn")
    assert tf.plan(larger, f"-replace={CLUSTER}").actions == {CLUSTER: "replace"}
    assert tf.plan(cluster(name, text + "\nTypo: 1", QUICK, "warn"), "-destroy").actions == {CLUSTER: "delete"}
    tf.run("taint", CLUSTER)
    assert tf.plan(cluster(name, text, QUICK), fails=True).error("storage_deletion")
    tf.destroy()
    assert status(service, name) is None


def test_only_a_create_that_muster_saw_fail_is_exempt(host, service, name):
    made, imported = host.manage("muster_cluster"), host.manage("muster_cluster")
    config = values(name, cluster_yaml(service.subnet, more=DATA), plan_check="off")
    host.settings["cluster_defaults"] = {"deletion_protection": True}
    service.steer(name, "fail")
    made.apply(config, fails=True)
    assert made.plan(config).action == "replace"
    made.plan(None)

    imported.import_(name)
    assert imported["create_failed"] is False
    assert imported.destroy(fails=True).error("deletion_protection")
    made.tainted = False
    assert made.plan(config, replace=True, fails=True).error("deletion_protection")
    assert made.destroy(fails=True).error("deletion_protection")
    del host.settings["cluster_defaults"]
    made.apply(config)
    made.tainted = True
    assert not made["create_failed"] and made.plan(config, fails=True).error("storage_deletion")
    made.destroy()


def test_storage_that_cannot_be_checked_is_kept(host, service, gateway, name):
    made, text = host.manage("muster_cluster"), cluster_yaml(service.subnet)
    made.apply(config := values(name, text, plan_check="off"))
    gateway.on("GET /s3", lambda _: web.Response(403, b"<Error><Code>AccessDenied</Code></Error>"))
    gateway.edit(
        "GET /v3/clusters/[^/]+$", lambda found: found | {"clusterConfiguration": {"url": f"{gateway.url}/s3"}}
    )
    larger = config | {"cluster_configuration": cluster_yaml(service.subnet, 20)}
    for change in (larger, config | {"cluster_name": "other"}):
        for refused in (made.plan(change, fails=True), made.apply(change, refresh=False, fails=True)):
            assert "s3:GetObject" in refused.error("storage_unchecked") and f'add "{name}/*" to' in refused.error(
                "storage_unchecked"
            )
    assert not gateway.seen("DELETE|PUT(?!.*dryrun)")
    made.apply(larger | {"allow_storage_deletion": ["*"]})
    made.destroy()
