"""A machine that runs one CI runner, and removes itself when that ends."""

import contextlib
from typing import TYPE_CHECKING, Any

from resources.clients import variables
from resources.runner import agents, boot, ci, environment, go_state, identity, record, write_only
from resources.runner.clouds import Backend, Boot, Found, Making, Spec
from resources.runner.handler import Handler
from resources.runner.model import RUNNER_LIFETIME, if_known, trimmed
from resources.runner.readiness import Watch
from resources.runner.replacement import Note
from resources.runner.runner_model import CmlRunner
from tfplugin import ApiError, Context, Operation, Plan, ProviderError, Timeouts, known, make_unknown, register_secret

if TYPE_CHECKING:
    from resources.runner.ci.registration import Registration

_NO_TOKEN = "No token for the CI service: set `token` or `token_wo`, or the environment variable CML_TOKEN."
_NO_LATER_TOKEN = "No token for the CI service: set the environment variable CML_TOKEN. Only a create gets `token_wo`."
_CONFIRMED, _LOOKED = "repo confirmed", "planned"


def _token(model: CmlRunner | None) -> str:
    token = (model and trimmed(if_known(model, "token"))) or variables.value("CML_TOKEN")
    register_secret(token)
    return token


def _is_unconfirmed(model: CmlRunner) -> bool:
    """Its `repo` comes from the machine's tags, and no configuration has named that address yet."""
    return bool(model.repo) and "repo" in (if_known(model, "unread_arguments") or ())


class CmlRunnerResource(Handler[CmlRunner]):
    timeouts = Timeouts(create="20m", update="10m", delete="10m")
    moves_from = ("iterative_cml_runner", "muster_cml_runner")
    runner = True
    variables = environment.RUNNER

    _entry: "Registration | None" = None
    """In a create, from the moment at which the service may list the runner."""
    _enlisted = False
    _agent: boot.Agent | None = None

    def modify_plan(self, ctx: Context[CmlRunner], plan: Plan[CmlRunner]) -> None:
        old, new = plan.old, plan.new
        if known(plan.config, "token") and not trimmed(plan.config.token):  # none is set, so none is stored
            dropped = old is not None and old.token == ""
            new.token = "" if dropped else plan.config.token
        if old and _is_unconfirmed(old):
            plan.requires_replace("repo")
            if not plan.changed("repo", "driver"):
                plan.private[_CONFIRMED] = "yes"  # for the delete, if the same apply replaces the runner
                new.unread_arguments = [name for name in old.unread_arguments or () if name != "repo"]
                make_unknown(new, "runner_id")
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[CmlRunner], plan: Plan[CmlRunner]) -> None:
        given = write_only.is_given(plan.config, "token") or not known(plan.new, "token")
        if plan.old is None and not given and not _token(plan.new):
            ctx.warn(_NO_TOKEN, "The apply will fail without one.", at="token")
        if plan.old is not None:
            ctx.claim((_LOOKED, plan.old.id))
            if plan.replace_attributes:
                self._warn_if_busy(ctx, plan.old, "Replacing it cancels the job.")
        elif plan.replaced and ctx.claim((_LOOKED, plan.replaced.id)):  # the host plans no update of a tainted runner
            self._warn_if_busy(ctx, plan.replaced, "If it is tainted, this plan replaces it and cancels the job.")
        super().validate_plan(ctx, plan)

    def validate_destroy(self, ctx: Context[CmlRunner], old: CmlRunner) -> None:
        super().validate_destroy(ctx, old)
        if not _token(old):
            ctx.warn(f"The runner {old.id} will not be unregistered.", _NO_LATER_TOKEN)
        if not ctx.replacing:
            self._warn_if_busy(ctx, old, "Destroying it cancels the job.")

    def complete(self, new: CmlRunner, config: CmlRunner) -> CmlRunner:
        meant = super().complete(new, config)
        if if_known(new, "driver") == "bitbucket":
            meant.agent = "cml"
        meant.agent = if_known(meant, "agent") or "native"
        if known(meant, "max_lifetime") and not trimmed(meant.max_lifetime):
            meant.max_lifetime = RUNNER_LIFETIME
        return meant

    def spec(self, meant: CmlRunner, machine_id: str) -> Spec:
        repo = ci.address(meant.repo) if known(meant, "repo") else ""
        return super().spec(meant, machine_id)._replace(repo=repo, hide_from=agents.hide_from(meant))

    def review_service(
        self, ctx: Context[CmlRunner], plan: Plan[CmlRunner], meant: CmlRunner, cloud: Backend, spec: Spec
    ) -> Note | None:
        """Only the plan has the configuration's token. CML_TOKEN is left to the apply, which may have another."""
        if not (known(meant, "repo", "driver", "token", "agent_sha256") and known(plan.config, "token_wo")):
            return None
        wanted = agents.wanted(meant, cloud, spec)._asdict()
        service = {"repo": spec.repo, "driver": meant.driver, "agent": meant.agent, "wanted": wanted}
        if trimmed(meant.token):
            self.check_service(ctx, service, _token(meant))
            return None
        return service

    def check_service(self, ctx: Context[CmlRunner], service: Note, token: str = "") -> None:
        from resources.runner.ci.registration import Registration
        from resources.runner.ci.service import Wanted

        if not (token := token or _token(None)):
            raise ProviderError(_NO_TOKEN, at="token")
        wanted, client = (
            Wanted(**service["wanted"]),
            ci.connect(self.api, ctx, service["driver"], service["repo"], token),
        )
        Registration(client, wanted.name, None, native=service["agent"] == "native").check(wanted)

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
            driver=if_known(new, "driver") or "gitlab",
            cml_sha256=trimmed(if_known(new, "cml_sha256")).lower(),
            agent_sha256=trimmed(if_known(new, "agent_sha256")).lower(),
            reruns=agents.reruns(new, cloud, spec),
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
            send = entry.prepare(agents.wanted(meant, cloud, spec))
            try:
                self._agent = entry.register(send, making)
            finally:
                self._entry = entry if ctx.pending_request else None
        self._entry, self._enlisted, new.runner_id = entry, True, entry.id or None

    def await_ready(self, ctx: Context[CmlRunner], new: CmlRunner, spec: Spec, watch: Watch) -> Found:
        assert self._entry
        one_use = new.single and (new.agent, new.driver) == ("native", "github")
        found = watch.until_ready(self._entry, spec, one_use=one_use)
        new.runner_id = self._entry.id or None
        if (new.agent, new.driver) == ("cml", "gitlab") and not self.complete(new, ctx.config).run_untagged:
            self._entry.require_labels()
        return found

    def read(self, ctx: Context[CmlRunner], state: CmlRunner) -> None:
        super().read(ctx, state)
        state.agent = state.agent or "cml"

    def update(self, ctx: Context[CmlRunner], old: CmlRunner, new: CmlRunner) -> None:
        super().update(ctx, old, new)
        if not known(new, "runner_id"):  # the configuration has just confirmed an imported `repo`
            new.runner_id = None
            with contextlib.suppress(ProviderError):  # without the id, the runner is known by its name
                (entry := self._registration(ctx, new)).status()
                new.runner_id = entry.id or None

    def is_enlisted(self, ctx: Context[CmlRunner], state: CmlRunner) -> bool:
        if state.runner_id and not _token(state):
            ctx.warn(f"No machine was found for {state.id}, which may still be registered.", _NO_LATER_TOKEN)
        return bool(state.runner_id and _token(state)) and self._registration(ctx, state).is_listed()

    def release(self, ctx: Context[CmlRunner], state: CmlRunner, *, seen: bool) -> None:
        if ctx.verb == "create" and (not self._entry or (self._enlisted and not seen and not self._entry.id)):
            return  # no machine of this create has run, so an entry of that name is another's
        try:
            (self._entry or self._registration(ctx, state)).remove(even_online=seen)
        except ProviderError as failure:
            if ctx.verb == "delete" and isinstance(failure, ApiError) and failure.status == ci.BUSY:
                state.instance_status = "remains"
                ctx.save(state)
                raise ProviderError(
                    f"The machine of {state.id} was deleted, but its runner is still registered: {failure.summary}",
                    "It stays in the state. Run the command again later: GitHub keeps a lost runner busy for up to "
                    "15 minutes.",
                ) from None
            ctx.warn(
                f"The runner {state.id} may still be registered: {failure.summary}",
                "It has no machine any more. Remove it in the settings of the CI service.",
            )

    def describe(self, new: CmlRunner) -> str:
        return record.write(new, repo=ci.address(new.repo))

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        super().upgrade_state(stored, version)
        if stored.get("unread_arguments") is None:
            go_state.drop_secrets(stored)
        stored["agent"] = stored.get("agent") or "cml"

    def _warn_if_busy(self, ctx: Context[CmlRunner], old: CmlRunner, consequence: str) -> None:
        if old.instance_status != "running":
            return
        try:
            busy, cause = self._registration(ctx, old).is_busy(), "Its CI service does not say."
        except ProviderError as problem:
            busy, cause = None, problem.summary
        if busy:
            ctx.warn(
                f"The runner {old.id} is running a job. {consequence}", "To keep the job, wait until it has finished."
            )
        elif busy is None:
            ctx.warn(f"The runner {old.id} may be running a job. {consequence}", cause)

    def _registration(self, ctx: Context[CmlRunner], model: CmlRunner) -> "Registration":
        from resources.runner.ci.registration import Registration

        if not (model.repo and model.driver):
            raise ProviderError("The state does not say in which repository.")
        if _is_unconfirmed(model) and _CONFIRMED not in ctx.private:
            raise ProviderError("Only the machine's tags name its repository, so no token is sent there.")
        if not (token := _token(model)):
            raise ProviderError(_NO_TOKEN if ctx.is_creating else _NO_LATER_TOKEN, at="token")
        service = ci.connect(self.api, ctx, model.driver, ci.address(model.repo), token)
        return Registration(service, model.id, if_known(model, "runner_id"), native=model.agent == "native")
