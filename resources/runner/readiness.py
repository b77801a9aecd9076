"""Waits for a new machine without SSH, by polling its cloud, its console and the CI service."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from resources.common.compute.clouds import Backend, InstanceStatus, MachineRef, MachineSpec
from resources.common.log_text import clean_log
from tfplugin import ApiError, Context, NotFoundError, OperationTimeoutError, ProviderError, RetryableError, log, mask

if TYPE_CHECKING:
    from resources.runner.ci.registration import Registration

TAIL_LINES, LINE_LENGTH = 30, 400
UNOBSERVABLE_SECONDS = 60
"""How long both the console and the CI service may be unreadable before a running machine counts as ready."""
_SHORT_IDLE_SECONDS = 60
"""With an idle timeout up to this, a runner may come online and exit before a poll has seen it in the CI service."""

# Only the boot script's own lines signal an exit: a user's script may log errors from which it recovers.
# A console puts a prefix before each line.
_END = r"muster-status: (?:failed|ended): (.*)"
_READY = r'muster-status: ready|"message":\s*"runner status".*"status":\s*"ready"'


def is_ready(console: str) -> bool:
    """Return whether the agent has logged that it is ready."""
    return bool(re.search(_READY, console))


def has_started_job(console: str) -> bool:
    return "muster-status: job started" in console


def has_idled_out(console: str) -> bool:
    """Return whether the agent has exited for lack of jobs. GitLab's does so even if all its requests have failed."""
    exited = re.search(r"muster-status: ended: (no job for|the agent has finished)", console)
    return bool(exited) and not re.search(r"Checking for jobs\.\.\. |Runner is not healthy", console)


def exit_reason(console: str) -> str | None:
    """Return why the boot script stopped the runner, or None. An agent's JSON log line is reduced to its message."""
    if not (reported := re.search(_END, mask(console))):
        return None
    cause = re.sub(r'\{.*?"(?:message|msg)":\s*"((?:[^"\\]|\\.)*).*', r"\1", reported[1][: 2 * LINE_LENGTH])
    return re.sub(r"\\(.)", lambda c: " " if c[1] in "nrt" else c[1], cause)[:LINE_LENGTH]


class MachineWaiter:
    """Polls one new machine, and keeps its last status and console output for the error message."""

    def __init__(self, ctx: Context[Any], cloud: Backend, ref: MachineRef) -> None:
        self._ctx, self._cloud, self._ref = ctx, cloud, ref
        self._found = InstanceStatus("starting")
        self._console = self._raw_console = ""
        self._last_problem = ""
        self._hidden = False

    def until_running(self) -> InstanceStatus:
        """Wait until the cloud reports that the machine is running, or that it ran between two polls."""

        def running() -> bool:
            if self._found.has_run:
                return True
            if self._has_ended:
                self._read_console()
                raise self._failed(self._end_reason)
            return self._found.phase == "running"

        return self._wait("run", running)

    def until_ready(self, runner: "Registration", spec: MachineSpec, *, one_use: bool, idle: int) -> InstanceStatus:
        """Wait until the runner can take jobs, and hide the user data as soon as the machine has read it.

        A sign that it was ready outweighs any sign that it has exited, because a single job may finish between two
        polls. The service unregisters a `one_use` runner when its job is done. `idle` is the runner's idle timeout.
        """
        last_observed = self._ctx.remaining
        agent_is_enough = not runner.native and runner.service.ready_means_connected

        def ready() -> bool:
            nonlocal last_observed
            readable = self._read_console()
            reported = is_ready(self._console)
            working = (
                (status := runner.status()) == "online"
                or has_started_job(self._console)
                or (reported and agent_is_enough)
            )
            registered = spec.hide_from == "root" and (
                runner.was_listed or "muster-status: registered" in self._console
            )
            if working or reported or registered:  # so it has read its user data
                self._hide_user_data(spec)
            if working:
                return True
            cause = exit_reason(self._console)
            if one_use and status == "removed" and not cause and (reported or not readable or self._has_ended):
                return True
            if 0 < idle <= _SHORT_IDLE_SECONDS and reported and has_idled_out(self._console):
                return True
            if cause or self._has_ended:
                raise self._failed(cause or self._end_reason)
            self._last_problem = runner.last_error or (
                "Its agent runs, but the service does not list it as online." if reported else ""
            )
            if status is not None or self._found.phase != "running" or (readable and not reported):
                last_observed = self._ctx.remaining
            elif reported or last_observed - self._ctx.remaining >= min(UNOBSERVABLE_SECONDS, self._ctx.remaining):
                self._ctx.warn(
                    f"{self._ref.id} is running, but the provider cannot see whether its runner is ready.",
                    f"Allow the token to read the CI service's runners. {runner.last_error}",
                    code="readiness_unknown",
                )
                return True
            return False

        return self._wait("be ready", ready)

    def _hide_user_data(self, spec: MachineSpec) -> None:
        if self._hidden or self._has_ended:
            return
        try:
            self._cloud.hide_user_data(self._ref, spec)
        except ApiError as error:
            if isinstance(error, RetryableError):
                raise
            self._poll_status()  # it may have ended meanwhile
            if not self._has_ended:
                raise ProviderError(
                    f"Jobs on {self._ref.id} could read its credential: {error.summary}",
                    error.detail,
                    code="cannot_hide_user_data",
                ) from None
        self._hidden = True

    @property
    def _has_ended(self) -> bool:
        return self._found.phase not in ("starting", "running")

    @property
    def _end_reason(self) -> str:
        if self._found.phase == "failed":
            return self._found.reason
        verb = "stopped" if self._found.phase == "stopped" else "ended"
        return f"the machine {verb}{f' ({self._found.reason})' if self._found.reason else ''}"

    def _wait(self, goal: str, reached: Callable[[], bool]) -> InstanceStatus:
        def poll() -> InstanceStatus | None:
            try:
                self._poll_status()
            except ApiError as error:
                self._last_problem = error.summary
                raise
            return self._found if reached() else None

        try:
            return self._ctx.wait_until(f"{self._ref.id} to {goal}", poll, longest=self._cloud.poll_seconds)
        except OperationTimeoutError as timeout:
            self._read_console()
            state = ": ".join(filter(None, (self._found.phase, self._found.reason)))
            summary = f"{timeout.summary} The machine is {state.rstrip('.')}. {self._last_problem}".strip()
            raise OperationTimeoutError(summary, f"{timeout.detail}\n\n{self._tail()}".strip()) from None

    def _poll_status(self) -> None:
        before = self._found
        try:
            found = self._ctx.retry_not_found(lambda: self._cloud.find_consistent(self._ref))
        except NotFoundError:
            found = InstanceStatus("ended")
        found = found._replace(ip=found.ip or before.ip, launch_time=found.launch_time or before.launch_time)
        self._found = found if found.identity.instance else found._replace(identity=before.identity)

    def _read_console(self) -> bool:
        """Read the console, keeping the last text in case the machine goes. Return False if access is denied."""
        try:
            text = self._cloud.read_console(self._ref)
        except ProviderError as error:
            log.info("no console: %s", error.summary)
            return isinstance(error, RetryableError | NotFoundError | OperationTimeoutError)
        if text:
            self._console = clean_log(text.replace("\r", ""))  # a redrawn line may hold a status
            self._raw_console = text
        return text is not None

    def _failed(self, cause: str) -> ProviderError:
        return ProviderError(
            f"{self._ref.id} failed to start: {cause.rstrip('. ')}.", self._tail(), code="machine_start_failed"
        )

    def _tail(self) -> str:
        """Return the log's last lines, up to the reason for the exit if there is one: the shutdown follows it."""
        lines = [line[:LINE_LENGTH] for line in mask(clean_log(self._raw_console)).splitlines() if line.strip()]
        end = next((at + 1 for at, line in enumerate(lines) if re.search(_END, line)), len(lines))
        return "\n".join(["The end of its log:", *lines[:end][-TAIL_LINES:]]) if lines else ""
