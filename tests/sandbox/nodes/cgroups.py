"""The nodes' cgroups. They lie below the caller's own, and so within its limits. No other cgroup is written to."""

import contextlib
import os
import time
from pathlib import Path

from tests.sandbox.nodes import kernel

ROOT = Path("/sys/fs/cgroup")
NEEDED = {"cpu", "memory", "pids"}


def is_v2():
    return (ROOT / "cgroup.controllers").exists()


def own():
    """The folders of this process's cgroups: one in v2, and one for each hierarchy in v1."""
    return [folder / path.lstrip("/") for folder, (_, path) in _hierarchies().items()]


def controllers(folder, file="cgroup.controllers"):
    return set((folder / file).read_text().split())


def can_have_children():
    """With the controllers that limits need. In v2, only the root cgroup can have such children and processes too."""
    if not all(os.access(each, os.W_OK) for each in own()):
        return False
    return not is_v2() or controllers(own()[0], "cgroup.subtree_control") >= NEEDED


def join(folders, name):
    """Moves this process into a new child of each folder, and returns the children."""
    for parent in folders:
        (child := parent / name).mkdir()
        if not is_v2() and (parent / "cpuset.cpus").exists():
            for each in ("cpuset.cpus", "cpuset.mems"):
                (child / each).write_text((parent / each).read_text())
        (child / "cgroup.procs").write_text("0")
    return [parent / name for parent in folders]


def split(name):
    """Moves this process one level down, and lets the cgroups that it leaves have children with limits."""
    children = join(parents := own(), name)
    if is_v2():
        (parents[0] / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in controllers(parents[0])))
    return children


def favour(folders, times):
    """When the CPUs are busy, these get so many times what an ordinary sibling gets."""
    for folder in folders:
        for file, ordinary in {"cpu.shares": 1024, "cpu.weight": 100}.items():
            if (folder / file).exists():
                (folder / file).write_text(str(ordinary * times))


def mount(*, v2, hierarchies):
    """In new mount and cgroup namespaces: mounts that show nothing above this process."""
    kernel.mount("tmpfs", ROOT, "tmpfs")
    if v2:
        kernel.mount("cgroup2", ROOT, "cgroup2")
        return
    for folder, (names, _) in hierarchies.items():
        folder.mkdir()
        kernel.mount("cgroup", folder, "cgroup", options=names.replace("name=", "none,name="))
        for each in names.split(",") if "," in names else ():
            (ROOT / each).symlink_to(folder.name)


def forbid():
    """In a new mount namespace: where there are no limits, nothing may create a cgroup either."""
    for folder in [ROOT] if is_v2() else filter(os.path.ismount, ROOT.iterdir()):
        kernel.bind("none", folder, kernel.REMOUNT | kernel.READ_ONLY | kernel.HARDENED)


def mount_arguments():
    """The arguments of `mount`, read while the host's mounts can still be seen."""
    return {"v2": is_v2(), "hierarchies": _hierarchies()}


def remove(folders):
    """The kernel refuses for a moment after a cgroup's last process has ended."""
    deadline = time.monotonic() + 30
    while (left := [each for each in folders if each.exists()]) and time.monotonic() < deadline:
        for each in (name for folder in left for name, _, _ in os.walk(folder, topdown=False)):
            with contextlib.suppress(OSError):
                os.rmdir(each)
        time.sleep(0.05)


def _hierarchies():
    lines = (line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = {ROOT / names.removeprefix("name="): (names, path) for names, path in lines if bool(names) != is_v2()}
    return {folder: each for folder, each in found.items() if folder.is_dir()}
