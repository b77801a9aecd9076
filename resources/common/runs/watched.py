"""The part of a run's handler that polls a run, and cancels it."""

import contextlib
from abc import abstractmethod

from resources.common.runs.marked import MarkedResource, R
from resources.common.runs.model import ENDED, Phase, RunStatus
from tfplugin import ApiError, Cancelled, Context, NotFoundError, OperationTimeoutError, ProviderError, log


class WatchedResource(MarkedResource[R]):
    @abstractmethod
    def read_status(self, ctx: Context[R], state: R) -> RunStatus:
        """Read the run once, or raise NotFoundError. Set its outputs and what changes in place, but not its inputs."""

    @abstractmethod
    def stored_outcome(self, state: R) -> Phase | None:
        """Return the result that the stored outputs show, or None if they show an unfinished run."""

    @abstractmethod
    def cancel(self, ctx: Context[R], state: R) -> None:
        """Ask the service to cancel the run, without waiting. Do not fail if it has just finished."""

    def find_id(self, ctx: Context[R], state: R) -> str | None:
        """Return the id of the run that was started with `state.request_id`. Not needed if `start` chooses the id."""
        return None

    def read_marked(self, ctx: Context[R], state: R) -> RunStatus:
        if not self._ensure_id(ctx, state):
            raise NotFoundError("The run was never started.")
        return ctx.retry_not_found(lambda: self.read_status(ctx, state))

    def _ensure_id(self, ctx: Context[R], state: R) -> bool:
        """Find the id of a run whose start request got no response. Return False if it was never started."""

        def find() -> str:
            if found := self.find_id(ctx, state):
                return found
            raise NotFoundError("The run was never started.")

        if not state.id:
            with contextlib.suppress(NotFoundError):
                state.id = ctx.retry_not_found(find)
        return bool(state.id)

    def _wait(self, ctx: Context[R], state: R) -> RunStatus:
        """Wait until the run has finished or is ready. An error or Ctrl-C reports its last status."""
        last: RunStatus | None = None

        def poll() -> RunStatus | None:
            nonlocal last
            last = ctx.retry_not_found(lambda: self.read_status(ctx, state))
            if last.phase == "live":
                ctx.progress(f"The run {self.label(state)}: {last.reason}")
            return None if last.phase in ("live", "stopping") else last

        ctx.remove_deadline()
        try:
            return ctx.wait_until(f"the run {self.label(state)}", poll)
        except Cancelled as stop:
            if last and last.reason:
                stop.args = (f"Last status: {last.reason.rstrip('.')}.",)
            raise
        except ProviderError as error:
            if last and last.reason:
                error.detail = f"Last status: {last.reason.rstrip('.')}. {error.detail}".strip()
            if last and isinstance(error, NotFoundError):  # someone deleted it during the wait
                state.interrupted = False
            raise

    def _read_once(self, ctx: Context[R], state: R) -> RunStatus:
        """Read the run once to fill in its outputs. If that fails, the next refresh does it."""
        try:
            return ctx.retry_not_found(lambda: self.read_status(ctx, state))
        except (ApiError, NotFoundError, OperationTimeoutError) as error:
            if isinstance(error, NotFoundError) and ctx.verb == "update":
                raise
            log.info("could not read the run %s: %s", state.id, error.summary)
            return RunStatus("live")

    def _request_cancel(self, ctx: Context[R], state: R) -> RunStatus:
        """Ask the service to cancel the run, unless it has finished."""

        def stop() -> RunStatus:
            status = self.read_status(ctx, state)
            if status.phase not in ("live", "ready"):
                return status
            self.cancel(ctx, state)
            return RunStatus("stopping")

        return ctx.retry_not_found(lambda: ctx.retry(stop)) if self.stored_outcome(state) is None else ctx.retry(stop)

    def _cancel_and_wait(self, ctx: Context[R], state: R) -> Phase:
        """Cancel the run if need be, and wait for its result. Raise NotFoundError if the service has dropped it."""

        def ended() -> Phase | None:
            phase = self.read_status(ctx, state).phase
            return phase if phase in ENDED else None

        if not self._ensure_id(ctx, state):
            return "failed"
        if (phase := self._request_cancel(ctx, state).phase) in ENDED:
            return phase
        try:
            return ctx.wait_until(f"the run {self.label(state)} to stop", ended)
        except NotFoundError:
            return "failed"
