"""The HTTP session through which azure-identity and google-auth request tokens. Importing this loads requests."""

import contextlib
import json
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests

from resources.clients import clock, trust
from resources.clients.failures import NO_RESPONSE_HINT, api_error
from resources.clients.http import root_cause
from resources.clients.requests_session import RequestsSession
from tfplugin import ApiError, CredentialsError, RetryableError, ThrottlingError, mask, register_secret

_SECRET_FIELDS = {
    *("access_token", "assertion", "client_assertion", "client_secret", "id_token", "password", "refresh_token"),
    *("subject_token", "accessToken", "oidcToken", "SecretAccessKey", "Token", "value"),
}
_BAD_TIMESTAMP = r"AADSTS700024|reasonable timeframe|Signature (expired|not yet current)"
"""How Entra, Google and Google's federation from AWS reject an assertion whose timestamps are out of range."""


class TokenSession(RequestsSession):
    """Masks the secrets in token requests, and keeps the last response or exception, which the SDKs' errors drop."""

    def __init__(self) -> None:
        super().__init__()
        self.last_response: requests.Response | None = None
        self._host = ""
        self._exception: BaseException | None = None

    def reset(self) -> None:
        """Forget the last request."""
        self.last_response = self._exception = None

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        self.reset()
        self._host = urlsplit(str(request.url)).hostname or ""
        register_secret(str(request.headers.get("Authorization", "")).partition(" ")[2])
        body = request.body.decode(errors="replace") if isinstance(request.body, bytes) else str(request.body or "")
        register_secret([value for name, value in parse_qsl(body) if name in _SECRET_FIELDS])
        try:
            response = super().send(request, **options)
            content = response.content
        except OSError as exception:
            self._exception = exception
            raise
        with contextlib.suppress(ValueError, AttributeError):
            register_secret([value for name, value in json.loads(content).items() if name in _SECRET_FIELDS])
        self.last_response = response
        return response

    def last_error(self, operation: str) -> ApiError | None:
        """Return the error for the last request if the network, the server's health or the clock made it fail.

        Return None if it succeeded, or if the server rejected the credentials themselves.
        """
        host = self._host
        if cause := self._exception:
            if not isinstance(cause, requests.RequestException):  # REQUESTS_CA_BUNDLE names no file
                return api_error(CredentialsError, operation, str(cause), trust.HINT, code="invalid_ca_bundle")
            cause, reason = root_cause(cause)
            if hasattr(cause, "verify_code"):
                message, hint = f"{host} is not trusted: {reason}", clock.certificate_date_hint(cause) or trust.HINT
                return api_error(ApiError, operation, message, hint, code="untrusted_certificate")
            return api_error(RetryableError, operation, f"no response from {host}: {reason}", NO_RESPONSE_HINT)
        if (response := self.last_response) is None:
            return None
        status, delay = response.status_code, response.headers.get("Retry-After")
        if status == 429:
            return api_error(ThrottlingError, operation, "too many requests", status=status, retry_after=delay)
        if status >= 500 or status == 408:
            message = f"{host} is not available"
            return api_error(RetryableError, operation, message, "Try again later.", status=status, retry_after=delay)
        is_bad_timestamp = status in (400, 401) and re.search(_BAD_TIMESTAMP, response.text)
        if is_bad_timestamp and (skew := clock.skew_hint(response.headers.get("Date"))):
            message = f"{host} rejected the time of the request. {skew}"
            return api_error(CredentialsError, operation, message, code="clock_skew")
        if status < 300 and re.match(r"\s*(<|(\{\s*\})?\s*$)", response.text):
            return api_error(RetryableError, operation, f"the response of {host} holds no token", NO_RESPONSE_HINT)
        return None


def one_line(output: object) -> str:
    """Return an SDK's or a program's message as one short line. It is masked before it is cut, or a part could show."""
    text = " ".join(re.sub(r"\beyJ[-\w.]{16,}|\bya29\.[-\w.]+", "(sensitive)", mask(str(output))).split())
    return text if len(text) < 900 else f"{text[:400]} ... {text[-400:]}"
