"""The provider's AWS identities, and boto3's clients for them. Each tries a call once."""

import contextlib
import functools
import os
import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from resources.clients import Clients
from resources.clients.aws import roles, secrets
from resources.clients.aws.errors import BAD_KEYS, NO_REGION, signing_in, translate
from resources.clients.aws.roles import ANONYMOUS, Role
from tfplugin import (
    ApiError,
    BeforeSend,
    CredentialsError,
    OutcomeUnknownError,
    ProviderError,
    RateLimiter,
    RetryableError,
    UnknownValueError,
)

if TYPE_CHECKING:
    from botocore.credentials import ReadOnlyCredentials

    from resources.clients.aws import sdk

Key = tuple[str, str, Role | None]
"""A service, a region and a role."""

_thread = threading.local()
"""Has the `sending` of the call that this thread makes."""


class Aws:
    """Get it with `clients.get(Aws)`."""

    def __init__(self, clients: Clients) -> None:
        self._settings = clients.settings
        self._making = threading.RLock()  # never held while a source of credentials or a service is awaited
        self._signing_in = threading.RLock()  # a session is not thread-safe; its clients are
        self._asking = threading.Lock()
        self._sessions: dict[Role | None, sdk.Session] = {}
        self._on_top: dict[str, Role] = {}
        self._clients: dict[Key, Any] = {}
        self._paces: dict[Hashable, RateLimiter] = {}
        self.accounts: dict[Role | None, str] = {}

    @property
    def named_region(self) -> str:
        """Empty if nothing names one. Loads boto3 only if a profile has to tell."""
        region = self._settings.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return str(region or self.setting("region") or "").strip().lower()

    @property
    def region(self) -> str:
        """The provider's region."""
        if not (region := self.any_region):
            raise ProviderError("No AWS region is set.", NO_REGION)
        return region

    @property
    def any_region(self) -> str:
        """The same, or empty if there is none."""
        return self.named_region or self._instance_region

    @functools.cached_property
    def _instance_region(self) -> str:
        return signing_in("Asking the instance metadata service for the region", self._session(None).instance_region)

    @property
    def role(self) -> Role | None:
        """Who makes the provider's calls."""
        return self.identity(self._settings.role_arn)

    def identity(self, arn: str | None = None) -> Role | None:
        """The last role of the provider's blocks, or this one on top of it."""
        with self._making:
            if not (arn := (arn or "").strip()):
                return self._configured
            return self._on_top.setdefault(arn, roles.on_top(self._configured, arn))

    def pace(self, service: Hashable) -> RateLimiter:
        if service not in self._paces:
            retries = None
            with contextlib.suppress(UnknownValueError):  # no read waits for it
                retries = self._settings.max_retries
            self._paces.setdefault(service, RateLimiter(retries))
        return self._paces[service]

    def keys(self, role: Role | None, region: str) -> "ReadOnlyCredentials":
        """Keys that are valid now, of an allowed account. Ask again for each use, since they are renewed."""
        self._admit(role, region)
        return signing_in("Getting AWS credentials", lambda: self._signed_in(role, region).keys())

    def source(self, role: Role | None) -> str:
        """A cure for keys that a service refuses."""
        return self._session(role).source

    def setting(self, name: str) -> Any:
        """A value of the shared AWS configuration. `ca_bundle` always names a file."""
        return signing_in("Reading the AWS configuration", lambda: self._session(None).setting(name))

    def own_authorities(self) -> str:
        """AWS_CA_BUNDLE or the profile's ca_bundle, if either is set."""
        return self._session(None).own_authorities()

    def has_client(self, key: Key) -> bool:
        return key in self._clients

    def client(self, key: Key) -> Any:
        if key not in self._clients:
            with self._signing_in:
                if key not in self._clients:
                    self._clients[key] = signing_in(f"Setting up the {key[0]} client", lambda: self._new_client(*key))
        return self._clients[key]

    def attempt(
        self, description: str, key: Key, operation: str, parameters: dict[str, Any], sending: BeforeSend | None
    ) -> dict[str, Any]:
        """Without `sending`, the call is part of another's sign-in."""
        sent, outer, (_, region, role) = False, getattr(_thread, "sending", None), key
        if sending:
            self._admit(role, region)

        def leave() -> None:
            nonlocal sent
            if sending:
                sending()
                sent = True

        _thread.sending = leave
        try:
            answer: dict[str, Any] = getattr(self.client(key), operation)(**parameters)
        except Exception as error:
            if (failure := translate(description, error, sent=sent)) is error:
                if isinstance(error, OutcomeUnknownError) and not sent:  # a page in the place of STS's answer
                    raise RetryableError(error.summary, error.detail) from error
                raise
            if isinstance(failure, ApiError) and failure.summary.endswith(BAD_KEYS) and role is not ANONYMOUS:
                failure.detail = f"{failure.detail} {self.source(role)}".strip()
            raise failure from error
        finally:
            _thread.sending = outer
        return answer

    @functools.cached_property
    def _configured(self) -> Role | None:
        return roles.configured(self._settings)

    @functools.cached_property
    def _files(self) -> "sdk.SharedFiles":
        from resources.clients.aws import sdk

        return sdk.SharedFiles(self._settings.shared_config_files, self._settings.shared_credentials_files)

    def _admit(self, role: Role | None, region: str) -> None:
        """Every call passes here, or takes its keys from `keys`, except those to STS that sign in."""
        allowed, forbidden = (
            {each.strip() for each in ids or ()}
            for ids in (self._settings.allowed_account_ids, self._settings.forbidden_account_ids)
        )
        if not (allowed or forbidden):
            return
        with self._asking:
            if role not in self.accounts:
                description, sts = "Checking the AWS account (sts:GetCallerIdentity)", ("sts", self._home(region), role)
                self.accounts[role] = self.attempt(description, sts, "get_caller_identity", {}, None)["Account"]
        if (account := self.accounts[role]) in forbidden or (allowed and account not in allowed):
            listed = "forbidden_account_ids names" if account in forbidden else "allowed_account_ids does not name"
            raise ProviderError(
                f"The credentials are for the AWS account {account}, which the provider's {listed}.",
                "Nothing was sent there. Use the credentials of another account, or correct the list.",
            )

    def _home(self, region: str) -> str:
        """Where STS is asked: in the provider's region, or with none in that of the call."""
        with contextlib.suppress(ProviderError, UnknownValueError):
            return self.named_region or region
        return region

    def _new_client(self, name: str, region: str, role: Role | None) -> Any:
        session = self._session(None) if role is ANONYMOUS else self._signed_in(role, region)
        try:
            client = session.client(name, region, signed=role is not ANONYMOUS)
        except ValueError as error:
            raise ProviderError(
                f"Cannot reach {name} in {region!r}: {error}", "Correct the region or endpoint."
            ) from error
        client.meta.events.register("before-send", lambda **_: _thread.sending())
        return client

    def _signed_in(self, role: Role | None, region: str) -> "sdk.Session":
        with self._signing_in:
            session = self._session(role)
            if not session.has_source:
                settings, home = self._settings, self._home(region)
                if role:
                    session.use_role(lambda: self._assume(role, home))
                elif key := settings.access_key or settings.aws_key:  # AWS_SESSION_TOKEN belongs to other keys
                    secret, token = settings.secret_key or settings.aws_secret or "", settings.token or ""
                    session.use_keys(key.strip(), secret.strip(), token.strip() or None)
                else:
                    session.use_chain(home)
            return session

    def _session(self, role: Role | None) -> "sdk.Session":
        from resources.clients.aws import sdk

        with self._making:
            if role not in self._sessions:
                self._sessions[role] = sdk.Session(self._files, (self._settings.profile or "").strip() or None)
            return self._sessions[role]

    def _assume(self, role: Role, region: str) -> dict[str, Any]:
        request = dict(role.request)
        if role.token_file:
            try:
                request["WebIdentityToken"] = secrets.read_token(role.token_file)
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", "it is not text")
                hint = "Correct web_identity_token_file or AWS_WEB_IDENTITY_TOKEN_FILE."
                raise CredentialsError(
                    f"{role.description} failed: cannot read {role.token_file}: {reason}", hint
                ) from None
        try:
            return self.attempt(role.description, ("sts", region, role.parent), role.operation, request, None)
        except CredentialsError as error:
            error.detail = error.detail or role.hint
            raise
