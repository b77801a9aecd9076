"""ParallelCluster, through its API or its CLI."""

import re
from collections.abc import Iterator
from typing import Any

from resources.clients import Clients
from resources.clients.aws import Aws, Service
from resources.clients.pcluster.api import ApiTransport, Web
from resources.clients.pcluster.cli import CliTransport
from resources.clients.pcluster.discovery import CHOOSE_ONE, Target
from resources.clients.pcluster.operations import Json, Refused, findings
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

__all__ = ["Json", "Pcluster", "Refused", "findings"]


class Pcluster:
    """The service, for one operation and one region. With no region, the API's own applies."""

    def __init__(self, clients: Clients, ctx: Operation, region: str | None) -> None:
        self.ctx, self.region, self._clients = ctx, region, clients

    @property
    def target(self) -> Target | None:
        """The API. None under the CLI."""
        return None if self._clients.settings.pcluster_cli else self._clients.get(ApiTransport).target(self.ctx)

    @property
    def endpoint(self) -> str | None:
        return target.url if (target := self.target) else None

    def require_one_api(self, *, if_reachable: bool = False) -> None:
        """Before a create: the API decides the new object's version, for good."""
        try:
            target = self.target
        except ProviderError:
            if if_reachable:
                return
            raise
        if target and target.ambiguity:
            raise ProviderError(f"Refusing to create anything: {target.ambiguity}", CHOOSE_ONE)

    def aws(self, service: str) -> Service:
        """Another service, in this region."""
        return Service(self._clients.get(Aws), self.ctx, service, self.region)

    def once(self, operation: str, **parameters: Any) -> Json:
        """Repeated only while it is throttled. Unset parameters are left out."""
        given = {k: v for k, v in {**parameters, "region": self.region}.items() if v not in (None, "", [])}
        log.debug("calling ParallelCluster: %s", operation)
        clients = self._clients
        transport = clients.get(CliTransport) if clients.settings.pcluster_cli else clients.get(ApiTransport)
        return self.ctx.retry(lambda: transport.send(self.ctx, operation, given), on=ThrottlingError)

    def call(self, operation: str, **parameters: Any) -> Json:
        return self.ctx.retry(lambda: self.once(operation, **parameters))

    def pages(self, operation: str, key: str, **parameters: Any) -> Iterator[Json]:
        """The items of each page, which is fetched once it is reached. One can be empty and still have a successor."""
        token = None
        while True:
            page = self.call(operation, **parameters, nextToken=token)
            yield from page.get(key) or []
            if not (token := page.get("nextToken")):
                return

    def stored_text(self, link: Json | None) -> str:
        """The configuration behind a presigned address, which no message may repeat."""
        url = str((link or {}).get("url", ""))
        if not url.startswith(("https://", "http://")):
            raise ProviderError("ParallelCluster says that it is not available.")
        register_secret(url.partition("?")[2])

        def fetch(_: BeforeSend) -> str:
            web = self._clients.get(Web)
            try:
                status, content, _wait = web.send("The request", web.requests.request("GET", url))
            except ApiError as error:
                raise RetryableError(f"S3 did not answer ({error.api_code}).", error.detail) from None
            if status != 200:
                raise (RetryableError if status >= 500 or status == 429 else ProviderError)(
                    f"S3 answered with status {status}."
                )
            if not re.match(r"\s*(<<|[^<\s])", text := content.decode(errors="replace")):
                raise RetryableError("The answer is not a configuration.")
            return text

        return self.ctx.retry(lambda: self.ctx.send("Reading from S3", fetch, RateLimiter(), writes=False), seconds=5)
