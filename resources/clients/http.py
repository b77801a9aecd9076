"""Plain HTTP calls, with failures turned into Problems that quote no header and no query."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import urljoin, urlsplit

from resources import __version__
from resources.clients import Clients, clock, trust
from resources.clients.failures import failed, kind_of, not_an_answer
from tfplugin import ApiError, BeforeSend, OutcomeUnknownError, RetryableError, log

if TYPE_CHECKING:
    import requests

CONNECT_SECONDS, READ_SECONDS, REDIRECTS = 10, 30, 3

_CURES = {
    "SSLError": trust.CURE,
    "ProxyError": "Check HTTPS_PROXY and NO_PROXY.",
    "InvalidHeader": "A token holds a line break or another character that HTTP does not allow.",
    "UnicodeEncodeError": "A token holds a character that HTTP does not allow.",
}


class Reply(NamedTuple):
    operation: str
    status: int
    headers: Mapping[str, str]
    """Names match in any letter case."""
    text: str

    @property
    def json(self) -> Any:
        """The body as a document. An empty body is an empty object."""
        try:
            return json.loads(self.text or "{}")
        except (ValueError, RecursionError):
            raise not_an_answer(self.operation, self.status) from None

    def document(self) -> dict[str, Any]:
        """The body, which must be an object with something in it."""
        if not isinstance(found := self.json, dict) or not found:
            raise not_an_answer(self.operation, self.status)
        return found

    def error(self, code: str, message: str, hint: str = "", kind: type[ApiError] | None = None) -> ApiError:
        """The exception for this status."""
        said, wait = " ".join(message.split())[:1000], self.headers.get("Retry-After")
        if self.status == 401:  # a token that was made here, or kept for too long
            hint = f"{clock.skew(self.headers.get('Date'))} {hint}".strip()
        return failed(kind or kind_of(self.status), self.operation, code, said, self.status, hint, wait)


def plain_error(reply: Reply) -> ApiError:
    """Reads the `message` or `error` of a JSON body. Any other body is left out: it could be a whole page."""
    try:
        body = reply.json
    except ApiError:
        body = None
    said = body.get("message") or body.get("error_description") or body.get("error") if isinstance(body, dict) else ""
    return reply.error("", str(said or ""))


class Http:
    """One pool of connections. Get it with `clients.get(Http)`. It makes one try, for `ctx.send`."""

    def __init__(self, _: Clients) -> None:
        import requests

        self.session = requests.Session()
        self.session.headers["User-Agent"] = f"muster/{__version__}"
        self.session.auth = lambda request: request  # or ~/.netrc would replace the Authorization header

    def call(
        self,
        operation: str,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        body: object = None,
        error: Callable[[Reply], ApiError] = plain_error,
    ) -> Reply:
        """Send `body` as JSON, and raise `error(reply)` for any status but 2xx.

        `operation` starts the message of a failure: "Listing the runners". A GET follows redirects
        within its origin, and no further, since its headers hold credentials.
        """
        log.debug("%s", operation)
        answer = self._send(operation, method, url, headers, query, body)
        for _ in range(REDIRECTS):
            target = urljoin(url, answer.headers.get("Location", ""))
            if method != "GET" or not answer.is_redirect or not same_origin(url, target):
                break
            answer = self._send(operation, method, target, headers, None, None)
        reply = Reply(operation, answer.status_code, answer.headers, answer.content.decode("utf-8-sig", "replace"))
        if answer.is_redirect:
            raise reply.error("", "the server redirects to another address", "Use the address that it redirects to.")
        if reply.status >= 300:
            raise error(reply)
        return reply

    def _send(
        self,
        operation: str,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        query: Mapping[str, str] | None,
        body: Any,
    ) -> "requests.Response":
        from requests.exceptions import SSLError

        try:
            return self.session.request(
                method,
                url,
                headers=dict(headers or {}),
                params=dict(query or {}),
                json=body,
                timeout=(CONNECT_SECONDS, READ_SECONDS),
                allow_redirects=False,
                verify=trust.authorities(),
            )
        except (OSError, ValueError) as failure:  # its text quotes the query, or a header
            code, (cause, reason) = type(failure).__name__, first_cause(failure)
            if isinstance(failure, ValueError):
                raise failed(ApiError, operation, code, "the request is malformed", hint=_CURES.get(code, "")) from None
            untrusted = isinstance(failure, SSLError) and hasattr(cause, "verify_code")
            if type(failure) is OSError:  # no such REQUESTS_CA_BUNDLE
                raise failed(ApiError, operation, code, str(failure)) from None
            message = f"no answer from {urlsplit(url).hostname}: {reason}"
            kind = (
                ApiError
                if untrusted
                else RetryableError
                if isinstance(cause, ConnectionRefusedError)
                else OutcomeUnknownError
            )
            fix = clock.certificate_dates(cause) or _CURES.get(code, "")
            raise failed(kind, operation, code, message, hint=fix) from None


class Caller(Protocol):
    """Who has signed in."""

    @property
    def who(self) -> str: ...

    def headers(self) -> Mapping[str, str]: ...

    def forget(self) -> None: ...

    def is_refused(self, error: ApiError) -> bool: ...


def call_as(caller: Caller, sending: BeforeSend, call: Callable[..., Reply], *, again: bool = True) -> Reply:
    """`call` takes `headers`. A token that is not accepted is renewed once, and a refusal says who signed in."""
    headers = caller.headers()
    sending()
    try:
        return call(headers=headers)
    except ApiError as error:
        if error.status == 401:
            caller.forget()
            if again:
                return call_as(caller, sending, call, again=False)
        if caller.is_refused(error):
            error.detail = f"{error.detail} muster signed in with {caller.who}.".strip()
        raise


def same_origin(one: str, other: str) -> bool:
    """Whether credentials that are meant for the first address may go to the second."""
    return _origin(one) == _origin(other)


def _origin(url: str) -> tuple[str, str]:
    """Some of Azure's links spell out the default port."""
    scheme, host = urlsplit(url.lower())[:2]
    return scheme, host.removesuffix(":443" if scheme == "https" else ":80")


def first_cause(error: BaseException) -> tuple[BaseException, str]:
    """With a reason that quotes nothing of the request."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error, getattr(error, "strerror", None) or type(error).__name__
