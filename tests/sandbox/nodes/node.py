"""One node: its network, its view of the machine, containerd and the kubelet. It ends if either keeps exiting.

python -m tests.sandbox.nodes.node FOLDER NUMBER [CGROUP...]      started by the hub, in a new network namespace
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.sandbox.nodes import cgroups, config, hub, kernel, layout, programs
from tests.sandbox.nodes.announce import announce


def main(folder, number, cgroup_parents):
    print(flush=True)
    sys.stdin.read()  # until the hub has added eth0
    address = layout.node_address(number)
    kernel.ip("link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0")
    kernel.ip(f"route add default via {layout.HUB}")
    announce(folder.socket, "node")

    (home := folder.node(number)).mkdir()
    os.chdir(home)
    _isolate(home, cgroup_parents)
    _claim_more_hardware(home)
    config.write(folder, number)

    if folder.setting("one_user"):  # containerd gives an image's files to other users, and the kubelet a Pod's token
        kernel.ignore_chown()
    daemons = {}
    _start(daemons, "containerd", "--config=containerd.toml", registries=folder.setting("registries"))
    # The kubelet exits if containerd does not answer its first call.
    _wait(daemons, lambda: "containerd successfully booted" in Path("containerd.log").read_text())
    _wait(daemons, folder.api_is_ready.exists)
    _start(daemons, "kubelet", "--config=kubelet.json", f"--kubeconfig={folder.kubeconfig}", f"--node-ip={address}")
    os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
    _wait(daemons, lambda: False)


def _isolate(home, cgroup_parents):
    found = cgroups.mount_arguments()
    cgroups.join(cgroup_parents, home.name)
    kernel.unshare(kernel.MOUNTS | kernel.HOSTNAME | (kernel.CGROUP if cgroup_parents else 0))
    socket.sethostname(home.name)
    if cgroup_parents:
        kernel.mount("sysfs", "/sys", "sysfs", kernel.READ_ONLY | kernel.HARDENED)
        cgroups.mount(**found)
        # Pods get a share for each CPU that the node claims, which would leave the kubelet none.
        cgroups.favour(cgroups.split("daemons"), 32)
    else:
        cgroups.forbid()
    kernel.mount("tmpfs", "/run", "tmpfs")
    for name in ("lib", "log"):
        (home / name).mkdir()
        kernel.bind(home / name, f"/var/{name}")
    kernel.mount("none", "/", flags=kernel.RECURSIVE | kernel.SHARED)  # the hub has cut these off from the host's


def _claim_more_hardware(home):
    """In the files that the kubelet counts by. A container mounts its own /proc and /sys, and sees the real numbers."""
    kib, system = layout.MEMORY_GIB << 20, Path("/sys/devices/system")
    rest = Path("/proc/meminfo").read_text().partition("\n")[2]
    hub.show(home / "meminfo", f"MemTotal: {kib} kB\n{rest}", "/proc/meminfo")
    kernel.mount("tmpfs", system, "tmpfs")
    (system / "cpu").mkdir()
    real = sorted(os.sched_getaffinity(0))
    (system / "cpu/online").write_text(",".join(map(str, real)) + "\n")
    for count in range(max(layout.CPUS, len(real))):
        # cpu1, cpu01 and cpu001 count as three. The kubelet puts their number in a cpuset, which takes only real ones.
        zeros, number = "0" * (count // len(real)), real[count % len(real)]
        (cpu := system / f"cpu/cpu{zeros}{number}").mkdir()
        for name in ("topology", "cache"):
            (cpu / name).mkdir()
        (cpu / "topology/core_id").write_text(f"{count}\n")
        (cpu / "topology/physical_package_id").write_text("0\n")


def _start(daemons, name, *arguments, registries=False):
    with open(f"{name}.log", "w") as log:
        daemons[name] = subprocess.Popen(
            programs.restarted(name, *arguments), stdout=log, stderr=log, env=config.environment(registries=registries)
        )


def _wait(daemons, condition):
    while not condition():
        for name, process in daemons.items():
            if process.poll() is not None:
                sys.exit(f"{name} of {socket.gethostname()} exited:\n{Path(f'{name}.log').read_text()[-2500:]}")
        time.sleep(0.1)


if __name__ == "__main__":
    main(layout.Folder(sys.argv[1]), int(sys.argv[2]), [Path(each) for each in sys.argv[3:]])
