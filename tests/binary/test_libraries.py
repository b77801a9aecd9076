"""What each program and library in the binary asks of a system, as binutils reads it, and the notices."""

import re
import subprocess
import sys
import zipfile

import pytest

from tests.binary import inside
from tests.paths import BINARY, ROOT, RUNTIME

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ELF")


class Carried:
    """The single file's own files under `single/`, and the unpacked package under `tree/`."""

    def __init__(self, sandbox):
        self.dir = sandbox.dir / "carried"
        with zipfile.ZipFile(BINARY) as archive:
            archive.extractall(self.dir / "tree")
        for name in inside.files():
            (path := self.dir / "single" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(inside.content(name))
        self.files = [path for path in self.dir.rglob("*") if path.is_file()]
        self.headers = {
            path: subprocess.check_output([RUNTIME / "bin" / "objdump", "--private-headers", path], text=True)
            for path in (BINARY, *self.files)
            if path.read_bytes().startswith(b"\x7fELF") and path.parent.name != "glibc"
        }

    def each(self, pattern):
        return {(path, found) for path, text in self.headers.items() for found in re.findall(pattern, text)}


@pytest.fixture
def carried(sandbox):
    return sandbox.get(Carried)


def test_nothing_needs_a_glibc_after_2_17(carried):
    versions = carried.each(r"\bGLIBC_(\S+)")
    assert {"libpython3", "cygrpc", "_rust", "libstdc++"} <= {path.name.partition(".")[0] for path, _ in versions}
    assert {(path, each) for path, each in versions if not re.fullmatch(r"2\.(\d|1[0-7])(\.\d+)?", each)} == set()


def test_the_package_holds_every_library_that_it_needs(carried):
    held = {path.name for path in carried.files if path.is_relative_to(carried.dir / "tree")}
    assert {name for _, name in carried.each(r"NEEDED +(\S+)")} - held == set()


def test_nothing_is_loaded_from_a_place_that_others_could_write(carried):
    for path, places in carried.each(r"R(?:UN)?PATH +(\S+)"):
        for place in places.split(":"):
            assert (path.parent / place.replace("$ORIGIN", ".")).resolve().parent.is_relative_to(carried.dir), path
    assert [path for path in carried.files if f"{ROOT}/".encode() in path.read_bytes()] == []


def test_it_carries_the_notices_of_what_it_bundles(carried):
    notices = subprocess.check_output([BINARY, "--notices"], text=True)
    assert notices == (carried.dir / "tree" / "NOTICES.txt").read_text()
    titles = {title.lower() for title in re.findall(r"={80}\n(\S+) .*\n={80}\n", notices)}
    wheels = {"boto3", "botocore", "certifi", "cryptography", "grpcio", "msal", "protobuf", "pyinstaller", "urllib3"}
    assert wheels | {"libgcc", "libstdcxx", "libzlib", "openssl", "python"} <= titles
    assert all(words in notices for words in ("GNU LESSER GENERAL PUBLIC LICENSE", "RUNTIME LIBRARY EXCEPTION"))
