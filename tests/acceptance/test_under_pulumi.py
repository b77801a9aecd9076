"""What the provider does otherwise under Pulumi, without Pulumi. tests/pulumi shows it through the real bridge."""

import json
import shutil
import subprocess

import psutil
import pytest

from resources.batch.queue import QueueResource
from resources.catalog import MUSTER
from tests.harness.launch import script
from tests.harness.sites.aws import BatchSite
from tfplugin.base.mode import Mode
from tfplugin.handlers.handler import handler_shape
from tfplugin.process.server import COOKIE
from tfplugin.testing import Host
from tfplugin.wire.schema import schema_message


@pytest.fixture(params=[True, False], ids=["pulumi", "terraform"])
def pulumi(request, monkeypatch):
    monkeypatch.setattr(Mode, "pulumi", request.param)
    return request.param


def test_tags_all_is_a_secret(pulumi):
    attributes = schema_message(handler_shape(QueueResource)).block.attributes
    assert [each.name for each in attributes if each.sensitive] == ["tags_all"] * pulumi


def test_a_definitions_id_outlasts_its_revisions(sandbox, monkeypatch, pulumi):
    (site := sandbox.get(BatchSite)).reset()
    for name, value in site.env().items():
        monkeypatch.setenv(name, value)
    definition = Host(MUSTER).manage("muster_batch_job_definition")
    for image in "ab":
        definition.apply({"name": "etl", "type": "container", "container_properties": json.dumps({"image": image})})
    assert definition["id"].endswith("/etl" if pulumi else "/etl:2")
    definition.import_(definition["id"])
    assert definition["revision"] == 2


def test_another_cluster_replaces_a_fleet_status(pulumi):
    fleet, config = Host(MUSTER).manage("muster_compute_fleet_status"), {"status_request": "STOP_REQUESTED"}
    fleet.open(config | {"id": "one"})
    assert fleet.plan(config | {"cluster_name": "two"}, refresh=False).action == ("replace" if pulumi else "update")


@pytest.mark.parametrize("host", ["pulumi-resource-terraform-provider", "terraform"])
def test_only_the_bridges_parent_is_watched(sandbox, tmp_path, host):
    """Two shells stand for Pulumi and its bridge, or for a terminal and the CLI under nohup."""
    shutil.copy("/bin/sh", tmp_path / host)
    inner = f"{tmp_path / host} -c '{script(sandbox.dir, 'lab')}; true'; true"
    env = {"TF_PLUGIN_MAGIC_COOKIE": COOKIE, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(["/bin/sh", "-c", inner], env=env, stdout=subprocess.PIPE) as top:
        assert top.stdout.readline().startswith(b"1|6|unix|")
        _, provider = psutil.Process(top.pid).children(recursive=True)
        top.kill()
        _, alive = psutil.wait_procs([provider], timeout=2 if host == "terraform" else 60)
        assert bool(alive) == (host == "terraform")
