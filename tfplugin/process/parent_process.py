"""Inspects the CLI that started this process, to notice its death, and kills child processes that would outlive it."""

import contextlib
import os
import re
import select
import signal
import sys
from typing import NamedTuple

from tfplugin.base.mode import CurrentPlan

BRIDGE = "pulumi-resource"
"""The start of a Pulumi plugin's name, which is as much as Linux keeps of it."""


class Process(NamedTuple):
    pid: int
    parent: int
    name: str


class ParentCli:
    """The program that started this one: Terraform, OpenTofu or Pulumi's bridge. `pipe` is the stdout that it reads."""

    def __init__(self, pipe: int) -> None:
        self._pipe, self._parent = pipe, os.getppid()
        own, cli = _about(os.getpid()), _about(self._parent)
        while own and cli and cli.name == own.name:  # skip PyInstaller's bootloader
            cli = _about(cli.parent)
        self._cli = cli
        self._bridge = cli if cli and cli.name.startswith(BRIDGE) else None

    @property
    def is_pulumi(self) -> bool:
        return self._bridge is not None

    def plan_options(self) -> set[str]:
        return plan_options(_arguments(self._cli.pid)) if self._cli and not self.is_pulumi else set()

    def current_plan(self) -> CurrentPlan | None:
        if not self._cli or self.is_pulumi:
            return None
        return current_plan(_arguments(self._cli.pid), f"{self._cli.pid} {_start_time(self._cli.pid)}")

    def is_alive(self, seconds: float = 0) -> bool:
        """Return False once the CLI has closed the pipe or died. Wait up to `seconds` for that.

        Pulumi's bridge outlives a Pulumi that was killed, so a change of the bridge's parent counts too.
        """
        poller = select.poll()
        poller.register(self._pipe, select.POLLHUP | select.POLLERR)
        if poller.poll(seconds * 1000) or os.getppid() != self._parent:
            return False
        return self._bridge is None or _about(self._bridge.pid) == self._bridge


def plan_options(arguments: list[str]) -> set[str]:
    """Return which of `destroy`, `replace`, `state` and `test` a CLI's arguments and TF_CLI_ARGS ask for."""
    command = next((each for each in arguments if not each.startswith("-")), None)
    if command not in ("plan", "apply"):
        return {command} if command in ("destroy", "test") else set()
    flags = (re.fullmatch("--?(destroy|replace|state)(?:=(.*))?", each) for each in _implied(command) + arguments)
    values = {found[1]: found[2] for found in flags if found}
    return {name for name, value in values.items() if name != "destroy" or value in (None, "true", "1")}


def current_plan(arguments: list[str], process: str) -> CurrentPlan | None:
    """Return the plan that a CLI with these arguments saves or applies. `process` identifies the CLI's process."""
    command = next((each for each in arguments if not each.startswith("-")), None)
    if command not in ("plan", "apply"):
        return None
    words = ["", "", *_implied(command), *arguments[arguments.index(command) + 1 :]]
    if command == "apply":
        saved = os.path.isfile(words[-1]) and not re.fullmatch(r"--?([\w-]+-file|state|state-out|backup)", words[-2])
        return CurrentPlan(os.path.basename(words[-1]), process, True) if saved else CurrentPlan("", process)
    files = re.findall("\0--?out[=\0]([^\0]+)", "\0".join(words))
    return CurrentPlan(os.path.basename(files[-1]), process) if files else None


def kill_children() -> None:
    """Kill every descendant of this process, such as a credential program that hangs."""
    everything, family = _processes(), [os.getpid()]
    for pid in family:
        family += [each.pid for each in everything if each.parent == pid]
    for pid in family[1:]:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _implied(command: str) -> list[str]:
    return f"{os.environ.get('TF_CLI_ARGS', '')} {os.environ.get(f'TF_CLI_ARGS_{command}', '')}".split()


def _start_time(pid: int) -> str:
    """Return what tells a process from an earlier one with its id. In containers, ids repeat."""
    try:
        if sys.platform != "linux":
            return _ps("lstart=", "-p", str(pid)).strip()
        with open(f"/proc/{pid}/stat", "rb") as file:
            return os.fsdecode(file.read()).rpartition(") ")[2].split()[19]
    except (OSError, IndexError):
        return ""


def _about(pid: int) -> Process | None:
    if sys.platform != "linux":
        return next(iter(_listed("-p", str(pid))), None)
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, tail = os.fsdecode(file.read()).rpartition(") ")
        return Process(pid, int(tail.split()[1]), head.partition("(")[2])
    except (OSError, IndexError):
        return None


def _arguments(pid: int) -> list[str]:
    try:
        if sys.platform != "linux":
            return _ps("args=", "-ww", "-p", str(pid)).split()[1:]
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[1:-1]
    except OSError:
        return []


def _processes() -> list[Process]:
    if sys.platform != "linux":
        return _listed("-A")
    with contextlib.suppress(OSError):
        return list(filter(None, (_about(int(name)) for name in os.listdir("/proc") if name.isdecimal())))
    return []


def _listed(*which: str) -> list[Process]:
    rows = (line.split(None, 2) for line in _ps("pid=,ppid=,comm=", *which).splitlines())
    return [Process(int(pid), int(parent), os.path.basename(name)) for pid, parent, name in rows]


def _ps(columns: str, *which: str) -> str:
    import subprocess

    return subprocess.run(["/bin/ps", "-o", columns, *which], capture_output=True, text=True).stdout
