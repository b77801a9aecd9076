"""The transport that calls a ParallelCluster API over HTTP, signed with SigV4."""

import json
import os
import threading
from typing import Any
from urllib.parse import quote, urlencode

from resources.clients import Clients
from resources.clients.aws import Aws
from resources.clients.aws.errors import translate
from resources.clients.aws.session import CONNECT_SECONDS
from resources.clients.failures import NO_ANSWER
from resources.clients.pcluster.discovery import Target, discover
from resources.clients.pcluster.operations import ROUTES, Json, interpret, writes
from tfplugin import Operation, Pace, Sending, Unsure

READ_SECONDS = 60
"""API Gateway gives up after about 30; a server that is reached directly may take longer."""


class Web:
    """Plain requests, with the proxies and the CA bundle that AWS clients use."""

    def __init__(self, clients: Clients) -> None:
        self._aws = clients.get(Aws)
        self._sessions: dict[object, Any] = {}

    def send(self, doing: str, request: Any) -> tuple[int, bytes, str | None]:
        """The status, the body and the header Retry-After."""
        from botocore.httpsession import URLLib3Session
        from botocore.utils import get_environ_proxies

        proxies = get_environ_proxies(request.url)
        if (key := bool(proxies)) not in self._sessions:
            verify: Any = self._aws.setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or True
            timeout: Any = (CONNECT_SECONDS, READ_SECONDS)
            self._sessions[key] = URLLib3Session(verify, proxies, timeout, max_pool_connections=32)
        try:
            response = self._sessions[key].send(request.prepare())
            return response.status_code, response.content, response.headers.get("Retry-After")
        except Exception as error:
            raise translate(doing, error, sent=True) from error


class ApiTransport:
    def __init__(self, clients: Clients) -> None:
        self._settings, self._aws, self._web = clients.settings, clients.get(Aws), clients.get(Web)
        self._lock, self._pace = threading.Lock(), Pace()
        self._target: Target | None = None

    def target(self, ctx: Operation) -> Target:
        with ctx.holding(self._lock, "the address of the ParallelCluster API"):
            self._target = self._target or discover(self._settings, self._aws, ctx)
            return self._target

    def send(self, ctx: Operation, operation: str, parameters: Json) -> Json:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        target, route = self.target(ctx), ROUTES[operation]
        in_path = {name: quote(parameters[name], safe="") for name in parameters if f"{{{name}}}" in route.path}
        query = {
            name: json.dumps(value) if isinstance(value, bool) else value
            for name, value in parameters.items()
            if name not in in_path and name not in route.body
        }
        url = f"{target.url}/v3{route.path.format(**in_path)}?{urlencode(query, doseq=True, quote_via=quote)}"
        body = json.dumps({name: parameters[name] for name in route.body}).encode() if route.body else None
        headers = {"Content-Type": "application/json"} if body else {}
        doing = "The call of the ParallelCluster API"

        def attempt(sending: Sending) -> Json:
            request = AWSRequest(route.method, url.removesuffix("?"), headers, body)
            SigV4Auth(self._aws.keys(target.role), "execute-api", self._aws.region).add_auth(request)
            sending()
            return _answer(*self._web.send(doing, request))

        return ctx.send(doing, attempt, self._pace, writes=writes(operation, parameters))


def _answer(status: int, content: bytes, wait: str | None) -> Json:
    try:
        answer = dict(json.loads(content))
    except (ValueError, TypeError):
        answer = {}
    if status == 204 or (status < 300 and answer.keys() - {"message"}):
        return answer
    foreign = f"the answer ({status}) is not the API's JSON; check the provider's endpoint."
    if status < 300:
        raise Unsure(f"The ParallelCluster API did not answer: {foreign}", NO_ANSWER, status=status)
    return interpret(answer or {"message": foreign}, status, wait)
