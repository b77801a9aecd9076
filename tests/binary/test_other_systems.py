"""The provider on a system with no C library, as HashiCorp's Alpine image has no glibc, and on the oldest glibc."""

import json
import platform
import shutil

import pytest

from resources import __version__
from tests.binary.root import Root
from tests.boot.guest import can_isolate
from tests.harness.launch import SOURCES
from tests.paths import BINARY
from tests.sandbox import loopback, web
from tests.sandbox.batch import Batch
from tests.sandbox.certificate import NAME, Certificate
from tests.sandbox.mirror import BinaryMirror
from tfplugin.tools import mirror

pytestmark = pytest.mark.skipif(
    mirror.platform() != "linux_amd64" or not can_isolate(),
    reason="needs Linux on x86-64, and user namespaces",
)

PACKAGE = f"mirror/{SOURCES['muster']}/{__version__}/linux_amd64"
CONFIG = f"""
terraform {{
  required_providers {{
    muster = {{ source = "{SOURCES["muster"]}" }}
  }}
}}
resource "muster_batch_scheduling_policy" "it" {{ name = "elsewhere" }}
"""
KEYS = json.dumps({"Version": 1, "AccessKeyId": "from-the-process", "SecretAccessKey": "process-secret"})
PROCESS = f"""#!/bin/sh
echo "$LD_LIBRARY_PATH" > /job/libraries
while read -r line; do echo "$line"; done < /proc/$PPID/maps > /job/maps
echo '{KEYS}'
"""


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path / "root")


@pytest.fixture
def applies(root, sandbox):
    """Applies over TLS, to a name from /etc/hosts, with the keys of a program. Gives the C library that was used."""
    batch, certificate, signed = Batch(sandbox), sandbox.get(Certificate), []

    def front(request):
        signed.append(request.headers["Authorization"])
        return batch.handle(request) if request.path.startswith("/v1/") else web.forward(request, batch.moto.url)

    port = sandbox.enter_context(web.Server(front, certificate.context)).server_address[1]
    root.write("etc/hosts", f"{loopback.HOST} {NAME}\n")
    root.write("etc/aws", "[default]\ncredential_process = /bin/keys\n")
    root.write("etc/terraformrc", 'provider_installation {\n  filesystem_mirror { path = "/mirror" }\n}\n')
    root.write("bin/keys", PROCESS)
    root.write("job/main.tf", CONFIG)
    (root.dir / "etc/ssl/certs").mkdir(parents=True)
    shutil.copy(certificate.path, root.dir / "etc/ssl/certs/ca-certificates.crt")
    root.env |= {name: value for name, value in loopback.SAFE.items() if "ACCESS_KEY" not in name}
    root.env |= {"AWS_CONFIG_FILE": "/etc/aws", "AWS_ENDPOINT_URL": f"https://{NAME}:{port}"}
    root.env |= {"TF_CLI_CONFIG_FILE": "/etc/terraformrc", "LD_LIBRARY_PATH": "/users/own"}

    def apply(**options):
        root.run("terraform", "init")
        assert "1 added" in root.run("terraform", "apply", "-auto-approve", "-no-color", **options)
        assert [sent["name"] for sent in batch.sent("create_scheduling_policy")] == ["elsewhere"]
        assert all("Credential=from-the-process/" in header for header in signed)
        assert (root.dir / "job/libraries").read_text() == "/users/own\n"
        (used,) = {line.split()[-1] for line in (root.dir / "job/maps").read_text().splitlines() if "/libc.so" in line}
        return used

    return apply


def test_the_package_needs_no_c_library_and_runs_nothing_from_tmp(root, applies, sandbox):
    shutil.copytree(sandbox.get(BinaryMirror).dir / "terraform.local", root.dir / "mirror/terraform.local")
    assert applies(tmp="noexec,size=1m") == f"/{PACKAGE}/_internal/glibc/libc.so.6"


@pytest.mark.parametrize("form", ["installed", "single file"])
def test_it_runs_on_the_oldest_glibc(root, applies, form):
    root.add_oldest_glibc()
    root.write("etc/nsswitch.conf", "hosts: files\n")
    assert platform.libc_ver(str(root.dir / "lib64/libc.so.6")) == ("glibc", "2.17")
    if form == "installed":
        shutil.copy(BINARY, root.dir / "bin")
        root.run(BINARY.name, "install", "--dir", "/mirror")
    else:
        (root.dir / PACKAGE).mkdir(parents=True)
        shutil.copy(BINARY, root.dir / PACKAGE)
    assert applies() == "/lib64/libc.so.6"
