"""The ParallelCluster client, which calls either a ParallelCluster API or the `pcluster` executable."""

import re
from collections.abc import Iterator
from typing import Any

from resources.clients import Clients
from resources.clients.aws import Aws, Service
from resources.clients.pcluster.api import ApiTransport, HttpClient
from resources.clients.pcluster.cli import CliTransport
from resources.clients.pcluster.discovery import CHOOSE_ONE, Target
from resources.clients.pcluster.operations import Json, RefusedError, format_findings
from tfplugin import (
    ApiError,
    BeforeSend,
    Operation,
    ProviderError,
    RateLimiter,
    RetryableError,
    ThrottlingError,
    log,
    register_secret,
)

__all__ = ["Json", "Pcluster", "RefusedError", "format_findings"]


class Pcluster:
    """Calls ParallelCluster for one operation, in one region. With no region, it uses the API's own."""

    def __init__(self, clients: Clients, ctx: Operation, region: str | None) -> None:
        self.ctx, self.region, self._clients = ctx, region, clients

    @property
    def target(self) -> Target | None:
        """The API to call, or None if `pcluster_cli` is set."""
        return None if self._clients.settings.pcluster_cli else self._clients.get(ApiTransport).target(self.ctx)

    @property
    def endpoint(self) -> str | None:
        return target.url if (target := self.target) else None

    def require_one_api(self, *, if_reachable: bool = False) -> None:
        """Refuse a create if several APIs match, because the API fixes the new object's version for good."""
        try:
            target = self.target
        except ProviderError:
            if if_reachable:
                return
            raise
        if target and target.ambiguity:
            raise ProviderError(f"Refusing to create anything: {target.ambiguity}", CHOOSE_ONE, code="ambiguous_api")

    def aws(self, service: str) -> Service:
        """Return a client for another AWS service in the same region."""
        return Service(self._clients.get(Aws), self.ctx, service, self.region)

    def once(self, operation: str, **parameters: Any) -> Json:
        """Call an operation, and retry only if it is throttled. Unset parameters are left out."""
        given = {k: v for k, v in {**parameters, "region": self.region}.items() if v not in (None, "", [])}
        log.debug("calling ParallelCluster: %s", operation)
        clients = self._clients
        transport = clients.get(CliTransport) if clients.settings.pcluster_cli else clients.get(ApiTransport)
        return self.ctx.retry(lambda: transport.send(self.ctx, operation, given), on=ThrottlingError)

    def call(self, operation: str, **parameters: Any) -> Json:
        """Call an operation that is safe to repeat, and retry temporary failures."""
        return self.ctx.retry(lambda: self.once(operation, **parameters))

    def pages(self, operation: str, key: str, **parameters: Any) -> Iterator[Json]:
        """Yield the items of all pages, fetching each on demand. An empty page can still have a successor."""
        token = None
        while True:
            page = self.call(operation, **parameters, nextToken=token)
            yield from page.get(key) or []
            if not (token := page.get("nextToken")):
                return

    def download_configuration(self, link: Json | None) -> str:
        """Download a configuration from its presigned URL, which no message may contain."""
        url = str((link or {}).get("url", ""))
        if not url.startswith(("https://", "http://")):
            raise ProviderError("ParallelCluster says that it is not available.", code="configuration_unavailable")
        register_secret(url.partition("?")[2])

        def fetch(_: BeforeSend) -> str:
            web = self._clients.get(HttpClient)
            try:
                status, content, _wait = web.send("The request", web.requests.request("GET", url))
            except ApiError as error:
                raise RetryableError(f"S3 did not respond ({error.api_code}).", error.detail) from None
            if status != 200:
                error_type = RetryableError if status >= 500 or status == 429 else ProviderError
                raise error_type(f"S3 responded with status {status}.", code="configuration_unavailable")
            if not re.match(r"\s*(<<|[^<\s])", text := content.decode(errors="replace")):
                raise RetryableError("The response is not a configuration.")
            return text

        return self.ctx.retry(lambda: self.ctx.send("Reading from S3", fetch, RateLimiter(), writes=False), seconds=5)
