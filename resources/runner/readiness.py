"""Waiting for a new machine, without SSH: by its cloud's word, its console and the CI service's list."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from resources.runner.clouds import Backend, Found, Ref, Spec
from tfplugin import ApiError, Context, NotFoundError, OperationTimeoutError, ProviderError, RetryableError, log, mask

if TYPE_CHECKING:
    from resources.runner.ci.registration import Registration

TAIL_LINES, LINE_LENGTH = 30, 400
BLIND_SECONDS = 60
"""How long neither the console nor the list may be readable before a running machine is taken on trust."""

# Only the boot script's own lines tell of an end: a user's script may log errors that it gets over.
# A console puts a prefix before each line.
_END = r"muster-status: (?:failed|ended): (.*)"
_READY = r'muster-status: ready|"message":\s*"runner status".*"status":\s*"ready"'
_CONTROL = r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]"


def is_ready(console: str) -> bool:
    """By the agent's own word."""
    return bool(re.search(_READY, console))


def has_worked(console: str) -> bool:
    return "muster-status: job started" in console


def end_in(console: str) -> str | None:
    """Why the boot script has ended the runner. Of an agent's line in JSON, it gives only the message."""
    if not (said := re.search(_END, mask(console))):
        return None
    cause = re.sub(r'\{.*?"(?:message|msg)":\s*"((?:[^"\\]|\\.)*).*', r"\1", said[1][: 2 * LINE_LENGTH])
    return re.sub(r"\\(.)", lambda c: " " if c[1] in "nrt" else c[1], cause)[:LINE_LENGTH]


class Watch:
    def __init__(self, ctx: Context[Any], cloud: Backend, ref: Ref) -> None:
        self._ctx, self._cloud, self._ref = ctx, cloud, ref
        self._found = Found("starting")
        self._console = ""
        self._trouble = ""
        self._hidden = False

    def until_running(self) -> Found:
        def running() -> bool:
            if self._over:
                self._read_console()
                raise self._failed(self._ending)
            return self._found.phase == "running"

        return self._wait("run", running)

    def until_ready(self, runner: "Registration", spec: Spec, *, one_use: bool) -> Found:
        """Ready wins over every sign of an end, since a single job may be over between two looks.

        The service removes the entry of a `one_use` runner when its job is done.
        """
        last_sight = self._ctx.remaining
        agent_is_enough = not runner.native and runner.service.agent_tells_contact

        def ready() -> bool:
            nonlocal last_sight
            readable = self._read_console()
            said = is_ready(self._console)
            working = (status := runner.status()) == "online" or has_worked(self._console) or (said and agent_is_enough)
            registered = spec.hide_from == "root" and (runner.seen or "muster-status: registered" in self._console)
            if working or said or registered:  # so it has read its user data
                self._hide_user_data(spec)
            if working:
                return True
            cause = end_in(self._console)
            if one_use and status == "removed" and not cause and (said or not readable or self._over):
                return True
            if cause or self._over:
                raise self._failed(cause or self._ending)
            self._trouble = runner.failure or ("Its agent runs, but the service does not list it as online." * said)
            if status is not None or self._found.phase != "running" or (readable and not said):
                last_sight = self._ctx.remaining
            elif said or last_sight - self._ctx.remaining >= min(BLIND_SECONDS, self._ctx.remaining):
                self._ctx.warn(
                    f"{self._ref.id} runs, but whether its runner is ready cannot be seen from here.",
                    f"Allow reading the CI service's runners. {runner.failure}",
                )
                return True
            return False

        return self._wait("be ready", ready)

    def _hide_user_data(self, spec: Spec) -> None:
        if self._hidden or self._over:
            return
        try:
            self._cloud.hide_user_data(self._ref, spec)
        except ApiError as error:
            if isinstance(error, RetryableError):
                raise
            self._look()  # it may have ended meanwhile
            if not self._over:
                raise ProviderError(
                    f"Jobs on {self._ref.id} could read its credential: {error.summary}", error.detail
                ) from None
        self._hidden = True

    @property
    def _over(self) -> bool:
        return self._found.phase not in ("starting", "running")

    @property
    def _ending(self) -> str:
        if self._found.phase == "failed":
            return self._found.reason
        verb = "stopped" if self._found.phase == "stopped" else "ended"
        return f"the machine {verb}{f' ({self._found.reason})' if self._found.reason else ''}"

    def _wait(self, goal: str, reached: Callable[[], bool]) -> Found:
        def look() -> Found | None:
            try:
                self._look()
            except ApiError as error:
                self._trouble = error.summary
                raise
            return self._found if reached() else None

        try:
            return self._ctx.wait_until(f"{self._ref.id} to {goal}", look, longest=self._cloud.poll_seconds)
        except OperationTimeoutError as late:
            self._read_console()
            seen = ": ".join(filter(None, (self._found.phase, self._found.reason)))
            summary = f"{late.summary} The machine is {seen.rstrip('.')}. {self._trouble}".strip()
            raise OperationTimeoutError(summary, f"{late.detail}\n\n{self._tail()}".strip()) from None

    def _look(self) -> None:
        before = self._found
        try:
            found = self._ctx.retry_not_found(lambda: self._cloud.look(self._ref))
        except NotFoundError:
            found = Found("ended")
        found = found._replace(ip=found.ip or before.ip, launch_time=found.launch_time or before.launch_time)
        self._found = found if found.marks.instance else found._replace(marks=before.marks)

    def _read_console(self) -> bool:
        """Keeps the last text, which may be gone with the machine. False if the console is closed to the caller."""
        try:
            text = self._cloud.console(self._ref)
        except ProviderError as error:
            log.info("no console: %s", error.summary)
            return isinstance(error, RetryableError | NotFoundError | OperationTimeoutError)
        self._console = re.sub(_CONTROL, "", text or "") or self._console
        return text is not None

    def _failed(self, cause: str) -> ProviderError:
        return ProviderError(f"{self._ref.id} failed to start: {cause.rstrip('. ')}.", self._tail())

    def _tail(self) -> str:
        """Up to the reason for the end, if there is one: what follows it is the shutdown."""
        lines = [line[:LINE_LENGTH] for line in mask(self._console).splitlines() if line.strip()]
        end = next((at + 1 for at, line in enumerate(lines) if re.search(_END, line)), len(lines))
        return "\n".join(["The end of its log:", *lines[:end][-TAIL_LINES:]]) if lines else ""
