"""The real nodes themselves: what they promise a test, and that they leave nothing behind."""

import contextlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest

from tests.harness.image_files import docker_archive
from tests.harness.processes import has_ended
from tests.paths import ROOT
from tests.sandbox import loopback, web
from tests.sandbox.nodes import images, layout
from tests.sandbox.nodes.oci import Blob, Image


def start(lab, name, script, node="node1", **container):
    spec = lab.pod_spec(images.BUSYBOX, {"command": ["sh", "-c", script]} | container, nodeName=node)
    lab.create("pods", "Pod", name, spec=spec | {"terminationGracePeriodSeconds": 0})


def ended(lab, name):
    def state():
        statuses = lab.get("pods", name)["status"].get("containerStatuses")
        return statuses and statuses[0]["state"].get("terminated")

    return lab.wait(state)


def test_a_pod_reaches_one_on_the_other_node_and_the_api_server_by_name(lab):
    start(lab, "server", "echo hello > index.html; httpd -f -p 8080", "node2")
    address = lab.wait(lambda: lab.get("pods", "server")["status"].get("podIP"))
    lookup = "nslookup -type=a kubernetes.default.svc.cluster.local"
    start(lab, "client", f"until wget -qO- {address}:8080; do sleep 1; done; {lookup} && true | nc {layout.API} 443")
    assert ended(lab, "client")["exitCode"] == 0
    assert "hello" in (log := lab.kubectl("logs", "client")) and layout.API in log


def test_a_pod_reaches_only_those_servers_of_the_sandbox_that_are_exposed(lab):
    with contextlib.ExitStack() as stack:
        shown, hidden = (stack.enter_context(web.Server(lambda _: web.Response(200, b"hello"))) for _ in range(2))
        lab.cluster.expose(shown.url)
        start(lab, "client", f"wget -qO shown {shown.url}; wget -qO hidden {hidden.url}")
        ended(lab, "client")
    assert [each.name for each in lab.shared.iterdir() if each.read_text() == "hello"] == ["shown"]


def test_a_container_runs_as_its_user_and_can_write_to_the_volume(lab):
    start(lab, "it", "id -u > out", securityContext={"runAsUser": 1234})
    ended(lab, "it")
    assert (lab.shared / "out").read_text() == ("1234\n" if lab.cluster.has_users else "0\n")


def test_an_image_whose_files_belong_to_another_user_is_unpacked(lab, tmp_path):
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as files:
        files.addfile(tarfile.TarInfo("theirs").replace(uid=4321, gid=4321))
    config, busybox = images.find(images.BUSYBOX).blobs
    layers = [busybox, Blob("", layer.tell(), layer.getvalue()).hashed()]
    config = config.document() | {"rootfs": {"type": "layers", "diff_ids": [each.digest for each in layers]}}
    docker_archive(tmp_path / "image.tar", Image.of(Blob.of(config), layers), lab.name)
    lab.cluster.load(tmp_path / "image.tar")
    start(lab, "it", "stat -c %u /theirs > out", image=lab.name)
    ended(lab, "it")
    assert (lab.shared / "out").read_text() == ("4321\n" if lab.cluster.has_users else "0\n")


def test_a_memory_limit_is_enforced(lab):
    if not lab.cluster.has_limits:
        pytest.skip("this user cannot create cgroups")
    start(lab, "it", "exec dd if=/dev/zero of=/dev/null bs=200M count=1", resources={"limits": {"memory": "32Mi"}})
    assert ended(lab, "it")["exitCode"] == 137


def test_a_killed_sandbox_leaves_no_process_mount_cgroup_or_image(sandbox, cluster, tmp_path_factory):
    settings = [Path("/proc/sys", each) for each in ("kernel/panic", "vm/overcommit_memory", "net/ipv4/ip_forward")]
    before, home = [each.read_text() for each in settings], tmp_path_factory.mktemp("k")
    pod = f"kubectl run it --image={images.BUSYBOX} -- sleep 600 && kubectl wait --for=condition=Ready pod/it"
    script = f'({pod} --timeout=5m) >&2 && echo "$MUSTER_TEST_NODES" && read -r _'
    command = [sys.executable, "-m", "tests.sandbox.nodes", "sh", "-c", script]
    env = loopback.environment(home) | {"PATH": sandbox.server_env()["PATH"], "TMPDIR": str(sandbox.dir)}
    with subprocess.Popen(
        command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as owner:
        try:
            folder = Path(owner.stdout.readline().strip())
            children = psutil.Process(owner.pid).children(recursive=True)
            (kubelet, _) = (each for each in children if not has_ended(each) and each.name() == "kubelet")
            groups = {part for part in Path(f"/proc/{kubelet.pid}/cgroup").read_text().split("/") if "muster-" in part}
        finally:
            owner.kill()
    sandbox.wait(lambda: all(map(has_ended, children)), pause=0.5)
    found = [subprocess.run(["find", "/sys/fs/cgroup", "-name", each], capture_output=True).stdout for each in groups]
    assert not any(found) and not (folder / "run").exists()
    assert str(folder) not in Path("/proc/mounts").read_text()
    assert [each.read_text() for each in settings] == before
