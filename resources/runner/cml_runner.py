"""The `cml_runner` resource: a machine that runs one CI runner, and deletes itself when the runner exits."""

import contextlib
from typing import TYPE_CHECKING, Any

from resources.clients import variables
from resources.common.compute import record
from resources.common.compute.clouds import BootData, CreateTracker, InstanceStatus, MachineSpec
from resources.common.compute.text import trimmed
from resources.runner import agents, boot, ci, environment, go_state
from resources.runner.handler import MachineResourceBase
from resources.runner.model import RUNNER_LIFETIME, if_known
from resources.runner.planning import Launch
from resources.runner.replacement import ReplacementNote
from resources.runner.runner_model import CmlRunnerModel
from tfplugin import (
    ApiError,
    Context,
    Operation,
    Plan,
    ProviderError,
    Timeouts,
    known,
    make_unknown,
    register_secret,
    under_pulumi,
    uses_write_only,
)

if TYPE_CHECKING:
    from resources.runner.ci.registration import Registration

_NO_TOKEN = "No token for the CI service: set `token` or `token_wo`, or the environment variable CML_TOKEN."
_NO_LATER_TOKEN = "No token for the CI service: set the environment variable CML_TOKEN. Only a create gets `token_wo`."
_CONFIRMED = "repo confirmed"
"""A key of the private state: this plan's configuration names the repository that an import read from the tags."""
_BUSY_CHECKED = "busy checked"
"""A key for `ctx.claim`, so that a plan asks only once whether a runner has a job."""


def _token(model: CmlRunnerModel | None) -> str:
    """Return the configured token, or else CML_TOKEN, and have it masked in all output."""
    token = (model and trimmed(if_known(model, "token"))) or variables.value("CML_TOKEN")
    register_secret(token)
    return token


def _is_unconfirmed(model: CmlRunnerModel) -> bool:
    """Return whether an import read `repo` from the machine's tags, and no configuration has confirmed it yet.

    Whoever can edit the tags could name a server of their own, so no token is sent to such a repository.
    """
    return bool(model.repo) and "repo" in (if_known(model, "unread_arguments") or ())


class CmlRunnerResource(MachineResourceBase[CmlRunnerModel]):
    """Adds the runner's registration, agent and token to the machine's life cycle, which `muster_machine` shares."""

    timeouts = Timeouts(create="20m", update="10m", delete="10m")
    moves_from = ("iterative_cml_runner", "muster_cml_runner")  # this class serves both names, so either can move
    is_runner = True
    fallback_variables = environment.RUNNER

    def create(self, ctx: Context[CmlRunnerModel], new: CmlRunnerModel) -> None:
        launch = self.resolve(ctx, new)
        self.validate_launch(ctx, launch)
        registration = self._registration(ctx, launch.arguments)
        with self.track_create(ctx, new, launch, registration.roll_back) as tracker:
            agent = self._register_runner(new, launch, registration, tracker)
            boot_data = self.render_boot(ctx, launch, agent)
            self.launch_machine(ctx, new, launch, boot_data, tracker)
            self.set_running(new, self._wait_until_ready(ctx, new, launch, registration))

    def modify_plan(self, ctx: Context[CmlRunnerModel], plan: Plan[CmlRunnerModel]) -> None:
        old, new = plan.old, plan.new
        if known(plan.config, "token") and not trimmed(plan.config.token):
            # The configuration has no token, so none is stored. A stored "" stays, since null would plan an update.
            new.token = "" if old is not None and old.token == "" else plan.config.token
        if old and _is_unconfirmed(old):
            # If the configuration names another repository, replace the runner. If it names the same, that confirms it.
            plan.requires_replace("repo")
            if not plan.changed("repo", "driver"):
                plan.private[_CONFIRMED] = "yes"  # for the delete, if the same apply replaces the runner
                new.unread_arguments = [name for name in old.unread_arguments or () if name != "repo"]
                make_unknown(new, "runner_id")
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[CmlRunnerModel], plan: Plan[CmlRunnerModel]) -> None:
        given = uses_write_only(plan.config, "token") or not known(plan.new, "token")
        if plan.old is None and not given and not _token(plan.new):
            ctx.warn(_NO_TOKEN, "The apply will fail without one.", code="no_token", at="token")
        if plan.old is not None:
            ctx.claim((_BUSY_CHECKED, plan.old.id))  # so that a replacement's second plan does not warn again, below
            if plan.replace_attributes:
                self._warn_if_busy(ctx, plan.old, "Replacing it cancels the job.")
        elif plan.replaced and not under_pulumi() and ctx.claim((_BUSY_CHECKED, plan.replaced.id)):
            # A tainted runner is planned only as a create.
            self._warn_if_busy(ctx, plan.replaced, "If it is tainted, this plan replaces it and cancels the job.")
        super().validate_plan(ctx, plan)

    def validate_destroy(self, ctx: Context[CmlRunnerModel], old: CmlRunnerModel) -> None:
        super().validate_destroy(ctx, old)
        if not _token(old):
            ctx.warn(f"The runner {old.id} will not be unregistered.", _NO_LATER_TOKEN, code="no_token_to_unregister")
        if not ctx.replacing:
            self._warn_if_busy(ctx, old, "Destroying it cancels the job.")

    def resolve_arguments(self, new: CmlRunnerModel, config: CmlRunnerModel) -> CmlRunnerModel:
        arguments = super().resolve_arguments(new, config)
        if if_known(new, "driver") == "bitbucket":
            arguments.agent = "cml"
        arguments.agent = if_known(arguments, "agent") or "native"  # the default for a new runner
        if known(arguments, "max_lifetime") and not trimmed(arguments.max_lifetime):
            arguments.max_lifetime = RUNNER_LIFETIME
        return arguments

    def spec(self, arguments: CmlRunnerModel, machine_id: str) -> MachineSpec:
        machine = super().spec(arguments, machine_id)
        return machine._replace(
            deletes_itself_on_exit=True,
            identity_group=agents.repo_address(arguments),
            hide_from=agents.hide_from(arguments),
            opens_ssh=bool(trimmed(if_known(arguments, "ssh_private"))),
        )

    def plan_registration_check(
        self, ctx: Context[CmlRunnerModel], plan: Plan[CmlRunnerModel], launch: Launch[CmlRunnerModel]
    ) -> ReplacementNote | None:
        """Check a configured token now, since only the plan has it. The apply checks CML_TOKEN, which may differ."""
        arguments = launch.arguments
        if not (known(arguments, "repo", "driver", "token", "agent_sha256") and known(plan.config, "token_wo")):
            return None
        note = {
            "repo": agents.repo_address(arguments),
            "driver": arguments.driver,
            "agent": arguments.agent,
            "wanted": agents.runner_spec(arguments, launch.cloud, launch.spec)._asdict(),
        }
        if trimmed(arguments.token):
            self.check_registration(ctx, note, _token(arguments))
            return None
        return note

    def check_registration(self, ctx: Context[CmlRunnerModel], note: ReplacementNote, token: str = "") -> None:
        from resources.runner.ci.registration import Registration
        from resources.runner.ci.service import RunnerSpec

        if not (token := token or _token(None)):
            raise ProviderError(_NO_TOKEN, code="no_token", at="token")
        runner = RunnerSpec(**note["wanted"])
        service = ci.connect(self.api, ctx, note["driver"], note["repo"], token)
        Registration(service, runner.name, None, native=note["agent"] == "native").check(runner)

    def validate_launch(self, ctx: Context[CmlRunnerModel], launch: Launch[CmlRunnerModel]) -> None:
        super().validate_launch(ctx, launch)
        agents.check(ctx, launch.arguments, launch.cloud, launch.spec)

    def estimate_boot(self, ctx: Operation, launch: Launch[CmlRunnerModel]) -> BootData:
        """Render the script with a placeholder credential, so that its size is checked before any registration."""
        agent = agents.placeholder_agent(launch.arguments, launch.cloud, launch.spec, _token(launch.arguments))
        return self.render_boot(ctx, launch, agent)

    def render_boot(self, ctx: Operation, launch: Launch[CmlRunnerModel], agent: boot.Agent) -> BootData:
        """Return the boot data that sets up the machine and starts this agent."""
        arguments = launch.arguments
        settings = boot.RunnerSettings(
            agent=agent,
            idle_seconds=if_known(arguments, "idle_timeout") or 0,
            single=bool(if_known(arguments, "single")),
            cml_version=trimmed(if_known(arguments, "cml_version")),
            pre_install_script=(if_known(arguments, "pre_install_script") or "").encode(),
            startup_script=go_state.decoded(if_known(arguments, "startup_script")),
            setup_seconds=round(ctx.remaining),
            driver=if_known(arguments, "driver") or "gitlab",
            cml_sha256=trimmed(if_known(arguments, "cml_sha256")).lower(),
            agent_sha256=trimmed(if_known(arguments, "agent_sha256")).lower(),
            reruns=agents.reruns(arguments, launch.cloud, launch.spec),
        )
        return boot.for_runner(settings, launch.cloud, launch.spec, launch.credentials)

    def read(self, ctx: Context[CmlRunnerModel], state: CmlRunnerModel) -> None:
        super().read(ctx, state)
        state.agent = state.agent or "cml"  # a runner that records no agent runs CML

    def update(self, ctx: Context[CmlRunnerModel], old: CmlRunnerModel, new: CmlRunnerModel) -> None:
        super().update(ctx, old, new)
        if not known(new, "runner_id"):  # the configuration has just confirmed an imported `repo`
            new.runner_id = None
            with contextlib.suppress(ProviderError):  # without the id, the runner is known by its name
                (registration := self._registration(ctx, new)).status()
                new.runner_id = registration.id or None

    def is_registered(self, ctx: Context[CmlRunnerModel], state: CmlRunnerModel) -> bool:
        """Return whether the CI service still lists the runner. With no token to ask with, warn and return False."""
        if state.runner_id and not _token(state):
            ctx.warn(
                f"No machine was found for {state.id}, which may still be registered.",
                _NO_LATER_TOKEN,
                code="no_token_to_unregister",
            )
        return bool(state.runner_id and _token(state)) and self._registration(ctx, state).is_listed()

    def unregister_runner(self, ctx: Context[CmlRunnerModel], state: CmlRunnerModel, *, machine_deleted: bool) -> None:
        if ctx.is_creating:  # this is the rollback of a create, which alone has `token_wo`
            self._registration(ctx, self.resolve_arguments(state, ctx.config)).roll_back(machine_deleted)
            return
        try:
            self._registration(ctx, state).remove(even_online=machine_deleted)
        except ProviderError as failure:
            if isinstance(failure, ApiError) and failure.status == ci.BUSY:
                state.instance_status = "remains"  # the machine is gone, but a part of the resource is not
                ctx.save(state)
                raise ProviderError(
                    f"The machine of {state.id} was deleted, but its runner is still registered: {failure.summary}",
                    "It stays in the state. Run the command again later: GitHub reports a lost runner as busy for up "
                    "to 15 minutes.",
                    code="runner_still_busy",
                ) from None
            ci.warn_still_registered(ctx, state.id, failure)

    def encode_record(self, new: CmlRunnerModel) -> str:
        return record.encode(new, request_id=new.request_id, repo=ci.address(new.repo))

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        super().upgrade_state(stored, version)
        if stored.get("unread_arguments") is None:  # only muster stores this, so iterative/iterative wrote the state
            go_state.drop_secrets(stored)
        stored["agent"] = stored.get("agent") or "cml"  # a runner that records no agent runs CML

    def _register_runner(
        self, new: CmlRunnerModel, launch: Launch[CmlRunnerModel], registration: "Registration", tracker: CreateTracker
    ) -> boot.Agent:
        """Register the runner if the provider is to do that, and return the agent with its real credential."""
        arguments, cloud, spec = launch.arguments, launch.cloud, launch.spec
        new.agent = arguments.agent
        native_agent = registration.register(agents.runner_spec(arguments, cloud, spec), tracker)
        new.runner_id = registration.id or None
        return native_agent or agents.cml_agent(arguments, cloud, spec, _token(arguments))

    def _wait_until_ready(
        self,
        ctx: Context[CmlRunnerModel],
        new: CmlRunnerModel,
        launch: Launch[CmlRunnerModel],
        registration: "Registration",
    ) -> InstanceStatus:
        one_use = new.single and (new.agent, new.driver) == ("native", "github")
        status = self.waiter(ctx, new, launch).until_ready(
            registration, launch.spec, one_use=one_use, idle=new.idle_timeout
        )
        new.runner_id = registration.id or None
        if (new.agent, new.driver) == ("cml", "gitlab") and not launch.arguments.run_untagged:
            registration.require_labels()
        return status

    def _warn_if_busy(self, ctx: Context[CmlRunnerModel], old: CmlRunnerModel, consequence: str) -> None:
        if old.instance_status != "running":
            return
        try:
            busy, cause = self._registration(ctx, old).is_busy(), "Its CI service does not say."
        except ProviderError as error:
            busy, cause = None, error.summary
        if busy:
            ctx.warn(
                f"The runner {old.id} is running a job. {consequence}",
                "To keep the job, wait until it has finished.",
                code="runner_busy",
            )
        elif busy is None:
            ctx.warn(f"The runner {old.id} may be running a job. {consequence}", cause, code="runner_may_be_busy")

    def _registration(self, ctx: Context[CmlRunnerModel], model: CmlRunnerModel) -> "Registration":
        """Return the runner's registration, without any request. Raises if its service must not or cannot be called."""
        from resources.runner.ci.registration import Registration

        if not (model.repo and model.driver):
            raise ProviderError("The state does not record the runner's repository.", code="repo_unknown")
        if _is_unconfirmed(model) and _CONFIRMED not in ctx.private:
            raise ProviderError(
                "Only the machine's tags name its repository, so no token is sent there.", code="repo_unconfirmed"
            )
        if not (token := _token(model)):
            raise ProviderError(_NO_TOKEN if ctx.is_creating else _NO_LATER_TOKEN, code="no_token", at="token")
        service = ci.connect(self.api, ctx, model.driver, ci.address(model.repo), token)
        return Registration(service, model.id, if_known(model, "runner_id"), native=model.agent == "native")
