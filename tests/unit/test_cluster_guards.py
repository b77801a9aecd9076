"""What a plan decides from a cluster's state, its arguments and the provider's cluster_defaults, with no call."""

import pytest

from resources.catalog import MUSTER, PARALLELCLUSTER
from resources.settings.clusters import ClusterDefaults
from tests.acceptance.parallelcluster.support import cluster_yaml
from tests.harness.diagnostics import raises
from tfplugin import fields
from tfplugin.base.values import UNKNOWN
from tfplugin.testing import Host

BARE = cluster_yaml("subnet-1")
DATA = BARE + "SharedStorage: [{Name: data, MountDir: /data, StorageType: Efs}]"
HOME = BARE.replace("HeadNode:", "HeadNode:\n  SharedStorageType: Efs")


@pytest.fixture(params=[MUSTER, PARALLELCLUSTER], ids=lambda it: it.name)
def stored(request):
    """Makes a cluster as an earlier release stored it, under a provider with these defaults."""

    def make(text=DATA, state=None, **defaults):
        host = Host(request.param, endpoint="http://127.0.0.1:1", cluster_defaults={"plan_check": "off"} | defaults)
        cluster = host.manage(f"{request.param.name}_cluster")
        arn = "arn:aws:cloudformation:us-east-1:123456789012:stack/old/1"
        known = {"id": "old", "region": "us-east-1", "version": "3.16.1", "cloudformation_stack_arn": arn}
        cluster.open(config(text) | known | (state or {}))
        return cluster

    return make


def config(text=DATA, **more):
    return {"cluster_name": "old", "cluster_configuration": text} | more


def plan(cluster, values, **options):
    return cluster.plan(values, refresh=False, fails=None, **options)


@pytest.mark.parametrize(
    ("change", "how"),
    [
        ({"cluster_name": "new"}, None),
        ({"cluster_name": UNKNOWN, "cluster_configuration": UNKNOWN}, None),
        ({"region": "eu-west-1"}, None),
        ({}, "replace"),
        ({"cluster_configuration": UNKNOWN}, "taint"),
        ({"cluster_configuration": DATA.replace("Efs", "Efs, EfsSettings: {DeletionPolicy: Retain}")}, "taint"),
    ],
)
def test_a_replacement_needs_consent(stored, change, how):
    def outcome(defaults=None, **own):
        (cluster := stored(**defaults or {})).tainted = how == "taint"
        result = plan(cluster, config(**own) | change, replace=how == "replace")
        assert result.errors or result.action == "replace"
        return result

    def refusal(defaults=None, **own):
        return outcome(defaults, **own).error("storage_deletion", at="allow_storage_deletion")

    message = refusal()
    assert (
        "replace cluster old" in message
        and 'add "data" to allow_storage_deletion on' in message
        and 'add "old/data" to' in message
    )
    shared = {"allow_storage_deletion": ["old/data"]}
    assert not outcome(allow_storage_deletion=["data"]).errors and not outcome(shared).errors
    assert refusal(shared, allow_storage_deletion=[])
    assert refusal({"allow_storage_deletion": ["new/data", "old/Data"]})
    assert "not known" in refusal(allow_storage_deletion=UNKNOWN)
    assert "not known" in refusal({"allow_storage_deletion": UNKNOWN})
    assert outcome(shared | {"deletion_protection": True}).error("deletion_protection")


def test_storage_that_stays_needs_no_consent_and_neither_does_a_destroy(stored):
    kept = DATA.replace("Efs", "Efs, EfsSettings: {DeletionPolicy: Retain}")
    assert not plan(stored(kept), config(kept, cluster_name="new")).errors
    assert not plan(stored(), None).errors


def test_a_state_without_its_configuration_needs_the_override(stored):
    assert 'add "*" to' in plan(stored(None), config(cluster_name="new", allow_storage_deletion=["data"])).error(
        "storage_unchecked"
    )
    assert not plan(stored(None, allow_storage_deletion=["old/*"]), config(cluster_name="new")).errors


def test_the_file_system_that_holds_home(stored):
    message = plan(stored(HOME), config(HOME, cluster_name="new")).error("storage_deletion")
    assert '"internal_pcluster_shared", which holds /home' in message and "Retain" not in message
    encrypted = HOME.replace("HeadNode:", "HeadNode:\n  SharedStorageEfsSettings: {Encrypted: true}")
    for text in (encrypted, BARE):
        assert "/home" in plan(stored(HOME), config(text, force_update=True)).error("storage_deletion")
    allowed = plan(
        stored(HOME), config(encrypted, force_update=True, allow_storage_deletion=["internal_pcluster_shared"])
    )
    assert allowed.values["storage_deleted_on_destroy"] == ["internal_pcluster_shared"] and not allowed.errors


def test_defaults_plan_no_change(stored):
    for value in (True, UNKNOWN):
        cluster = stored(deletion_protection=value, stop_fleet_for_update=value, allow_storage_deletion=["old/data"])
        assert plan(cluster, config()).action is None
    assert plan(stored(), config(deletion_protection=False)).action is None


def test_default_protection_holds_at_once_unless_the_cluster_overrides_it(stored):
    message = plan(stored(deletion_protection=True), None).error("deletion_protection")
    assert "cluster_defaults" in message
    assert plan(stored(state={"deletion_protection": True}, deletion_protection=False), None).error(
        "deletion_protection"
    )
    protected = stored(deletion_protection=True, allow_storage_deletion=["old/data"])
    assert "deletion_protection is on" in plan(protected, config(BARE)).error("storage_deletion")

    recorded = {"overrides_default_protection": True}
    overriding = stored(state=recorded, deletion_protection=True)
    assert not plan(overriding, None).errors
    assert plan(overriding, config()).values["overrides_default_protection"] is None


def test_a_clusters_own_false_wins(stored):
    cluster, smaller = stored(stop_fleet_for_update=True), DATA.replace("MaxCount: 10", "MaxCount: 5")
    assert plan(cluster, config(smaller)).warning("fleet_may_stop")
    assert not plan(cluster, config(smaller, stop_fleet_for_update=False)).warnings


@pytest.mark.parametrize("entry", ["data", "old/", "/data", "*/data", "a_b/data", "old/ data", "old/da*"])
def test_a_bad_entry(entry):
    with raises("invalid_format"):
        fields(ClusterDefaults)["allow_storage_deletion"].field.validator({"old/a b/c", entry})
