"""The transport that calls a ParallelCluster API over HTTP, signed with SigV4."""

import functools
import json
import threading
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from resources.clients import Clients
from resources.clients.aws import Aws
from resources.clients.aws.errors import translate
from resources.clients.failures import NO_ANSWER
from resources.clients.pcluster.discovery import Target, discover
from resources.clients.pcluster.operations import ROUTES, BadKeys, Json, interpret, writes
from tfplugin import BeforeSend, Operation, OutcomeUnknownError

if TYPE_CHECKING:
    from resources.clients.aws import sdk

CONNECT_SECONDS, READ_SECONDS = 10, 60
"""API Gateway gives up after about 30; a server that is reached directly may take longer."""


class Web:
    """Plain requests, with the proxies and the authorities that AWS clients use."""

    def __init__(self, clients: Clients) -> None:
        self._aws = clients.get(Aws)

    @functools.cached_property
    def requests(self) -> "sdk.Web":
        from resources.clients.aws import sdk

        return sdk.Web(self._aws.setting("ca_bundle"), CONNECT_SECONDS, READ_SECONDS)

    def send(self, description: str, request: Any) -> tuple[int, bytes, str | None]:
        """The status, the body and the header Retry-After."""
        try:
            return self.requests.send(request)
        except Exception as error:
            raise translate(description, error, sent=True) from error


class ApiTransport:
    def __init__(self, clients: Clients) -> None:
        self._settings, self._aws, self._web = clients.settings, clients.get(Aws), clients.get(Web)
        self._lock = threading.Lock()
        self._target: Target | None = None

    def target(self, ctx: Operation) -> Target:
        with ctx.locked(self._lock, "the address of the ParallelCluster API"):
            self._target = self._target or discover(self._settings, self._aws, ctx)
            return self._target

    def send(self, ctx: Operation, operation: str, parameters: Json) -> Json:
        target, route = self.target(ctx), ROUTES[operation]
        in_path = {name: quote(parameters[name], safe="") for name in parameters if f"{{{name}}}" in route.path}
        query = {
            name: json.dumps(value) if isinstance(value, bool) else value
            for name, value in parameters.items()
            if name not in in_path and name not in route.body
        }
        url = f"{target.url}/v3{route.path.format(**in_path)}?{urlencode(query, doseq=True, quote_via=quote)}"
        body = json.dumps({name: parameters[name] for name in route.body}).encode() if route.body else None
        description = "The call of the ParallelCluster API"

        def attempt(sending: BeforeSend) -> Json:
            requests, region = self._web.requests, target.region or self._aws.region
            request = requests.request(route.method, url.removesuffix("?"), body)
            requests.sign(request, self._aws.keys(target.role, region), "execute-api", region)
            sending()
            try:
                return _answer(*self._web.send(description, request))
            except BadKeys as error:
                error.detail = f"{error.detail} {self._aws.source(target.role)}".strip()
                raise

        return ctx.send(description, attempt, self._aws.pace("pcluster"), writes=writes(operation, parameters))


def _answer(status: int, content: bytes, wait: str | None) -> Json:
    try:
        answer = dict(json.loads(content))
    except (ValueError, TypeError):
        answer = {}
    if status == 204 or (status < 300 and answer.keys() - {"message"}):
        return answer
    foreign = f"the answer ({status}) is not the API's JSON; check the provider's endpoint."
    if status < 300:
        raise OutcomeUnknownError(f"The ParallelCluster API did not answer: {foreign}", NO_ANSWER, status=status)
    return interpret(answer or {"message": foreign}, status, wait)
