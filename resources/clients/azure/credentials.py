"""Lists Azure's sources of credentials in the order in which they are tried. Importing this loads azure-identity."""

import base64
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from azure import identity
from azure.core.credentials import AccessToken

from resources.clients.azure import cli, environment
from resources.clients.azure.environment import (
    AKS,
    ARM_CERTIFICATE,
    ARM_CLIENT,
    ARM_SECRET,
    CONNECTION,
    REQUEST_TOKEN,
    REQUEST_URL,
)
from resources.clients.http import CONNECT_SECONDS, READ_SECONDS
from resources.clients.tokens import TokenSession
from resources.clients.variables import file_bytes, file_text, first_set, flag, value
from tfplugin import CredentialsError

HINT = (
    "Run `az login`; or set ARM_TENANT_ID, ARM_CLIENT_ID and ARM_CLIENT_SECRET, or the same with AZURE_; "
    "or in CI set the two ids and ARM_USE_OIDC=true."
)
MANAGED_IDENTITY = "the managed identity"

_SECRET = "Check the tenant's and the client's id, and that the secret is its value, not its id, and has not expired."
_CERTIFICATE = "Give the client's certificate with its RSA key, as PKCS #12 or PEM, and its password if it has one."
_FEDERATED = "Check that the client has a federated credential for this token's issuer, subject and audience."
_MANAGED = "Give this machine a managed identity. If it is user-assigned, set its client id."


class AzureSource(NamedTuple):
    """A source of credentials that the environment sets up."""

    name: str
    create: Callable[[], Any]
    """Returns an object with azure-identity's `get_token`."""
    hint: str = HINT
    is_explicit: bool = True
    """Whether variables ask for this identity. If such a source fails, no later one is tried."""
    secret: Callable[[], tuple[str, str, str]] | None = None
    """Returns the tenant, the client and its secret, if the source is a client secret."""


def client_secret() -> tuple[str, str, str] | None:
    """Return the tenant, the client and its secret, if the first source is a client secret."""
    environment.register_secrets()
    source = next(iter(AzureSources(TokenSession())), None)
    return source.secret() if source and source.secret else None


class AzureSources:
    """Iterates over the sources that are set up. A source reads its variables only when it is reached."""

    def __init__(self, session: TokenSession) -> None:
        self._session = session
        self._options: dict[str, Any] = {
            "authority": environment.authority(),
            "disable_instance_discovery": True,  # it would ask the public cloud about AZURE_AUTHORITY_HOST
            "session": session,
            "session_owner": False,
            "connection_timeout": CONNECT_SECONDS,
            "read_timeout": READ_SECONDS,
            "retry_total": 0,
        }

    def __iter__(self) -> Iterator[AzureSource]:
        order = (
            # The identity that iterative/iterative uses.
            self._azure_variables,
            # hashicorp/azurerm's order.
            self._arm_certificate,
            self._arm_secret,
            self._arm_oidc,
            self._arm_managed_identity,
            self._azure_cli,
            # What azurerm would not try. Coming last, these never give the two providers different identities.
            self._default_managed_identity,
            self._powershell,
            self._developer_cli,
            self._azure_github,
        )
        return filter(None, (find() for find in order))

    def _azure_variables(self) -> AzureSource | None:
        tenant, client, name = (
            value("AZURE_TENANT_ID"),
            value("AZURE_CLIENT_ID"),
            environment.azure_credential_variable(),
        )
        is_federated = name == "AZURE_FEDERATED_TOKEN_FILE"
        if not name or not _is_allowed(
            "WorkloadIdentityCredential" if is_federated else "EnvironmentCredential", "prod"
        ):
            return None
        if is_federated:
            return self._federated(name, tenant, client, lambda: file_text(name))
        if name == "AZURE_CLIENT_SECRET":
            return self._secret(name, lambda: (tenant, client, value(name)))
        hint = _CERTIFICATE if "CERTIFICATE" in name else HINT
        return AzureSource(name, lambda: identity.EnvironmentCredential(**self._options), hint)

    def _arm_certificate(self) -> AzureSource | None:
        (tenant, client), name = environment.arm_principal(), first_set(*ARM_CERTIFICATE)

        def create() -> identity.CertificateCredential:
            return identity.CertificateCredential(
                tenant,
                client,
                certificate_data=file_bytes(name) if name.endswith("_PATH") else base64.b64decode(value(name)),
                password=value("ARM_CLIENT_CERTIFICATE_PASSWORD"),
                send_certificate_chain=True,  # as azurerm does, for clients that trust a subject and its issuer
                **self._options,
            )

        return AzureSource(name, create, _CERTIFICATE) if tenant and client and name else None

    def _arm_secret(self) -> AzureSource | None:
        (tenant, client), name = environment.arm_principal(), first_set(*ARM_SECRET)
        if not (tenant and client and name):
            return None
        return self._secret(name, lambda: (tenant, client, environment.text_or_file("ARM_CLIENT_SECRET")))

    def _arm_oidc(self) -> AzureSource | None:
        tenant, client = environment.arm_principal()
        if not (tenant and client and (flag("ARM_USE_OIDC") or flag(AKS))):
            return None
        if name := first_set("ARM_OIDC_TOKEN", "ARM_OIDC_TOKEN_FILE_PATH"):
            return self._federated(name, tenant, client, lambda: environment.text_or_file("ARM_OIDC_TOKEN"))
        if flag(AKS) and value(name := "AZURE_FEDERATED_TOKEN_FILE"):
            return self._federated(name, tenant, client, lambda: file_text(name))
        url, token = first_set(*REQUEST_URL), first_set(*REQUEST_TOKEN)
        if not url or not token:
            return None
        if connection := value(*CONNECTION):  # AzurePipelinesCredential would ignore ARM_OIDC_REQUEST_URL
            query = {"api-version": "7.1", "serviceConnectionId": connection}
            request = functools.partial(self._request_id_token, "POST", url, token, query, "oidcToken")
            return self._federated("Azure DevOps' service connection", tenant, client, request)
        return None if url == "SYSTEM_OIDCREQUESTURI" else self._github(tenant, client, url, token)

    def _arm_managed_identity(self) -> AzureSource | None:
        if not flag("ARM_USE_MSI"):
            return None
        client = environment.arm_principal()[1]
        if value("ARM_MSI_ENDPOINT") not in ("", value("IDENTITY_ENDPOINT"), value("MSI_ENDPOINT")):
            return AzureSource("ARM_MSI_ENDPOINT", lambda: _MsiEndpointCredential(self._session, client), _MANAGED)
        create = functools.partial(identity.ManagedIdentityCredential, client_id=client or None, **self._options)
        return AzureSource(f"{MANAGED_IDENTITY} (ARM_USE_MSI)", create, _MANAGED)

    def _azure_cli(self) -> AzureSource | None:
        if not (flag("ARM_USE_CLI", default=True) and _is_allowed("AzureCliCredential", "dev")):
            return None
        # ARM_SUBSCRIPTION_ID and ARM_TENANT_ID say nothing about the tenant of AZURE_SUBSCRIPTION_ID.
        wanted = () if value("AZURE_SUBSCRIPTION_ID") else (environment.named_subscription(), value("ARM_TENANT_ID"))
        return AzureSource(cli.NAME, lambda: cli.CliCredential(*wanted), is_explicit=False)

    def _default_managed_identity(self) -> AzureSource | None:
        if not (flag("ARM_USE_MSI", default=True) and _allows_fallback("ManagedIdentityCredential", "prod")):
            return None
        options: dict[str, Any] = self._options | {
            "connection_timeout": 1
        }  # outside Azure, nothing accepts the connection
        create = functools.partial(
            identity.ManagedIdentityCredential, client_id=value("AZURE_CLIENT_ID") or None, **options
        )
        return AzureSource(MANAGED_IDENTITY, create, is_explicit=False)

    def _powershell(self) -> AzureSource | None:
        create = functools.partial(identity.AzurePowerShellCredential, process_timeout=cli.SECONDS)
        source = AzureSource("Azure PowerShell", create, is_explicit=False)
        return source if _allows_fallback("AzurePowerShellCredential", "dev") else None

    def _developer_cli(self) -> AzureSource | None:
        create = functools.partial(identity.AzureDeveloperCliCredential, process_timeout=cli.SECONDS)
        source = AzureSource("the Azure Developer CLI", create, is_explicit=False)
        return source if _allows_fallback("AzureDeveloperCliCredential", "dev") else None

    def _azure_github(self) -> AzureSource | None:
        names = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
        return self._github(value(names[0]), value(names[1]), *names[2:]) if all(map(value, names)) else None

    def _github(self, tenant: str, client: str, url: str, token: str) -> AzureSource:
        query = {"audience": "api://AzureADTokenExchange"}
        request = functools.partial(self._request_id_token, "GET", url, token, query, "value")
        return self._federated("GitHub's OIDC token", tenant, client, request)

    def _secret(self, name: str, secret: Callable[[], tuple[str, str, str]]) -> AzureSource:
        return AzureSource(
            name, lambda: identity.ClientSecretCredential(*secret(), **self._options), _SECRET, secret=secret
        )

    def _federated(self, name: str, tenant: str, client: str, assertion: Callable[[], str]) -> AzureSource:
        create = functools.partial(identity.ClientAssertionCredential, tenant, client, assertion, **self._options)
        return AzureSource(name, create, _FEDERATED)

    def _request_id_token(self, method: str, url: str, token: str, query: dict[str, str], field: str) -> str:
        """Get an OIDC token from the CI service. `url` and `token` are names of variables.

        A parameter in the URL overrides the same one in `query`.
        """
        in_url = parse_qs(urlsplit(value(url)).query)
        response = self._session.request(
            method,
            value(url),
            params={name: each for name, each in query.items() if name not in in_url},
            headers={
                "Authorization": f"Bearer {value(token)}",
                "Content-Type": "application/json",
                "X-TFS-FedAuthRedirect": "Suppress",  # without it, Azure DevOps redirects a bad token to a sign-in page
            },
            timeout=(CONNECT_SECONDS, READ_SECONDS),
        )
        if not response.ok:
            raise CredentialsError(
                f"the server in {url} rejected {token}: {response.text if '<' not in response.text else ''}",
                "On GitHub, give the job the permission `id-token: write`. On Azure DevOps, pass System.AccessToken "
                "to the step, and let the pipeline use the service connection.",
                status=response.status_code,
            )
        return str(response.json()[field])


class _MsiEndpointCredential:
    """A managed identity at ARM_MSI_ENDPOINT. azure-identity has no option for that address."""

    def __init__(self, session: TokenSession, client: str) -> None:
        self._session, self._client = session, client

    def get_token(self, scope: str) -> AccessToken:
        query = {"api-version": value("ARM_MSI_API_VERSION") or "2018-02-01", "resource": scope.rpartition("/")[0]}
        response = self._session.get(
            value("ARM_MSI_ENDPOINT"),
            params=query | ({"client_id": self._client} if self._client else {}),
            headers={"Metadata": "true"},
            timeout=(CONNECT_SECONDS, READ_SECONDS),
        )
        if not response.ok:
            raise CredentialsError(response.text if "<" not in response.text else "", status=response.status_code)
        token = response.json()
        expiry = time.time() + int(token["expires_in"]) if "expires_in" in token else token["expires_on"]
        return AccessToken(token["access_token"], int(expiry))


def _is_allowed(credential: str, group: str) -> bool:
    """Return whether AZURE_TOKEN_CREDENTIALS is unset, or names this azure-identity class or its group."""
    return value("AZURE_TOKEN_CREDENTIALS").lower() in ("", credential.lower(), group)


def _allows_fallback(credential: str, group: str) -> bool:
    """Like `_is_allowed`, but False if ARM_* set up part of a principal: a fallback would be another identity."""
    names_principal = first_set(*ARM_CLIENT, *ARM_SECRET, *ARM_CERTIFICATE) or flag("ARM_USE_OIDC") or flag(AKS)
    return not names_principal and _is_allowed(credential, group)
