"""What is particular to Google Cloud."""
# ruff: noqa: F811

import json

import pytest

from tests.acceptance.runner.azure_gcp import ACCOUNT, on_gcp  # noqa: F401
from tests.acceptance.runner.support import MACHINE, assert_reported, summaries
from tests.sandbox import gcp
from tests.sandbox.fakecloud import Refusal


def test_the_launch_request_has_what_the_arguments_ask_for(workspace, on_gcp):
    machines = {
        "plain": {"metadata": {"team": "ml"}, "startup_script": "é\r\n", "max_lifetime": "90m"},
        "t4": {"instance_type": "l+t4", "instance_permission_set": f"{ACCOUNT},scopes=storage-ro,compute-rw"},
        "l4": {"instance_gpu": "l4"},
        "h100": {"instance_gpu": "h100", "spot": True},
        "arm": {"instance_type": "c4a-standard-4"},
        "own": {"image": f"{gcp.PROJECT}/large-v1"},
    }
    fake, w = on_gcp.fake, workspace(on_gcp)
    w.apply("".join(on_gcp.machine(name, id=f"cml-{name}", **each) for name, each in machines.items()))
    plain, t4, l4, h100, _, own = (fake.instance(f"cml-{name}") for name in machines)
    assert plain["scheduling"] == {"maxRunDuration": {"seconds": "5400"}, "instanceTerminationAction": "DELETE"}
    assert (plain["labels"], fake.script("cml-plain")) == ({"team": "ml"}, "é\n")
    assert fake.metadata("cml-plain")["ssh-keys"] == "ubuntu:" + w.state("muster_machine.plain")["ssh_public"].strip()
    assert "serviceAccounts" not in l4
    assert t4["guestAccelerators"][0]["acceleratorCount"] == 4
    scopes = [f"{gcp.AUTH}devstorage.read_only", f"{gcp.AUTH}compute"]
    assert t4["serviceAccounts"] == [{"email": ACCOUNT, "scopes": scopes}]
    assert l4["scheduling"] == {"onHostMaintenance": "TERMINATE"}
    assert "with-nvidia" in l4["disks"][0]["initializeParams"]["sourceImage"]
    assert h100["scheduling"].items() >= {"provisioningModel": "SPOT", "instanceTerminationAction": "DELETE"}.items()
    assert own["disks"][0]["initializeParams"]["diskSizeGb"] == "100"
    (rule,) = (each for path, each in fake.objects.items() if "/firewalls/" in path)
    assert rule["allowed"] == [{"IPProtocol": "tcp", "ports": ["22"]}]
    assert rule["targetTags"][0] in plain["tags"]["items"]
    w.destroy()
    assert fake.holds() == []


def test_failed_launches_name_the_cause(workspace, on_gcp):
    on_gcp.fake.full = {"us-west1-a", "us-west1-c"}
    on_gcp.fake.unoffered = {("us-west1-b", "nvidia-tesla-t4")}
    config = (
        on_gcp.machine("image", image="ubuntu-os-cloud/ubuntu-2004-lts")
        + on_gcp.machine("mixed", instance_gpu="t4")
        + on_gcp.machine("pinned", region="us-west1-a")
    )
    result = workspace(on_gcp).apply(config, fails=True)
    said = summaries(result)
    assert_reported(result, {"image": ["image_not_found", "ubuntu-os-cloud/ubuntu-2004-lts"], "mixed": ["no_capacity"]})
    assert "us-west1-b: it does not offer nvidia-tesla-t4; us-west1-a: The zone" in said["mixed"]
    assert "us-west1-b" not in said["pinned"] and "Use the region us-west1 " in result.errors
    assert on_gcp.fake.holds() == []


def test_a_spot_vm_that_is_taken_back_while_it_is_made_tries_the_next_zone(manage, on_gcp):
    on_gcp.fake.faults["instances.insert"] = [Refusal(400, "UNSUPPORTED_OPERATION", "Instance was preempted.")]
    it = manage(on_gcp, MACHINE)
    it.apply({"cloud": "gcp", "spot": True})
    assert on_gcp.fake.holds() == [f"{gcp.ROOT}/zones/us-west1-a/instances/{it['id']}"]


def test_the_firewalls_of_a_vanished_go_machine_are_not_forgotten(workspace, on_gcp):
    on_gcp.fake.add_go_machine("iterative-2jyhw8j9ieov6", "us-west1-b")
    w = workspace(on_gcp)
    w.write(on_gcp.machine())
    w.import_(MACHINE, "gcp/us-west/iterative-2jyhw8j9ieov6")
    on_gcp.fake.vanish("iterative-2jyhw8j9ieov6")
    assert w.plan().actions == {MACHINE: "replace"}
    w.destroy()
    assert on_gcp.fake.holds() == []


def test_a_key_file_saved_on_windows_and_the_project_from_the_environment(workspace, on_gcp, tmp_path):
    key = {name: value for name, value in on_gcp.fake.key.items() if name != "project_id"}
    (tmp_path / "key.json").write_text(json.dumps(key, indent=2), encoding="utf-8-sig", newline="\r\n")
    env = {
        "GOOGLE_APPLICATION_CREDENTIALS_DATA": "",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json"),
        "GOOGLE_PROJECT": "other",
    }
    w = workspace(on_gcp, env=env)
    assert "'projects/other' was not found" in w.apply(on_gcp.machine(id="cml-file"), fails=True).errors
    del w.env["GOOGLE_PROJECT"]  # which leaves the account's own
    w.apply(replan=False)
    assert on_gcp.fake.holds() == [f"{gcp.ROOT}/zones/us-west1-b/instances/cml-file"]


@pytest.mark.parametrize(
    "wrong", [{"name": "Upper"}, {"status": "RUNNING"}, {"lables": {}}, {"scheduling": {"provisioningModel": "spot"}}]
)
def test_the_fake_refuses_what_the_discovery_document_does(wrong):
    arguments = {"$ref": "Instance"}, "resource", "compute.instances.insert"
    right = {"name": "lower", "machineType": "zones/z/machineTypes/t"}
    gcp.discovery.check(right, *arguments)
    with pytest.raises(Refusal):
        gcp.discovery.check(right | wrong, *arguments)
