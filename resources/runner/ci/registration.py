"""Creates, polls and removes one runner's registration at its CI service."""

from collections.abc import Callable
from typing import Literal

from resources.common.compute.clouds import CreateTracker
from resources.common.compute.machine_ids import is_generated
from resources.runner.boot import Agent
from resources.runner.ci import BUSY, warn_still_registered
from resources.runner.ci.service import CiService, NativeAgentService, RegistrationResult, RunnerInfo, RunnerSpec
from tfplugin import ApiError, OutcomeUnknownError, ProviderError, RetryableError, log

BUSY_SECONDS = 60
"""How long to retry while GitHub reports the runner of a deleted machine as busy. That can last 15 minutes."""

RunnerStatus = Literal["online", "offline", "removed"]


class Registration:
    """One runner at its CI service. It is known by its `id` if there is one, and otherwise by its name.

    The provider registers a `native` runner. CML's own runner registers itself from the machine.
    """

    def __init__(self, service: CiService, name: str, runner_id: str | None, *, native: bool) -> None:
        self.service, self.name, self.id, self.native = service, name, runner_id or "", native
        self._ctx = service.ctx
        self.was_listed = self._response_lost = False
        self.last_error = ""
        """Why the last call of `status` failed, if it did."""

    def register(self, runner_spec: RunnerSpec, tracker: CreateTracker) -> Agent | None:
        """Register a native runner and return its agent. For CML's runner, only check that it can register."""
        if not self.native:
            self._check_for_cml()
        if not is_generated(self.name):
            self._free_name()
        return self._send(self._prepare(runner_spec), tracker) if self.native else None

    def _check_for_cml(self) -> None:
        """Report only failures that are certain, because the machine may reach a service that this process cannot."""
        try:
            if not self.service.rate_limiter.is_delaying:
                self.service.check_for_cml()
                self.service.find_by_name(self.name)
        except ApiError as error:
            if error.status == 401:
                raise self._with_advice(error) from None
            if error.status in (403, 404) and not isinstance(error, RetryableError):
                self._ctx.warn(
                    f"The runner will probably not start. {error.summary}",
                    self.service.token_advice,
                    code="token_rights_missing",
                    at="token",
                )
            log.info("%s", error.summary)

    def check(self, runner_spec: RunnerSpec) -> None:
        """Raise ProviderError if this runner could not be registered. Makes only read requests."""
        if not self.native:
            self._check_for_cml()
            return
        self._prepare(runner_spec)
        try:  # GitLab shows a project to more people than may manage its runners
            self._ctx.retry(lambda: self.service.find_by_name(self.name))
        except ApiError as error:
            raise self._with_advice(error) from None

    def _free_name(self) -> None:
        """Remove an offline runner of this name, which an earlier machine may have left. An online one is an error."""
        try:
            for each in self._ctx.retry(lambda: self.service.find_by_name(self.name)):
                if each.online:
                    summary = f"{self.service.repo} has a runner named {self.name}, and lists it as online."
                    raise ProviderError(
                        summary, "Choose another id, or remove that runner.", code="runner_name_in_use", at="id"
                    )
                self._remove(each.id)
        except ApiError as error:
            if self.native:
                raise self._with_advice(error) from None
            log.info("%s", error.summary)

    def _prepare(self, runner_spec: RunnerSpec) -> Callable[[], RegistrationResult]:
        assert isinstance(self.service, NativeAgentService)
        try:
            return self.service.prepare_registration(runner_spec)
        except ApiError as error:
            raise self._with_advice(error) from None

    def _send(self, send: Callable[[], RegistrationResult], tracker: CreateTracker) -> Agent:
        def remove_lost() -> None:
            """Remove a runner whose response was lost. It is useless, because its credential is shown only once."""
            for each in self.service.find_by_name(self.name):
                self.service.remove(each.id)

        def attempt() -> RegistrationResult:
            try:
                return send()
            except OutcomeUnknownError:
                self._response_lost = True
                raise

        try:
            agent, self.id = tracker.send_once(attempt, remove_lost)
        except ApiError as error:
            raise self._with_advice(error) from None
        self._response_lost = False
        return agent

    def status(self) -> RunnerStatus | None:
        """Return the runner's status, or None if this process cannot read it. `removed` means no longer listed."""
        if (
            self.service.rate_limiter.is_delaying
        ):  # do not wait out a rate limit: the console may show the status meanwhile
            return "offline"
        self.last_error = ""
        try:
            found = self._find()
        except ApiError as error:
            self.last_error = error.summary
            return "offline" if isinstance(error, RetryableError) and (error.status or self.native) else None
        if not found:
            return "removed" if self.was_listed else "offline"
        self.id, self.was_listed = found[0].id, True
        return "online" if found[0].online else "offline"

    def is_busy(self) -> bool | None:
        """Return whether the runner is running a job, or None if the service cannot be asked or does not say."""
        if self.service.rate_limiter.is_delaying:
            return None
        try:
            found = self._find()
            return self.service.is_busy(found[0]) if found else False
        except ApiError as error:
            log.info("%s", error.summary)
            return None

    def require_labels(self) -> None:
        """Limit the runner to jobs with its labels. CML registers it for untagged jobs too."""
        failure = self.last_error or "It is not listed."
        if self.id:
            try:
                return self._ctx.retry(lambda: self.service.require_labels(self.id))
            except ApiError as error:
                failure = error.summary
        summary = f"The runner {self.name} also takes jobs without tags: {failure}"
        return self._ctx.warn(
            summary,
            'Turn "Run untagged jobs" off in GitLab, or set agent = "native".',
            code="takes_untagged_jobs",
            at="agent",
        )

    def is_listed(self) -> bool:
        try:
            return bool(self._find())
        except ApiError as error:
            log.info("%s", error.summary)
            return False

    def remove(self, *, even_online: bool) -> None:
        """Unregister the runner.

        Without an id it is found by name. An online runner of that name may then be another machine's, so it is removed
        only with `even_online`, which is for a machine that has just been deleted.
        """
        if self.id and self._remove(self.id):
            return
        for each in self._ctx.retry(
            lambda: self.service.find_by_name(self.name)
        ):  # after a 404, this raises if the token is the cause
            if not self.id and (even_online or not each.online):
                self._remove(each.id)

    def roll_back(self, machine_deleted: bool) -> None:
        """Unregister the runner of a create that has failed. A failure to do so is only a warning.

        If no machine of this create has run and no request may have registered it, a runner of this name is another's.
        """
        if self.id or machine_deleted or self._response_lost:
            try:
                self.remove(even_online=machine_deleted)
            except ProviderError as failure:
                warn_still_registered(self._ctx, self.name, failure)

    def _find(self) -> list[RunnerInfo]:
        if not self.id:
            return self.service.find_by_name(self.name)
        return [found] if (found := self.service.find(self.id)) else []

    def _remove(self, runner_id: str) -> bool:
        def is_temporary(error: ApiError) -> bool:
            return isinstance(error, RetryableError) or error.status == BUSY

        return self._ctx.retry(
            lambda: self.service.remove(runner_id), on=ApiError, when=is_temporary, seconds=BUSY_SECONDS
        )

    def _with_advice(self, error: ApiError) -> ProviderError:
        """Return the error with advice on the token or the address, if one of them is the likely cause."""
        if error.status == 401:
            summary = f"{self.service.repo} refuses the token: {error.api_message} (HTTP 401)"
            return ProviderError(
                summary, f"Give a valid token. {self.service.token_advice}", code="token_rejected", at="token"
            )
        if error.status in (403, 404) and not isinstance(error, RetryableError):
            old = 'A server from before 2023 needs agent = "cml".'
            return ProviderError(
                error.summary,
                f"Check `repo`. {self.service.token_advice} {old}",
                code="token_rights_missing",
                at="token",
            )
        if not error.status:
            hint = 'If only the machine can reach the service, set agent = "cml".'
            return ProviderError(error.summary, f"{error.detail} {hint}".strip(), code="ci_unreachable", at="repo")
        return error
