"""What a plan decides from a cluster's state, its arguments and the provider's cluster_defaults, with no call."""

import pytest

from resources.catalog import MUSTER, PARALLELCLUSTER
from resources.settings.clusters import ClusterDefaults
from tests.acceptance.parallelcluster.support import cluster_yaml
from tfplugin import ProviderError, fields
from tfplugin.base.values import UNKNOWN
from tfplugin.testing import Host

BARE = cluster_yaml("subnet-1")
DATA = BARE + "SharedStorage: [{Name: data, MountDir: /data, StorageType: Efs}]"
HOME = BARE.replace("HeadNode:", "HeadNode:\n  SharedStorageType: Efs")
REFUSED = "Refusing to replace cluster old: that would delete its shared storage."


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
    def errors(defaults=None, **own):
        (cluster := stored(**defaults or {})).tainted = how == "taint"
        outcome = plan(cluster, config(**own) | change, replace=how == "replace")
        assert outcome.errors or outcome.action == "replace"
        return outcome.errors

    said = errors()
    assert REFUSED in said and 'add "data" to allow_storage_deletion on' in said and 'add "old/data" to' in said
    shared = {"allow_storage_deletion": ["old/data"]}
    assert not errors(allow_storage_deletion=["data"]) and not errors(shared)
    assert REFUSED in errors(shared, allow_storage_deletion=[])
    assert REFUSED in errors({"allow_storage_deletion": ["new/data", "old/Data"]})
    assert "needs it at plan" in errors(allow_storage_deletion=UNKNOWN)
    assert "needs it at plan" in errors({"allow_storage_deletion": UNKNOWN})
    assert "deletion_protection is on" in errors(shared | {"deletion_protection": True})


def test_storage_that_stays_needs_no_consent_and_neither_does_a_destroy(stored):
    kept = DATA.replace("Efs", "Efs, EfsSettings: {DeletionPolicy: Retain}")
    assert not plan(stored(kept), config(kept, cluster_name="new")).errors
    assert not plan(stored(), None).errors


def test_a_state_without_its_configuration_needs_the_override(stored):
    assert 'add "*" to' in plan(stored(None), config(cluster_name="new", allow_storage_deletion=["data"])).errors
    assert not plan(stored(None, allow_storage_deletion=["old/*"]), config(cluster_name="new")).errors


def test_the_file_system_that_holds_home(stored):
    said = plan(stored(HOME), config(HOME, cluster_name="new")).errors
    assert '"internal_pcluster_shared", which holds /home' in said and "Retain" not in said
    encrypted = HOME.replace("HeadNode:", "HeadNode:\n  SharedStorageEfsSettings: {Encrypted: true}")
    for text in (encrypted, BARE):
        assert "/home" in plan(stored(HOME), config(text, force_update=True)).errors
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
    said = plan(stored(deletion_protection=True), None).errors
    assert "deletion_protection is on" in said and "cluster_defaults" in said
    assert (
        "deletion_protection is on"
        in plan(stored(state={"deletion_protection": True}, deletion_protection=False), None).errors
    )
    protected = stored(deletion_protection=True, allow_storage_deletion=["old/data"])
    assert "deletion_protection is on" in plan(protected, config(BARE)).errors

    recorded = {"overrides_default_protection": True}
    overriding = stored(state=recorded, deletion_protection=True)
    assert not plan(overriding, None).errors
    assert plan(overriding, config()).values["overrides_default_protection"] is None


def test_a_clusters_own_false_wins(stored):
    cluster, smaller = stored(stop_fleet_for_update=True), DATA.replace("MaxCount: 10", "MaxCount: 5")
    assert "may stop the compute fleet" in plan(cluster, config(smaller)).warnings
    assert not plan(cluster, config(smaller, stop_fleet_for_update=False)).warnings


@pytest.mark.parametrize("entry", ["data", "old/", "/data", "*/data", "a_b/data", "old/ data", "old/da*"])
def test_a_bad_entry(entry):
    with pytest.raises(ProviderError, match="has the wrong form"):
        fields(ClusterDefaults)["allow_storage_deletion"].field.validator({"old/a b/c", entry})
