"""Tokens from google-auth for the source that the environment names, and its failures in words."""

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

from resources.clients.failures import failed
from resources.clients.gcp import environment, gcloud
from resources.clients.gcp.environment import CURE, Source
from resources.clients.http import CONNECT_SECONDS, READ_SECONDS
from resources.clients.tokens import TokenSession, words
from resources.clients.variables import value
from tfplugin import CredentialsError, ProviderError, RetryableError, log, register_secret

PLATFORM = "https://www.googleapis.com/auth/cloud-platform"
MACHINE = Source("the service account of this machine", "machine")

_CURES = {
    "service_account": "Check that the key has not been deleted or disabled, and that this machine's clock is right.",
    "authorized_user": "Run `gcloud auth application-default login` again.",
    "external_account": "Check the configuration's credential_source, and the pool provider's audience and condition.",
}
_untyped: Any = (google.auth, Credentials, impersonated_credentials.Credentials, with_scopes_if_required)
_auth, _User, _Impersonated, _scoped = _untyped


class SignIn:
    """One source's credentials, for one thread at a time."""

    def __init__(self, *, go_order: bool = False) -> None:
        """With `go_order`, as in iterative/iterative, a login or this machine's account beats the variables of
        hashicorp/google and gcloud, and a key's own project beats GOOGLE_PROJECT.
        """
        self._session, self._go_order = TokenSession(), go_order
        self._transport = Request(self._session)
        explicit = None if go_order else environment.explicit()
        self.source = explicit or environment.before_the_machine() or self._later_source()
        self.acts_as = environment.impersonation(self.source)
        self._inferred: str | None = None
        self._quota = environment.quota_project(self.source)

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        with self._explained():
            if not self._credentials.valid:
                self._credentials.refresh(self._ask)
                log.debug("Signed in to Google Cloud with %s", self.source.name)
            register_secret(self._credentials.token)
            self._credentials.apply(headers)
        return headers | ({"x-goog-user-project": self._quota} if self._quota else {})

    @functools.cached_property
    def project(self) -> str:
        with self._explained():
            named = environment.named_project(self.source, go_order=self._go_order)
            found = named or next(filter(None, self._implied_projects()), "")
        return environment.checked_project(str(found))

    def _implied_projects(self) -> Iterator[str | None]:
        own = self._own
        if self.source.kind in ("provider", "gcloud"):
            yield self._inferred
        yield _project_in(getattr(own, "service_account_email", None))
        yield self._inferred
        if self.source.kind == "default":
            yield gcloud.project()
        if hasattr(own, "get_project_id"):  # that of a workload identity pool
            yield own.get_project_id(self._ask)
        if self.source.kind != "default":
            yield gcloud.project()
        yield from map(_project_in, self.acts_as[-1:])

    def _later_source(self) -> Source:
        if not environment.has_later_source():
            return MACHINE
        asks = value("NO_GCE_CHECK").lower() != "true"
        return MACHINE if asks and machine_has_account(self._session) else environment.after_the_machine()

    @functools.cached_property
    def _own(self) -> Any:
        """The source's credentials, before any impersonation that a variable asks for."""
        source = self.source
        if source.token:
            return _User(source.token)
        if source.kind == "login":
            return _User(None, refresh_handler=gcloud.token)
        if source.key is None:
            try:
                own, self._inferred = _auth.default(scopes=[PLATFORM], request=self._ask)
            except DefaultCredentialsError:
                raise _NoSource("No Google Cloud credentials were found.", CURE) from None
            return own
        register_secret([value("AWS_SECRET_ACCESS_KEY"), value("AWS_SESSION_TOKEN")])  # federation from AWS reads them
        # With no scopes given, nothing is sent yet, and a user keeps those of the login: no others would be granted.
        own, self._inferred = _auth.load_credentials_from_dict(source.key, request=self._ask)
        if source.key["type"] == "authorized_user" and source.key.get("token_uri"):
            own = own.with_token_uri(source.key["token_uri"])
        return _scoped(own, [PLATFORM])

    @functools.cached_property
    def _credentials(self) -> Any:
        if not self.acts_as:
            return self._own
        *delegates, account = (f"projects/-/serviceAccounts/{each}" for each in self.acts_as)
        host = value("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS").rstrip("/")
        override = f"{host}/v1/{account}:generateAccessToken" if host else None
        return _Impersonated(self._own, self.acts_as[-1], [PLATFORM], delegates, iam_endpoint_override=override)

    def _ask(self, *args: Any, **options: Any) -> Any:
        answer = self._transport(*args, **{"timeout": (CONNECT_SECONDS, READ_SECONDS)} | options)
        busy = answer.status == 429 or answer.status >= 500
        if busy and self.source.kind != "machine" and (trouble := self._session.trouble(self._doing)):
            raise trouble  # before the SDK pauses and tries again by itself
        return answer

    @property
    def _doing(self) -> str:
        return f"Signing in to Google Cloud with {self.source.name}"

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        self._session.forget()
        try:
            yield
        except (RetryableError, _NoSource):
            raise
        except Exception as error:  # besides its own, the SDK lets out whatever a bad file or answer causes
            raise self._session.trouble(self._doing) or self._refused_impersonation() or self._refused(error) from None

    def _refused(self, error: Exception) -> ProviderError:
        key = self.source.key or {}
        origin = key["source_credentials"] if isinstance(key.get("source_credentials"), dict) else key
        hint = "Run `gcloud auth login`." if self.source.kind == "login" else _CURES.get(str(origin.get("type")), CURE)
        if isinstance(error, ProviderError):
            return failed(CredentialsError, self._doing, "", words(error.summary), hint=error.detail or hint)
        said = words(f"{error} is missing" if isinstance(error, KeyError) else error.args[0] if error.args else error)
        said = said.replace("The file dict object", "It").replace(" from dict object", "")
        if "_own" not in vars(self):
            return CredentialsError(f"No usable Google Cloud credentials in {self.source.name}: {said}", CURE)
        return failed(
            RetryableError if getattr(error, "retryable", False) else CredentialsError, self._doing, "", said, hint=hint
        )

    def _refused_impersonation(self) -> ProviderError | None:
        answer = self._session.answer
        if answer is None or answer.ok or not (asked := re.search(r"([^/]+):generateAccessToken", answer.url)):
            return None
        try:
            code, said = (str(answer.json()["error"].get(name, "")) for name in ("status", "message"))
        except (ValueError, LookupError, TypeError, AttributeError):
            code = said = ""
        federated = (self.source.key or {}).get("type") == "external_account" and asked[1] not in self.acts_as
        role = "roles/iam.workloadIdentityUser" if federated else "roles/iam.serviceAccountTokenCreator"
        if "SERVICE_DISABLED" in answer.text:
            hint = "Enable the API once: `gcloud services enable iamcredentials.googleapis.com`."
        elif answer.status_code == 401:
            hint = f"Renew the credentials in {self.source.name}."
        elif "ACCESS_TOKEN_SCOPE_INSUFFICIENT" in answer.text:
            hint = f"Give {self.source.name} the scope cloud-platform."
        else:
            hint = f"Check that the account exists, and grant the caller {role} on it. A grant can take minutes."
        operation = f"Impersonating {asked[1]} with {self.source.name}"
        return failed(CredentialsError, operation, code, words(said), answer.status_code, hint)


class _NoSource(CredentialsError):
    pass


def machine_has_account(session: TokenSession) -> bool:
    """One short look: google-auth's own takes many seconds where there is no metadata server."""
    host = value("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP") or "169.254.169.254"
    url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/email"
    try:
        answer = session.get(
            url, headers={"Metadata-Flavor": "Google"}, timeout=(1, 3), proxies={"http": "", "all": ""}
        )
    except OSError:
        return False
    return answer.ok and answer.headers.get("Metadata-Flavor") == "Google"


def _project_in(account: object) -> str | None:
    found = re.search(r"@(.+)\.iam\.gserviceaccount\.com$", str(account))
    return found[1] if found else None
