"""What the Azure and GCP backends make of arguments, offline. `fault_N` names a fault of the Go provider."""

import re
import subprocess
import threading

import pytest

from resources.runner.clouds import Spec
from resources.runner.clouds.azure import choices as azure_choices
from resources.runner.clouds.azure.backend import AzureBackend
from resources.runner.clouds.gcp import choices as gcp_choices
from resources.runner.clouds.gcp.backend import GcpBackend
from resources.runner.clouds.tables import Retired
from tests.paths import CONDA_BIN, ROOT
from tfplugin import Operation, ProviderError

AZURE, GCP = AzureBackend, GcpBackend
IDENTITY = (
    "/subscriptions/11111111-0000-0000-0000-000000000000/resourceGroups/ci"
    "/providers/Microsoft.ManagedIdentity/userAssignedIdentities/runner"
)


def spec(**arguments):
    return Spec("cml-test", **arguments)


def warnings(backend, script="", **arguments):
    ctx = Operation(threading.Event(), 60)
    backend(None, ctx).check(spec(**arguments), script)
    return " ".join(each.summary for each in ctx.diagnostics)


@pytest.mark.parametrize(
    ("backend", "arguments", "at", "said"),
    [
        (AZURE, {"instance_gpu": "k80"}, "instance_gpu", "successor is m+t4"),
        (AZURE, {"instance_type": "xl+v100"}, "instance_type", "successor is xl+a100"),
        (AZURE, {"instance_type": "standard_nc6s_v3"}, "instance_type", "successor is Standard_NC24ads_A100_v4"),
        (AZURE, {"instance_type": "Standard_NC24r"}, "instance_type", "successor is Standard_NC4as_T4_v3"),
        (AZURE, {"instance_type": "Standard_NV12s_v3"}, "instance_type", "successor is Standard_NV36ads_A10_v5"),
        (AZURE, {"instance_gpu": "l4"}, "instance_gpu", "no generic type 'm+l4'"),
        (AZURE, {"instance_type": "Standard_D8s_v5", "instance_gpu": "t4"}, "instance_gpu", "cannot attach"),
        (AZURE, {"instance_type": "m5.large"}, "instance_type", "not a VM size"),
        (AZURE, {"instance_type": "Standard_B1s", "spot": True}, "spot", "no Spot VMs"),
        (AZURE, {"image": "Canonical:UbuntuServer"}, "image", "not an image"),
        (AZURE, {"region": "us-west-1"}, "region", "not a region"),
        (AZURE, {"permission_set": f"{IDENTITY},runner"}, "instance_permission_set", "'runner' is not the id"),
        (AZURE, {"metadata": {"a/b": ""}}, "metadata", "refuses the tag"),
        (AZURE, {"metadata": {"team": "", "Team": ""}}, "metadata", "refuses the tag"),
        (AZURE, {"metadata": {f"k{n}": "" for n in range(42)}}, "metadata", "room for 41"),
        (AZURE, {"script": "é" * 32768}, "startup_script", "65,536 bytes"),
        (GCP, {"instance_gpu": "k80"}, "instance_gpu", "successor is m+l4"),
        (GCP, {"instance_type": "n1-standard-8", "instance_gpu": "p100"}, "instance_gpu", "successor is m+l4"),
        (GCP, {"runner": True, "permission_set": "a@b.io,scopes=storage-rw"}, "instance_permission_set", "compute-rw"),
        (GCP, {"instance_type": "n1-standard-8+nvidia-tesla-k80*2"}, "instance_type", "successor is m+l4"),
        (GCP, {"instance_gpu": "a10"}, "instance_gpu", "no generic type 'm+a10'"),
        (GCP, {"instance_type": "e2-standard-8", "instance_gpu": "t4"}, "instance_gpu", "cannot attach"),
        (GCP, {"instance_type": "n1-standard-8/../x"}, "instance_type", "not a machine type"),
        (GCP, {"image": "ubuntu-2404-lts-amd64"}, "image", "not an image"),
        (GCP, {"region": "westus2"}, "region", "not a region"),
        (GCP, {"permission_set": "ci@example.com,x"}, "instance_permission_set", "not a service account"),
        (GCP, {"permission_set": ","}, "instance_permission_set", "not a service account"),
        (GCP, {"permission_set": "ci@example.com,scopes=storage"}, "instance_permission_set", "not a scope"),
        (GCP, {"spot": True, "spot_price": 0.5}, "spot_price", "no bid"),
        (GCP, {"max_lifetime": 121 * 86400}, "max_lifetime", "120 days"),
        (GCP, {"metadata": {"team": "ML"}}, "metadata", "refuses the label"),
        (GCP, {"script": "x" * 262145}, "startup_script", "262,145 bytes"),
    ],
)
def test_refusals_with_faults_15_16_and_21(backend, arguments, at, said):
    with pytest.raises(ProviderError, match=re.escape(said)) as refused:
        warnings(backend, **arguments)
    assert refused.value.path[0] == at


@pytest.mark.parametrize(
    ("backend", "arguments", "said"),
    [
        (AZURE, {"runner": True}, ""),
        (AZURE, {"instance_type": "Standard_NC4as_T4_v3", "instance_gpu": "v100"}, "'v100' is ignored"),
        (AZURE, {"instance_type": "Standard_ND96isr_MI300X_v5"}, "default image"),
        (AZURE, {"runner": True, "permission_set": IDENTITY}, ""),
        (AZURE, {"runner": True, "forward_credentials": True}, ""),
        (AZURE, {"instance_type": "Standard_NC4as_T4_v3", "instance_gpu": "t4", "region": "west us 2"}, ""),
        (GCP, {"runner": True}, ""),
        (GCP, {"instance_type": "g2-standard-8", "instance_gpu": "a100"}, "'a100' is ignored"),
        (GCP, {"runner": True, "permission_set": "ci@example.com,scopes=storage-rw", "manual_removal": True}, ""),
        (GCP, {"runner": True, "permission_set": "ci@example.com, scopes=storage-rw, Compute-RW"}, ""),
        (GCP, {"runner": True, "permission_set": "ci@example.com"}, ""),
        (GCP, {"runner": True, "forward_credentials": True}, ""),
        (GCP, {"max_lifetime": 3600, "metadata": {"équipe": ""}}, ""),
        (GCP, {"instance_gpu": "h100"}, "not sell a3-highgpu-1g on demand"),
    ],
)
def test_warnings(backend, arguments, said):
    warned = warnings(backend, **arguments)
    assert said in warned and bool(said) == bool(warned)


@pytest.mark.parametrize(("table", "guide"), [(azure_choices.TYPES, "azure"), (gcp_choices.TYPES, "gcp")])
def test_successors_exist_and_the_guide_names_each_type(table, guide):
    text = (ROOT / f"docs/guides/runners-{guide}.md").read_text()
    for entry in table.values():
        if isinstance(entry, Retired):
            assert not isinstance(table[entry.successor], Retired)
        else:
            assert getattr(entry, "machine", entry).removeprefix("Standard_") in text


@pytest.mark.parametrize(
    ("kind", "gpu", "shape"),
    [
        ("N1-Standard-8", "t4", ("n1-standard-8", "nvidia-tesla-t4", 1)),
        ("custom-8-53248+nvidia-tesla-v100*2", "", ("custom-8-53248", "nvidia-tesla-v100", 2)),
        ("a2-highgpu-1g+nvidia-tesla-a100*1", "", ("a2-highgpu-1g", "", 0)),
        ("g2-standard-4", "l4", ("g2-standard-4", "", 0)),
    ],
)
def test_native_gcp_types(kind, gpu, shape):
    assert gcp_choices.shape(spec(instance_type=kind, instance_gpu=gpu)) == shape


def test_gcp_zones():
    assert gcp_choices.zones("us-east") == ["us-east1-c", "us-east1-b", "us-east1-d"]
    assert gcp_choices.zones("europe-west4") == ["europe-west4-a", "europe-west4-b", "europe-west4-c"]
    assert gcp_choices.zones("us-central1-f") == ["us-central1-f"]


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("m", "24_04-lts:server:"),
        ("Standard_D4pds_v6", "server-arm64"),
        ("Standard_E4-2ps_v5", "server-arm64"),
        ("m+h100", "ubuntu-hpc:2404"),
        ("m+a10", "24_04-lts:server:"),
    ],
)
def test_default_azure_images_with_fault_6(kind, part):
    assert part in azure_choices.image(spec(instance_type=kind))


@pytest.mark.parametrize(
    ("arguments", "end"),
    [
        ({}, "family/ubuntu-2404-lts-amd64"),
        ({"instance_type": "c4a-standard-4"}, "family/ubuntu-2404-lts-arm64"),
        ({"instance_type": "m+v100"}, "family/ubuntu-2404-lts-amd64"),
        ({"instance_type": "m+l4"}, "amd64-with-nvidia-580"),
        ({"image": "https://www.googleapis.com/compute/v1/projects/p/global/images/i"}, "projects/p/global/images/i"),
    ],
)
def test_gcp_images_with_fault_6(arguments, end):
    assert gcp_choices.image_paths(spec(**arguments))[0].endswith(end)


@pytest.mark.skipif(not (CONDA_BIN / "shellcheck").exists(), reason="run `make`, which installs shellcheck")
def test_the_teardown_scripts_pass_shellcheck():
    scripts = [ROOT / f"resources/runner/clouds/{cloud}/teardown.sh" for cloud in ("azure", "gcp")]
    subprocess.run([CONDA_BIN / "shellcheck", *scripts], check=True)
