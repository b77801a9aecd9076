"""Azure Resource Manager over plain REST, with tokens from azure-identity."""

import functools
import threading
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from resources.clients import Clients
from resources.clients.azure import environment
from resources.clients.azure.environment import endpoint
from resources.clients.failures import failed, not_an_answer
from resources.clients.http import Http, Reply, call_as, same_origin
from tfplugin import (
    ApiError,
    BeforeSend,
    CredentialsError,
    Operation,
    ProviderError,
    RateLimiter,
    RetryableError,
    ThrottlingError,
    register_secret,
)

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken

    from resources.clients.azure.sign_in import SignIn

VERSIONS = {
    "microsoft.authorization": "2022-04-01",
    "microsoft.compute": "2024-11-01",
    "microsoft.managedidentity": "2023-01-31",
    "microsoft.network": "2024-05-01",
    "": "2021-04-01",
}
RENEW_SECONDS, BUSY_SECONDS = 300, 60
MISSING = ("ResourceGroupNotFound", "ResourceNotFound", "NotFound")
"""Not every 404: a wrong subscription gives one too."""

_BUSY = ("AnotherOperationInProgress", "ReferencedResourceNotProvisioned", "RetryableError")
_RENEW = "Renew the Azure credentials and run the command again."
_CURES = {
    "AuthorizationFailed": "Give the caller a role with that action on the subscription.",
    "ExpiredAuthenticationToken": _RENEW,
    "InvalidAuthenticationToken": _RENEW,
    "MissingSubscriptionRegistration": "Register it once: `az provider register --namespace NAME`.",
    "SubscriptionNotFound": "Check the subscription's id, and that it is in the caller's tenant and cloud.",
}


def api_version(path: str) -> str:
    """That of the last provider in the path: a role's assignment lies below its scope."""
    _, below, rest = path.lower().rpartition("/providers/")
    return VERSIONS[rest.partition("/")[0] if below else ""]


def is_unreadable(error: ApiError) -> bool:
    """The caller may not read it, or Azure does not show it."""
    return error.status in (403, 404) and not isinstance(error, RetryableError)


def client_secret() -> tuple[str, str, str] | None:
    """The tenant, the client and its secret, if the caller has one."""
    from resources.clients.azure import sign_in

    return sign_in.client_secret()


class Azure:
    """The Resource Manager, for one operation. Paths start with `/subscriptions/`."""

    def __init__(self, clients: Clients, ctx: Operation) -> None:
        self._ctx, self._http, self._caller = ctx, clients.get(Http), clients.get(_Caller)

    @functools.cached_property
    def subscription(self) -> str:
        """That for a new machine: the one that a variable names, else the Azure CLI's if the CLI signs in."""

        def ask() -> str:
            caller = self._caller
            return self._ctx.send("Signing in to Azure", lambda _: caller.subscription(), caller.pace, writes=False)

        return environment.named_subscription() or self._ctx.retry(ask)

    def call(self, operation: str, method: str, path: str, body: object = None, **query: str) -> Reply:
        """Repeats the call after a passing failure: the caller names every resource, so none is made twice."""
        return self._ctx.retry(lambda: self.once(operation, method, path, body, **query), seconds=BUSY_SECONDS)

    def once(self, operation: str, method: str, path: str, body: object = None, **query: str) -> Reply:
        return self._send(operation, method, endpoint() + path, body, {"api-version": api_version(path)} | query)

    def put_new(self, operation: str, path: str, body: object) -> Reply:
        """A PUT that fails with the status 412 if the resource exists, as it does after a lost answer."""
        query, headers = {"api-version": api_version(path)}, {"If-None-Match": "*"}
        send = functools.partial(self._send, operation, "PUT", endpoint() + path, body, query, conditions=headers)
        return self._ctx.retry(send, seconds=BUSY_SECONDS)

    def array(self, operation: str, path: str) -> list[dict[str, Any]]:
        """For the few listings that are a bare JSON array."""
        query = {"api-version": api_version(path)}
        return list(
            self._ctx.retry(lambda: self._send(operation, "GET", endpoint() + path, None, query, form=list)).json
        )

    def find(self, operation: str, path: str, **query: str) -> dict[str, Any] | None:
        try:
            return self.call(operation, "GET", path, **query).document()
        except ApiError as error:
            if error.api_code in MISSING:
                return None
            raise

    def items(self, operation: str, path: str, **query: str) -> list[dict[str, Any]]:
        """Every page of a listing."""
        return list(self.each(operation, path, **query))

    def each(self, operation: str, path: str, **query: str) -> Iterator[dict[str, Any]]:
        """The same, a page at a time."""
        page = self.call(operation, "GET", path, **query).document()
        while True:
            yield from page["value"]
            if not page.get("nextLink"):
                return
            page = self._ctx.retry(functools.partial(self._send, operation, "GET", page["nextLink"])).document()

    def finish(self, started: Reply) -> None:
        """Wait for the long-running operation that a call started, if any, and raise its failure."""
        what = f"Azure to finish {started.operation[:1].lower()}{started.operation[1:]}"
        if isinstance(ended := self._ctx.wait_until(what, lambda: self.outcome(started)), ApiError):
            raise ended

    def outcome(self, started: Reply) -> Reply | ApiError | None:
        """One look at that operation: None while it runs. Only the failure of the look itself is raised."""
        monitor = started.headers.get("Azure-AsyncOperation")
        url = monitor or (started.headers.get("Location") if started.status == 202 else None)
        if not url:
            return started
        try:
            reply = self._send(started.operation, "GET", url, may_be_empty=not monitor)
        except ApiError as error:  # without a monitor, the operation's failure is the answer's status
            if monitor or isinstance(error, RetryableError | CredentialsError) or error.status == 401:
                raise
            return error
        if not monitor:
            return None if reply.status == 202 else reply
        if (status := reply.json.get("status")) in ("Failed", "Canceled"):
            code, message = _reason(reply)
            return failed(ApiError, started.operation, code or status, message, reply.status)
        return reply if status == "Succeeded" else None

    def download(self, operation: str, signed_url: str) -> str:
        """A blob whose address carries its own signature. The caller's token stays away from it."""
        register_secret(signed_url.partition("?")[2])
        return self._ctx.send(
            operation, lambda _: self._http.call(operation, "GET", signed_url), RateLimiter(), writes=False
        ).text

    def _send(
        self,
        operation: str,
        method: str,
        url: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        *,
        may_be_empty: bool = False,
        conditions: Mapping[str, str] | None = None,
        form: type = dict,
    ) -> Reply:
        if not same_origin(endpoint(), url):
            raise ProviderError(
                f"{operation} failed: a link leads away from the Resource Manager's address (ForeignOperation)"
            )

        def call(headers: Mapping[str, str]) -> Reply:
            headers = {**headers, **(conditions or {})}
            return self._http.call(operation, method, url, headers=headers, query=query, body=body, error=_failure)

        def attempt(sending: BeforeSend) -> Reply:
            reply = call_as(self._caller, sending, call)
            started = method == "DELETE" or reply.status == 202 or "Azure-AsyncOperation" in reply.headers
            if not isinstance(reply.json, form) or (reply.json == {} and not (started or may_be_empty)):
                raise not_an_answer(operation, reply.status)
            return reply

        writes = method in ("PUT", "DELETE")
        return self._ctx.retry(
            lambda: self._ctx.send(operation, attempt, self._caller.pace, writes=writes), on=ThrottlingError
        )


class _Caller:
    def __init__(self, _: Clients) -> None:
        self.pace, self._lock = RateLimiter(), threading.RLock()
        self._token: AccessToken | None = None
        self._subscription = ""

    @functools.cached_property
    def sign_in(self) -> "SignIn":
        from resources.clients.azure.sign_in import SignIn

        return SignIn()

    @property
    def who(self) -> str:
        return self.sign_in.source

    def forget(self) -> None:
        self._token = None

    def is_refused(self, error: ApiError) -> bool:
        return error.status in (401, 403) or error.api_code == "SubscriptionNotFound"

    def headers(self) -> dict[str, str]:
        with self._lock:
            token = self._token
            if token is None or token.expires_on - time.time() < RENEW_SECONDS:
                token = self._token = self.sign_in.token()
                register_secret(token.token)
            return {"Authorization": f"Bearer {token.token}"}

    def subscription(self) -> str:
        with self._lock:
            if not self._subscription:
                self.headers()
                self._subscription = self.sign_in.default_subscription()
            return self._subscription


def _reason(reply: Reply) -> tuple[str, str]:
    try:
        error = reply.json["error"]
        messages = [each.get("message") or "" for each in [error, *(error.get("details") or [])]]
        return str(error.get("code") or ""), " ".join(" ".join(messages).split())
    except (ApiError, AttributeError, KeyError, TypeError):
        return "", ""


def _failure(reply: Reply) -> ApiError:
    code, message = _reason(reply)
    return reply.error(code, message, _CURES.get(code, ""), RetryableError if code in _BUSY else None)
