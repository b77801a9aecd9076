"""botocore's chain of credentials, in which each source has a name, masks what it yields and explains its failure."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from botocore import credentials as boto
from botocore.exceptions import ClientError, CredentialRetrievalError, RefreshWithMFAUnsupportedError
from botocore.httpsession import URLLib3Session
from botocore.session import Session
from botocore.tokens import SSOTokenProvider
from botocore.utils import ContainerMetadataFetcher, InstanceMetadataFetcher, resolve_imds_endpoint_mode

from resources.clients.aws import secrets
from resources.clients.aws.errors import translate
from resources.clients.aws.sdk.files import SharedFiles
from resources.clients.aws.sdk.programs import MFA_CURE, CredentialProcess, Unusable, ask_for_code
from tfplugin import ApiError, CredentialsError, ProviderError, RetryableError, log, register_secret


class Source(NamedTuple):
    name: str
    hint: str


SIGN_IN = ("sts", "sso", "sso-oidc", "signin")
"""The services that hand out keys."""

_KEYS = "Give it a current aws_access_key_id and aws_secret_access_key, and with temporary keys aws_session_token."
_SOURCES = {
    "explicit": Source("the provider block", "Give it current keys, and with temporary keys their `token`."),
    "env": Source(
        "the environment",
        "Export a current AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, with the AWS_SESSION_TOKEN and "
        "AWS_CREDENTIAL_EXPIRATION that belong to them, or unset all four.",
    ),
    "assume-role": Source(
        "the role_arn of the profile {}", "Check that profile, and that the role's trust policy admits its source."
    ),
    "assume-role-with-web-identity": Source(
        "the web identity token",
        "Check AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN, or web_identity_token_file and role_arn in the profile "
        "{}, and that the role's trust policy admits the token.",
    ),
    "sso": Source("the SSO session of the profile {}", "Run `aws sso login --profile {}`, or correct its settings."),
    "shared-credentials-file": Source("the profile {} of the credentials file", _KEYS),
    "login": Source("the login session of the profile {}", "Run `aws login --profile {}`."),
    "custom-process": Source(
        "the credential_process of the profile {}",
        "Run it yourself: it must print only a JSON object with Version 1, AccessKeyId and SecretAccessKey.",
    ),
    "config-file": Source("the profile {} of the config file", _KEYS),
    "ec2-credentials-file": Source("AWS_CREDENTIAL_FILE", "Correct that file, or unset the variable."),
    "boto-config": Source("BOTO_CONFIG, /etc/boto.cfg or ~/.boto", _KEYS),
    "container-role": Source(
        "the container's endpoint",
        "Check the role of the task or pod, AWS_CONTAINER_CREDENTIALS_FULL_URI or _RELATIVE_URI, and "
        "AWS_CONTAINER_AUTHORIZATION_TOKEN or _TOKEN_FILE.",
    ),
    "iam-role": Source("the instance metadata service", "Check the instance's profile and its metadata options."),
}
"""By botocore's name for the method. `{}` is the profile."""
_EXPIRED = "the keys have expired"


class Chain:
    """The order is the AWS CLI's."""

    def __init__(self, session: Session, files: SharedFiles, make_client: Callable[..., Any]) -> None:
        self._session, self._files, self._make_client = session, files, make_client
        self._region = ""
        self._trouble: Exception | None = None
        """What the last attempt to renew keys ran into. botocore swallows that while it has older ones."""
        for service in SIGN_IN:
            session.register(f"after-call.{service}", self._note)
            session.register(f"after-call-error.{service}", self._note)

    def load(self, region: str) -> boto.Credentials:
        session, self._region = self._session, region
        profile, is_chosen = session.profile or "default", "profile" in session.instance_variables()
        environment = self._named(boto.EnvProvider({k: v.strip() for k, v in os.environ.items()}), profile)
        machine = [self._named(each, profile) for each in (self._container(), self._instance())]
        role = boto.AssumeRoleProvider(
            lambda: session.full_config,
            self._client,
            {},
            profile,
            prompter=ask_for_code,
            credential_sourcer=boto.CanonicalNameCredentialSourcer([environment, *machine]),
            profile_provider_builder=self,
        )
        sources = [
            *([] if is_chosen else [environment]),
            self._named(role, profile),
            *self.providers(profile, disable_env_vars=is_chosen),
            *(self._named(each, profile) for each in (boto.OriginalEC2Provider(), boto.BotoProvider())),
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
        )

    def providers(self, profile_name: str, disable_env_vars: bool = False) -> list[boto.CredentialProvider]:
        """The sources within one profile. botocore calls this for a source_profile."""
        files, session, name = self._files, self._session, profile_name
        both: dict[str, Any] = {"load_config": lambda: files.both, "profile_name": name}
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
            boto.ProcessProvider(**both, popen=functools.partial(CredentialProcess, files.both["profiles"].get(name))),
            boto.ConfigProvider("", name, config_parser=lambda _: files.config),
        ]
        return [self._named(each, name) for each in found]

    def given(self, keys: boto.Credentials) -> boto.Credentials:
        return self._watched(keys, _SOURCES["explicit"])

    def describe(self, keys: boto.Credentials | None) -> str:
        source: Source | None = getattr(keys, "source", None)
        return f"The keys come from {source.name}. {source.hint}" if source else ""

    def _client(self, name: str, **options: Any) -> Any:
        """SSO names its region itself. A login belongs to its profile's region, and STS to the provider's."""
        if name != "sso":
            own = self._session.get_scoped_config().get("region") if name == "signin" else None
            options.setdefault("region_name", own or self._region)
        return self._make_client(name, **options)

    def _container(self) -> boto.CredentialProvider:
        verify, seconds = self._session.get_config_variable("ca_bundle"), ContainerMetadataFetcher.TIMEOUT_SECONDS
        fetcher: Any = ContainerMetadataFetcher(URLLib3Session(verify, timeout=seconds))
        return boto.ContainerProvider(fetcher=fetcher)

    def _instance(self) -> boto.CredentialProvider:
        setting = self._session.get_config_variable
        config = {name: setting(name) for name in ("ec2_metadata_service_endpoint", "ec2_metadata_v1_disabled")}
        with self._explaining(_SOURCES["iam-role"]):
            fetcher = InstanceMetadataFetcher(
                setting("metadata_service_timeout"),
                setting("metadata_service_num_attempts"),
                config=config | {"ec2_metadata_service_endpoint_mode": resolve_imds_endpoint_mode(self._session)},
            )
        return boto.InstanceMetadataProvider(fetcher)

    def _named(self, provider: boto.CredentialProvider, profile: str) -> boto.CredentialProvider:
        """The objects stay botocore's own, since it goes by their classes."""
        source, load = Source(*(text.replace("{}", profile) for text in _SOURCES[str(provider.METHOD)])), provider.load

        def explained() -> boto.Credentials | None:
            with self._explaining(source):
                keys: Any = load()
            return keys and self._watched(keys, source)

        vars(provider)["load"] = explained
        return provider

    def _watched(self, keys: boto.Credentials, source: Source) -> boto.Credentials:
        freeze = keys.get_frozen_credentials
        # EC2's outlive their date.
        expires = isinstance(keys, boto.RefreshableCredentials) and keys.method != "iam-role"

        def current() -> boto.ReadOnlyCredentials:
            with self._explaining(source):
                frozen = freeze()
                register_secret([frozen.secret_key, frozen.token])
                if expires and keys.refresh_needed(0):  # type: ignore[attr-defined]
                    raise Unusable(_EXPIRED)
            return frozen

        log.debug("AWS credentials come from %s", source.name)
        vars(keys).update(get_frozen_credentials=current, source=source)
        return keys

    def _note(self, **call: Any) -> None:
        refused = "Error" in call.get("parsed", ())
        self._trouble = ClientError(call["parsed"], call["model"].name) if refused else call.get("exception")

    @contextlib.contextmanager
    def _explaining(self, source: Source) -> Iterator[None]:
        operation = f"Getting AWS credentials from {source.name}"
        try:
            yield
        except ProviderError as inner:  # of a source_profile
            self._trouble = inner
            raise
        except Exception as error:
            cause = self._trouble if self._trouble and "expired" in str(error) else error
            if reason := _reason(cause):
                raise CredentialsError(
                    f"{operation} failed: {reason}", MFA_CURE if "MFA" in reason else source.hint
                ) from None
            failure = translate(operation, cause, sent=False)
            if isinstance(failure, ApiError) and not isinstance(failure, RetryableError):
                failure.detail = failure.detail or source.hint
            raise failure from None


def _reason(error: Exception) -> str:
    """Empty for an error that speaks for itself."""
    if isinstance(error, Unusable):
        return str(error)
    if isinstance(error, RefreshWithMFAUnsupportedError):
        return "it needs a new MFA code, which is asked for only once"
    if isinstance(error, CredentialRetrievalError):
        secrets.hide_printed(said := str(vars(error)["kwargs"]["error_msg"]))
        return secrets.excerpt(said)
    if type(error) is RuntimeError and "expired" in str(error):
        return _EXPIRED
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    return f"its answer lacks {error}" if isinstance(error, KeyError) else ""
