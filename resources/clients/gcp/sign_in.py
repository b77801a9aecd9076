"""Gets tokens from google-auth for the chosen source, and explains its failures. Importing this loads google-auth."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import google.auth
from google.auth import impersonated_credentials
from google.auth.credentials import with_scopes_if_required
from google.auth.exceptions import DefaultCredentialsError
from google.auth.transport.requests import Request
from google.oauth2.credentials import Credentials

from resources.clients.failures import api_error
from resources.clients.gcp import credentials, gcloud
from resources.clients.gcp.credentials import DEFAULT_CREDENTIALS, GCLOUD_LOGIN, HINT, METADATA_SERVER
from resources.clients.http import CONNECT_SECONDS, READ_SECONDS
from resources.clients.tokens import TokenSession, one_line
from resources.clients.variables import value
from tfplugin import CredentialsError, ProviderError, RetryableError, log, register_secret

SCOPE = "https://www.googleapis.com/auth/cloud-platform"

_HINTS = {
    "service_account": "Check that the key has not been deleted or disabled, and that this machine's clock is right.",
    "authorized_user": "Run `gcloud auth application-default login` again.",
    "external_account": "Check the configuration's credential_source, and the pool provider's audience and condition.",
}
"""Keyed by the `type` of the JSON credentials."""
_untyped: Any = (google.auth, Credentials, impersonated_credentials.Credentials, with_scopes_if_required)
_auth, _UserCredentials, _ImpersonatedCredentials, _with_scopes = _untyped


class _NoCredentialsError(CredentialsError):
    code = "no_credentials"


class GcpSignIn:
    """The credentials of the first source that exists. It is not thread-safe."""

    def __init__(self, *, legacy_order: bool = False) -> None:
        self._session, self._go_order = TokenSession(), legacy_order
        self._transport = Request(self._session)
        self.source = credentials.find_source(legacy_order=legacy_order)
        self.impersonation_chain = credentials.impersonation_chain(self.source)
        self._operation = f"Signing in to Google Cloud with {self.source.name}"
        self._credentials_project: str | None = None
        self._quota_project = credentials.quota_project(self.source)

    def headers(self) -> dict[str, str]:
        """Return the headers for a request, after renewing the token if it has expired."""
        headers: dict[str, str] = {}
        with self._explain_errors():
            if not self._credentials.valid:
                self._credentials.refresh(self._request)
                log.debug("Signed in to Google Cloud with %s", self.source.name)
            register_secret(self._credentials.token)
            self._credentials.apply(headers)
        return headers | ({"x-goog-user-project": self._quota_project} if self._quota_project else {})

    @functools.cached_property
    def project(self) -> str:
        with self._explain_errors():
            named = credentials.named_project(self.source, legacy_order=self._go_order)
            found = named or next(filter(None, self._implied_projects()), "")
        return credentials.validate_project(str(found))

    def _implied_projects(self) -> Iterator[str | None]:
        """Yield the projects to use if none is named, best first. Some cost a request or a run of gcloud."""
        base = self._base_credentials
        yield _project_of_account(getattr(base, "service_account_email", None))
        yield self._credentials_project
        if self.source.name == DEFAULT_CREDENTIALS:
            yield gcloud.project()
        if hasattr(base, "get_project_id"):  # the project of a workload identity pool
            yield base.get_project_id(self._request)
        if self.source.name != DEFAULT_CREDENTIALS:
            yield gcloud.project()
        yield from map(_project_of_account, self.impersonation_chain[-1:])

    @functools.cached_property
    def _base_credentials(self) -> Any:
        """The source's credentials, before any impersonation that a variable asks for."""
        source = self.source
        if source.token:
            return _UserCredentials(source.token)
        if source.name == GCLOUD_LOGIN:
            return _UserCredentials(None, refresh_handler=gcloud.token)
        if source.key is None:
            try:
                base, self._credentials_project = _auth.default(scopes=[SCOPE], request=self._request)
            except DefaultCredentialsError:
                raise _NoCredentialsError("No Google Cloud credentials were found.", HINT) from None
            return base
        register_secret([value("AWS_SECRET_ACCESS_KEY"), value("AWS_SESSION_TOKEN")])  # federation from AWS reads them
        # Without scopes this sends no request, and a user keeps the login's scopes, which are all that Google grants.
        base, self._credentials_project = _auth.load_credentials_from_dict(source.key, request=self._request)
        if source.key["type"] == "authorized_user" and source.key.get("token_uri"):
            base = base.with_token_uri(source.key["token_uri"])
        return _with_scopes(base, [SCOPE])

    @functools.cached_property
    def _credentials(self) -> Any:
        if not (chain := self.impersonation_chain):
            return self._base_credentials
        *delegates, account = (f"projects/-/serviceAccounts/{each}" for each in chain)
        host = value("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS").rstrip("/")
        url = f"{host}/v1/{account}:generateAccessToken" if host else None
        return _ImpersonatedCredentials(
            self._base_credentials, chain[-1], [SCOPE], delegates, iam_endpoint_override=url
        )

    def _request(self, *args: Any, **options: Any) -> Any:
        """Send a request for google-auth. Raise if the server is busy, so that `ctx` retries and the SDK does not."""
        response = self._transport(*args, **{"timeout": (CONNECT_SECONDS, READ_SECONDS)} | options)
        is_busy = response.status == 429 or response.status >= 500
        if is_busy and self.source.name != METADATA_SERVER and (error := self._session.last_error(self._operation)):
            raise error
        return response

    @contextlib.contextmanager
    def _explain_errors(self) -> Iterator[None]:
        self._session.reset()
        try:
            yield
        except (RetryableError, _NoCredentialsError):
            raise
        except Exception as error:  # a bad file or response can make the SDK raise anything
            explained = self._session.last_error(self._operation) or self._impersonation_error()
            raise explained or self._credentials_error(error) from None

    def _credentials_error(self, error: Exception) -> ProviderError:
        """Return the error for credentials that cannot be loaded, or that Google has rejected."""
        key = self.source.key or {}
        origin = key["source_credentials"] if isinstance(key.get("source_credentials"), dict) else key
        is_login = self.source.name == GCLOUD_LOGIN
        hint = "Run `gcloud auth login`." if is_login else _HINTS.get(str(origin.get("type")), HINT)
        if isinstance(error, ProviderError):
            message = one_line(error.summary)
            return api_error(CredentialsError, self._operation, message, error.detail or hint, code=error.code)
        reason = f"{error} is missing" if isinstance(error, KeyError) else error.args[0] if error.args else error
        message = one_line(reason).replace("The file dict object", "It").replace(" from dict object", "")
        if "_base_credentials" not in vars(self):
            summary = f"No usable Google Cloud credentials in {self.source.name}: {message}"
            return CredentialsError(summary, HINT, code="invalid_credentials")
        error_class = RetryableError if getattr(error, "retryable", False) else CredentialsError
        return api_error(error_class, self._operation, message, hint)

    def _impersonation_error(self) -> ProviderError | None:
        """Return the error if the last request was an impersonation that Google denied."""
        response = self._session.last_response
        if response is None or response.ok or not (match := re.search(r"([^/]+):generateAccessToken", response.url)):
            return None
        try:
            api_code, message = (str(response.json()["error"].get(name, "")) for name in ("status", "message"))
        except (ValueError, LookupError, TypeError, AttributeError):
            api_code = message = ""
        account, key_type = match[1], (self.source.key or {}).get("type")
        is_federated = key_type == "external_account" and account not in self.impersonation_chain
        role = "roles/iam.workloadIdentityUser" if is_federated else "roles/iam.serviceAccountTokenCreator"
        if "SERVICE_DISABLED" in response.text:
            hint = "Enable the API once: `gcloud services enable iamcredentials.googleapis.com`."
        elif response.status_code == 401:
            hint = f"Renew the credentials in {self.source.name}."
        elif "ACCESS_TOKEN_SCOPE_INSUFFICIENT" in response.text:
            hint = f"Give {self.source.name} the scope cloud-platform."
        else:
            hint = f"Check that the account exists, and grant the caller {role} on it. A grant can take minutes."
        return api_error(
            CredentialsError,
            f"Impersonating {account} with {self.source.name}",
            one_line(message),
            hint,
            code="impersonation_denied",
            api_code=api_code,
            status=response.status_code,
        )


def _project_of_account(account: object) -> str | None:
    found = re.search(r"@(.+)\.iam\.gserviceaccount\.com$", str(account))
    return found[1] if found else None
