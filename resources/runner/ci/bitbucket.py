"""Bitbucket Cloud, by the calls with which CML registers its runner there."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from resources.runner.ci.service import Listed, Service


class Bitbucket(Service):
    rights = (
        "The token is EMAIL:API_TOKEN in base64: an Atlassian account's e-mail address, and an API token that may read "
        "and write the repository's runners. App passwords no longer work."
    )

    @property
    def authorization(self) -> str:
        return f"Basic {self.token}"

    def named(self, name: str) -> list[Listed]:
        return [each for each in self.pages(self._runners, {}, "values", "pagelen") if each.name == name]

    def url_of(self, runner_id: str) -> str:
        return f"{self._runners}/{quote(runner_id, safe='')}"

    def listed(self, runner: Mapping[str, Any]) -> Listed:
        online = (runner.get("state") or {}).get("status") == "ONLINE"
        return Listed(str(runner.get("uuid")), str(runner.get("name")), online)

    @property
    def _runners(self) -> str:
        scheme, _, host, *path = self.repo.split("/")
        host = "api.bitbucket.org" if host.removeprefix("www.") == "bitbucket.org" else host
        return f"{scheme}//{host}/internal/repositories/{'/'.join(path[:2])}/pipelines-config/runners"
