"""Lists and removes runners on Bitbucket Cloud, through the internal API with which CML registers them."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from resources.runner.ci.service import CiService, RunnerInfo


class Bitbucket(CiService):
    """Bitbucket Cloud. It is no `NativeAgentService`, because only CML can start its runners."""

    token_advice = (
        "The token is EMAIL:API_TOKEN in base64: an Atlassian account's e-mail address, and an API token that may read "
        "and write the repository's runners. App passwords no longer work."
    )

    @property
    def authorization(self) -> str:
        return f"Basic {self.token}"

    def find_by_name(self, name: str) -> list[RunnerInfo]:
        return [each for each in self.pages(self._runners, {}, "values", "pagelen") if each.name == name]

    def url_of(self, runner_id: str) -> str:
        return f"{self._runners}/{quote(runner_id, safe='')}"

    def parse_runner(self, runner: Mapping[str, Any]) -> RunnerInfo:
        online = (runner.get("state") or {}).get("status") == "ONLINE"
        return RunnerInfo(str(runner.get("uuid")), str(runner.get("name")), online)

    @property
    def _runners(self) -> str:
        scheme, _, host, *path = self.repo.split("/")
        host = "api.bitbucket.org" if host.removeprefix("www.") == "bitbucket.org" else host
        return f"{scheme}//{host}/internal/repositories/{'/'.join(path[:2])}/pipelines-config/runners"
