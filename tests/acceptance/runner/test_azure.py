"""What is particular to Azure."""
# ruff: noqa: F811

import email

import pytest

from resources.common.compute.clouds.azure.backend import AzureBackend
from tests.acceptance.runner.azure_gcp import IDENTITY, on_azure  # noqa: F401
from tests.acceptance.runner.support import MACHINE, RUNNER, summaries
from tests.sandbox import azure
from tests.sandbox.azure.types import check_body
from tests.sandbox.fakecloud import Refusal


def test_the_launch_request_has_what_the_arguments_ask_for(workspace, on_azure):
    gallery = f"{azure.ROOT}/resourceGroups/ci/providers/Microsoft.Compute/galleries/g/images/large"
    fake, w = on_azure.fake, workspace(on_azure)
    w.apply(
        on_azure.machine("plain", id="cml-plain", region="East US 2", metadata={"Team": "ML"}, startup_script="é\r\n")
        + on_azure.machine("gpu", id="cml-gpu", instance_gpu="a100", spot=True, spot_price=1.5)
        + on_azure.machine("grid", id="cml-grid", instance_type="m+a10")
        + on_azure.machine("own", id="cml-own", image=gallery)
    )
    plain, gpu, own = (fake.part(f"cml-{name}") for name in ("plain", "gpu", "own"))
    tags = {"Team": "ML", "muster-request": w.state("muster_machine.plain")["request_id"]}
    assert (plain["location"], plain["tags"], fake.script("cml-plain")) == ("eastus2", tags, "é\n")
    assert plain["properties"]["storageProfile"]["osDisk"]["name"].startswith("cml-plain_disk1_")
    assert "identity" not in plain
    (rule,) = fake.part("cml-plain", "networkSecurityGroups")["properties"]["securityRules"]
    assert rule["properties"]["destinationPortRange"] == "22"
    assert fake.part("cml-plain", "publicIPAddresses")["sku"] == {"name": "Standard"}

    spot = {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": 1.5}}
    assert gpu["properties"].items() >= spot.items()
    assert gpu["properties"]["hardwareProfile"] == {"vmSize": "Standard_NC24ads_A100_v4"}
    sizes = [each["properties"]["storageProfile"]["osDisk"]["diskSizeGB"] for each in (plain, gpu, own)]
    assert sizes == [35, 64, azure.GALLERY_IMAGE_GB]
    assert [path.split("/")[4] for path in fake.holds() if "/extensions/" in path] == ["cml-grid"]

    fake.evict("cml-gpu")
    assert _kinds(fake, "cml-gpu") == ["networkSecurityGroups", "resourceGroups", "virtualNetworks"]
    assert w.plan().actions == {"muster_machine.gpu": "replace"}
    w.destroy()
    assert fake.holds() == []


def test_an_identity_that_may_delete_only_vms_leaves_nothing_billed(workspace, on_azure, tmp_path):
    on_azure.fake.permissions[IDENTITY] = {"Microsoft.Compute/virtualMachines/delete"}
    w = workspace(on_azure)
    w.apply(on_azure.runner(instance_permission_set=f"{IDENTITY}-for-jobs, {IDENTITY}"), replan=False)
    name = w.state(RUNNER)["id"]
    assert on_azure.remove_itself(name, tmp_path).returncode == 0
    assert _kinds(on_azure.fake, name) == ["networkSecurityGroups", "resourceGroups", "virtualNetworks"]


def test_a_plain_machine_with_a_lifetime_can_remove_itself(workspace, on_azure, tmp_path):
    on_azure.trust()
    w = workspace(on_azure)
    w.apply(on_azure.machine(max_lifetime="1h", instance_permission_set=IDENTITY), replan=False)
    name = w.state(MACHINE)["id"]
    assert on_azure.fake.part(name)["tags"]["muster-expires"] > w.state(MACHINE)["instance_launch_time"]
    timer = email.message_from_string(on_azure.fake.script(name)).get_payload(0).get_payload(decode=True)
    assert on_azure.remove_itself(name, tmp_path, timer).returncode == 0
    assert on_azure.fake.holds() == []


def test_a_deletion_that_azure_gives_up_is_sent_again_and_then_reported(workspace, on_azure):
    w = workspace(on_azure)
    w.apply(on_azure.machine(), replan=False)
    on_azure.fake.resisting = 4
    assert "ResourceGroupDeletionBlocked" in w.destroy(fails=True).errors
    w.destroy()
    assert on_azure.fake.holds() == []


def test_failed_launches_name_the_cause_and_leave_no_group(workspace, on_azure):
    on_azure.fake.full = {""}
    config = on_azure.machine("image", image="a:b:c:latest") + on_azure.machine("zoneless", region="westus")
    said = summaries(workspace(on_azure).apply(config, fails=True))
    assert "PlatformImageNotFound" in said["image"]
    assert "westus: Allocation failed" in said["zoneless"] and "zone 2" not in said["zoneless"]
    assert on_azure.fake.holds() == []


def test_a_gpu_driver_that_fails_is_reported_and_takes_the_machine_away(workspace, on_azure):
    on_azure.fake.extension_error = "The NVIDIA driver does not build for this kernel."
    config = on_azure.machine("plain", instance_type="m+a10") + on_azure.runner(instance_type="m+a10")
    on_azure.fake.guest = lambda _: ""  # a runner waits for the driver
    said = summaries(workspace(on_azure).apply(config, fails=True))
    assert "does not build" in said["plain"] and "does not build" in said["it"]
    assert on_azure.fake.holds() == []


def test_a_wait_stays_within_the_vms_twelve_calls_a_minute(manage, on_azure):
    def online_at_last(request):
        if on_azure.ci.calls[f"GET {request.path}"] == 4 and request.path.endswith("/runners"):
            on_azure.ci.boot(on_azure.fake.script("cml-slow"))

    on_azure.fake.guest, on_azure.ci.intercept = lambda _: "", online_at_last
    manage(on_azure, RUNNER).apply({"cloud": "azure", "id": "cml-slow", "driver": "github", "repo": on_azure.ci.github})
    looks, calls = on_azure.fake.calls["blob"], on_azure.fake.calls
    assert looks >= 3 and calls["virtualMachines/retrieveBootDiagnosticsData/action"] == 1
    assert calls["virtualMachines/read"] / looks * 60 / AzureBackend.poll_seconds <= 12


@pytest.mark.parametrize(
    "properties",
    [
        {"hardwareProfile": {"vmSise": "x"}},
        {"priority": "spot"},
        {"storageProfile": {"osDisk": {"createOption": "FromImage", "diskSizeGB": "35"}}},
        {"vmId": "read-only"},
        {"resiliencyProfile": {}},  # of a later API version
    ],
)
def test_the_fake_refuses_what_the_sdk_does_not_know(properties):
    check_body("virtualMachines", {"location": "westus2", "properties": {"priority": "Spot"}})
    with pytest.raises(Refusal):
        check_body("virtualMachines", {"location": "westus2", "properties": properties})


def _kinds(fake, name):
    return sorted(path.split("/")[-2] for path in fake.holds() if name in path)
