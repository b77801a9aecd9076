"""Waiting for a new machine, without SSH: by its cloud's word, its console and the CI service's list."""

import re
from collections.abc import Callable
from typing import Any

from resources.runner.ci import Runners
from resources.runner.clouds import Backend, Found, Ref
from tfplugin import CallError, Context, NotFound, Problem, TimedOut, Transient, log, mask

POLL_SECONDS, TAIL_LINES, LINE_LENGTH = 5, 30, 400
BLIND_SECONDS = 60
"""How long neither the console nor the list may be readable before a running machine is taken on trust."""

# A console puts a prefix before each line and may cut into it, so that a line is not read as JSON.
_READY = r'"status":\s*"ready"'
_FAILED = r'"level":\s*"error".*"message"|"message".*"level":\s*"error"|"status":\s*"terminated"'
_CONTROL = r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]"


def is_ready(console: str) -> bool:
    return any("runner status" in line and re.search(_READY, line) for line in console.splitlines())


def failure_in(console: str) -> str | None:
    """The first error that the boot script or CML logged."""
    for line in mask(console).splitlines():
        if re.search(_FAILED, line[:4000]):
            said = re.search(r'"reason":\s*"([^"]*)', line) or re.search(r'"message":\s*"((?:[^"\\]|\\.)*)', line)
            return re.sub(r"\\(.)", lambda c: " " if c[1] in "nrt" else c[1], said[1] if said else line)[:LINE_LENGTH]
    return None


class Watch:
    def __init__(self, ctx: Context[Any], cloud: Backend, ref: Ref) -> None:
        self._ctx, self._cloud, self._ref = ctx, cloud, ref
        self._found = Found("starting")
        self._console = ""
        self._trouble = ""

    def until_running(self) -> Found:
        def running() -> bool:
            if self._over:
                self._read_console()
                raise self._failed(self._ending)
            return self._found.phase == "running"

        return self._wait("run", running)

    def until_ready(self, runners: Runners) -> Found:
        """Ready wins over every sign of an end, since a single job may be over between two looks."""
        last_sight = self._ctx.remaining

        def ready() -> bool:
            nonlocal last_sight
            readable = self._read_console()
            if is_ready(self._console) or (online := runners.online(self._ref.id)):
                return True
            if cause := failure_in(self._console) or (self._over and self._ending):
                raise self._failed(cause)
            self._trouble = runners.failure
            if readable or online is not None or self._found.phase != "running":
                last_sight = self._ctx.remaining
            elif last_sight - self._ctx.remaining >= min(BLIND_SECONDS, self._ctx.remaining):
                self._ctx.warn(
                    f"{self._ref.id} runs, but whether its runner is ready cannot be seen from here.",
                    f"Allow reading the machine's console, or the CI service's list of runners. {runners.failure}",
                )
                return True
            return False

        return self._wait("be ready", ready)

    @property
    def _over(self) -> bool:
        return self._found.phase not in ("starting", "running")

    @property
    def _ending(self) -> str:
        verb = "stopped" if self._found.phase == "stopped" else "ended"
        return f"the machine {verb}{f' ({self._found.reason})' if self._found.reason else ''}"

    def _wait(self, goal: str, reached: Callable[[], bool]) -> Found:
        def look() -> Found | None:
            try:
                self._look()
            except CallError as error:
                self._trouble = error.summary
                raise
            return self._found if reached() else None

        try:
            return self._ctx.until(f"{self._ref.id} to {goal}", look, longest=POLL_SECONDS)
        except TimedOut as late:
            self._read_console()
            seen = ": ".join(filter(None, (self._found.phase, self._found.reason)))
            summary = f"{late.summary} The machine is {seen.rstrip('.')}. {self._trouble}".strip()
            raise TimedOut(summary, f"{late.detail}\n\n{self._tail()}".strip()) from None

    def _look(self) -> None:
        before = self._found
        try:
            found = self._ctx.visible(lambda: self._cloud.look(self._ref))
        except NotFound:
            found = Found("ended")
        found = found._replace(ip=found.ip or before.ip, launch_time=found.launch_time or before.launch_time)
        self._found = found if found.marks.instance else found._replace(marks=before.marks)

    def _read_console(self) -> bool:
        """Keeps the last text, which may be gone with the machine. False if the console is closed to the caller."""
        try:
            text = self._cloud.console(self._ref)
        except Problem as error:
            log.info("no console: %s", error.summary)
            return isinstance(error, Transient | NotFound | TimedOut)
        self._console = re.sub(_CONTROL, "", text or "") or self._console
        return text is not None

    def _failed(self, cause: str) -> Problem:
        return Problem(f"{self._ref.id} failed to start: {cause.rstrip('. ')}.", self._tail())

    def _tail(self) -> str:
        """Up to the first error, if there is one: what follows it is the shutdown."""
        lines = [line[:LINE_LENGTH] for line in mask(self._console).splitlines() if line.strip()]
        end = next((at + 3 for at, line in enumerate(lines) if re.search(_FAILED, line)), len(lines))
        return "\n".join(["The end of its log:", *lines[:end][-TAIL_LINES:]]) if lines else ""
