"""A boto3 session with the provider's files, authorities and models."""

import os
import re
from collections.abc import Callable
from typing import Any

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.credentials import Credentials, DeferredRefreshableCredentials, ReadOnlyCredentials
from botocore.utils import IMDSRegionProvider

from resources import __version__
from resources.clients import trust
from resources.clients.aws import secrets
from resources.clients.aws.errors import require_answer
from resources.clients.aws.models import MODELS
from resources.clients.aws.roles import expand
from resources.clients.aws.sdk.files import SharedFiles
from resources.clients.aws.sdk.sources import SIGN_IN, Chain
from tfplugin import CredentialsError

CONNECT_SECONDS, READ_SECONDS = 10, 30

_NEVER_FIRED = re.compile(r"docs\.|creating-resource-class\.|[^.]+\.(s3|s3-control|glacier|rds|neptune|docdb)(\.|$)")
"""Most of the events that a session has handlers for. Registering them is most of what a session costs."""


class _Core(botocore.session.Session):
    def __init__(self, files: SharedFiles, profile: str | None) -> None:
        self._files = files
        super().__init__(profile=profile)
        self.register_component("data_loader", MODELS)

    @property
    def full_config(self) -> dict[str, Any]:
        return self._files.both

    def get_config_variable(self, logical_name: str, methods: Any = None) -> Any:
        """Every client asks here for its authorities, and so do those that botocore makes to sign in."""
        if logical_name == "ca_bundle":
            return self.own_authorities() or trust.authorities()
        value = super().get_config_variable(logical_name, methods)
        return (value or "").strip() or None if logical_name == "profile" else value

    def own_authorities(self) -> str:
        return expand(os.environ.get("AWS_CA_BUNDLE") or self.get_scoped_config().get("ca_bundle", ""))

    def register(self, event_name: str, *args: Any, **options: Any) -> None:
        if not _NEVER_FIRED.match(event_name):
            super().register(event_name, *args, **options)


class _RoleKeys(DeferredRefreshableCredentials):
    """botocore starts to renew with 15 minutes left. For the shortest session, that is at every call."""

    _advisory_refresh_timeout, _mandatory_refresh_timeout = 600, 300


class Session:
    """One identity. Before it signs, one of the `use_` methods says where its keys come from."""

    def __init__(self, files: SharedFiles, profile: str | None) -> None:
        secrets.hide_environment()
        self._core = core = _Core(files, profile)
        if core.profile and core.profile not in core.available_profiles:
            hint = "Correct AWS_PROFILE or the provider's `profile`."
            raise CredentialsError(f"There is no AWS profile {core.profile} in {files.names}.", hint)
        core.set_default_client_config(
            Config(
                connect_timeout=CONNECT_SECONDS,
                read_timeout=READ_SECONDS,
                retries={"mode": "standard"},  # for the calls that botocore makes to sign in
                user_agent_extra=f"muster/{__version__}",
            )
        )
        for name in SIGN_IN:
            core.register(f"before-parameter-build.{name}", lambda params, **_: secrets.hide_named(params))
            core.register(f"after-call.{name}", lambda parsed, **_: secrets.hide_named(parsed))
        self._boto = boto3.Session(botocore_session=core)
        self._chain = Chain(core, files, self._boto.client)
        self._credentials: Credentials | None = None
        core.register_component("credential_provider", self)

    @property
    def has_source(self) -> bool:
        return self._credentials is not None

    @property
    def source(self) -> str:
        """Where the keys come from, and how to renew them. Empty for a role."""
        return self._chain.describe(self._credentials)

    def setting(self, name: str) -> Any:
        return self._core.get_config_variable(name)

    def own_authorities(self) -> str:
        """AWS_CA_BUNDLE or the profile's ca_bundle, if either is set."""
        return self._core.own_authorities()

    def instance_region(self) -> str:
        """Empty off EC2. botocore takes a Local Zone for a region."""
        found = re.match(r"[a-z]+(-[a-z]+)+-\d+", IMDSRegionProvider(self._core).provide() or "")
        return found[0] if found else ""

    def use_keys(self, key: str, secret: str, token: str | None) -> None:
        self._credentials = self._chain.given(Credentials(key, secret, token))

    def use_role(self, assume: Callable[[], dict[str, Any]]) -> None:
        """`assume` gives STS's answer. It is called at the first use, and again before the keys expire."""

        def renew() -> dict[str, str]:
            keys = assume()["Credentials"]
            return {
                "access_key": keys["AccessKeyId"],
                "secret_key": keys["SecretAccessKey"],
                "token": keys["SessionToken"],
                "expiry_time": keys["Expiration"].isoformat(),
            }

        self._credentials = _RoleKeys(renew, "assume-role")

    def use_chain(self, region: str) -> None:
        """`region` is that of STS."""
        self._credentials = self._chain.load(region)

    def load_credentials(self) -> Credentials:
        """As botocore asks for them."""
        assert self._credentials
        return self._credentials

    def keys(self) -> ReadOnlyCredentials:
        return self.load_credentials().get_frozen_credentials()

    def client(self, name: str, region: str, *, signed: bool) -> Any:
        """It tries a call once."""
        options: dict[str, Any] = {} if signed else {"signature_version": UNSIGNED}
        config = Config(retries={"mode": "standard", "total_max_attempts": 1}, max_pool_connections=64, **options)
        client = self._boto.client(name, region, config=config)
        client.meta.events.register("before-parse", require_answer)
        return client
