"""Compute Engine and IAM over plain REST, with tokens from google-auth."""

import functools
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from resources.clients import Clients
from resources.clients.failures import failed
from resources.clients.gcp.environment import endpoint
from resources.clients.http import Http, Reply, call_as
from tfplugin import ApiError, BeforeSend, Operation, RateLimiter, RetryableError, ThrottlingError

if TYPE_CHECKING:
    from resources.clients.gcp.sign_in import SignIn

T = TypeVar("T")
BUSY_SECONDS = 120

_KINDS = {
    "rateLimitExceeded": ThrottlingError,
    "userRateLimitExceeded": ThrottlingError,
    "resourceNotReady": RetryableError,
}
_CURES = {
    "accessNotConfigured": "Enable the API once: `gcloud services enable compute.googleapis.com iam.googleapis.com`.",
    "authError": "Renew the Google Cloud credentials and run the command again.",
    "QUOTA_EXCEEDED": "Ask for a higher quota, or choose another region or type.",
}


class Started(NamedTuple):
    description: str
    path: str


def is_missing(error: ApiError, path: str) -> bool:
    """Not for every 404: a wrong project gives one too."""
    return (
        error.api_code in ("notFound", "RESOURCE_NOT_FOUND", "NOT_FOUND")
        and f"'{_project_of(path)}'" not in error.api_message
    )


def is_forbidden(error: ApiError) -> bool:
    """Not for every 403: a rate limit gives one too."""
    return error.status == 403 and not isinstance(error, RetryableError)


def own_key() -> dict[str, Any]:
    """The credentials' document, or nothing if there is none or the caller acts as another account."""
    from resources.clients.gcp.sign_in import SignIn

    sign_in = SignIn()
    return {} if sign_in.acts_as else sign_in.source.key or {}


class Gcp:
    """One API, `compute` or `iam`, for one operation. Paths start with `projects/`."""

    def __init__(self, clients: Clients, ctx: Operation, api: str = "compute", *, go_order: bool = False) -> None:
        """For `go_order`, see `SignIn`."""
        self._ctx, self._http, self._caller = ctx, clients.get(Http), clients.get(_GoCaller if go_order else _Caller)
        self._root = endpoint(api)

    @functools.cached_property
    def project(self) -> str:
        def ask(sign_in: "SignIn") -> str:
            sign_in.headers()  # the operation takes a call that succeeds for proof that the credentials once worked
            return sign_in.project

        description, caller = "Signing in to Google Cloud", self._caller
        return self._ctx.retry(
            lambda: self._ctx.send(description, lambda _: caller.ask(ask), RateLimiter(), writes=False)
        )

    def get(self, description: str, path: str, **query: str) -> dict[str, Any]:
        return self._ctx.retry(lambda: self.once(description, path, **query))

    def once(self, description: str, path: str, **query: str) -> dict[str, Any]:
        return self._send(description, "GET", path, None, query)

    def find(self, description: str, path: str) -> dict[str, Any] | None:
        try:
            return self.get(description, path)
        except ApiError as error:
            if is_missing(error, path):
                return None
            raise

    def pages(self, description: str, path: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self.get(description, path, **query))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def post(self, description: str, path: str, body: object) -> dict[str, Any]:
        """For a call that is no operation, and does no harm if it is repeated."""
        return self._ctx.retry(lambda: self._send(description, "POST", path, body, {}))

    def starter(self, description: str, method: str, path: str, body: object = None) -> Callable[[], Started]:
        """What sends the request for an operation. Its id makes a repeat harmless."""
        query = {"requestId": str(uuid.uuid4())}

        def send() -> Started:
            operation = self._send(description, method, path, body, query)
            zone = operation.get("zone", "").rpartition("/")[2]
            scope = f"zones/{zone}" if zone else "global"
            return Started(description, f"{_project_of(path)}/{scope}/operations/{operation['name']}")

        return send

    def run(self, description: str, method: str, path: str, body: object = None) -> None:
        self.finish(self._ctx.retry(self.starter(description, method, path, body), seconds=BUSY_SECONDS))

    def finish(self, started: Started) -> None:
        """Wait for an operation, and raise its failure."""
        description = started.description

        def look() -> dict[str, Any] | None:
            now = self.once(description, started.path)
            return now if now["status"] == "DONE" else None

        ended = self._ctx.wait_until(f"Google Cloud to finish {description[:1].lower()}{description[1:]}", look)
        if errors := ended.get("error", {}).get("errors"):
            code, message = errors[0].get("code", ""), " ".join(each.get("message", "") for each in errors)
            raise failed(
                ApiError, description, code, message, ended.get("httpErrorStatusCode", 0), _CURES.get(code, "")
            )

    def _send(self, description: str, method: str, path: str, body: object, query: dict[str, str]) -> dict[str, Any]:
        url = f"{self._root}/{path}"
        call = functools.partial(self._http.call, description, method, url, query=query, body=body, error=_failure)

        def attempt(sending: BeforeSend) -> dict[str, Any]:
            return call_as(self._caller, sending, call).document()

        pace, writes = self._caller.pace, method != "GET"
        return self._ctx.retry(lambda: self._ctx.send(description, attempt, pace, writes=writes), on=ThrottlingError)


class _Caller:
    go_order = False

    def __init__(self, _: Clients) -> None:
        self.pace, self._lock = RateLimiter(), threading.Lock()
        self._sign_in: SignIn | None = None
        self.who = ""

    def forget(self) -> None:
        self._sign_in = None

    def is_refused(self, error: ApiError) -> bool:
        return error.status in (401, 403) and not isinstance(error, RetryableError)

    def headers(self) -> dict[str, str]:
        return self.ask(lambda sign_in: sign_in.headers())

    def ask(self, use: Callable[["SignIn"], T]) -> T:
        from resources.clients.gcp.sign_in import SignIn

        with self._lock:
            sign_in = self._sign_in = self._sign_in or SignIn(go_order=self.go_order)
            self.who = ", as ".join([sign_in.source.name, *sign_in.acts_as[-1:]])
            return use(sign_in)


class _GoCaller(_Caller):
    go_order = True


def _project_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


def _failure(reply: Reply) -> ApiError:
    try:
        error = reply.json["error"]
        code = (error.get("errors") or [{}])[0].get("reason") or error.get("status", "")
        message = error.get("message", "")
    except (ApiError, AttributeError, KeyError, TypeError):
        code = message = ""
    return reply.error(code, message, _CURES.get(code, ""), _KINDS.get(code))
