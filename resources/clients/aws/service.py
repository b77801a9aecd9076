"""Calls to one AWS service, for one operation."""

from collections.abc import Iterator
from typing import Any

from resources.clients.aws.session import Aws
from tfplugin import Operation, RateLimiter, ThrottlingError, log

_READS = ("describe_", "list_", "get_")
_TOKENS = ("nextToken", "NextToken", "position")


class Service:
    """Operations take botocore's names: `describe_job_queues`. Without `assume`, `role_arn` is not used."""

    def __init__(self, aws: Aws, ctx: Operation, name: str, region: str | None = None, *, assume: bool = True) -> None:
        self.ctx, self.region, self._aws = ctx, region or aws.region, aws
        self._key = (name, self.region, aws.role if assume else aws.identity())

    @property
    def meta(self) -> Any:
        """botocore's client metadata, such as `partition` and `endpoint_url`."""
        aws, key, description = self._aws, self._key, "Getting AWS credentials"
        if not aws.has_client(key):
            self.ctx.retry(lambda: self.ctx.send(description, lambda _: aws.client(key), RateLimiter(), writes=False))
        return aws.client(key).meta

    def call(self, operation: str, **parameters: Any) -> dict[str, Any]:
        """For a call that is safe to repeat."""
        return self.ctx.retry(lambda: self._send(operation, parameters))

    def once(self, operation: str, **parameters: Any) -> dict[str, Any]:
        """Repeated only while it is throttled. For the `send` of `ctx.once`, and for a look that may fail."""
        return self.ctx.retry(lambda: self._send(operation, parameters), on=ThrottlingError)

    def pages(self, operation: str, key: str, **parameters: Any) -> list[Any]:
        """The items under `key` of every page."""
        return list(self.each(operation, key, **parameters))

    def each(self, operation: str, key: str, **parameters: Any) -> Iterator[Any]:
        """Like `pages`, but a page is fetched only when it is reached."""
        for page in self.each_page(operation, **parameters):
            yield from page.get(key, [])

    def each_page(self, operation: str, **parameters: Any) -> Iterator[dict[str, Any]]:
        further: dict[str, str] = {}
        while True:
            yield (page := self.call(operation, **parameters, **further))
            if not (further := {name: page[name] for name in _TOKENS if page.get(name)}):
                return

    def account(self) -> str:
        """Whose the credentials are. STS answers that without a permission, and is asked once."""
        _, region, role = self._key
        if role not in self._aws.accounts:
            sts = Service(self._aws, self.ctx, "sts", region, assume=role is self._aws.role)
            self._aws.accounts[role] = sts.call("get_caller_identity")["Account"]
        return self._aws.accounts[role]

    def _send(self, operation: str, parameters: dict[str, Any]) -> dict[str, Any]:
        description = f"{self._key[0]}:{operation.title().replace('_', '')}"
        log.debug("calling %s", description)
        return self.ctx.send(
            description,
            lambda sending: self._aws.attempt(description, self._key, operation, parameters, sending),
            self._aws.pace(self._key),
            writes=not operation.startswith(_READS),
        )
