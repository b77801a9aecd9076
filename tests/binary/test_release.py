"""What `make release` writes, and both CLIs installing from it over HTTPS."""

import hashlib
import json
import os
import ssl
import subprocess
import sys
import zipfile

import pytest

from resources import __version__
from resources.catalog import PROVIDERS
from tests.harness.launch import SOURCES
from tests.paths import BINARY, ROOT
from tests.sandbox import web
from tests.sandbox.mirror import BinaryMirror, install
from tfplugin.process import tls
from tfplugin.tools import release
from tfplugin.tools.mirror import platform as own_platform

VERSIONS = {"muster": __version__, "aws-parallelcluster": "1.1.0", "iterative": "0.11.20"}
PLATFORM = own_platform()


def run_release(*arguments):
    command = [sys.executable, "-m", "tfplugin.tools.release", "resources.catalog:PROVIDERS", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


class Mirror:
    """The release of this machine's build and of a stand-in for another platform's, behind a static server."""

    def __init__(self, sandbox):
        self.dir, self.other = sandbox.dir / "release", "darwin_arm64" if sys.platform == "linux" else "darwin_amd64"
        (sandbox.dir / "other-build").write_bytes(b"a build for another platform")
        builds = [f"{PLATFORM}={BINARY}", f"{self.other}={sandbox.dir / 'other-build'}"]
        self.result = run_release("--dir", self.dir, *builds)
        assert self.result.returncode == 0, self.result.stderr

        identity, pem, config = tls.self_signed(), sandbox.dir / "mirror.pem", sandbox.dir / "network.tfrc"
        pem.write_bytes(identity.certificate_pem + identity.key_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        port = sandbox.enter_context(web.Server(self._serve, context)).server_address[1]
        self.url, self.replaced = f"https://localhost:{port}/", {}
        config.write_text(f'provider_installation {{\n  network_mirror {{\n    url = "{self.url}"\n  }}\n}}\n')
        self.env = {"TF_CLI_CONFIG_FILE": str(config), "SSL_CERT_FILE": str(pem)}

    def _serve(self, request):
        path = self.dir / "mirror" / request.path.lstrip("/")
        path = self.replaced.get(path.name, path)
        kind = "application/json" if path.suffix == ".json" else "application/zip"
        return web.Response(200, path.read_bytes(), {"Content-Type": kind}) if path.is_file() else web.Response(404)

    def hashes(self, name, platform):
        listing = next(
            self.dir.glob(f"mirror/*/{SOURCES[name].removeprefix('terraform.local/')}/{VERSIONS[name]}.json")
        )
        return json.loads(listing.read_text())["archives"][platform]["hashes"]


@pytest.fixture
def mirror(sandbox):
    return sandbox.get(Mirror)


@pytest.fixture
def project(mirror, workspace, cli):
    if sys.platform != "linux":
        pytest.skip("only on Linux do the CLIs trust SSL_CERT_FILE")
    return lambda *names: workspace(cli=cli, mode="binary", providers=names, env=mirror.env)


@pytest.mark.parametrize("name", VERSIONS)
def test_the_files_are_in_the_registrys_format(mirror, name):
    folder, stem = mirror.dir / "registry" / name, f"terraform-provider-{name}_{VERSIONS[name]}"
    sums = dict(line.split("  ")[::-1] for line in (folder / f"{stem}_SHA256SUMS").read_text().splitlines())
    assert set(sums) == {f"{stem}_{PLATFORM}.zip", f"{stem}_{mirror.other}.zip", f"{stem}_manifest.json"}
    assert sums == {file: hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in sums}
    assert json.loads((folder / f"{stem}_manifest.json").read_text())["metadata"]["protocol_versions"] == ["6.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the package is the single file")
def test_an_archive_holds_what_install_lays_out_and_can_install_itself(mirror, sandbox, tmp_path):
    stem, executable = f"terraform-provider-muster_{__version__}", f"terraform-provider-muster_v{__version__}"
    with zipfile.ZipFile(mirror.dir / "registry" / "muster" / f"{stem}_{PLATFORM}.zip") as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, tmp_path / "unzipped"), entry.external_attr >> 16)
    assert sorted(os.listdir(tmp_path / "unzipped")) == ["_internal", executable]
    install(tmp_path / "unzipped" / executable, tmp_path / "again")

    def contents(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder): (path.stat().st_mode, hash(path.read_bytes())) for path in files}

    package = f"{SOURCES['muster']}/{__version__}/{PLATFORM}"
    assert contents(tmp_path / "unzipped") == contents(sandbox.get(BinaryMirror).dir / package)
    assert contents(tmp_path / "again") == contents(sandbox.get(BinaryMirror).dir)


def test_init_installs_every_name_and_locks_the_published_checksums(mirror, project):
    w = project(*VERSIONS)
    served = {address.rpartition("/")[2]: schema for address, schema in w.schemas()["provider_schemas"].items()}
    assert set(served) == set(VERSIONS)
    for provider in PROVIDERS:
        assert set(served[provider.name].get("resource_schemas", {})) == set(provider.resources)
    lock = (w.dir / ".terraform.lock.hcl").read_text()
    assert all(mirror.hashes(name, PLATFORM)[0] in lock for name in VERSIONS)

    colleague = project(*VERSIONS)
    colleague.write(lock, ".terraform.lock.hcl")
    assert "Reusing previous version" in colleague.run("init", "-no-color", "-lockfile=readonly").stdout


def test_a_lock_file_can_cover_another_platform(mirror, project):
    w = project("muster")
    w.run("providers", "lock", f"-net-mirror={mirror.url}", f"-platform={mirror.other}")
    lock = (w.dir / ".terraform.lock.hcl").read_text()
    assert all(mirror.hashes("muster", platform)[0] in lock for platform in (PLATFORM, mirror.other))


def test_a_zip_that_is_not_the_published_one_is_refused(mirror, project, monkeypatch):
    stem = f"terraform-provider-muster_{__version__}"
    other = mirror.dir / "registry" / "muster" / f"{stem}_{mirror.other}.zip"
    monkeypatch.setitem(mirror.replaced, f"{stem}_{PLATFORM}.zip", other)
    with pytest.raises(AssertionError, match="checksum"):
        project("muster").run("version")  # a workspace runs `init` first


def test_a_second_release_keeps_older_versions_and_gives_the_same_zips(tmp_path):
    (tmp_path / "build").write_bytes(b"a build")
    served = tmp_path / "mirror" / SOURCES["muster"]
    release.release(PROVIDERS, {"linux_arm64": tmp_path / "build"}, tmp_path)
    first = (served / f"{__version__}.json").rename(served / "0.0.9.json").read_text()
    release.release(PROVIDERS, {"linux_arm64": tmp_path / "build"}, tmp_path)
    assert json.loads((served / "index.json").read_text()) == {"versions": {"0.0.9": {}, __version__: {}}}
    assert (served / f"{__version__}.json").read_text() == first


@pytest.mark.parametrize(("build", "said"), [("windows=x", "not a platform"), ("linux_arm64=absent", "not a file")])
def test_a_wrong_build_is_refused(tmp_path, build, said):
    result = run_release("--dir", tmp_path / "release", build)
    assert result.returncode == 2 and said in result.stderr
    assert not (tmp_path / "release").exists()
