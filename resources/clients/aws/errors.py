"""botocore's failures as the framework's, and telling a service's answer from what only stands in its place."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from resources.clients import clock, trust
from resources.clients.failures import failed, kind_of, not_an_answer
from tfplugin import (
    ApiError,
    CredentialsError,
    OutcomeUnknownError,
    ProviderError,
    RetryableError,
    ThrottlingError,
    UnknownValueError,
)

T = TypeVar("T")

NO_REGION = "Set AWS_REGION, or the provider's `region`."
_THROTTLED = ("Throttl", "TooManyRequests", "RequestLimitExceeded", "SlowDown")
_RENEW = "Renew the AWS credentials and run the command again."
_CURES = {"ExpiredToken": _RENEW, "ExpiredTokenException": _RENEW, "RequestExpired": _RENEW, "NoRegionError": NO_REGION}
_BAD_SIGNATURE = ("RequestExpired", "AuthFailure", "InvalidSignatureException", "SignatureDoesNotMatch")
_BAD_KEY = ("ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "UnrecognizedClientException")
BAD_KEYS = tuple(f"({code})" for code in (*_BAD_SIGNATURE, *_BAD_KEY))
"""How the summary ends when a service refuses the keys themselves."""
_UNTRUSTED = r"CERTIFICATE_VERIFY_FAILED|\[X509|PEM lib|doesn't match|\[Errno (2|13|20|21)\]"
"""A bad certificate, or a bad file of authorities, as against a TLS connection that broke."""
_TRUST = f"{trust.CURE} AWS_CA_BUNDLE, or else the profile's ca_bundle, takes the place of both."
_PROXY = "Check HTTPS_PROXY and NO_PROXY. A proxy is http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, URL-encoded."


def translate(operation: str, error: Exception, *, sent: bool) -> BaseException:
    """Unless the request was `sent`, what failed is the sign-in that comes before it."""
    if isinstance(error, ProviderError | UnknownValueError):
        return error
    from botocore import exceptions
    from botocore.parsers import ResponseParserError
    from urllib3.exceptions import LocationValueError

    code, message, status, wait = type(error).__name__, str(error), 0, None
    kind: type[ApiError] = ApiError
    hint, skew, cause = "", "", getattr(error, "kwargs", {}).get("error")
    if isinstance(error, exceptions.ClientError):
        code, message = (str(error.response.get("Error", {}).get(key) or "") for key in ("Code", "Message"))
        about = error.response.get("ResponseMetadata", {})
        status, wait = about.get("HTTPStatusCode", 0), about.get("HTTPHeaders", {}).get("retry-after")
        kind = ThrottlingError if any(word in code for word in _THROTTLED) else kind_of(status)
        message = "the answer is a page" if message.lstrip().startswith("<") else message
        if code in (*_BAD_SIGNATURE, "RequestTimeTooSkewed"):
            skew = clock.skew(about.get("HTTPHeaders", {}).get("date"))
    elif isinstance(error, exceptions.SSLError | exceptions.ProxyConnectionError) and re.search(_UNTRUSTED, str(cause)):
        message = f"{message.partition('?')[0].removesuffix(str(cause)).strip()}: {cause}"
        hint = clock.certificate_dates(cause) or _TRUST
    elif isinstance(cause, LocationValueError):  # its text quotes a part of the address, perhaps of the password
        message, hint = "the proxy's address cannot be read", _PROXY
    elif isinstance(error, exceptions.ProxyConnectionError):
        kind, message, hint = (
            OutcomeUnknownError,
            f"no way through the proxy: {getattr(cause, 'original_error', '')}",
            _PROXY,
        )
    elif isinstance(error, exceptions.EndpointConnectionError | exceptions.ConnectTimeoutError):
        kind = RetryableError
    elif isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError):
        kind = OutcomeUnknownError
    elif isinstance(error, ResponseParserError):
        kind, message = OutcomeUnknownError, "the answer cannot be read"
    elif isinstance(error, exceptions.ParamValidationError):
        return failed(kind, operation, code, message)
    elif sent and not isinstance(error, exceptions.BotoCoreError):
        return error
    if not sent and kind is not ThrottlingError:
        kind = CredentialsError if kind is ApiError else RetryableError
    failure = failed(kind, operation, code, message, status, hint or _CURES.get(code, ""), wait)
    if skew:  # in the summary, which is all that the CML CLI shows. It then no longer ends as one of BAD_KEYS
        failure.summary, failure.detail = f"{failure.summary}. {skew}", ""
    if not sent:  # a handler would take STS's or SSO's words for those of its own service
        failure.api_code, failure.api_message, failure.status = "", "", 0
    return failure


def signing_in(operation: str, step: Callable[[], T]) -> T:
    try:
        return step()
    except (ProviderError, UnknownValueError):
        raise
    except Exception as error:
        raise translate(operation, error, sent=False) from error


def require_answer(operation_model: Any, response_dict: dict[str, Any], **_: object) -> None:
    """botocore would read a page, or an empty body, as an answer that lists nothing."""
    status, body = response_dict["status_code"], response_dict["body"]
    if status < 300 and not _is_answer(operation_model, body, response_dict["headers"]):
        raise not_an_answer(f"{operation_model.service_model.service_name}:{operation_model.name}", status)


def _is_answer(operation: Any, body: bytes, headers: Any) -> bool:
    if operation.service_model.protocol != "rest-json":
        return bool(re.match(rb"\s*(<\?[^>]*>\s*)?<\w+Response[\s>/]", body))
    members = operation.output_shape.members if operation.output_shape else {}
    if operation.name.startswith(("Update", "Delete", "Cancel", "GetRestApis")):  # these may leave out every member
        members = {}
    if not body.strip():
        return not members and "x-amzn-requestid" in headers
    if not body.lstrip().startswith(b"{"):
        return False
    if any(f'"{name}"'.encode() in body for name in members):  # spares parsing a long listing twice
        return body.rstrip().endswith(b"}")
    try:
        return not members and "message" not in json.loads(body)
    except ValueError:
        return False
