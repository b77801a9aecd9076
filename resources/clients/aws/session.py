"""The provider's AWS identity, and botocore's clients for it. Each tries a call once."""

import os
import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from resources import __version__
from resources.clients import Clients
from resources.clients.aws.errors import NO_REGION, require_answer, signing_in, translate
from tfplugin import Pace, Problem, Sending, hide

if TYPE_CHECKING:
    from botocore.credentials import ReadOnlyCredentials
    from botocore.session import Session

ROLE_SESSION = "pcluster-terraform-automation"
CONNECT_SECONDS, READ_SECONDS = 10, 30

Key = tuple[str, str, str | None]
"""A service, a region and a role."""

_thread = threading.local()
"""Has the `sending` of the call that this thread makes."""


class Aws:
    """Get it with `clients.get(Aws)`."""

    def __init__(self, clients: Clients) -> None:
        self._settings = clients.settings
        self._lock = threading.RLock()  # a session is not thread-safe; its clients are
        self._sessions: dict[str | None, Session] = {}
        self._clients: dict[Key, Any] = {}
        self._paces: dict[Hashable, Pace] = {}
        self.accounts: dict[str | None, str] = {}
        """By role."""

    @property
    def region(self) -> str:
        """The provider's region. Loads botocore only if a profile has to tell."""
        region = self._settings.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not (region := region or self.setting("region")):
            raise Problem("No AWS region is set.", NO_REGION)
        return str(region).strip().lower()

    @property
    def role(self) -> str | None:
        return (self._settings.role_arn or "").strip() or None

    def pace(self, service: Hashable) -> Pace:
        return self._paces.get(service) or self._paces.setdefault(service, Pace())

    def keys(self, role: str | None) -> "ReadOnlyCredentials":
        """Keys that are valid now. Ask again for each use, since they are renewed before they expire."""
        from botocore.exceptions import NoCredentialsError

        def current() -> "ReadOnlyCredentials":
            with self._lock:
                credentials = self._session(role).get_credentials()
            if credentials is None:
                raise NoCredentialsError
            return credentials.get_frozen_credentials()

        keys = signing_in("Getting AWS credentials", current)
        hide([keys.secret_key, keys.token])
        return keys

    def setting(self, name: str) -> Any:
        """A value of the shared AWS configuration, such as `ca_bundle`."""
        with self._lock:
            return signing_in("Reading the AWS configuration", lambda: self._session(None).get_config_variable(name))

    def client(self, name: str, region: str, role: str | None) -> Any:
        with self._lock:
            if (key := (name, region, role)) not in self._clients:
                self._clients[key] = signing_in(f"Setting up the {name} client", lambda: self._new_client(*key))
            return self._clients[key]

    def attempt(
        self, doing: str, key: Key, operation: str, parameters: dict[str, Any], sending: Sending | None
    ) -> dict[str, Any]:
        """Without `sending`, the call is part of another's sign-in."""
        sent, outer = False, getattr(_thread, "sending", None)

        def leave() -> None:
            nonlocal sent
            if sending:
                sending()
                sent = True

        _thread.sending = leave
        try:
            answer: dict[str, Any] = getattr(self.client(*key), operation)(**parameters)
        except Exception as error:
            if (failure := translate(doing, error, sent=sent)) is error:
                raise
            raise failure from error
        finally:
            _thread.sending = outer
        return answer

    def _new_client(self, name: str, region: str, role: str | None) -> Any:
        from botocore.config import Config

        config = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=READ_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 1},
            max_pool_connections=64,
            user_agent_extra=f"muster/{__version__}",
        )
        session = self._session(role)
        session.get_credentials()  # so that a ValueError below is the address's
        try:
            client: Any = session.create_client(name, region, config=config)
        except ValueError as error:
            raise Problem(f"Cannot reach {name} in {region!r}: {error}", "Correct the region or endpoint.") from error
        client.meta.events.register("before-send", lambda **_: _thread.sending())
        client.meta.events.register("before-parse", require_answer)
        return client

    def _session(self, role: str | None) -> "Session":
        from botocore.session import Session

        if role not in self._sessions:
            settings = self._settings
            profile, key, secret = settings.profile or None, settings.aws_key, settings.aws_secret
            session = Session(profile=profile)
            if role:
                self._assume(session, role)
            elif key and secret:  # with no token, whatever AWS_SESSION_TOKEN holds
                session.set_credentials(key.strip(), secret.strip())
            hide([os.environ.get("AWS_SECRET_ACCESS_KEY"), os.environ.get("AWS_SESSION_TOKEN")])
            self._sessions[role] = session
        return self._sessions[role]

    def _assume(self, session: "Session", role: str) -> None:
        from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials

        sts, request = ("sts", self.region, None), {"RoleArn": role, "RoleSessionName": ROLE_SESSION}

        def renew() -> dict[str, str]:
            keys = self.attempt("sts:AssumeRole", sts, "assume_role", request, None)["Credentials"]
            hide([keys["SecretAccessKey"], keys["SessionToken"]])
            return {
                "access_key": keys["AccessKeyId"],
                "secret_key": keys["SecretAccessKey"],
                "token": keys["SessionToken"],
                "expiry_time": keys["Expiration"].isoformat(),
            }

        class Role(CredentialProvider):
            def load(self) -> Any:
                return DeferredRefreshableCredentials(renew, "assume-role")

        session.register_component("credential_provider", CredentialResolver([Role()]))
