"""Defines the interface of a CI service's client, and the requests that all three services have in common."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from resources.clients import Clients
from resources.clients.http import Http, Reply, plain_error
from resources.runner.boot import Agent
from tfplugin import ApiError, BeforeSend, Operation, RateLimiter

PAGE_SIZE, MAX_PAGES = 100, 20


class RunnerInfo(NamedTuple):
    """A runner as the CI service lists it."""

    id: str
    name: str
    online: bool
    busy: bool | None = None
    """Whether it is running a job, or None if the response does not say."""


class RunnerSpec(NamedTuple):
    """Describes the runner to register. The field names are stored in a replacement's note, so they must not change."""

    name: str
    labels: Sequence[str]
    single: bool
    idle_seconds: int
    volumes: Sequence[str]
    arm: bool
    untagged: bool
    agent_sha256: str


class RegistrationResult(NamedTuple):
    """The result of registering a runner: the agent to start, with its credential."""

    agent: Agent
    runner_id: str = ""
    """Empty if the agent registers itself."""


class CiService(ABC):
    """A client for one repository during one operation. No method retries."""

    token_advice: ClassVar[str]
    """The permissions that the token needs, as advice for an error message."""
    ready_means_connected: ClassVar[bool] = True
    """The agent reports that it is ready only after it has reached the service."""

    def __init__(self, clients: Clients, ctx: Operation, repo: str, token: str) -> None:
        self.clients, self.ctx, self.repo, self.token = clients, ctx, repo, token
        self.rate_limiter = clients.get(_rate_limiter)

    @abstractmethod
    def find_by_name(self, name: str) -> list[RunnerInfo]:
        """Return the runners that have this name."""

    @abstractmethod
    def url_of(self, runner_id: str) -> str:
        """Return the API's URL for one runner."""

    @abstractmethod
    def parse_runner(self, runner: Mapping[str, Any]) -> RunnerInfo:
        """Parse the service's JSON for one runner."""

    def find(self, runner_id: str) -> RunnerInfo | None:
        try:
            return self.parse_runner(self.call("Reading the runner", "GET", self.url_of(runner_id)).document())
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def remove(self, runner_id: str) -> bool:
        """Unregister a runner. Return False after a 404, which can also mean that the token may not see it."""
        try:
            self.call("Unregistering the runner", "DELETE", self.url_of(runner_id))
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def is_busy(self, runner: RunnerInfo) -> bool | None:
        """Return whether the runner is running a job, or None if the service does not say."""
        return runner.busy

    def check_for_cml(self) -> None:  # noqa: B027
        """Raise ProviderError if CML's own runner cannot work with this service."""

    def require_labels(self, runner_id: str) -> None:  # noqa: B027
        """Keep a runner that CML has registered from taking jobs that name no label."""

    @property
    def authorization(self) -> str:
        return f"Bearer {self.token}"

    def error_for(self, reply: Reply) -> ApiError:
        """Return the error to raise for a failed response."""
        return plain_error(reply)

    def call(
        self, operation: str, method: str, url: str, query: Mapping[str, str] | None = None, body: object = None
    ) -> Reply:
        operation = f"{operation} at {self.repo}"

        def attempt(sending: BeforeSend) -> Reply:
            call = functools.partial(self.clients.get(Http).call, operation, method, url, error=self.error_for)
            sending()
            return call(headers={"Authorization": self.authorization}, query=query, body=body)

        return self.ctx.send(operation, attempt, self.rate_limiter, writes=method != "GET")

    def pages(self, url: str, query: Mapping[str, str], key: str = "", size: str = "per_page") -> Iterator[RunnerInfo]:
        """Yield the runners of every page. If a page is a JSON object, `key` names its list."""
        for page in range(1, MAX_PAGES + 1):
            reply = self.call("Listing the runners", "GET", url, {**query, size: str(PAGE_SIZE), "page": str(page)})
            runners = reply.json.get(key) if isinstance(reply.json, dict) else reply.json
            if not isinstance(runners, list):
                raise reply.error("", "the response is not a list of runners")
            yield from (self.parse_runner(each) for each in runners if isinstance(each, dict))
            if len(runners) < PAGE_SIZE:
                return


class NativeAgentService(CiService):
    """A service whose own agent can run with a credential for that one runner."""

    @classmethod
    @abstractmethod
    def placeholder_agent(cls, repo: str, runner_spec: RunnerSpec) -> Agent:
        """Return the agent as registration would, without any request.

        Its secrets are filler of about the real size.
        """

    @abstractmethod
    def prepare_registration(self, runner_spec: RunnerSpec) -> Callable[[], RegistrationResult]:
        """Make the read requests that registration needs, and return the function that registers the runner."""


def filler(length: int) -> str:
    """Return text that compresses no better than a key in base64."""
    import base64
    import hashlib

    return base64.b64encode(hashlib.shake_128().digest(length * 3 // 4)).decode()


def text_in(reply: Reply, *path: str) -> str:
    """Return the value at this path in the response's JSON. Raises ApiError if it is missing."""
    found: Any = reply.document()
    for step in path:
        found = found.get(step) if isinstance(found, dict) else None
    if not found or not isinstance(found, str | int):
        raise reply.error("", f"the response has no {'.'.join(path)}")
    return str(found)


def _rate_limiter(_: Clients) -> RateLimiter:
    return RateLimiter()
