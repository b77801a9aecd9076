"""The parts of the sandbox's real nodes that need no node."""

import io
import socket
import sys
import tarfile

import pytest

from tests.harness.image_files import docker_archive, oci_archive
from tests.sandbox import web
from tests.sandbox.loopback import HOST
from tests.sandbox.nodes import archives, egress, host, programs, relay
from tests.sandbox.nodes.oci import Blob, Image, full_name

IMAGE = Image.of(Blob.of({"os": "linux"}), [Blob.of("a layer"), Blob("", 3, b"\x1f\x8b.").hashed()])


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("python", "docker.io/library/python:latest"),
        ("docker.io/python:3.13", "docker.io/library/python:3.13"),
        ("rayproject/ray:2", "docker.io/rayproject/ray:2"),
        ("localhost/built-by-podman", "localhost/built-by-podman:latest"),
        ("example.org:5000/a/b", "example.org:5000/a/b:latest"),
    ],
)
def test_a_name_is_completed_as_containerd_does(name, full):
    assert full_name(name) == full


@pytest.mark.parametrize(
    ("write", "names", "found"),
    [
        (docker_archive, ["a:1", "b"], ["a:1", "b"]),
        (docker_archive, [], ["saved"]),
        (oci_archive, ["example.org/a:1"], ["example.org/a:1"]),
        (oci_archive, ["v2"], ["saved:v2"]),
    ],
)
def test_a_tar_file_gives_the_image_that_was_saved(tmp_path, write, names, found):
    write(path := tmp_path / "Saved.tar", IMAGE, *names)
    images = archives.read(path)
    assert list(images) == [full_name(each) for each in found]
    for image in images.values():
        assert image.manifest.document() == IMAGE.manifest.document()
        assert {each.digest for each in IMAGE.blobs} <= {each.hashed().digest for each in image.blobs}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_file_that_is_no_image_is_refused_by_name(tmp_path, mode):
    with tarfile.open(path := tmp_path / "exported.tar", mode) as archive:
        archive.addfile(tarfile.TarInfo("etc/passwd"), io.BytesIO())
    with pytest.raises(ValueError, match=path.name):
        archives.read(path)


def test_the_proxy_connects_containerd_with_a_registry_or_answers_502(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server((HOST, 0)) as listener, web.Server(lambda _: web.Response(418)) as registry:
        relay.serve(listener, egress.tunnel)

        def connect(port):
            with socket.create_connection(listener.getsockname()) as client, client.makefile("rb") as answers:
                client.sendall(f"CONNECT {HOST}:{port} HTTP/1.1\r\n\r\n".encode())
                if (status := answers.readline().split()[1]) == b"200":
                    answers.readline()
                    client.sendall(b"GET /v2/ HTTP/1.1\r\n\r\n")
                    status = answers.readline().split()[1]
                return int(status)

        assert (connect(registry.server_address[1]), connect(1)) == (418, 502)
        listener.shutdown(socket.SHUT_RDWR)


def test_another_system_is_told_that_it_takes_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SystemExit, match="Linux"), host.explained():
        host.check_system()


@pytest.mark.skipif(sys.platform != "linux", reason="the programs are looked for only on Linux")
def test_a_missing_program_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "PATH", str(tmp_path))
    with pytest.raises(host.Unfit, match=r"\bip\b.*iproute2"):
        host.check_system()
