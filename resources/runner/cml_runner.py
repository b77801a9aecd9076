"""A machine that runs one CI runner, and removes itself when that ends."""

import contextlib
from typing import TYPE_CHECKING, Any

from resources.clients import variables
from resources.runner import agents, boot, ci, environment, go_state, identity, record, write_only
from resources.runner.clouds import Backend, Boot, Found, Making, Spec
from resources.runner.handler import Handler
from resources.runner.model import if_known, trimmed
from resources.runner.readiness import Watch
from resources.runner.runner_model import CmlRunner
from tfplugin import Context, Operation, Plan, Problem, Timeouts, hide, known

if TYPE_CHECKING:
    from resources.runner.ci.registration import Registration

_NO_TOKEN = "No token for the CI service: set `token` or `token_wo`, or the environment variable CML_TOKEN."
_NO_LATER_TOKEN = "No token for the CI service: set the environment variable CML_TOKEN. Only a create gets `token_wo`."


def _token(model: CmlRunner) -> str:
    token = trimmed(if_known(model, "token")) or variables.value("CML_TOKEN")
    hide(token)
    return token


class CmlRunnerResource(Handler[CmlRunner]):
    timeouts = Timeouts(create="20m", update="10m", delete="10m")
    moves_from = ("iterative_cml_runner", "muster_cml_runner")
    runner = True
    variables = environment.RUNNER

    _entry: "Registration | None" = None
    """In a create, from the moment at which the service may list the runner."""
    _agent: boot.Agent | None = None

    def plan(self, ctx: Context[CmlRunner], plan: Plan[CmlRunner]) -> None:
        if known(plan.config, "token") and not trimmed(plan.config.token):  # none is set, so none is stored
            dropped = plan.old is not None and plan.old.token == ""
            plan.new.token = "" if dropped else plan.config.token
        super().plan(ctx, plan)

    def review(self, ctx: Context[CmlRunner], plan: Plan[CmlRunner]) -> None:
        given = write_only.is_given(plan.config, "token") or not known(plan.new, "token")
        if plan.old is None and not given and not _token(plan.new):
            ctx.warn(_NO_TOKEN, "The apply will fail without one.", at="token")
        super().review(ctx, plan)

    def review_destroy(self, ctx: Context[CmlRunner], old: CmlRunner) -> None:
        if not _token(old):
            ctx.warn(f"The runner {old.id} will not be unregistered.", _NO_LATER_TOKEN)

    def complete(self, new: CmlRunner, config: CmlRunner) -> CmlRunner:
        meant = super().complete(new, config)
        if if_known(new, "driver") == "bitbucket":
            meant.agent = "cml"
        meant.agent = if_known(meant, "agent") or "native"
        return meant

    def check(self, ctx: Operation, meant: CmlRunner, cloud: Backend, spec: Spec) -> None:
        agents.check(ctx, meant, cloud, spec)

    def boot(self, ctx: Operation, new: CmlRunner, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        launch = boot.Launch(
            agent=self._agent or agents.outline(new, cloud, spec, _token(new)),
            idle_seconds=if_known(new, "idle_timeout") or 0,
            single=bool(if_known(new, "single")),
            cml_version=trimmed(if_known(new, "cml_version")),
            pre_install_script=(if_known(new, "pre_install_script") or "").encode(),
            startup_script=go_state.decoded(if_known(new, "startup_script")),
            setup_seconds=round(ctx.remaining),
        )
        return boot.for_runner(launch, cloud, spec, keys)

    def enlist(self, ctx: Context[CmlRunner], new: CmlRunner, cloud: Backend, spec: Spec, making: Making) -> None:
        meant = self.complete(new, ctx.config)
        new.agent, entry = meant.agent, self._registration(ctx, meant)
        if not entry.native:
            entry.check_for_cml()
        if not identity.is_generated(new.id):
            entry.free_name()
        if entry.native:
            send = entry.prepare(agents.wanted(new, cloud, spec))
            try:
                self._agent = entry.register(send, making)
            finally:
                self._entry = entry if ctx.doubt else None
        self._entry, new.runner_id = entry, entry.id or None

    def await_ready(self, ctx: Operation, new: CmlRunner, watch: Watch) -> Found:
        assert self._entry
        found = watch.until_ready(self._entry, one_use=new.single and (new.agent, new.driver) == ("native", "github"))
        new.runner_id = self._entry.id or None
        return found

    def read(self, ctx: Context[CmlRunner], state: CmlRunner) -> None:
        super().read(ctx, state)
        state.agent = state.agent or "cml"
        named = ctx.importing and not ctx.stateless  # a query's runners may name anyone's server, which gets no token
        if named and _token(state) and "repo" not in (state.unread_arguments or ()):
            with contextlib.suppress(Problem):  # without the id, the runner is known by its name
                (entry := self._registration(ctx, state)).status()
                state.runner_id = entry.id or None

    def is_enlisted(self, ctx: Context[CmlRunner], state: CmlRunner) -> bool:
        if state.runner_id and not _token(state):
            ctx.warn(f"No machine was found for {state.id}, which may still be registered.", _NO_LATER_TOKEN)
        return bool(state.runner_id and _token(state)) and self._registration(ctx, state).is_listed()

    def release(self, ctx: Context[CmlRunner], state: CmlRunner, *, seen: bool) -> None:
        if ctx.verb == "create" and not self._entry:
            return
        try:
            (self._entry or self._registration(ctx, state)).remove(even_online=seen)
        except Problem as failure:
            ctx.warn(
                f"The runner {state.id} may still be registered: {failure.summary}",
                "It has no machine any more. Remove it in the settings of the CI service.",
            )

    def describe(self, new: CmlRunner) -> str:
        return record.write(new, repo=ci.address(new.repo))

    @classmethod
    def upgrade(cls, stored: dict[str, Any], version: int) -> None:
        super().upgrade(stored, version)
        if stored.get("unread_arguments") is None:
            go_state.drop_secrets(stored)
        stored["agent"] = stored.get("agent") or "cml"

    def _registration(self, ctx: Context[CmlRunner], model: CmlRunner) -> "Registration":
        from resources.runner.ci.registration import Registration

        if not (model.repo and model.driver):
            raise Problem("The state does not say in which repository.")
        if not (token := _token(model)):
            raise Problem(_NO_TOKEN if ctx.making else _NO_LATER_TOKEN, at="token")
        if not token.isascii() or not token.isprintable():
            raise Problem("The token has a line break or another character that no token has.", at="token")
        service = ci.for_driver(model.driver)(self.api, ctx, ci.address(model.repo), token)
        return Registration(service, model.id, if_known(model, "runner_id"), native=model.agent == "native")
