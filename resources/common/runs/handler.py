"""A run's life: started once, watched, and cancelled only if nobody will watch it."""

import contextlib
from abc import abstractmethod
from typing import Any

from resources.common.runs.interrupted_runs import Earlier, Unseen, leave_note
from resources.common.runs.marked import R
from resources.common.runs.marks import is_from, is_markable
from resources.common.runs.model import ENDED, Phase, Run, RunStatus, inputs, outputs
from resources.common.runs.watched import WatchedResource
from tfplugin import (
    Cancelled,
    Context,
    NotFoundError,
    Plan,
    PollingError,
    ProviderError,
    Timeouts,
    UnconfirmedRequestError,
    differs,
    fields,
    known,
    under_pulumi,
)

_NEXT_APPLY = (
    "If it has succeeded by the next apply, it is not started again. If it is still going, that apply "
    "cancels it and starts a new one; `untaint` it to wait for it instead."
)
_UNRECORDED = "An action records nothing, so nothing will look for it again: cancel it yourself if it is unwanted."
_FORGOTTEN = "To accept it as done, `untaint` it. To run it again, `untaint` it and then apply with `-replace`."


class RunResource(WatchedResource[R]):
    """A kind of run supplies the abstract methods, and the other hooks as it needs them."""

    timeouts = Timeouts(create="24h", update="24h", delete="20m")
    unlimited_wait = "the wait for the run"
    keep_when_gone = True

    @abstractmethod
    def start(self, ctx: Context[R], new: R) -> None:
        """Send the request through `ctx.once`, with `new.request_id` and any mark that it calls for. Set `new.id`."""

    @abstractmethod
    def update_run(self, ctx: Context[R], old: R, new: R) -> None:
        """Change what changes in place."""

    def resume(self, ctx: Context[R], new: R) -> None:
        """Do what `start` may have left undone, for a live run whose apply was killed."""

    def time_limit(self, state: R) -> int | None:
        """The seconds for which the run's own arguments let it go on."""
        return None

    def read_inputs(self, ctx: Context[R], state: R) -> None:
        """On import, before `observe`: assign the arguments that the run was started with."""

    def clean_up(self, ctx: Context[R], old: R) -> None:
        """On destroy, once the run has ended or is gone: remove what it left behind."""

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        if stored.get("unread_arguments") is None:
            stored["unread_arguments"] = [] if stored.get("request_id") else cls.unread_arguments(stored)
        elif not stored.get("request_id"):  # an import could not read those that later releases added, either
            added = {name for name in cls.unread_arguments(stored) if name not in stored}
            stored["unread_arguments"] = sorted({*stored["unread_arguments"], *added})

    def consistency_timeout(self, state: R) -> float:
        return 0 if self.stored_outcome(state) else super().consistency_timeout(state)

    def is_short_lived(self, state: R) -> bool:
        return self.stored_outcome(state) is not None

    def on_state_loaded(self, state: R) -> None:
        if state.interrupted:
            self._unseen.put(Earlier(state, self.stored_outcome(state)))

    def modify_plan(self, ctx: Context[R], plan: Plan[R]) -> None:
        old, new = plan.old, plan.new
        if old and old.interrupted:  # it was untainted, or there would be no `old`: the update takes up the wait
            self._unseen.withdraw(old)
            plan.private["earlier"], new.interrupted = "untainted", False
        elif not old and not ctx.stateless and (found := self._unseen.candidates(new)):
            stored = [each for each in found if not (each.deleted or each.taken)]
            noted = [each for each in stored if not self._needs_no_note(ctx, each, new)]
            for each in noted:
                leave_note(each, new)
            if not (earlier := found[0]).deleted:
                ctx.warn(
                    f"An apply lost sight of the run {earlier.run.id or earlier.run.request_id}. This one replaces it.",
                    f"{_NEXT_APPLY} If the service has forgotten it, the apply fails. {_FORGOTTEN}",
                )
            if known(new, *inputs(new)):
                plan.private["earlier"] = "same inputs"
                if noted or not stored:  # an apply that lacks the note plans otherwise, and the host stops it
                    new.interrupted = False

    def validate_plan(self, ctx: Context[R], plan: Plan[R]) -> None:
        allowed = ctx.configured_timeouts.get(verb := "invoke" if ctx.stateless else "create")
        if allowed is not None and starts(plan) and plan.new.wait and (own := self.time_limit(plan.new) or 0) > allowed:
            ctx.warn(
                f"The apply would cancel the run after {_span(allowed)}, but its own time limit is {_span(own)}.",
                f"Remove `{verb}` from `timeouts`, or raise it to cover that limit and the time in a queue.",
            )

    def validate_destroy(self, ctx: Context[R], old: R) -> None:
        if old.id and not self.stored_outcome(old) and not ctx.remote_gone:
            fate = "replaces" if ctx.replacing else "destroys"
            ctx.warn(f"The run {old.id} has not ended, and will be cancelled.", f"This plan {fate} it.")

    def create(self, ctx: Context[R], new: R) -> None:
        if not ctx.stateless and (earlier := self._unseen.take(new)) and self._keeps(ctx, earlier, new):
            return
        checked = not (ctx.stateless or new.skip_duplicate_check)
        unrecorded = self.find_unrecorded(ctx, new) if checked else None
        if unrecorded and self.stored_outcome(unrecorded) == "succeeded":
            self._keep(ctx, unrecorded, new)
            return
        new.request_id, new.interrupted = (
            self.marks.request_id(ctx.idempotency_token, new) if checked else ctx.idempotency_token,
            True,
        )
        for name in outputs(new):  # left unknown, they would cost a read, which could fail
            setattr(new, name, getattr(unrecorded or new, name))
        self.marks.claim(new.request_id)
        try:
            if unrecorded:
                self._take_over(ctx, unrecorded, new)
            else:
                self.start(ctx, new)
                ctx.save(new)
                ctx.progress(f"Started the run {new.id}.")
            progress = self._follow(ctx, new) if new.wait else self._glance(ctx, new)
        except (PollingError, UnconfirmedRequestError) as error:
            if ctx.saved is not None:
                ctx.save(new)
                error.detail += f" The run (request id {new.request_id}) may still be going.\n\n{_afterwards(ctx)}"
            raise
        except (ProviderError, Cancelled) as error:
            if ctx.saved is None:
                raise
            progress = self._give_up(ctx, new, error)
        ctx.save(new)
        self._conclude(ctx, new, progress)

    def read(self, ctx: Context[R], state: R) -> None:
        if ctx.importing:
            self.read_inputs(ctx, state)
            state.interrupted = False
        interrupted = state.interrupted
        if not self._identify(ctx, state):
            self._unseen.put(Earlier(state, "failed"))
            return
        try:
            self.read_status(ctx, state)
        finally:
            if interrupted:
                self._unseen.put(Earlier(state, self.stored_outcome(state) if state.interrupted else "failed"))

    def update(self, ctx: Context[R], old: R, new: R) -> None:
        _inherit(new, old)
        if not self._identify(ctx, old):
            raise ProviderError("The run was never started.", "Apply with `-replace` to start it.")
        new.id = old.id
        if differs(old, new, *_in_place(new)):
            self.update_run(ctx, old, new)
        if old.interrupted:
            self.marks.claim(old.request_id)
            self._conclude(ctx, new, self._follow(ctx, new) if new.wait else self._glance(ctx, new))
        else:
            self._glance(ctx, new)

    def delete(self, ctx: Context[R], old: R) -> None:
        forgotten, interrupted = None, old.interrupted  # as the plan saw it: a look may learn the outcome
        outcome = self.stored_outcome(old)
        try:
            outcome = self._end(ctx, old)
        except NotFoundError as error:
            forgotten, outcome = error, self.stored_outcome(old) or outcome
        if interrupted and ctx.private.get("earlier") != "untainted":
            self._unseen.put(Earlier(old, outcome, deleted=True))
        elif old.request_id:
            self._unseen.withdraw(old)
        if not (interrupted and outcome == "succeeded" and ctx.private.get("earlier") == "same inputs"):
            self.marks.claim(old.request_id)
            if interrupted:
                self.unmark(ctx, old, required=outcome == "succeeded")
            elif not old.request_id and outcome == "succeeded":
                self.unmark_imported(ctx, old)
            self.clean_up(ctx, old)
        if forgotten:
            raise forgotten

    def rollback(self, ctx: Context[R], made: R, old: R | None) -> bool:
        """A failed run stays to be looked at while a host is there to say so."""
        if old is not None or not ctx.cli_disconnected:
            return False
        if is_from(made.request_id, ctx.idempotency_token):  # one that was taken over is left as it was found
            outcome: Phase = "failed"
            with contextlib.suppress(NotFoundError):
                outcome = self._end(ctx, made)
            if outcome != "succeeded":
                self.unmark(ctx, made, required=False)
                self.clean_up(ctx, made)
                return True
            # A note stands in where the mark cannot name the state. Pulumi's stacks would share its folder.
            if self.marks.owner(made.request_id) != "this state" and not under_pulumi():
                leave_note(Earlier(made, "succeeded"), made)
        if is_markable(made.request_id) and not made.interrupted:
            self.set_mark(ctx, made, marked=True)
        return False

    @property
    def _unseen(self) -> Unseen:
        return self.api.get(Unseen)

    def _needs_no_note(self, ctx: Context[R], earlier: Earlier[R], new: R) -> bool:
        checked = known(new, "skip_duplicate_check") and not new.skip_duplicate_check
        return checked and earlier.outcome == "succeeded" and self.is_findable(ctx, earlier.run)

    def _take_over(self, ctx: Context[R], run: R, new: R) -> None:
        ctx.warn(f"The run {run.id} was still going after its apply was interrupted.", "It was not started again.")
        new.interrupted = True
        ctx.save(new)
        self.resume(ctx, new)
        if differs(run, new, *_in_place(new)):
            self.update_run(ctx, run, new)

    def _keeps(self, ctx: Context[R], earlier: Earlier[R], new: R) -> bool:
        """Whether the earlier run has succeeded, and now stands for the new one."""
        run, outcome = earlier.run, earlier.outcome
        if outcome is None and not earlier.deleted:
            with contextlib.suppress(NotFoundError):
                outcome = self._end(ctx, run)
        if outcome == "failed":
            self.unmark(ctx, run, required=False)
            return False
        if outcome and earlier.noted and is_markable(run.request_id) and not self.has_mark(ctx, run):
            return False  # an apply on another machine has recorded it since the note was left
        if earlier.deleted:
            ctx.save(run)
        if outcome is None:
            summary = (
                f"The service has forgotten the run {run.id}, whose outcome was never seen. It was not started again."
            )
            raise ProviderError(summary, _FORGOTTEN)
        self._keep(ctx, run, new)
        return True

    def _keep(self, ctx: Context[R], run: R, new: R) -> None:
        self.marks.claim(run.request_id)
        ctx.warn(f"The run {run.id} succeeded after its apply was interrupted.", "It was not started again.")
        _inherit(new, run)
        new.interrupted = False
        if differs(run, new, *_in_place(new)):
            with contextlib.suppress(NotFoundError):
                self.update_run(ctx, run, new)
        self.unmark(ctx, new)

    def _give_up(self, ctx: Context[R], new: R, error: ProviderError | Cancelled) -> RunStatus:
        """The create cannot go on. Return the outcome if there is one after all; else cancel the run and raise."""
        fate = "The service does not show the run."
        try:
            if not isinstance(error, NotFoundError):
                with ctx.cleanup():
                    progress = self._stop(ctx, new)
                if progress.phase in ENDED:
                    return progress
                fate = "The run was cancelled."
        except NotFoundError:
            pass
        except ProviderError as failure:
            fate = (
                f"The run (request id {new.request_id}) may still be going, and could not be cancelled: "
                f"{failure.summary}\n\n{_afterwards(ctx)}"
            )
        ctx.save(new)
        cause = error if isinstance(error, ProviderError) else ProviderError("Interrupted.", "".join(error.args))
        raise ProviderError(cause.summary, f"{cause.detail} {fate}".strip(), at=cause.path) from error

    def _conclude(self, ctx: Context[R], state: R, progress: RunStatus) -> None:
        self.unmark(ctx, state, required=progress.phase != "failed")
        state.interrupted = False
        ctx.save(state)
        if state.wait and progress.phase == "failed":
            raise ProviderError(f"The run {state.id} failed: {progress.reason or 'no reason given'}", progress.detail)
        if progress.phase in ("succeeded", "ready"):
            ctx.progress(f"The run {state.id} {'is ready' if progress.phase == 'ready' else 'has succeeded'}.")


def starts(plan: Plan[R]) -> bool:
    """Whether the plan starts a run. The host shows only the warnings of a replacement's first plan."""
    return bool(plan.replace_attributes) if plan.old else plan.private.get("earlier") != "same inputs"


def _afterwards(ctx: Context[R]) -> str:
    return _UNRECORDED if ctx.stateless else _NEXT_APPLY


def _span(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def _in_place(run: Run) -> list[str]:
    fixed = {*inputs(run), *outputs(run)}
    return [name for name, each in fields(run).items() if name not in fixed and not each.field.local]


def _inherit(new: Run, old: Run) -> None:
    for name in outputs(new):
        if not known(new, name):
            setattr(new, name, getattr(old, name))
