"""Choosing a source of credentials, keeping to it, and saying why none works."""

from collections.abc import Iterator

from azure.core.credentials import AccessToken
from azure.identity import CredentialUnavailableError

from resources.clients.azure import cli, environment
from resources.clients.azure.cli import Absent
from resources.clients.azure.environment import AKS, ARM_CERTIFICATE, ARM_SECRET
from resources.clients.azure.sources import CURE, MANAGED, Source, Sources
from resources.clients.failures import failed
from resources.clients.tokens import TokenSession, words
from resources.clients.variables import first, flag, value
from tfplugin import ApiError, CredentialsError, ProviderError, RetryableError, log

DOING = "Signing in to Azure"


class SignIn:
    """For one thread at a time. Each token comes from credentials that are read anew."""

    def __init__(self) -> None:
        self._session = TokenSession()
        self.source = ""
        """The name of the one that has worked."""

    def token(self) -> AccessToken:
        environment.hide_secrets()
        failures: list[tuple[Source, ApiError]] = []
        for source in self._sources(failures):
            if self.source and not failures and source.name != self.source:
                continue
            if self.source and failures and not source.named:  # it could be someone else
                continue
            try:
                token = self._ask(source)
            except ApiError as error:
                failures.append((source, error))
                if source.named or isinstance(error, RetryableError):
                    break
            else:
                self.source = source.name
                log.debug("Signed in to Azure with %s", source.name)
                return token
        raise _explained(failures)

    def default_subscription(self) -> str:
        if self.source != cli.NAME:
            raise ProviderError(
                f"No Azure subscription is set, and {self.source} implies none.", environment.SET_SUBSCRIPTION
            )
        return cli.default_subscription()

    def _sources(self, failures: list[tuple[Source, ApiError]]) -> Iterator[Source]:
        sources = Sources(self._session)
        if environment.arm_leads():
            if source := sources.of_arm():
                yield source
            elif flag("ARM_USE_CLI", default=True):
                wanted = environment.named_subscription(), value("ARM_TENANT_ID")
                yield Source(cli.NAME, lambda: cli.Cli(*wanted), named=False)
            return
        try:
            chain = list(sources.of_azure())
        except Exception as error:  # the chain reads its variables and its certificate as it is made
            operation = f"{DOING} with {environment.azure_proof() or 'the AZURE_* variables'}"
            raise failed(CredentialsError, operation, "", words(error), hint=f"Correct the variables. {CURE}") from None
        names = [source.name for source in chain]
        yield from chain
        elsewhere = environment.CLOUDS.get(value("ARM_ENVIRONMENT").lower()) is not environment.PUBLIC
        nobody = self.source not in names and all(isinstance(error, Absent) for _, error in failures)
        if nobody and not elsewhere and (source := sources.of_arm()):
            yield source

    def _ask(self, source: Source) -> AccessToken:
        operation, session = f"{DOING} with {source.name}", self._session
        session.forget()
        scope = f"{environment.endpoint()}/.default"
        try:
            token: AccessToken = source.make().get_token(scope)
        except Exception as error:  # besides its own, the SDK lets out whatever a bad file or answer causes
            status = session.answer.status_code if session.answer is not None else 0
            if source.name.startswith(MANAGED) and status == 410:
                raise failed(RetryableError, operation, "", "the metadata service is being updated", status) from None
            minor = source.name not in (cli.NAME, MANAGED)  # the default chain passes over any failure of these
            unavailable = not source.named and (minor or isinstance(error, Absent | CredentialUnavailableError))
            absent = unavailable and not self.source and status != 429
            if not absent and (trouble := session.trouble(operation)):
                raise trouble from None
            own = error if isinstance(error, CredentialsError) else CredentialsError("")
            said = words(own.summary or error).partition(" To mitigate this issue")[0]
            kind = Absent if absent else CredentialsError
            raise failed(kind, operation, "", said, own.status, own.detail or source.hint) from None
        return token


def client_secret() -> tuple[str, str, str] | None:
    """The tenant, the client and its secret, if the variables that lead name one."""
    environment.hide_secrets()
    if environment.arm_leads():
        source = Sources(TokenSession()).of_arm()
        return source.secret() if source and source.secret else None
    if environment.azure_proof() != "AZURE_CLIENT_SECRET":
        return None
    return value("AZURE_TENANT_ID"), value("AZURE_CLIENT_ID"), value("AZURE_CLIENT_SECRET")


def _explained(failures: list[tuple[Source, ApiError]]) -> ApiError:
    """The failure of a source that has an identity comes first; those that have none are only listed."""
    real = [error for _, error in failures if not isinstance(error, Absent)]
    if real and isinstance(real[-1], RetryableError):
        return real[-1]
    error = real[-1] if real else CredentialsError("No Azure credentials were found.", CURE)
    others = [f"- {source.name}: {each.api_message}" for source, each in failures if each is not error]
    error.detail = "\n".join([f"{error.detail} {_unused()}".strip(), *(["Tried:", *others] if others else [])])
    return error


def _unused() -> str:
    """Why variables that look like credentials were not taken for any."""
    if not environment.arm_leads():
        if (proof := first("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH")) and not environment.azure_proof():
            return f"{proof} also needs AZURE_TENANT_ID and AZURE_CLIENT_ID."
        if selector := value("AZURE_TOKEN_CREDENTIALS"):
            return f"AZURE_TOKEN_CREDENTIALS allows only {selector}."
        return ""
    oidc = "ARM_USE_OIDC" if flag("ARM_USE_OIDC") else AKS if flag(AKS) else ""
    proof = first(*ARM_CERTIFICATE, *ARM_SECRET)
    if (proof or oidc) and not all(environment.arm_principal()):
        return f"{proof or oidc} also needs ARM_TENANT_ID and ARM_CLIENT_ID."
    token = first("ARM_OIDC_TOKEN", "ARM_OIDC_TOKEN_FILE_PATH", "ACTIONS_ID_TOKEN_REQUEST_URL")
    if proof or Sources(TokenSession()).of_arm():
        return ""
    if oidc:
        return (
            f"{oidc} is set, but there is no token: on GitHub, give the job the permission `id-token: write`; on "
            "Azure DevOps, set SYSTEM_ACCESSTOKEN and ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID; else set ARM_OIDC_TOKEN."
        )
    if token:
        return f"{token} is used only with ARM_USE_OIDC=true."
    return "" if flag("ARM_USE_CLI", default=True) else "ARM_USE_CLI is false."
