"""Watching a run that was started, and stopping it."""

import contextlib
from abc import abstractmethod

from resources.common.runs.marked import MarkedResource, R
from resources.common.runs.model import ENDED, Phase, RunStatus
from tfplugin import ApiError, Cancelled, Context, NotFoundError, OperationTimeoutError, ProviderError, log


class WatchedResource(MarkedResource[R]):
    @abstractmethod
    def read_status(self, ctx: Context[R], state: R) -> RunStatus:
        """Look once: assign the outputs and what changes in place, or raise NotFound. Leave the inputs alone."""

    @abstractmethod
    def stored_outcome(self, state: R) -> Phase | None:
        """How the stored outputs say that the run has ended, if they do."""

    @abstractmethod
    def cancel(self, ctx: Context[R], state: R) -> None:
        """Ask a live run to stop, without waiting. That it has just ended is no failure."""

    def find_id(self, ctx: Context[R], state: R) -> str | None:
        """The id of the run marked `state.request_id`. Not needed if `start` chooses the id."""
        return None

    def read_marked(self, ctx: Context[R], state: R) -> RunStatus:
        if not self._identify(ctx, state):
            raise NotFoundError("The run was never started.")
        return ctx.retry_not_found(lambda: self.read_status(ctx, state))

    def _identify(self, ctx: Context[R], state: R) -> bool:
        """Learn the id of a run whose start was never answered. False if it was never started."""

        def look() -> str:
            if found := self.find_id(ctx, state):
                return found
            raise NotFoundError("The run was never started.")

        if not state.id:
            with contextlib.suppress(NotFoundError):
                state.id = ctx.retry_not_found(look)
        return bool(state.id)

    def _follow(self, ctx: Context[R], state: R) -> RunStatus:
        last: RunStatus | None = None

        def look() -> RunStatus | None:
            nonlocal last
            last = ctx.retry_not_found(lambda: self.read_status(ctx, state))
            if last.phase == "live":
                ctx.progress(f"The run {state.id}: {last.reason}")
            return None if last.phase in ("live", "stopping") else last

        ctx.remove_deadline()
        try:
            return ctx.wait_until(f"the run {state.id}", look)
        except Cancelled as stop:
            if last and last.reason:
                stop.args = (f"Last status: {last.reason.rstrip('.')}.",)
            raise
        except ProviderError as error:
            if last and last.reason:
                error.detail = f"Last status: {last.reason.rstrip('.')}. {error.detail}".strip()
            if last and isinstance(error, NotFoundError):  # someone removed it before our eyes
                state.interrupted = False
            raise

    def _glance(self, ctx: Context[R], state: R) -> RunStatus:
        """Fill the outputs if that is possible now. The next refresh does it otherwise."""
        try:
            return ctx.retry_not_found(lambda: self.read_status(ctx, state))
        except (ApiError, NotFoundError, OperationTimeoutError) as error:
            if isinstance(error, NotFoundError) and ctx.verb == "update":
                raise
            log.info("could not look at the run %s: %s", state.id, error.summary)
            return RunStatus("live")

    def _stop(self, ctx: Context[R], state: R) -> RunStatus:
        def stop() -> RunStatus:
            progress = self.read_status(ctx, state)
            if progress.phase not in ("live", "ready"):
                return progress
            self.cancel(ctx, state)
            return RunStatus("stopping")

        return ctx.retry_not_found(lambda: ctx.retry(stop)) if self.stored_outcome(state) is None else ctx.retry(stop)

    def _end(self, ctx: Context[R], state: R) -> Phase:
        """Cancel the run if it is live, and wait for its outcome. NotFound if the service has forgotten it."""

        def ended() -> Phase | None:
            phase = self.read_status(ctx, state).phase
            return phase if phase in ENDED else None

        if not self._identify(ctx, state):
            return "failed"
        if (phase := self._stop(ctx, state).phase) in ENDED:
            return phase
        try:
            return ctx.wait_until(f"the run {state.id} to stop", ended)
        except NotFoundError:
            return "failed"
