"""botocore's credential chain, wrapped so that each source masks its secrets and is named in its errors."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from botocore import credentials as boto
from botocore.exceptions import ClientError, CredentialRetrievalError, RefreshWithMFAUnsupportedError
from botocore.httpsession import URLLib3Session
from botocore.session import Session
from botocore.tokens import SSOTokenProvider
from botocore.utils import ContainerMetadataFetcher, InstanceMetadataFetcher, resolve_imds_endpoint_mode

from resources.clients.aws import secrets
from resources.clients.aws.errors import translate
from resources.clients.aws.sdk.files import SharedFiles
from resources.clients.aws.sdk.programs import MFA_HINT, CredentialProcess, UnusableSourceError, prompt_for_mfa_code
from tfplugin import ApiError, CredentialsError, ProviderError, RetryableError, log, register_secret


class SourceDescription(NamedTuple):
    """How messages describe a source of credentials, and what to do if it fails."""

    name: str
    hint: str


SIGN_IN_SERVICES = ("sts", "sso", "sso-oidc", "signin")
"""The services that issue keys."""

_KEYS = "Give it a current aws_access_key_id and aws_secret_access_key, and with temporary keys aws_session_token."
_SOURCES = {
    "explicit": SourceDescription("the provider block", "Give it current keys, and with temporary keys their `token`."),
    "env": SourceDescription(
        "the environment",
        "Export a current AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, with the AWS_SESSION_TOKEN and "
        "AWS_CREDENTIAL_EXPIRATION that belong to them, or unset all four.",
    ),
    "assume-role": SourceDescription(
        "the role_arn of the profile {}", "Check that profile, and that the role's trust policy admits its source."
    ),
    "assume-role-with-web-identity": SourceDescription(
        "the web identity token",
        "Check AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN, or web_identity_token_file and role_arn in the profile "
        "{}, and that the role's trust policy admits the token.",
    ),
    "sso": SourceDescription(
        "the SSO session of the profile {}", "Run `aws sso login --profile {}`, or correct its settings."
    ),
    "shared-credentials-file": SourceDescription("the profile {} of the credentials file", _KEYS),
    "login": SourceDescription("the login session of the profile {}", "Run `aws login --profile {}`."),
    "custom-process": SourceDescription(
        "the credential_process of the profile {}",
        "Run it yourself: it must print only a JSON object with Version 1, AccessKeyId and SecretAccessKey.",
    ),
    "config-file": SourceDescription("the profile {} of the config file", _KEYS),
    "ec2-credentials-file": SourceDescription("AWS_CREDENTIAL_FILE", "Correct that file, or unset the variable."),
    "boto-config": SourceDescription("BOTO_CONFIG, /etc/boto.cfg or ~/.boto", _KEYS),
    "container-role": SourceDescription(
        "the container's endpoint",
        "Check the role of the task or pod, AWS_CONTAINER_CREDENTIALS_FULL_URI or _RELATIVE_URI, and "
        "AWS_CONTAINER_AUTHORIZATION_TOKEN or _TOKEN_FILE.",
    ),
    "iam-role": SourceDescription(
        "the instance metadata service", "Check the instance's profile and its metadata options."
    ),
}
"""Keyed by botocore's name for the method. `{}` stands for the profile."""
_EXPIRED = "the keys have expired"


class CredentialChain:
    """Finds credentials in the AWS CLI's order."""

    def __init__(self, session: Session, files: SharedFiles) -> None:
        self._session, self._files = session, files
        self._region = ""
        self._renewal_error: Exception | None = None
        """The error of the last attempt to renew keys. botocore swallows it for as long as it has older keys."""
        for service in SIGN_IN_SERVICES:
            session.register(f"after-call.{service}", self._record_error)
            session.register(f"after-call-error.{service}", self._record_error)

    def load(self, region: str) -> boto.Credentials:
        """Return the credentials of the first source that has any. `region` is the one for STS."""
        session, self._region = self._session, region
        profile, is_chosen = session.profile or "default", "profile" in session.instance_variables()
        environment = self._wrap_provider(boto.EnvProvider({k: v.strip() for k, v in os.environ.items()}), profile)
        machine = [self._wrap_provider(each, profile) for each in (self._container(), self._instance())]
        role = boto.AssumeRoleProvider(
            lambda: session.full_config,
            self._client,
            {},
            profile,
            prompter=prompt_for_mfa_code,
            credential_sourcer=boto.CanonicalNameCredentialSourcer([environment, *machine]),
            profile_provider_builder=self,
        )
        sources = [
            *([] if is_chosen else [environment]),
            self._wrap_provider(role, profile),
            *self.providers(profile, disable_env_vars=is_chosen),
            *(self._wrap_provider(each, profile) for each in (boto.OriginalEC2Provider(), boto.BotoProvider())),
            *machine,
        ]
        if found := boto.CredentialResolver(sources).load_credentials():
            return found
        is_off = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        raise CredentialsError(
            f"No AWS credentials were found: none in {'' if is_chosen else 'the environment, in '}the profile "
            f"{profile} ({self._files.names}) or from a container, and the instance metadata service "
            f"{'is turned off by AWS_EC2_METADATA_DISABLED' if is_off else 'gave none'}.",
            "Set AWS_PROFILE or AWS_ACCESS_KEY_ID, or the provider's `profile`, or run `aws login`.",
            code="no_credentials",
        )

    def providers(self, profile_name: str, disable_env_vars: bool = False) -> list[boto.CredentialProvider]:
        """Return the sources within one profile. botocore also calls this for a source_profile."""
        files, session, name = self._files, self._session, profile_name
        both: dict[str, Any] = {"load_config": lambda: files.merged, "profile_name": name}
        remote: dict[str, Any] = both | {"client_creator": self._client}
        found = [
            boto.AssumeRoleWithWebIdentityProvider(
                **remote,
                disable_env_vars=disable_env_vars,
                token_loader_cls=lambda path: functools.partial(secrets.read_token, path),  # type: ignore[arg-type]
            ),
            boto.SSOProvider(**remote, token_provider=SSOTokenProvider(session, profile_name=name)),
            boto.SharedCredentialProvider("", name, ini_parser=lambda _: files.credentials),
            boto.LoginProvider(**remote),
            boto.ProcessProvider(
                **both, popen=functools.partial(CredentialProcess, files.merged["profiles"].get(name))
            ),
            boto.ConfigProvider("", name, config_parser=lambda _: files.config),
        ]
        return [self._wrap_provider(each, name) for each in found]

    def wrap_static(self, keys: boto.Credentials) -> boto.Credentials:
        """Wrap the keys of the provider block."""
        return self._wrap_credentials(keys, _SOURCES["explicit"])

    def describe(self, keys: boto.Credentials | None) -> str:
        """Return a hint for keys that a service has rejected, or "" if they are not from this chain."""
        source: SourceDescription | None = getattr(keys, "source", None)
        return f"The keys come from {source.name}. {source.hint}" if source else ""

    def _client(self, name: str, **options: Any) -> Any:
        """Create a client for signing in. SSO passes its own region, a login uses its profile's, STS the provider's."""
        if name != "sso":
            own = self._session.get_scoped_config().get("region") if name == "signin" else None
            options.setdefault("region_name", own or self._region)
        return self._session.create_client(name, **options)

    def _container(self) -> boto.CredentialProvider:
        verify, seconds = self._session.get_config_variable("ca_bundle"), ContainerMetadataFetcher.TIMEOUT_SECONDS
        fetcher: Any = ContainerMetadataFetcher(URLLib3Session(verify, timeout=seconds))
        return boto.ContainerProvider(fetcher=fetcher)

    def _instance(self) -> boto.CredentialProvider:
        setting = self._session.get_config_variable
        config = {name: setting(name) for name in ("ec2_metadata_service_endpoint", "ec2_metadata_v1_disabled")}
        with self._explain_errors(_SOURCES["iam-role"]):
            fetcher = InstanceMetadataFetcher(
                setting("metadata_service_timeout"),
                setting("metadata_service_num_attempts"),
                config=config | {"ec2_metadata_service_endpoint_mode": resolve_imds_endpoint_mode(self._session)},
            )
        return boto.InstanceMetadataProvider(fetcher)

    def _wrap_provider(self, provider: boto.CredentialProvider, profile: str) -> Any:
        """Return the provider with a `load` that names the source in its errors, and wraps the credentials."""
        source = SourceDescription(*(text.replace("{}", profile) for text in _SOURCES[str(provider.METHOD)]))

        def load() -> boto.Credentials | None:
            with self._explain_errors(source):
                keys: Any = provider.load()
            return self._wrap_credentials(keys, source) if keys else None

        return _Wrapper(provider, load=load)

    def _wrap_credentials(self, keys: boto.Credentials, source: SourceDescription) -> boto.Credentials:
        """Return the credentials with a `get_frozen_credentials` that masks each set of keys and names the source."""

        def get_frozen_credentials() -> boto.ReadOnlyCredentials:
            with self._explain_errors(source):
                frozen = keys.get_frozen_credentials()
                register_secret([frozen.secret_key, frozen.token])
                # An EC2 instance's keys can stay valid past their expiry time.
                if (
                    isinstance(keys, boto.RefreshableCredentials)
                    and keys.method != "iam-role"
                    and keys.refresh_needed(0)
                ):
                    raise UnusableSourceError(_EXPIRED)
            return frozen

        log.debug("AWS credentials come from %s", source.name)
        return cast(boto.Credentials, _Wrapper(keys, get_frozen_credentials=get_frozen_credentials, source=source))

    def _record_error(self, **call: Any) -> None:
        failed = "Error" in call.get("parsed", ())
        self._renewal_error = ClientError(call["parsed"], call["model"].name) if failed else call.get("exception")

    @contextlib.contextmanager
    def _explain_errors(self, source: SourceDescription) -> Iterator[None]:
        """Turn any exception into an error that names the source and says what to do."""
        operation = f"Getting AWS credentials from {source.name}"
        try:
            yield
        except ProviderError as inner:  # from a source_profile, whose name it already has
            self._renewal_error = inner
            raise
        except Exception as error:
            cause = self._renewal_error if self._renewal_error and "expired" in str(error) else error
            if reason := _reason(cause):
                hint, code = (MFA_HINT, "mfa_required") if "MFA" in reason else (source.hint, "")
                raise CredentialsError(f"{operation} failed: {reason}", hint, code=code) from None
            failure = translate(operation, cause, sent=False)
            if isinstance(failure, ApiError) and not isinstance(failure, RetryableError):
                failure.detail = failure.detail or source.hint
            raise failure from None


class _Wrapper:
    """A proxy that overrides some attributes of a botocore object, and leaves the object itself unchanged."""

    def __init__(self, wrapped: object, **overrides: object) -> None:
        self._wrapped, self._overrides = wrapped, overrides

    def __getattr__(self, name: str) -> Any:
        return self._overrides[name] if name in self._overrides else getattr(self._wrapped, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """botocore decides by `isinstance` whether it can renew keys that a service has rejected as expired."""
        return type(self._wrapped)


def _reason(error: Exception) -> str:
    """Return a plain reason for the error, or "" if `translate` explains it well enough."""
    if isinstance(error, UnusableSourceError):
        return str(error)
    if isinstance(error, RefreshWithMFAUnsupportedError):
        return "it needs a new MFA code, which is asked for only once"
    if isinstance(error, CredentialRetrievalError):
        secrets.register_printed(message := str(vars(error)["kwargs"]["error_msg"]))
        return secrets.excerpt(message)
    if type(error) is RuntimeError and "expired" in str(error):
        return _EXPIRED
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    return f"its response lacks {error}" if isinstance(error, KeyError) else ""
