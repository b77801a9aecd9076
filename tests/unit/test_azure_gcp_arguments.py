"""How the Azure and GCP backends validate and translate arguments, without any request."""

import subprocess
import threading

import pytest

from resources.common.compute.clouds import BootData, MachineSpec
from resources.common.compute.clouds.azure import arguments as azure_arguments
from resources.common.compute.clouds.azure.backend import AzureBackend
from resources.common.compute.clouds.gcp import arguments as gcp_arguments
from resources.common.compute.clouds.gcp.backend import GcpBackend
from resources.common.compute.clouds.instance_types import RetiredType
from tests.harness.diagnostics import raises
from tests.paths import CONDA_BIN, ROOT
from tfplugin import Operation

AZURE, GCP = AzureBackend, GcpBackend
RUNNER = {"deletes_itself_on_exit": True}
IDENTITY = (
    "/subscriptions/11111111-0000-0000-0000-000000000000/resourceGroups/ci"
    "/providers/Microsoft.ManagedIdentity/userAssignedIdentities/runner"
)


def spec(**arguments):
    return MachineSpec("cml-test", **arguments)


def warnings(backend, script="", **arguments):
    ctx = Operation(threading.Event(), 60)
    backend(None, ctx).validate(spec(**arguments), BootData(script))
    return ctx.diagnostics


RETIRED, TYPE, PERMISSIONS = "retired_instance_type", "invalid_instance_type", "instance_permission_set"


@pytest.mark.parametrize(
    ("backend", "arguments", "code", "at", "fact"),
    [
        (AZURE, {"instance_gpu": "k80"}, RETIRED, "instance_gpu", "m+t4"),
        (AZURE, {"instance_type": "xl+v100"}, RETIRED, "instance_type", "xl+a100"),
        (AZURE, {"instance_type": "standard_nc6s_v3"}, RETIRED, "instance_type", "Standard_NC24ads_A100_v4"),
        (AZURE, {"instance_type": "Standard_NC24r"}, RETIRED, "instance_type", "Standard_NC4as_T4_v3"),
        (AZURE, {"instance_type": "Standard_NV12s_v3"}, RETIRED, "instance_type", "Standard_NV36ads_A10_v5"),
        (AZURE, {"instance_gpu": "l4"}, TYPE, "instance_gpu", "'m+l4'"),
        (AZURE, {"instance_type": "Standard_D8s_v5", "instance_gpu": "t4"}, "gpu_not_attachable", "instance_gpu", ""),
        (AZURE, {"instance_type": "m5.large"}, TYPE, "instance_type", ""),
        (AZURE, {"instance_type": "Standard_B1s", "spot": True}, "spot_unsupported", "spot", ""),
        (AZURE, {"image": "Canonical:UbuntuServer"}, "invalid_image", "image", ""),
        (AZURE, {"region": "us-west-1"}, "invalid_region", "region", ""),
        (AZURE, {"permission_set": f"{IDENTITY},runner"}, "invalid_permission_set", PERMISSIONS, "'runner'"),
        (AZURE, {"metadata": {"a/b": ""}}, "invalid_tag", "metadata", ""),
        (AZURE, {"metadata": {"team": "", "Team": ""}}, "invalid_tag", "metadata", ""),
        (AZURE, {"metadata": {f"k{n}": "" for n in range(42)}}, "too_many_tags", "metadata", "41"),
        (AZURE, {"script": "é" * 32768}, "user_data_too_large", "startup_script", "65,536 bytes"),
        (GCP, {"instance_gpu": "k80"}, RETIRED, "instance_gpu", "m+l4"),
        (GCP, {"instance_type": "n1-standard-8", "instance_gpu": "p100"}, RETIRED, "instance_gpu", "m+l4"),
        (GCP, RUNNER | {"permission_set": "a@b.io,scopes=storage-rw"}, "cannot_self_delete", PERMISSIONS, "compute-rw"),
        (GCP, {"instance_type": "n1-standard-8+nvidia-tesla-k80*2"}, RETIRED, "instance_type", "m+l4"),
        (GCP, {"instance_gpu": "a10"}, TYPE, "instance_gpu", "'m+a10'"),
        (GCP, {"instance_type": "e2-standard-8", "instance_gpu": "t4"}, "gpu_not_attachable", "instance_gpu", ""),
        (GCP, {"instance_type": "n1-standard-8/../x"}, TYPE, "instance_type", ""),
        (GCP, {"image": "ubuntu-2404-lts-amd64"}, "invalid_image", "image", ""),
        (GCP, {"region": "westus2"}, "invalid_region", "region", ""),
        (GCP, {"permission_set": "ci@example.com,x"}, "invalid_permission_set", PERMISSIONS, "'ci@example.com,x'"),
        (GCP, {"permission_set": ","}, "invalid_permission_set", PERMISSIONS, "','"),
        (GCP, {"permission_set": "ci@example.com,scopes=storage"}, "invalid_permission_set", PERMISSIONS, "'storage'"),
        (GCP, {"spot": True, "spot_price": 0.5}, "spot_price_unsupported", "spot_price", ""),
        (GCP, {"max_lifetime": 121 * 86400}, "invalid_lifetime", "max_lifetime", "120 days"),
        (GCP, {"metadata": {"team": "ML"}}, "invalid_tag", "metadata", ""),
        (GCP, {"script": "x" * 262145}, "user_data_too_large", "startup_script", "262,145 bytes"),
    ],
)
def test_invalid_arguments_are_refused(backend, arguments, code, at, fact):
    with raises(code) as refused:
        warnings(backend, **arguments)
    assert refused.value.path[0] == at and fact in refused.value.summary


@pytest.mark.parametrize(
    ("backend", "arguments", "code", "fact"),
    [
        (AZURE, {"instance_type": "Standard_NC4as_T4_v3", "instance_gpu": "v100"}, "gpu_ignored", "'v100'"),
        (AZURE, {"instance_type": "Standard_ND96isr_MI300X_v5"}, "default_image_unsuitable", "MI300X"),
        (GCP, {"instance_type": "g2-standard-8", "instance_gpu": "a100"}, "gpu_ignored", "'a100'"),
        (GCP, {"instance_gpu": "h100"}, "spot_only_type", "a3-highgpu-1g"),
    ],
)
def test_warnings(backend, arguments, code, fact):
    (warning,) = warnings(backend, **arguments)
    assert warning.code == code and fact in warning.summary


@pytest.mark.parametrize(
    ("backend", "arguments"),
    [
        (AZURE, RUNNER),
        (AZURE, RUNNER | {"permission_set": IDENTITY}),
        (AZURE, RUNNER | {"forward_credentials": True}),
        (AZURE, {"instance_type": "Standard_NC4as_T4_v3", "instance_gpu": "t4", "region": "west us 2"}),
        (GCP, RUNNER),
        (GCP, RUNNER | {"permission_set": "ci@example.com,scopes=storage-rw", "manual_removal": True}),
        (GCP, RUNNER | {"permission_set": "ci@example.com, scopes=storage-rw, Compute-RW"}),
        (GCP, RUNNER | {"permission_set": "ci@example.com"}),
        (GCP, RUNNER | {"forward_credentials": True}),
        (GCP, {"max_lifetime": 3600, "metadata": {"équipe": ""}}),
    ],
)
def test_valid_arguments_give_no_warning(backend, arguments):
    assert not warnings(backend, **arguments)


@pytest.mark.parametrize(("table", "guide"), [(azure_arguments.TYPES, "azure"), (gcp_arguments.TYPES, "gcp")])
def test_successors_exist_and_the_guide_names_each_type(table, guide):
    text = (ROOT / f"docs/guides/runners-{guide}.md").read_text()
    for entry in table.values():
        if isinstance(entry, RetiredType):
            assert not isinstance(table[entry.successor], RetiredType)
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
    assert gcp_arguments.shape(spec(instance_type=kind, instance_gpu=gpu)) == shape


def test_gcp_zones():
    assert gcp_arguments.zones("us-east") == ["us-east1-c", "us-east1-b", "us-east1-d"]
    assert gcp_arguments.zones("europe-west4") == ["europe-west4-a", "europe-west4-b", "europe-west4-c"]
    assert gcp_arguments.zones("us-central1-f") == ["us-central1-f"]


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
def test_default_azure_images(kind, part):
    assert part in azure_arguments.image(spec(instance_type=kind))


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
def test_gcp_images(arguments, end):
    assert gcp_arguments.image_paths(spec(**arguments))[0].endswith(end)


@pytest.mark.skipif(not (CONDA_BIN / "shellcheck").exists(), reason="run `make`, which installs shellcheck")
def test_the_teardown_scripts_pass_shellcheck():
    scripts = [ROOT / f"resources/common/compute/clouds/{cloud}/teardown.sh" for cloud in ("azure", "gcp")]
    subprocess.run([CONDA_BIN / "shellcheck", *scripts], check=True)
