"""Registers, lists and removes runners on GitLab, whether it is installed at a host's root or below a path."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from resources.clients.http import Reply
from resources.runner.boot import GITLAB_RELEASE, Agent
from resources.runner.ci.service import NativeAgentService, RegistrationResult, RunnerInfo, RunnerSpec, filler, text_in
from tfplugin import ApiError, ProviderError, RetryableError, register_secret

_USE_NATIVE = 'Set agent = "native", or leave it out.'


class GitLab(NativeAgentService):
    """GitLab. The provider creates a project runner, and the machine gets only that runner's token."""

    token_advice = (
        "The token needs the scope `api` (or `read_api`, `create_runner` and `manage_runner`) and the role Maintainer, "
        "and the instance must let that role create runners. A job's token will not do."
    )
    ready_means_connected = False

    def find_by_name(self, name: str) -> list[RunnerInfo]:
        return [each for each in self.pages(f"{self._project}/runners", {"type": "project_type"}) if each.name == name]

    def url_of(self, runner_id: str) -> str:
        return f"{self._root}/api/v4/runners/{runner_id}"

    def parse_runner(self, runner: Mapping[str, Any]) -> RunnerInfo:
        online = runner.get("status") == "online" or bool(runner.get("online"))
        return RunnerInfo(str(runner.get("id")), str(runner.get("description")), online)

    def is_busy(self, runner: RunnerInfo) -> bool | None:
        query = {"status": "running", "per_page": "1"}
        jobs = self.call("Listing the runner's jobs", "GET", f"{self.url_of(runner.id)}/jobs", query).json
        return bool(jobs) if isinstance(jobs, list) else None

    def require_labels(self, runner_id: str) -> None:
        self.call("Limiting the runner to its labels", "PUT", self.url_of(runner_id), body={"run_untagged": False})

    def check_for_cml(self) -> None:
        if self._root.count("/") > 2:
            summary = f"CML's runner cannot take jobs from a GitLab below a path, as {self._root} is."
            raise ProviderError(summary, _USE_NATIVE, code="cml_agent_unsupported", at="agent")
        if "runners_token" not in self._read_project().document():
            raise ProviderError(
                f"CML's runner needs the registration token of {self.repo}, and GitLab does not show one.",
                f"Such tokens are off by default since GitLab 17.0, and only a Maintainer sees them. {_USE_NATIVE}",
                code="no_registration_token",
                at="agent",
            )

    @classmethod
    def placeholder_agent(cls, repo: str, runner_spec: RunnerSpec) -> Agent:
        return _agent(repo, runner_spec, filler(80))

    def prepare_registration(self, runner_spec: RunnerSpec) -> Callable[[], RegistrationResult]:
        body = {
            "runner_type": "project_type",
            "project_id": int(text_in(self.ctx.retry(self._read_project), "id")),
            "description": runner_spec.name,
            "tag_list": list(runner_spec.labels),
            "locked": True,
            "run_untagged": runner_spec.untagged,
            "access_level": "not_protected",
        }

        def register() -> RegistrationResult:
            reply = self.call("Registering a runner", "POST", f"{self._root}/api/v4/user/runners", body=body)
            register_secret(token := text_in(reply, "token"))
            return RegistrationResult(_agent(self._root, runner_spec, token), text_in(reply, "id"))

        return register

    def _read_project(self) -> Reply:
        return self.call("Reading the project", "GET", self._project)

    @property
    def _project(self) -> str:
        return f"{self._root}/api/v4/projects/{quote(unquote(self.repo[len(self._root) + 1 :]), safe='')}"

    @functools.cached_property
    def _root(self) -> str:
        """GitLab's base URL. It is found by probing, since a repository's URL does not show where the base ends."""
        parts = self.repo.split("/")
        roots = ["/".join(parts[:end]) for end in range(3, max(4, len(parts) - 1))]
        for root in roots if len(roots) > 1 else ():
            try:
                version = self.call("Looking for GitLab", "GET", f"{root}/api/v4/version")
            except ApiError as error:
                if isinstance(error, RetryableError) or error.status in (0, 401):
                    raise
                continue
            with contextlib.suppress(ApiError):
                if "version" in version.document():
                    return root
        return roots[0]


def _agent(root: str, runner_spec: RunnerSpec, token: str) -> Agent:
    arguments = [
        f"--name={runner_spec.name}",
        f"--wait-timeout={max(0, runner_spec.idle_seconds)}",
        f"--max-builds={int(runner_spec.single)}",
        *(f"--docker-volumes={volume}" for volume in runner_spec.volumes),
    ]
    return Agent("gitlab", token, arguments, GITLAB_RELEASE, root)
