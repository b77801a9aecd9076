"""Pulumi's defaults: it creates a replacement first, stores outputs as they are, and never sends Stop."""

import json
import os
import signal
import time

import psutil
import pytest

from tests.harness.processes import kill
from tests.harness.sites.aws import BatchSite
from tests.pulumi.project import resource
from tests.sandbox.batch import Batch
from tests.sandbox.ec2 import Ec2


@pytest.fixture
def batch(sandbox):
    sandbox.get(Batch).reset()
    return sandbox.get(Batch)


@pytest.fixture
def ec2(sandbox):
    yield sandbox.get(Ec2)
    sandbox.get(Ec2).reset()


def definition(image, **more):
    properties = json.dumps({"image": image})
    return {
        "d": resource("muster:BatchJobDefinition", name="etl", type="container", containerProperties=properties, **more)
    }


def test_the_old_machines_delete_spares_the_new_one(project, ec2):
    def program(size):
        given = {"cloud": "aws", "region": "us-west", "machineId": "cml-fixed", "instanceHddSize": size}
        return {"m": resource("muster:Machine", **given)}

    p = project("muster", ec2)
    p.up(resources=program(40))
    assert "exists" in p.up(resources=program(50), fails=True)
    ec2.client().terminate_instances(InstanceIds=[p.state("m")["instanceId"]])
    p.up()
    assert [each["InstanceId"] for each in ec2.instances("cml-fixed")] == [p.state("m")["instanceId"]]
    p.destroy()


def test_a_secret_tag_stays_secret_and_an_id_names_the_live_revision(project, batch):
    p = project("muster", batch)
    p.run("config", "set", "--secret", "tag", "hush-hush")
    for image in "ab":
        p.up(resources=definition(image, tags={"s": "${tag}"}))
        assert "hush-hush" not in p.stored()
    p.refresh("--expect-no-changes")
    assert "hush-hush" not in p.stored()
    assert batch.holdings() == ["job-definition/etl:2"] and batch.get("job-definition/etl:2")["tags"] == {
        "s": "hush-hush"
    }
    assert p.resources()["d"]["id"] == p.state("d")["arnPrefix"]
    p.destroy()
    assert batch.holdings() == []


def ctrl_c_twice(up):
    os.killpg(up.pid, signal.SIGINT)
    time.sleep(1)  # or the two would arrive as one
    if up.poll() is None:
        os.killpg(up.pid, signal.SIGINT)


@pytest.mark.parametrize("cut", [ctrl_c_twice, lambda up: up.kill()], ids=["ctrl-c-twice", "killed"])
def test_a_pulumi_that_is_cut_off_leaves_no_run_and_no_machine(project, sandbox, ec2, cut):
    site = sandbox.get(BatchSite)
    site.reset()
    site.with_queue_and_definition()
    ec2.guest = lambda _: ""  # a runner that never gets ready
    endless = json.dumps({"command": ["sleep", "infinity"]})
    program = {
        "job": resource("muster:BatchJob", jobQueue="main", jobDefinition="etl", containerOverrides=endless),
        "cut": resource("muster:CmlRunner", cloud="aws", driver="github", repo=ec2.ci.github),
    }
    up = project("muster", site.fake, ec2).start_up(resources=program)
    sandbox.wait(lambda: site.runs() and ec2.calls["GetConsoleOutput"])
    family = psutil.Process(up.pid).children(recursive=True)
    try:
        cut(up)
        up.wait(120)
        sandbox.wait(lambda: site.runs() == [True] and not ec2.holdings("cml-cut"), seconds=120)
    finally:
        for each in family:  # the bridge outlives a killed Pulumi
            kill(each)
