"""Compute Engine over plain REST, with tokens from google-auth."""

import functools
import json
import os
import re
import threading
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from resources.clients import Clients
from resources.clients.failures import NO_ANSWER, failed, too_many
from resources.clients.http import CONNECT_SECONDS, READ_SECONDS, Http, Reply
from tfplugin import CallError, Operation, Pace, Problem, Sending, SignInFailed, Throttled, Transient, hide

KEY_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS_DATA"
PROJECT_VARIABLES = (
    "CLOUDSDK_CORE_PROJECT",
    "CLOUDSDK_PROJECT",
    "GCLOUD_PROJECT",
    "GCP_PROJECT",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_PROJECT",
)
SCOPE = "https://www.googleapis.com/auth/compute"

BUSY_SECONDS = 120

_KINDS = {"rateLimitExceeded": Throttled, "userRateLimitExceeded": Throttled, "resourceNotReady": Transient}
_SIGN_IN = f"Put a service account's key in {KEY_VARIABLE}, or run `gcloud auth application-default login`."
_CURES = {
    "accessNotConfigured": "Enable the API once: `gcloud services enable compute.googleapis.com`.",
    "authError": "Renew the Google Cloud credentials and run the command again.",
    "QUOTA_EXCEEDED": "Ask for a higher quota, or choose another region or type.",
}


class Started(NamedTuple):
    doing: str
    path: str


def endpoint() -> str:
    override = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "").strip()
    return (override or "https://compute.googleapis.com/compute/v1").rstrip("/")


def given_key() -> dict[str, Any] | None:
    """The credentials that the environment holds or names. None leaves the search to google-auth."""
    text: str | bytes = os.environ.get(KEY_VARIABLE, "").strip().encode(errors="replace")
    source = KEY_VARIABLE if text else "GOOGLE_APPLICATION_CREDENTIALS"
    try:
        if not text:
            if not (path := os.environ.get(source)):
                return None
            with open(path, "rb") as file:
                text = file.read()
        key = json.loads(text)
    except OSError as error:
        raise Problem(f"The file that {source} names cannot be read: {error.strerror}.", _SIGN_IN) from None
    except (ValueError, RecursionError):
        key = None
    if not isinstance(key, dict):
        raise Problem(f"{source} does not give a JSON object.", _SIGN_IN)
    hide([key.get(name) for name in ("private_key", "client_secret", "refresh_token")])
    return key


def is_missing(error: CallError, path: str) -> bool:
    """Not for every 404: a wrong project gives one too."""
    return error.code in ("notFound", "RESOURCE_NOT_FOUND") and f"'{_project_of(path)}'" not in error.message


class Gcp:
    """Compute Engine, for one operation. Paths start with `projects/`."""

    def __init__(self, clients: Clients, ctx: Operation) -> None:
        self._ctx, self._http, self._caller = ctx, clients.get(Http), clients.get(_Caller)

    @functools.cached_property
    def project(self) -> str:
        return self._ctx.send("Signing in to Google Cloud", lambda _: self._caller.load()[1], Pace(), writes=False)

    def get(self, doing: str, path: str, **query: str) -> dict[str, Any]:
        return self._ctx.retry(lambda: self.once(doing, path, **query))

    def once(self, doing: str, path: str, **query: str) -> dict[str, Any]:
        return self._send(doing, "GET", path, None, query)

    def find(self, doing: str, path: str) -> dict[str, Any] | None:
        try:
            return self.get(doing, path)
        except CallError as error:
            if is_missing(error, path):
                return None
            raise

    def starter(self, doing: str, method: str, path: str, body: object = None) -> Callable[[], Started]:
        """What sends the request for an operation. Its id makes a repeat harmless."""
        query = {"requestId": str(uuid.uuid4())}

        def send() -> Started:
            operation = self._send(doing, method, path, body, query)
            zone = operation.get("zone", "").rpartition("/")[2]
            scope = f"zones/{zone}" if zone else "global"
            return Started(doing, f"{_project_of(path)}/{scope}/operations/{operation['name']}")

        return send

    def run(self, doing: str, method: str, path: str, body: object = None) -> None:
        self.finish(self._ctx.retry(self.starter(doing, method, path, body), seconds=BUSY_SECONDS))

    def finish(self, started: Started) -> None:
        """Wait for an operation, and raise its failure."""
        doing = started.doing

        def look() -> dict[str, Any] | None:
            now = self.once(doing, started.path)
            return now if now["status"] == "DONE" else None

        ended = self._ctx.until(f"Google Cloud to finish {doing[:1].lower()}{doing[1:]}", look)
        if errors := ended.get("error", {}).get("errors"):
            code, message = errors[0].get("code", ""), " ".join(each.get("message", "") for each in errors)
            raise failed(CallError, doing, code, message, ended.get("httpErrorStatusCode", 0), _CURES.get(code, ""))

    def _send(self, doing: str, method: str, path: str, body: object, query: dict[str, str]) -> dict[str, Any]:
        def attempt(sending: Sending, *, again: bool = True) -> dict[str, Any]:
            url, headers = f"{endpoint()}/{path}", self._caller.headers()
            sending()
            try:
                reply = self._http.call(doing, method, url, headers=headers, query=query, body=body, error=_failure)
            except CallError as error:
                if error.status != 401:
                    raise
                self._caller.forget()
                if again:
                    return attempt(sending, again=False)
                raise
            return reply.document()

        pace, writes = self._caller.pace, method != "GET"
        return self._ctx.retry(lambda: self._ctx.send(doing, attempt, pace, writes=writes), on=Throttled)


class _Caller:
    def __init__(self, _: Clients) -> None:
        self.pace, self._lock = Pace(), threading.Lock()
        self._loaded: tuple[Any, str] | None = None

    def forget(self) -> None:
        self._loaded = None

    def headers(self) -> dict[str, str]:
        from google.auth import exceptions

        credentials = self.load()[0]
        with self._lock:
            try:
                if not credentials.valid:
                    credentials.refresh(self._ask)
            except exceptions.GoogleAuthError as error:
                kind = Transient if error.retryable or isinstance(error, exceptions.TransportError) else SignInFailed
                raise failed(
                    kind, "Signing in to Google Cloud", type(error).__name__, _said(error), cure=_SIGN_IN
                ) from None
            except (TypeError, ValueError, LookupError):  # google-auth takes a page for the token's document
                raise failed(
                    Transient, "Signing in to Google Cloud", "", "the answer is no token", cure=NO_ANSWER
                ) from None
            hide(credentials.token)
            headers: dict[str, str] = {}
            credentials.apply(headers)
            return headers

    def _ask(self, *args: Any, **options: Any) -> Any:
        """A request for a token. The library's errors do not tell its status."""
        answer = self._transport()(*args, **options)
        if answer.status == 429:
            raise too_many("Signing in to Google Cloud", answer.headers.get("Retry-After"))
        return answer

    def _transport(self) -> Any:
        from google.auth.transport.requests import Request

        return functools.partial(Request(), timeout=(CONNECT_SECONDS, READ_SECONDS))

    def load(self) -> tuple[Any, str]:
        import google.auth
        from google.auth.exceptions import GoogleAuthError

        auth: Any = google.auth
        with self._lock:
            if loaded := self._loaded:
                return loaded
            key, options = given_key(), {"scopes": [SCOPE], "request": self._transport()}
            try:
                credentials, own = auth.load_credentials_from_dict(key, **options) if key else auth.default(**options)
            except (GoogleAuthError, ValueError) as error:
                raise SignInFailed(f"No usable Google Cloud credentials: {_said(error)}", _SIGN_IN) from None
            loaded = self._loaded = credentials, _project(key or {}, own, credentials)
            return loaded


def _project(key: dict[str, Any], inferred: str | None, credentials: object) -> str:
    """A key's own project comes first: that is where the Go provider put the machines that are in state."""
    account = re.search(r"@(.+)\.iam\.gserviceaccount\.com$", getattr(credentials, "service_account_email", "") or "")
    named = (os.environ.get(name, "").strip() for name in PROJECT_VARIABLES)
    for project in (key.get("project_id"), *named, account and account[1], inferred):
        if project:
            if not re.fullmatch(r"[a-z0-9][-a-z0-9.:]*", str(project)):
                raise Problem(
                    f"{str(project)[:80]!r} is not the id of a Google Cloud project.", "Use its id, not its name."
                )
            return str(project)
    raise Problem("No Google Cloud project is set.", "Set GOOGLE_CLOUD_PROJECT.")


def _project_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


def _said(error: Exception) -> str:
    return " ".join(str(error.args[0] if error.args else error).split())[:500]


def _failure(reply: Reply) -> CallError:
    try:
        error = reply.json["error"]
        code, message = (error.get("errors") or [{}])[0].get("reason", ""), error.get("message", "")
    except (CallError, AttributeError, KeyError, TypeError):
        code = message = ""
    return reply.error(code, message, _CURES.get(code, ""), _KINDS.get(code))
