"""The first process of the namespaces. It joins the nodes by a bridge, and ends if one of them does."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.sandbox.nodes import cgroups, kernel, layout
from tests.sandbox.nodes.announce import announce

_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def main(folder):
    kernel.unshare(kernel.MOUNTS | kernel.NETWORK | kernel.HOSTNAME | kernel.IPC)
    kernel.mount("none", "/", flags=kernel.RECURSIVE | kernel.PRIVATE)
    kernel.mount("proc", "/proc", "proc", kernel.HARDENED)
    _protect_the_host(folder)
    socket.sethostname("hub")
    show(folder.path / "resolv.conf", f"nameserver {layout.HUB}\n", "/etc/resolv.conf")
    # Without an address of its own, a bridge changes it as ports are added, and the nodes' ARP entries go stale.
    kernel.ip("link set lo up", "link add hub up address 02:00:00:00:00:01 type bridge")
    kernel.ip(f"address add {layout.HUB}/24 dev hub", f"address add {layout.API}/32 dev hub")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    announce(folder.socket, "hub")
    kernel.end_with_parent()  # which is the supervisor by now

    parents = [each.parent for each in cgroups.split("hub")] if folder.setting("limits") else []
    nodes = [_start_node(folder, number, parents) for number in layout.NODES]
    while os.wait()[0] not in [each.pid for each in nodes]:
        pass  # an orphan, such as a container's shim


def show(file, text, at):
    """Covers `at` with a plain file, in this mount namespace."""
    file.write_text(text)
    kernel.bind(file, at)


def _protect_the_host(folder):
    """The kubelet sets host-wide sysctls unless they have its values already. Only the network's are in a namespace."""
    kernel.bind("/proc/sys/net", "/proc/sys/net")
    kernel.bind("/proc/sys", "/proc/sys", kernel.RECURSIVE)
    kernel.bind("none", "/proc/sys", kernel.REMOUNT | kernel.READ_ONLY | kernel.HARDENED)
    for name, value in _KUBELET_SYSCTLS.items():
        if (sysctl := Path("/proc/sys", name)).exists():
            show(folder.path / f"sysctl-{sysctl.name}", f"{value}\n", sysctl)
    if Path("/dev/kmsg").exists():
        kernel.bind(os.devnull, "/dev/kmsg")


def _start_node(folder, number, cgroup_parents):
    command = [sys.executable, "-m", "tests.sandbox.nodes.node", folder.path, str(number), *cgroup_parents]
    node = subprocess.Popen(["unshare", "--net", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    node.stdout.readline()  # it is in its namespace
    kernel.ip(
        f"link add node{number} master hub up type veth peer name eth0 netns {node.pid}",
        f"route add {layout.pod_subnet(number)} via {layout.node_address(number)}",
    )
    node.stdin.close()
    return node
