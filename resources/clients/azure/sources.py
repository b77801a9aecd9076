"""The sources of credentials that the environment offers, in the order in which they are tried."""

import base64
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from azure import identity
from azure.core.credentials import AccessToken

from resources.clients.azure import cli, environment
from resources.clients.azure.environment import AKS, ARM_CERTIFICATE, ARM_SECRET, CONNECTION, REQUEST_TOKEN, REQUEST_URL
from resources.clients.http import CONNECT_SECONDS, READ_SECONDS
from resources.clients.tokens import TokenSession
from resources.clients.variables import file_bytes, file_text, first, flag, value
from tfplugin import CredentialsError

CURE = (
    "Run `az login`; or set ARM_TENANT_ID, ARM_CLIENT_ID and ARM_CLIENT_SECRET, or the same with AZURE_; "
    "or in CI set the two ids and ARM_USE_OIDC=true."
)
MANAGED = "the managed identity"

_SECRET = "Check the tenant's and the client's id, and that the secret is its value, not its id, and has not expired."
_CERTIFICATE = "Give the client's certificate with its RSA key, as PKCS #12 or PEM, and its password if it has one."
_FEDERATED = "Check that the client has a federated credential for this token's issuer, subject and audience."
_MANAGED = "Give this machine a managed identity. If it is user-assigned, set its client id."
_TOOLS = {
    "SharedTokenCacheCredential": "the shared token cache",
    "AzurePowerShellCredential": "Azure PowerShell",
    "AzureDeveloperCliCredential": "the Azure Developer CLI",
}


class Source(NamedTuple):
    name: str
    make: Callable[[], Any]
    """Gives something with azure-identity's `get_token`."""
    hint: str = CURE
    named: bool = True
    """The user asked for it, so that no other is tried if it fails."""
    secret: Callable[[], tuple[str, str, str]] | None = None
    """The tenant, the client and its secret, if that is what it signs in with."""


class Sources:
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

    def of_azure(self) -> Iterator[Source]:
        """azure-identity's default chain, taken apart so that each link can be named; then GitHub."""
        tenant, client, proof = value("AZURE_TENANT_ID"), value("AZURE_CLIENT_ID"), environment.azure_proof()
        if proof == "AZURE_CLIENT_SECRET" and _selected("environmentcredential", "prod"):
            yield self._secret(proof, lambda: (tenant, client, value(proof)))
            return
        chain = identity.DefaultAzureCredential(
            managed_identity_client_id=client or None,
            process_timeout=cli.SECONDS,
            **self._options,
        )
        for link in chain.credentials:
            kind, make = type(link).__name__, functools.partial(lambda made: made, link)
            if kind == "EnvironmentCredential" and proof not in ("", "AZURE_FEDERATED_TOKEN_FILE"):
                yield Source(proof, make, _CERTIFICATE if "CERTIFICATE" in proof else CURE)
            elif kind == "WorkloadIdentityCredential":
                name = "AZURE_FEDERATED_TOKEN_FILE"
                yield self._federated(name, tenant, client, functools.partial(file_text, name))
            elif kind == "ManagedIdentityCredential":
                yield Source(MANAGED, make, named=False)
            elif kind == "AzureCliCredential":
                yield Source(cli.NAME, cli.Cli, named=False)
            elif kind in _TOOLS:
                yield Source(_TOOLS[kind], make, named=False)
        if tenant and client and value("ACTIONS_ID_TOKEN_REQUEST_URL") and value("ACTIONS_ID_TOKEN_REQUEST_TOKEN"):
            yield self._github(tenant, client, "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")

    def of_arm(self) -> Source | None:
        """The one that hashicorp/azurerm would choose, unless that is the CLI."""
        tenant, client = environment.arm_principal()
        if tenant and client:
            if name := first(*ARM_CERTIFICATE):
                return Source(name, functools.partial(self._certificate, name, tenant, client), _CERTIFICATE)
            if name := first(*ARM_SECRET):
                return self._secret(name, lambda: (tenant, client, environment.text_or_file("ARM_CLIENT_SECRET")))
            if (flag("ARM_USE_OIDC") or flag(AKS)) and (source := self._oidc(tenant, client)):
                return source
        if not flag("ARM_USE_MSI"):
            return None
        if value("ARM_MSI_ENDPOINT") not in ("", value("IDENTITY_ENDPOINT"), value("MSI_ENDPOINT")):
            return Source("ARM_MSI_ENDPOINT", lambda: _IdentityAt(self._session, client), _MANAGED)
        make = functools.partial(identity.ManagedIdentityCredential, client_id=client or None, **self._options)
        return Source(f"{MANAGED} (ARM_USE_MSI)", make, _MANAGED)

    def _oidc(self, tenant: str, client: str) -> Source | None:
        if name := first("ARM_OIDC_TOKEN", "ARM_OIDC_TOKEN_FILE_PATH"):
            return self._federated(name, tenant, client, lambda: environment.text_or_file("ARM_OIDC_TOKEN"))
        if flag(AKS) and value(name := "AZURE_FEDERATED_TOKEN_FILE"):
            return self._federated(name, tenant, client, lambda: file_text(name))
        url, token = first(*REQUEST_URL), first(*REQUEST_TOKEN)
        if not url or not token:
            return None
        if connection := value(*CONNECTION):
            query = {"api-version": "7.1", "serviceConnectionId": connection}
            ask = functools.partial(self._id_token, "POST", url, token, query, "oidcToken")
            return self._federated("Azure DevOps' service connection", tenant, client, ask)
        return None if url == "SYSTEM_OIDCREQUESTURI" else self._github(tenant, client, url, token)

    def _github(self, tenant: str, client: str, url: str, token: str) -> Source:
        ask = functools.partial(self._id_token, "GET", url, token, {"audience": "api://AzureADTokenExchange"}, "value")
        return self._federated("GitHub's OIDC token", tenant, client, ask)

    def _id_token(self, method: str, url: str, token: str, query: dict[str, str], field: str) -> str:
        """Asks the CI service. `url` and `token` name variables, and the address's own query wins."""
        given = parse_qs(urlsplit(value(url)).query)
        answer = self._session.request(
            method,
            value(url),
            params={name: each for name, each in query.items() if name not in given},
            headers={
                "Authorization": f"Bearer {value(token)}",
                "Content-Type": "application/json",
                "X-TFS-FedAuthRedirect": "Suppress",  # or Azure DevOps refuses with a sign-in page
            },
            timeout=(CONNECT_SECONDS, READ_SECONDS),
        )
        if not answer.ok:
            raise CredentialsError(
                f"the server in {url} refused {token}: {answer.text if '<' not in answer.text else ''}",
                "On GitHub, give the job the permission `id-token: write`. On Azure DevOps, pass System.AccessToken "
                "to the step, and let the pipeline use the service connection.",
                status=answer.status_code,
            )
        return str(answer.json()[field])

    def _secret(self, name: str, keys: Callable[[], tuple[str, str, str]]) -> Source:
        return Source(name, lambda: identity.ClientSecretCredential(*keys(), **self._options), _SECRET, secret=keys)

    def _federated(self, name: str, tenant: str, client: str, assertion: Callable[[], str]) -> Source:
        options = self._options
        return Source(
            name, lambda: identity.ClientAssertionCredential(tenant, client, assertion, **options), _FEDERATED
        )

    def _certificate(self, name: str, tenant: str, client: str) -> identity.CertificateCredential:
        return identity.CertificateCredential(
            tenant,
            client,
            certificate_data=file_bytes(name) if name.endswith("_PATH") else base64.b64decode(value(name)),
            password=value("ARM_CLIENT_CERTIFICATE_PASSWORD"),
            send_certificate_chain=True,  # as azurerm does, for clients that trust a subject and its issuer
            **self._options,
        )


class _IdentityAt:
    """A managed identity at an address of the user's, which azure-identity cannot be given."""

    def __init__(self, session: TokenSession, client: str) -> None:
        self._session, self._client = session, client

    def get_token(self, scope: str) -> AccessToken:
        query = {"api-version": value("ARM_MSI_API_VERSION") or "2018-02-01", "resource": scope.rpartition("/")[0]}
        answer = self._session.get(
            value("ARM_MSI_ENDPOINT"),
            params=query | ({"client_id": self._client} if self._client else {}),
            headers={"Metadata": "true"},
            timeout=(CONNECT_SECONDS, READ_SECONDS),
        )
        if not answer.ok:
            raise CredentialsError(answer.text if "<" not in answer.text else "", status=answer.status_code)
        token = answer.json()
        ends = time.time() + int(token["expires_in"]) if "expires_in" in token else token["expires_on"]
        return AccessToken(token["access_token"], int(ends))


def _selected(*names: str) -> bool:
    """Whether AZURE_TOKEN_CREDENTIALS is one of these, or leaves the chain whole."""
    return value("AZURE_TOKEN_CREDENTIALS").lower() in ("", *names)
