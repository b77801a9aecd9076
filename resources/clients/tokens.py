"""What signing in to Azure and to Google Cloud share: the SDK's connection, and its failures in words."""

import contextlib
import json
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests

from resources.clients import clock, trust
from resources.clients.failures import NO_ANSWER, failed, too_many
from resources.clients.http import first_cause
from tfplugin import ApiError, CredentialsError, RetryableError, mask, register_secret

_SECRETS = {
    *("access_token", "assertion", "client_assertion", "client_secret", "id_token", "password", "refresh_token"),
    *("subject_token", "accessToken", "oidcToken", "SecretAccessKey", "Token", "value"),
}
_UNTIMELY = r"AADSTS700024|reasonable timeframe|Signature (expired|not yet current)"
"""How Entra, Google and Google's federation from AWS refuse an assertion for its times."""


class TokenSession(requests.Session):
    """For an SDK's requests for tokens. It masks the secrets that pass, and keeps what the SDK's errors drop."""

    def __init__(self) -> None:
        super().__init__()
        self.auth = lambda request: request  # or ~/.netrc would replace the Authorization header
        self.answer: requests.Response | None = None
        self._host = ""
        self._failure: BaseException | None = None

    def forget(self) -> None:
        self.answer = self._failure = None

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        self.answer, self._failure, self._host = None, None, urlsplit(str(request.url)).hostname or ""
        register_secret(str(request.headers.get("Authorization", "")).partition(" ")[2])
        body = request.body.decode(errors="replace") if isinstance(request.body, bytes) else str(request.body or "")
        register_secret([value for name, value in parse_qsl(body) if name in _SECRETS])
        options["verify"] = trust.authorities()
        try:
            answer = super().send(request, **options)
            content = answer.content
        except OSError as failure:
            self._failure = failure
            raise
        with contextlib.suppress(ValueError, AttributeError):
            register_secret([value for name, value in json.loads(content).items() if name in _SECRETS])
        self.answer = answer
        return answer

    def trouble(self, operation: str) -> ApiError | None:
        """What went wrong with the last request, unless the server itself judged the credentials."""
        if cause := self._failure:
            if not isinstance(cause, requests.RequestException):  # no such REQUESTS_CA_BUNDLE
                return failed(CredentialsError, operation, "", str(cause), hint=trust.CURE)
            cause, reason = first_cause(cause)
            if hasattr(cause, "verify_code"):
                fix = clock.certificate_dates(cause) or trust.CURE
                return failed(ApiError, operation, "", f"{self._host} is not trusted: {reason}", hint=fix)
            return failed(RetryableError, operation, "", f"no answer from {self._host}: {reason}", hint=NO_ANSWER)
        if (answer := self.answer) is None:
            return None
        status, wait = answer.status_code, answer.headers.get("Retry-After")
        if status == 429:
            return too_many(operation, wait)
        if status >= 500 or status == 408:
            return failed(
                RetryableError, operation, "", f"{self._host} is not available", status, "Try again later.", wait
            )
        if (
            status in (400, 401)
            and re.search(_UNTIMELY, answer.text)
            and (skew := clock.skew(answer.headers.get("Date")))
        ):
            return failed(CredentialsError, operation, "", f"{self._host} refuses the time of the request. {skew}")
        if status < 300 and re.match(r"\s*(<|(\{\s*\})?\s*$)", answer.text):
            return failed(RetryableError, operation, "", f"the answer of {self._host} is no token", hint=NO_ANSWER)
        return None


def words(said: object) -> str:
    """What an SDK or a program said, on one line. It is masked first, since a secret that is cut is not known."""
    text = " ".join(re.sub(r"\beyJ[-\w.]{16,}|\bya29\.[-\w.]+", "(sensitive)", mask(str(said))).split())
    return text if len(text) < 900 else f"{text[:400]} ... {text[-400:]}"
