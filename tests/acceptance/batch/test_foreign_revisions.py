"""Definitions that someone else registered: a new revision drops nothing unannounced."""

import copy
import json

import pytest

from tests.acceptance.batch.configs import DEFINITION
from tests.harness.hcl import block, document
from tfplugin.testing import UNKNOWN

SECCOMP = {"type": "Localhost", "localhostProfile": "jobs.json"}
POD = {
    "metadata": {"namespace": "team", "annotations": {"a": "b"}},
    "securityContext": {"runAsNonRoot": True, "runAsUser": 1, "runAsGroup": 0, "fsGroup": 2, "seccompProfile": SECCOMP},
    "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "fsx", "readOnly": True}}],
    "containers": [
        {
            "name": "c",
            "image": "app:1",
            "env": [{"name": "EMPTY"}],
            "volumeMounts": [{"name": "data", "mountPath": "/d", "subPath": "team"}],
            "securityContext": {"runAsUser": 5, "capabilities": {"drop": ["ALL"]}, "seccompProfile": SECCOMP},
        }
    ],
}
NEEDS = {"consumableResourceList": [{"consumableResource": "licence", "quantity": 1}]}
LOST = [
    "consumableResourceProperties",
    "containers.c.securityContext.capabilities",
    "containers.c.securityContext.seccompProfile",
    "containers.c.volumeMounts.data.subPath",
    "podProperties.metadata",
    "podProperties.securityContext",
    "volumes.data.persistentVolumeClaim",
]


def lean(image):
    """All that the first release could say of the pod."""
    mounts, user = [{"name": "data", "mount_path": "/d"}], [{"run_as_user": 5}]
    container = {"name": "c", "image": image, "volume_mounts": mounts, "security_context": user}
    container["env"] = [{"name": "EMPTY", "value": ""}]
    pod = {"metadata": [{}], "volumes": [{"name": "data"}], "containers": [container]}
    return {"name": "pod", "type": "container", "eks_properties": [{"pod_properties": [pod]}]}


def pod_of(values):
    return values["eks_properties"][0]["pod_properties"][0]


@pytest.fixture
def it(manage, batch):
    properties = {"eksProperties": {"podProperties": POD}, "consumableResourceProperties": NEEDS}
    batch.client().register_job_definition(jobDefinitionName="pod", type="container", **properties)
    (imported := manage(batch, DEFINITION)).import_("pod:1")
    return imported


def as_an_earlier_release_stored_it(it):
    pod = pod_of(it.state)
    (container,), (metadata,) = pod["containers"], pod["metadata"]
    del it.state["consumable_resource_properties"], pod["security_context"], metadata["namespace"]
    del metadata["annotations"], pod["volumes"][0]["persistent_volume_claim"], container["volume_mounts"][0]["sub_path"]
    del container["security_context"][0]["capabilities"], container["security_context"][0]["seccomp_profile"]
    it.open(it.state)


def test_a_generated_configuration_keeps_every_setting(it, batch):
    pod_of(edited := it.generated())["containers"][0]["image"] = "app:2"
    assert not it.apply(edited).warnings
    first, second = (copy.deepcopy(batch.get(f"job-definition/pod:{n}")) for n in (1, 2))
    first["eksProperties"]["podProperties"]["containers"][0]["image"] = "app:2"
    assert second["consumableResourceProperties"] == first["consumableResourceProperties"]
    assert without_false(second["eksProperties"]) == first["eksProperties"]


def without_false(value):
    return json.loads(json.dumps(value), object_hook=lambda it: {k: v for k, v in it.items() if v is not False})


@pytest.mark.parametrize("image", ["app:2", UNKNOWN])
@pytest.mark.parametrize("upgraded", [False, True])
def test_the_plan_names_each_setting_that_a_revision_drops(it, image, upgraded):
    if upgraded:
        as_an_earlier_release_stored_it(it)
        assert it.plan(lean("app:1")).action is None
    summary = it.plan(lean(image)).warnings.partition("\n")[0]
    start, _, named = summary.partition(" will not have these settings: ")
    assert start == "The revision that follows pod:1"
    assert sorted(".".join(path.split(".")[-2:]) for path in named.rstrip(".").split(", ")) == sorted(
        ".".join(path.split(".")[-2:]) for path in LOST
    )


def test_the_cli_generates_every_setting_and_shows_what_is_dropped(it, tf, batch):
    tf.plan(block("import", to=DEFINITION, id='"pod:1"'), "-generate-config-out=it.tf")
    assert tf.apply().actions == {DEFINITION: "import"}
    (tf.dir / "it.tf").unlink()
    tf.write(document(DEFINITION, lean("app:2")), "it.tf.json")
    warnings = tf.apply().warning("settings_dropped")
    assert [path for path in LOST if path not in warnings] == []


def test_catching_up_with_the_revision_registers_none(it, batch):
    whole = it.generated()
    as_an_earlier_release_stored_it(it)
    assert (it.apply(whole).action, it["revision"], it.plan(whole).action) == ("update", 1, None)


def test_what_the_user_removes_from_an_own_revision_is_no_news(it, batch):
    it.apply(lean("app:2"))
    del pod_of(less := lean("app:3"))["containers"][0]["volume_mounts"]
    assert not it.apply(less).warnings


def test_a_document_is_compared_too_and_no_value_is_printed(manage, batch):
    container = {"image": "a", "environment": [{"name": "KEY", "value": "hunter2"}, {"name": "KEPT", "value": "1"}]}
    batch.client().register_job_definition(jobDefinitionName="etl", type="container", containerProperties=container)
    (it := manage(batch, DEFINITION)).import_("etl:1")
    text = json.dumps(container | {"environment": container["environment"][1:]})
    warnings = it.plan({"name": "etl", "type": "container", "container_properties": text}).warnings
    assert "settings: containerProperties.environment.KEY." in warnings and "hunter2" not in warnings
    assert not it.plan({"name": "etl", "type": "container", "container_properties": UNKNOWN}).warnings


def test_a_lost_answer_is_matched_though_batch_gives_the_resources_arn(manage, batch):
    needs = [{"consumable_resource_list": [{"consumable_resource": "licence", "quantity": 1}]}]
    batch.fail("register_job_definition", "lost")
    manage(batch, DEFINITION).apply(lean("a") | {"consumable_resource_properties": needs})
    assert batch.holdings() == ["job-definition/pod:1"]
