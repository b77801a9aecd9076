"""What a runner needs of a CI service, and the calls that the three have in common."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from resources.clients import Clients
from resources.clients.http import Http, Reply, plain_error
from resources.runner.boot import Agent
from tfplugin import ApiError, BeforeSend, Operation, RateLimiter

PAGE, PAGES = 100, 20


class Listed(NamedTuple):
    id: str
    name: str
    online: bool
    busy: bool | None = None
    """Whether it is running a job. None if the document does not say."""


class Wanted(NamedTuple):
    """The runner to register."""

    name: str
    labels: Sequence[str]
    single: bool
    idle_seconds: int
    volumes: Sequence[str]
    arm: bool
    untagged: bool
    agent_sha256: str


class Grant(NamedTuple):
    agent: Agent
    runner_id: str = ""
    """Empty if the agent registers itself."""


class Service(ABC):
    """For one repository and one operation. Each call is one try."""

    rights: ClassVar[str]
    """What the token needs, as a sentence."""
    agent_tells_contact: ClassVar[bool] = True
    """The agent calls itself ready only once the service has answered it."""

    def __init__(self, clients: Clients, ctx: Operation, repo: str, token: str) -> None:
        self.clients, self.ctx, self.repo, self.token = clients, ctx, repo, token
        self.pace = clients.get(_pace)

    @abstractmethod
    def named(self, name: str) -> list[Listed]: ...

    @abstractmethod
    def url_of(self, runner_id: str) -> str: ...

    @abstractmethod
    def listed(self, runner: Mapping[str, Any]) -> Listed:
        """Reads the service's document of a runner."""

    def find(self, runner_id: str) -> Listed | None:
        try:
            return self.listed(self.call("Reading the runner", "GET", self.url_of(runner_id)).document())
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def remove(self, runner_id: str) -> bool:
        """False for a 404, which a service also gives to a token that may not see the runner."""
        try:
            self.call("Unregistering the runner", "DELETE", self.url_of(runner_id))
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def is_busy(self, runner: Listed) -> bool | None:
        """None if the service does not say."""
        return runner.busy

    def check_for_cml(self) -> None:  # noqa: B027
        """Raises Problem if CML's own runner cannot work with this service."""

    def require_labels(self, runner_id: str) -> None:  # noqa: B027
        """Keep a runner that CML has registered from taking jobs that name no label."""

    @property
    def authorization(self) -> str:
        return f"Bearer {self.token}"

    def failure(self, reply: Reply) -> ApiError:
        return plain_error(reply)

    def call(
        self, operation: str, method: str, url: str, query: Mapping[str, str] | None = None, body: object = None
    ) -> Reply:
        operation = f"{operation} at {self.repo}"

        def attempt(sending: BeforeSend) -> Reply:
            call = functools.partial(self.clients.get(Http).call, operation, method, url, error=self.failure)
            sending()
            return call(headers={"Authorization": self.authorization}, query=query, body=body)

        return self.ctx.send(operation, attempt, self.pace, writes=method != "GET")

    def pages(self, url: str, query: Mapping[str, str], key: str = "", size: str = "per_page") -> Iterator[Listed]:
        """`key` names the list in a page that is an object."""
        for page in range(1, PAGES + 1):
            reply = self.call("Listing the runners", "GET", url, {**query, size: str(PAGE), "page": str(page)})
            held = reply.json.get(key) if isinstance(reply.json, dict) else reply.json
            if not isinstance(held, list):
                raise reply.error("", "the answer is no list of runners")
            yield from (self.listed(each) for each in held if isinstance(each, dict))
            if len(held) < PAGE:
                return


class Registrar(Service):
    """A service whose own agent can run with a credential for that one runner."""

    @classmethod
    @abstractmethod
    def outline(cls, repo: str, wanted: Wanted) -> Agent:
        """Offline: the agent as `register` will give it, with filler of about the size of what it must ask for."""

    @abstractmethod
    def registrar(self, wanted: Wanted) -> Callable[[], Grant]:
        """Looks up what it needs, and gives the call that registers the runner."""


def filler(length: int) -> str:
    """Text that compresses no better than a key in base64."""
    import base64
    import hashlib

    return base64.b64encode(hashlib.shake_128().digest(length * 3 // 4)).decode()


def text_in(reply: Reply, *path: str) -> str:
    found: Any = reply.document()
    for step in path:
        found = found.get(step) if isinstance(found, dict) else None
    if not found or not isinstance(found, str | int):
        raise reply.error("", f"the answer has no {'.'.join(path)}")
    return str(found)


def _pace(_: Clients) -> RateLimiter:
    return RateLimiter()
