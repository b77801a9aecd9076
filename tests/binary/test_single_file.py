"""The SDKs' files are unpacked by the launches that use them, and by no others."""

import shlex
import subprocess
import sys
import tempfile

import pytest

from resources.catalog import MUSTER
from tests.binary import inside
from tests.binary.root import ISOLATE
from tests.boot.guest import can_isolate
from tests.paths import BINARY
from tests.sandbox.mirror import cli_config
from tfplugin.tools import mirror

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the bootloader unpacks everything")

PROGRAM = """
import importlib, os, sys
from concurrent.futures import ThreadPoolExecutor
names = ["awscrt.crypto", "botocore.session", "certifi", "hashlib", "requests", "ssl", "yaml"]
assert not {"_awscrt.abi3.so", "botocore", "certifi", "yaml"} & set(os.listdir(sys._MEIPASS))
modules = dict(zip(names, ThreadPoolExecutor(len(names)).map(importlib.import_module, names)))
modules["ssl"].create_default_context(cafile=modules["certifi"].where())
assert modules["yaml"].load("[1]", modules["yaml"].CSafeLoader) == [1]
assert modules["botocore.session"].Session().get_service_model("batch").operation_names
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "/libssl." in line or "/libcrypto." in line}
assert all(path.startswith(sys._MEIPASS) for path in loaded), loaded
print(sys._MEIPASS)
"""


def test_threads_that_import_at_once_find_the_files_which_go_at_the_end(public_dir, bare):
    options = bare | {"env": {"TMPDIR": str(public_dir)}, "stderr": subprocess.PIPE}
    result = subprocess.run([inside.interpreter(public_dir)], input=PROGRAM, **options)
    assert result.stderr == "" and result.stdout.startswith(f"{public_dir}/_MEI")
    assert not list(public_dir.glob("_MEI*"))


@pytest.mark.skipif(not can_isolate(), reason="needs user namespaces")
def test_a_temporary_folder_that_fills_up_is_explained(tmp_path, workspace):
    room = sum(size for name, (size, _) in inside.files().items() if name != "PYZ.pyz") + (2 << 20)
    start = f'mount -t tmpfs -o size={room} none "$TMPDIR" && exec {BINARY}'
    program = tmp_path / "terraform-provider-muster"
    program.write_text(f"#!/bin/sh\nexec {shlex.join([*ISOLATE, 'sh', '-c', start])}\n")
    program.chmod(0o755)
    mirror.install(program, [MUSTER], tmp_path / "mirror")
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        places = {"TMPDIR": str(tmp_path / "small"), "PLUGIN_UNIX_SOCKET_DIR": sockets}
        (tmp_path / "small").mkdir()
        tf = workspace(mode="binary", env=places | {"TF_CLI_CONFIG_FILE": cli_config(tmp_path, tmp_path / "mirror")})
        assert "set TMPDIR to another" in tf.plan('data "muster_batch_job_queue" "q" { name = "q" }', fails=True).errors
