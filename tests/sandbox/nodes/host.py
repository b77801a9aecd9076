"""What this machine and user allow: whether real nodes can run, and with which users and limits.

python -m tests.sandbox.nodes.host      fails if they cannot
"""

import contextlib
import functools
import os
import platform
import subprocess
import sys
from pathlib import Path

from tests.paths import NODE_TOOLS, ROOT
from tests.sandbox.nodes import cgroups, programs

_PACKAGES = {
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "ip": "iproute2",
    "containerd": "containerd",
    "busybox": "busybox-static",
}
_ONE_USER = ["unshare", "--user", "--map-root-user"]
_RESTRICTIONS = {
    "kernel.apparmor_restrict_unprivileged_userns": "1",
    "kernel.unprivileged_userns_clone": "0",
    "user.max_user_namespaces": "0",
}


class Unfit(Exception):
    """Real nodes cannot run here. The text says why."""


@contextlib.contextmanager
def explained():
    try:
        yield
    except Unfit as reason:
        sys.exit(f"Real nodes cannot run here: {reason}")


def check_system():
    """What can be told before any tool is installed."""
    if sys.platform != "linux":
        raise Unfit(f"they need Linux, and this is {platform.system()}. Use a Linux virtual machine.")
    _check_programs("unshare", "nsenter", "ip")
    trial = "mount -t tmpfs none /run && ip link add hub type bridge && ip link add one type veth peer name two"
    if said := _failure(*as_root(), "unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"):
        raise Unfit(f"this user may not create namespaces ({said}). {_advice()}")
    if said := _failure(*as_root(), "unshare", "--net", "--mount", "sh", "-c", trial):
        raise Unfit(f"they need a network bridge and veth devices, which could not be made ({said}). {_advice()}")


def check(folder):
    check_system()
    if not (NODE_TOOLS / "installed").exists():
        raise Unfit("their tools are not installed. Run `make node-tools`.")
    _check_programs(*_PACKAGES)
    _check_paths(folder)
    trial = (
        "cd $0 && mkdir l u w m && mount -t overlay -o lowerdir=l,upperdir=u,workdir=w none m; s=$?; rm -r $0; exit $s"
    )
    (probe := folder / "overlay").mkdir()
    if said := _failure(*as_root(), "unshare", "--mount", "sh", "-c", trial, probe):
        raise Unfit(
            f"containers need overlayfs, which could not be mounted in {folder} ({said}). Set TMPDIR to a folder on "
            "ext4 or XFS. Without root, Linux 5.11 or later is needed."
        )


@functools.cache
def as_root():
    """The start of a command that runs as root, in a user namespace unless this user is root."""
    if not os.geteuid():
        return []
    with_subuid = [*_ONE_USER, "--map-auto"]
    return _ONE_USER if _failure(*with_subuid, "true") else with_subuid


def has_one_user():
    return as_root() == _ONE_USER


@functools.cache
def with_cgroups():
    """The start of a command that may create cgroups below its own, or None if there is no such command."""
    if cgroups.can_have_children():
        return []
    if not cgroups.is_v2():
        return None
    scope = ["systemd-run", *["--user"] * bool(os.geteuid()), "--scope", "--quiet", "--collect", "-pDelegate=yes"]
    each = " && ".join(f"grep -qw {name} cgroup.controllers" for name in cgroups.NEEDED)
    trial = f'cd "{cgroups.ROOT}$(sed -n s/^0:://p /proc/self/cgroup)" && {each}'
    return None if _failure(*scope, "sh", "-c", trial) else scope


def limitations():
    """In sentences."""
    said = []
    if has_one_user():
        said.append("Every container runs as root, since this user has no range in /etc/subuid, or no newuidmap.")
    if with_cgroups() is None:
        said.append("CPU and memory limits are not enforced, since this user cannot create cgroups.")
    return said


def _check_paths(folder):
    for path in (folder, ROOT, NODE_TOOLS, Path(sys.executable)):
        if hidden := [each for each in ("/run", "/var/lib", "/var/log") if path.resolve().is_relative_to(each)]:
            raise Unfit(f"each has a {hidden[0]} of its own, so it would not see {path}. Move that, or set TMPDIR.")
    if len(bytes(folder)) > 85:
        raise Unfit(f"the path {folder} is too long for a socket in it. Set TMPDIR to a shorter one.")


def _check_programs(*names):
    if missing := [name for name in names if not programs.find(name)]:
        packages = sorted({_PACKAGES[name] for name in missing})
        raise Unfit(f"{', '.join(missing)} cannot be found. Install {' and '.join(packages)}.")


def _advice():
    if not os.geteuid():
        return "In a container, that takes one that is privileged."
    for name, value in _RESTRICTIONS.items():
        if (file := Path("/proc/sys", *name.split("."))).exists() and file.read_text().strip() == value:
            return f"The sysctl {name} is {value}. Run as root, or ask the administrator to change it."
    return "Run as root, or on a machine that allows user namespaces."


def _failure(*command):
    """The last line of its errors, or "" if it succeeds."""
    try:
        done = subprocess.run(command, env=os.environ | {"PATH": programs.PATH}, capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1] if done.returncode else ""


if __name__ == "__main__":
    with explained():
        check_system()
