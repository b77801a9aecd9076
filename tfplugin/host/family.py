"""The processes around this one: the host, whose end must be noticed, and the children that must not outlive it."""

import contextlib
import os
import select
import signal
import sys
from typing import NamedTuple

BRIDGE = "pulumi-resource"
"""As much of a Pulumi plugin's name as Linux keeps."""


class Process(NamedTuple):
    pid: int
    parent: int
    name: str


class Host:
    """The program that started this one. `pipe` is our end of its stdout."""

    def __init__(self, pipe: int) -> None:
        self._pipe, self._parent = pipe, os.getppid()
        own, host = _about(os.getpid()), _about(self._parent)
        while own and host and host.name == own.name:  # the bootloader
            host = _about(host.parent)
        self._bridge = host if host and host.name.startswith(BRIDGE) else None

    @property
    def is_pulumi(self) -> bool:
        return self._bridge is not None

    def alive(self, seconds: float = 0) -> bool:
        """False once it has closed the pipe or died. The bridge outlives a killed Pulumi, so its parent counts too."""
        poller = select.poll()
        poller.register(self._pipe, select.POLLHUP | select.POLLERR)
        if poller.poll(seconds * 1000) or os.getppid() != self._parent:
            return False
        return self._bridge is None or _about(self._bridge.pid) == self._bridge


def end_children() -> None:
    """Such as a program that was asked for credentials, and hangs."""
    everything, ours = _processes(), [os.getpid()]
    for pid in ours:
        ours += [each.pid for each in everything if each.parent == pid]
    for pid in ours[1:]:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _about(pid: int) -> Process | None:
    if sys.platform != "linux":
        return next(iter(_listed("-p", str(pid))), None)
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, tail = os.fsdecode(file.read()).rpartition(") ")
        return Process(pid, int(tail.split()[1]), head.partition("(")[2])
    except (OSError, IndexError):
        return None


def _processes() -> list[Process]:
    if sys.platform != "linux":
        return _listed("-A")
    with contextlib.suppress(OSError):
        return list(filter(None, (_about(int(name)) for name in os.listdir("/proc") if name.isdecimal())))
    return []


def _listed(*which: str) -> list[Process]:
    import subprocess

    printed = subprocess.run(["/bin/ps", "-o", "pid=,ppid=,comm=", *which], capture_output=True, text=True).stdout
    rows = (line.split(None, 2) for line in printed.splitlines())
    return [Process(int(pid), int(parent), os.path.basename(name)) for pid, parent, name in rows]
