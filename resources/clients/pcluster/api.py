"""Calls a ParallelCluster API over HTTP, signed with SigV4."""

import functools
import json
import threading
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from resources.clients import Clients
from resources.clients.aws import Aws
from resources.clients.aws.errors import translate
from resources.clients.failures import NO_RESPONSE_HINT
from resources.clients.pcluster.discovery import Target, discover
from resources.clients.pcluster.operations import ROUTES, InvalidCredentialsError, Json, interpret, writes
from tfplugin import BeforeSend, Operation, OutcomeUnknownError

if TYPE_CHECKING:
    from resources.clients.aws import sdk

CONNECT_SECONDS, READ_SECONDS = 10, 60
"""API Gateway gives up after about 30 seconds, but a server that is reached directly may take longer."""


class HttpClient:
    """Sends HTTP requests with the same proxies and CA certificates as the AWS clients."""

    def __init__(self, clients: Clients) -> None:
        self._aws = clients.get(Aws)

    @functools.cached_property
    def requests(self) -> "sdk.AwsHttp":
        from resources.clients.aws import sdk

        return sdk.AwsHttp(self._aws.setting("ca_bundle"), CONNECT_SECONDS, READ_SECONDS)

    def send(self, description: str, request: Any) -> tuple[int, bytes, str | None]:
        """Send the request, and return the response's status, body and Retry-After header."""
        try:
            return self.requests.send(request)
        except Exception as error:
            raise translate(description, error, sent=True) from error


class ApiTransport:
    def __init__(self, clients: Clients) -> None:
        self._settings, self._aws, self._web = clients.settings, clients.get(Aws), clients.get(HttpClient)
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

        def attempt(before_send: BeforeSend) -> Json:
            requests, region = self._web.requests, target.region or self._aws.region
            request = requests.request(route.method, url.removesuffix("?"), body)
            requests.sign(request, self._aws.keys(target.role, region), "execute-api", region)
            before_send()
            try:
                return _parse_response(*self._web.send(description, request))
            except InvalidCredentialsError as error:
                error.detail = f"{error.detail} {self._aws.credentials_hint(target.role)}".strip()
                raise

        return ctx.send(description, attempt, self._aws.rate_limiter("pcluster"), writes=writes(operation, parameters))


def _parse_response(status: int, content: bytes, retry_after: str | None) -> Json:
    try:
        body = dict(json.loads(content))
    except (ValueError, TypeError):
        body = {}
    if status == 204 or (status < 300 and body.keys() - {"message"}):
        return body
    not_json = f"the response ({status}) is not the API's JSON; check the provider's endpoint."
    if status < 300:
        raise OutcomeUnknownError(
            f"The ParallelCluster API did not respond: {not_json}", NO_RESPONSE_HINT, status=status
        )
    return interpret(body or {"message": not_json}, status, retry_after)
