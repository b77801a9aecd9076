"""Gets tokens from the first of Azure's sources that has an identity, and explains why if none works."""

from azure.core.credentials import AccessToken
from azure.identity import CredentialUnavailableError

from resources.clients.azure import cli, environment
from resources.clients.azure.cli import NoIdentityError
from resources.clients.azure.credentials import HINT, MANAGED_IDENTITY, AzureSource, AzureSources
from resources.clients.azure.environment import AKS, ARM_CERTIFICATE, ARM_SECRET
from resources.clients.failures import api_error
from resources.clients.tokens import TokenSession, one_line
from resources.clients.variables import first_set, flag, value
from tfplugin import ApiError, CredentialsError, ProviderError, RetryableError, log

_Failures = list[tuple[AzureSource, ApiError]]


class AzureSignIn:
    """Signs in, and keeps to the same source afterwards. Each token rereads the credentials. It is not thread-safe."""

    def __init__(self) -> None:
        self._session = TokenSession()
        self.source_name = ""
        """The source that gave the last token."""

    def token(self) -> AccessToken:
        environment.register_secrets()
        failures: _Failures = []
        for source in AzureSources(self._session):
            if self.source_name and not failures and source.name != self.source_name:
                continue
            # After an identity has failed, a source that no variable asks for could sign in as someone else.
            if not source.is_explicit and any(not isinstance(error, NoIdentityError) for _, error in failures):
                continue
            try:
                token = self._get_token(source)
            except ApiError as error:
                failures.append((source, error))
                if source.is_explicit or isinstance(error, RetryableError):
                    break
            else:
                self.source_name = source.name
                log.debug("Signed in to Azure with %s", source.name)
                return token
        raise _combined_error(failures)

    def default_subscription(self) -> str:
        """Return the Azure CLI's subscription, but only if the Azure CLI is what signed in."""
        if self.source_name != cli.NAME:
            summary = f"No Azure subscription is set, and {self.source_name} implies none."
            raise ProviderError(summary, environment.SET_SUBSCRIPTION, code="no_subscription")
        return cli.default_subscription()

    def _get_token(self, source: AzureSource) -> AccessToken:
        """Get a token from one source. Raise NoIdentityError if it has no identity, and has not had one before."""
        operation, session = f"Signing in to Azure with {source.name}", self._session
        session.reset()
        scope = f"{environment.endpoint()}/.default"
        try:
            token: AccessToken = source.create().get_token(scope)
        except Exception as error:  # a bad file or response can make the SDK raise anything
            status = session.last_response.status_code if session.last_response is not None else 0
            if source.name.startswith(MANAGED_IDENTITY) and status == 410:
                raise api_error(
                    RetryableError, operation, "the metadata service is being updated", status=status
                ) from None
            # As in azure-identity's default chain, any failure of PowerShell or azd counts as having no identity.
            is_other_tool = source.name not in (cli.NAME, MANAGED_IDENTITY)
            is_unavailable = is_other_tool or isinstance(error, NoIdentityError | CredentialUnavailableError)
            has_no_identity = is_unavailable and not (source.is_explicit or self.source_name or status == 429)
            if not has_no_identity and (transport_error := session.last_error(operation)):
                raise transport_error from None
            cause = error if isinstance(error, CredentialsError) else CredentialsError("")
            raise api_error(
                NoIdentityError if has_no_identity else CredentialsError,
                operation,
                one_line(cause.summary or error).partition(" To mitigate this issue")[0],
                cause.detail or source.hint,
                code=cause.code,
                status=cause.status,
            ) from None
        return token


def _combined_error(failures: _Failures) -> ApiError:
    """Return the error of the last source that had an identity, with the other sources listed in its detail."""
    real = [error for _, error in failures if not isinstance(error, NoIdentityError)]
    if real and isinstance(real[-1], RetryableError):
        return real[-1]
    error = real[-1] if real else CredentialsError("No Azure credentials were found.", HINT, code="no_credentials")
    others = [f"- {source.name}: {each.api_message}" for source, each in failures if each is not error]
    note = "" if any(source.is_explicit for source, _ in failures) else _unused_variables()
    error.detail = "\n".join([f"{error.detail} {note}".strip(), *(["Tried:", *others] if others else [])])
    return error


def _unused_variables() -> str:
    """Say why variables that look like credentials were not used."""
    if (
        name := first_set("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH")
    ) and not environment.azure_credential_variable():
        return f"{name} also needs AZURE_TENANT_ID and AZURE_CLIENT_ID."
    oidc = "ARM_USE_OIDC" if flag("ARM_USE_OIDC") else AKS if flag(AKS) else ""
    if (name := first_set(*ARM_CERTIFICATE, *ARM_SECRET) or oidc) and not all(environment.arm_principal()):
        return f"{name} also needs ARM_TENANT_ID and ARM_CLIENT_ID."
    if oidc:
        return (
            f"{oidc} is set, but there is no token: on GitHub, give the job the permission `id-token: write`; on "
            "Azure DevOps, set SYSTEM_ACCESSTOKEN and ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID; else set ARM_OIDC_TOKEN."
        )
    if name := first_set("ARM_OIDC_TOKEN", "ARM_OIDC_TOKEN_FILE_PATH", "ACTIONS_ID_TOKEN_REQUEST_URL"):
        return f"{name} is used only with ARM_USE_OIDC=true."
    if not flag("ARM_USE_CLI", default=True):
        return "ARM_USE_CLI is false."
    return f"AZURE_TOKEN_CREDENTIALS allows only {allowed}." if (allowed := value("AZURE_TOKEN_CREDENTIALS")) else ""
