"""One runner's entry at its CI service: making it, watching it, and removing it."""

from collections.abc import Callable
from typing import Literal

from resources.runner.boot import Agent
from resources.runner.ci import BUSY
from resources.runner.ci.service import Grant, Listed, Registrar, Service, Wanted
from resources.runner.clouds import Making
from tfplugin import ApiError, ProviderError, RetryableError, log

BUSY_SECONDS = 60
"""How long to wait while GitHub calls the runner of a deleted machine busy. It may do so for 15 minutes."""

Status = Literal["online", "offline", "removed"]


class Registration:
    def __init__(self, service: Service, name: str, runner_id: str | None, *, native: bool) -> None:
        self.service, self.name, self.id, self.native = service, name, runner_id or "", native
        self._ctx, self.seen = service.ctx, False
        self.failure = ""
        """Why the last look failed, if it did."""

    def check_for_cml(self) -> None:
        """Only a certain failure counts: the machine may reach what this process cannot."""
        try:
            if not self.service.pace.is_delaying:
                self.service.check_for_cml()
                self.service.named(self.name)
        except ApiError as error:
            if error.status == 401:
                raise self._refused(error) from None
            if error.status in (403, 404) and not isinstance(error, RetryableError):
                self._ctx.warn(f"The runner will probably not start. {error.summary}", self.service.rights, at="token")
            log.info("%s", error.summary)

    def check(self, wanted: Wanted) -> None:
        """Raises Problem if this runner could not be registered. Only reads."""
        if not self.native:
            self.check_for_cml()
            return
        self.prepare(wanted)
        try:  # GitLab shows a project to more people than may manage its runners
            self._ctx.retry(lambda: self.service.named(self.name))
        except ApiError as error:
            raise self._refused(error) from None

    def free_name(self) -> None:
        """For an id that the user chose. A machine that has ended may have left its entry."""
        try:
            for each in self._ctx.retry(lambda: self.service.named(self.name)):
                if each.online:
                    summary = f"{self.service.repo} has a runner named {self.name}, and lists it as online."
                    raise ProviderError(summary, "Choose another id, or remove that runner.", at="id")
                self._remove(each.id)
        except ApiError as error:
            if self.native:
                raise self._refused(error) from None
            log.info("%s", error.summary)

    def prepare(self, wanted: Wanted) -> Callable[[], Grant]:
        """Makes nothing yet."""
        assert isinstance(self.service, Registrar)
        try:
            return self.service.registrar(wanted)
        except ApiError as error:
            raise self._refused(error) from None

    def register(self, send: Callable[[], Grant], making: Making) -> Agent:
        def forget_lost() -> None:
            """A credential is shown once, so an entry whose answer was lost is of no use."""
            for each in self.service.named(self.name):
                self.service.remove(each.id)

        try:
            agent, self.id = making.once(send, forget_lost)
        except ApiError as error:
            raise self._refused(error) from None
        return agent

    def status(self) -> Status | None:
        """None if the service is closed to this process. `removed`: it has been listed, and is no more."""
        if self.service.pace.is_delaying:  # the console may tell meanwhile, so nothing waits for the service
            return "offline"
        self.failure = ""
        try:
            found = self._look()
        except ApiError as error:
            self.failure = error.summary
            return "offline" if isinstance(error, RetryableError) and (error.status or self.native) else None
        if not found:
            return "removed" if self.seen else "offline"
        self.id, self.seen = found[0].id, True
        return "online" if found[0].online else "offline"

    def is_busy(self) -> bool | None:
        """None if the service cannot be asked, or does not say."""
        if self.service.pace.is_delaying:
            return None
        try:
            found = self._look()
            return self.service.is_busy(found[0]) if found else False
        except ApiError as error:
            log.info("%s", error.summary)
            return None

    def require_labels(self) -> None:
        """For a runner that CML has registered, which it does for jobs without labels too."""
        failure = self.failure or "It is not listed."
        if self.id:
            try:
                return self._ctx.retry(lambda: self.service.require_labels(self.id))
            except ApiError as error:
                failure = error.summary
        summary = f"The runner {self.name} also takes jobs without tags: {failure}"
        return self._ctx.warn(summary, 'Turn "Run untagged jobs" off in GitLab, or set agent = "native".', at="agent")

    def is_listed(self) -> bool:
        try:
            return bool(self._look())
        except ApiError as error:
            log.info("%s", error.summary)
            return False

    def remove(self, *, even_online: bool) -> None:
        """Without an id, an entry that is online may be another machine's, unless ours was just deleted."""
        if self.id and self._remove(self.id):
            return
        for each in self._ctx.retry(lambda: self.service.named(self.name)):  # or says why the id was not found
            if not self.id and (even_online or not each.online):
                self._remove(each.id)

    def _look(self) -> list[Listed]:
        if not self.id:
            return self.service.named(self.name)
        return [found] if (found := self.service.find(self.id)) else []

    def _remove(self, runner_id: str) -> bool:
        def may_pass(error: ApiError) -> bool:
            return isinstance(error, RetryableError) or error.status == BUSY

        return self._ctx.retry(lambda: self.service.remove(runner_id), on=ApiError, when=may_pass, seconds=BUSY_SECONDS)

    def _refused(self, error: ApiError) -> ProviderError:
        if error.status == 401:
            summary = f"{self.service.repo} refuses the token: {error.api_message} (HTTP 401)"
            return ProviderError(summary, f"Give a token that is valid. {self.service.rights}", at="token")
        if error.status in (403, 404) and not isinstance(error, RetryableError):
            old = 'A server from before 2023 needs agent = "cml".'
            return ProviderError(error.summary, f"Check `repo`. {self.service.rights} {old}", at="token")
        if not error.status:
            hint = 'If only the machine can reach the service, set agent = "cml".'
            return ProviderError(error.summary, f"{error.detail} {hint}".strip(), at="repo")
        return error
