"""Registers, lists and removes runners on GitHub, GitHub Enterprise Cloud and GitHub Enterprise Server."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from resources.clients.http import Reply, plain_error
from resources.runner.boot import Agent
from resources.runner.ci.service import NativeAgentService, RegistrationResult, RunnerInfo, RunnerSpec, filler, text_in
from tfplugin import ApiError, ProviderError, ThrottlingError, register_secret

DEFAULT_GROUP = 1
_JIT_CONFIG_LENGTH = 4200
"""The size of a just-in-time configuration, which is base64 of a map of base64 files, among them an RSA key."""
_ARCHITECTURES = {"x64": "x86_64", "arm64": "aarch64"}


def _base_url(repo: str) -> str:
    """Return the repository's or organisation's URL, without `www.`: the agent would call api.www.github.com."""
    return "/".join(repo.replace("://www.github.com/", "://github.com/").split("/")[:5])


def runners_url(repo: str) -> str:
    """Return the API's URL for the runners of a repository or an organisation."""
    scheme, _, host, *path = _base_url(repo).split("/")
    base = f"api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{host}/api/v3"
    owner = f"repos/{path[0]}/{path[1]}" if len(path) > 1 else f"orgs/{path[0]}"
    return f"{scheme}//{base}/{owner}/actions/runners"


class GitHub(NativeAgentService):
    """GitHub. A `single` runner gets a just-in-time configuration, and any other a registration token."""

    token_advice = (
        "The token's owner must administer the repository. A classic token needs the scope `repo` (`admin:org` for an "
        "organisation), a fine-grained one write access to Administration (Self-hosted runners for an organisation). "
        "A workflow's GITHUB_TOKEN will not do."
    )

    def find_by_name(self, name: str) -> list[RunnerInfo]:
        return [each for each in self.pages(runners_url(self.repo), {"name": name}, "runners") if each.name == name]

    def url_of(self, runner_id: str) -> str:
        return f"{runners_url(self.repo)}/{runner_id}"

    def parse_runner(self, runner: Mapping[str, Any]) -> RunnerInfo:
        online = runner.get("status") == "online"
        return RunnerInfo(str(runner.get("id")), str(runner.get("name")), online, runner.get("busy"))

    def error_for(self, reply: Reply) -> ApiError:
        error = plain_error(reply)
        limited = reply.status == 403 and "rate limit" in error.api_message
        return reply.error("", error.api_message, kind=ThrottlingError) if limited else error

    @classmethod
    def placeholder_agent(cls, repo: str, runner_spec: RunnerSpec) -> Agent:
        return _agent(repo, runner_spec, filler(_JIT_CONFIG_LENGTH if runner_spec.single else 30), filler(260))

    def prepare_registration(self, runner_spec: RunnerSpec) -> Callable[[], RegistrationResult]:
        downloads, url = self.ctx.retry(lambda: self._downloads(runner_spec.agent_sha256)), runners_url(self.repo)

        def for_many_jobs() -> RegistrationResult:
            register_secret(
                token := text_in(self.call("Registering a runner", "POST", f"{url}/registration-token"), "token")
            )
            return RegistrationResult(_agent(self.repo, runner_spec, token, downloads))

        def for_one_job() -> RegistrationResult:
            # The agent adds these labels when it registers itself. GitHub ignores a label's letter case.
            labels = ["self-hosted", "Linux", "ARM64" if runner_spec.arm else "X64", *runner_spec.labels]
            unique = list({each.lower(): each for each in labels}.values())
            body = {"name": runner_spec.name, "runner_group_id": DEFAULT_GROUP, "labels": unique}
            reply = self.call("Registering a runner", "POST", f"{url}/generate-jitconfig", body=body)
            register_secret(configuration := text_in(reply, "encoded_jit_config"))
            return RegistrationResult(
                _agent(self.repo, runner_spec, configuration, downloads), text_in(reply, "runner", "id")
            )

        return for_one_job if runner_spec.single else for_many_jobs

    def _downloads(self, own_checksum: str) -> str:
        """Return a download line for each architecture, because it is not known yet which one a pod will get."""
        reply = self.call("Asking for the agent", "GET", f"{runners_url(self.repo)}/downloads")
        lines = []
        for each in reply.json if isinstance(reply.json, list) else ():
            if each.get("os") == "linux" and each.get("architecture") in _ARCHITECTURES:
                register_secret(token := each.get("temp_download_token") or "")
                checksum = str(each.get("sha256_checksum") or own_checksum).lower()
                if not checksum:
                    raise ProviderError(
                        f"{self.repo} gives no checksum for its agent, which would run as root: set agent_sha256.",
                        "Take the SHA-256 for the machine's architecture from the release notes of "
                        f"{each.get('filename') or 'the agent'}. For the CML CLI, set MUSTER_RUNNER_AGENT_SHA256.",
                        code="agent_checksum_missing",
                        at="agent_sha256",
                    )
                lines.append(f"{_ARCHITECTURES[each['architecture']]} {each.get('download_url')} {checksum} {token}\n")
        if not lines or not all(re.fullmatch(r"\w+ https?://\S+ \S+ \S*\n", line) for line in lines):
            raise ProviderError(
                f"{self.repo} offers no agent for Linux.", 'Set agent = "cml".', code="agent_unavailable", at="agent"
            )
        return "".join(lines)


def _agent(repo: str, runner_spec: RunnerSpec, credential: str, downloads: str) -> Agent:
    options = {"URL": _base_url(repo), "NAME": runner_spec.name, "LABELS": ",".join(runner_spec.labels)}
    arguments = [f"ACTIONS_RUNNER_INPUT_{name}={value}" for name, value in options.items()]
    return Agent("github", credential, arguments, downloads)
