"""The CI service's list of runners."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from resources.clients import Clients
from resources.clients.http import Http, Reply
from tfplugin import CallError, Operation, Pace, Problem, Sending, Transient, log

PAGE, PAGES = 100, 20
_ADDRESS = r"(https?)://(?:[^\s/?#]*@)?([\w.-]+(?::\d{1,5})?|\[[\da-f:]+\](?::\d{1,5})?)/+([^\s?#/][^\s?#]*)"


def address(repo: str) -> str:
    """The repository's address without credentials, `.git` or a last slash."""
    if not (parts := re.fullmatch(_ADDRESS, repo.strip().removeprefix("\ufeff"), re.IGNORECASE)):
        raise Problem("It is not the web address of a repository.", "Use the form https://github.com/OWNER/NAME.")
    return f"{parts[1].lower()}://{parts[2].lower()}/{parts[3].rstrip('/').removesuffix('.git')}"


def github_runners(repo: str) -> str:
    scheme, _, host, *path = repo.split("/")
    host = "github.com" if host == "www.github.com" else host
    base = f"api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{host}/api/v3"
    owner = f"repos/{path[0]}/{path[1]}" if len(path) > 1 else f"orgs/{path[0]}"
    return f"{scheme}//{base}/{owner}/actions/runners"


class Runners:
    """The token goes only to the repository's own service. Bitbucket's list is not read."""

    def __init__(self, clients: Clients, ctx: Operation, driver: str, repo: str, token: str) -> None:
        self._clients, self._driver, self._repo, self._token = clients, driver, repo, token
        self._ctx, self._pace = ctx, clients.get(_pace)
        self._gitlab: str | None = None
        self.failure = ""
        """Why the last look failed, if it did."""

    def check_token(self) -> None:
        """Only a flat refusal counts: the machine may reach what this process cannot."""
        try:
            if not self._pace.held:
                next(self._online(""), None)
        except CallError as error:
            if error.status == 401:
                cure = "Give a token that is valid and may manage the repository's runners."
                raise Problem(f"{self._repo} refuses the token: {error.message} (HTTP 401)", cure, at="token") from None
            log.info("%s", error.summary)

    def online(self, name: str) -> bool | None:
        """None if the list is closed to this process."""
        if self._pace.held:  # the console may tell meanwhile, so nothing waits for the service
            return False
        self.failure = ""
        try:
            return None if self._driver == "bitbucket" else name in self._online(name)
        except CallError as error:
            self.failure = error.summary
            return False if isinstance(error, Transient) and error.status else None

    def _online(self, name: str) -> Iterator[str]:
        if self._driver == "github":
            for each in self._pages(github_runners(self._repo), {"name": name} if name else {}):
                if each.get("status") == "online":
                    yield str(each.get("name"))
        elif self._driver == "gitlab":
            for each in self._pages(f"{self._gitlab_api()}/runners", {"status": "online"}):
                if each.get("status") == "online" or each.get("online"):
                    yield str(each.get("description"))

    def _pages(self, url: str, query: dict[str, str]) -> Iterator[dict[str, Any]]:
        for page in range(1, PAGES + 1):
            reply = self._get(url, {**query, "per_page": str(PAGE), "page": str(page)})
            listed = reply.json.get("runners") if isinstance(reply.json, dict) else reply.json
            if not isinstance(listed, list):
                raise reply.error("", "the answer is no list of runners")
            yield from (each for each in listed if isinstance(each, dict))
            if len(listed) < PAGE:
                return

    def _gitlab_api(self) -> str:
        """GitLab may be installed below a path, which the repository's address does not set apart."""
        parts = self._repo.split("/")
        bases = ["/".join([*parts[:end], "api/v4"]) for end in range(3, len(parts))]
        for base in bases[:-1] if self._gitlab is None else ():
            try:
                version = self._get(f"{base}/version", {})
            except CallError as error:
                if isinstance(error, Transient) or error.status in (0, 401):
                    raise
                continue
            with contextlib.suppress(CallError):
                if isinstance(version.json, dict) and "version" in version.json:
                    self._gitlab = base
                    break
        self._gitlab = self._gitlab or bases[-1]
        return self._gitlab

    def _get(self, url: str, query: dict[str, str]) -> Reply:
        doing, headers = f"Listing the runners of {self._repo}", {"Authorization": f"Bearer {self._token}"}

        def attempt(sending: Sending) -> Reply:
            http = self._clients.get(Http)
            sending()
            return http.call(doing, "GET", url, headers=headers, query=query)

        return self._ctx.send(doing, attempt, self._pace, writes=False)


def _pace(_: Clients) -> Pace:
    return Pace()
