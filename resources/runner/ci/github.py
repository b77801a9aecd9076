"""GitHub, GitHub Enterprise Cloud and GitHub Enterprise Server."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from resources.clients.http import Reply, plain_error
from resources.runner.boot import Agent
from resources.runner.ci.service import Grant, Listed, Registrar, Wanted, filler, text_in
from tfplugin import ApiError, ProviderError, ThrottlingError, register_secret

DEFAULT_GROUP = 1
_ONE_JOB_CHARACTERS = 4200
"""Of a configuration for one job: base64 of a map of files in base64, among them an RSA key."""
_MACHINES = {"x64": "x86_64", "arm64": "aarch64"}


def _own_address(repo: str) -> str:
    """That of the repository or organisation itself. The agent would look for the API at api.www.github.com."""
    return "/".join(repo.replace("://www.github.com/", "://github.com/").split("/")[:5])


def runners_url(repo: str) -> str:
    scheme, _, host, *path = _own_address(repo).split("/")
    base = f"api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{host}/api/v3"
    owner = f"repos/{path[0]}/{path[1]}" if len(path) > 1 else f"orgs/{path[0]}"
    return f"{scheme}//{base}/{owner}/actions/runners"


class GitHub(Registrar):
    rights = (
        "The token's owner must administer the repository. A classic token needs the scope `repo` (`admin:org` for an "
        "organisation), a fine-grained one write access to Administration (Self-hosted runners for an organisation). "
        "A workflow's GITHUB_TOKEN will not do."
    )

    def named(self, name: str) -> list[Listed]:
        return [each for each in self.pages(runners_url(self.repo), {"name": name}, "runners") if each.name == name]

    def url_of(self, runner_id: str) -> str:
        return f"{runners_url(self.repo)}/{runner_id}"

    def listed(self, runner: Mapping[str, Any]) -> Listed:
        online = runner.get("status") == "online"
        return Listed(str(runner.get("id")), str(runner.get("name")), online, runner.get("busy"))

    def failure(self, reply: Reply) -> ApiError:
        error = plain_error(reply)
        limited = reply.status == 403 and "rate limit" in error.api_message
        return reply.error("", error.api_message, kind=ThrottlingError) if limited else error

    @classmethod
    def outline(cls, repo: str, wanted: Wanted) -> Agent:
        return _agent(repo, wanted, filler(_ONE_JOB_CHARACTERS if wanted.single else 30), filler(260))

    def registrar(self, wanted: Wanted) -> Callable[[], Grant]:
        downloads, url = self.ctx.retry(lambda: self._downloads(wanted.agent_sha256)), runners_url(self.repo)

        def for_many_jobs() -> Grant:
            register_secret(
                token := text_in(self.call("Registering a runner", "POST", f"{url}/registration-token"), "token")
            )
            return Grant(_agent(self.repo, wanted, token, downloads))

        def for_one_job() -> Grant:
            # These are what the agent adds when it registers itself. GitHub ignores a label's letter case.
            labels = ["self-hosted", "Linux", "ARM64" if wanted.arm else "X64", *wanted.labels]
            unique = list({each.lower(): each for each in labels}.values())
            body = {"name": wanted.name, "runner_group_id": DEFAULT_GROUP, "labels": unique}
            reply = self.call("Registering a runner", "POST", f"{url}/generate-jitconfig", body=body)
            register_secret(configuration := text_in(reply, "encoded_jit_config"))
            return Grant(_agent(self.repo, wanted, configuration, downloads), text_in(reply, "runner", "id"))

        return for_one_job if wanted.single else for_many_jobs

    def _downloads(self, own_checksum: str) -> str:
        """A line for each architecture: which one a pod gets is not known here."""
        reply = self.call("Asking for the agent", "GET", f"{runners_url(self.repo)}/downloads")
        lines = []
        for each in reply.json if isinstance(reply.json, list) else ():
            if each.get("os") == "linux" and each.get("architecture") in _MACHINES:
                register_secret(token := each.get("temp_download_token") or "")
                checksum = str(each.get("sha256_checksum") or own_checksum).lower()
                if not checksum:
                    raise ProviderError(
                        f"{self.repo} gives no checksum for its agent, which would run as root: set agent_sha256.",
                        "Take the SHA-256 for the machine's architecture from the release notes of "
                        f"{each.get('filename') or 'the agent'}. For the CML CLI, set MUSTER_RUNNER_AGENT_SHA256.",
                        at="agent_sha256",
                    )
                lines.append(f"{_MACHINES[each['architecture']]} {each.get('download_url')} {checksum} {token}\n")
        if not lines or not all(re.fullmatch(r"\w+ https?://\S+ \S+ \S*\n", line) for line in lines):
            raise ProviderError(f"{self.repo} offers no agent for Linux.", 'Set agent = "cml".', at="agent")
        return "".join(lines)


def _agent(repo: str, wanted: Wanted, credential: str, downloads: str) -> Agent:
    options = {"URL": _own_address(repo), "NAME": wanted.name, "LABELS": ",".join(wanted.labels)}
    arguments = [f"ACTIONS_RUNNER_INPUT_{name}={value}" for name, value in options.items()]
    return Agent("github", credential, arguments, downloads)
