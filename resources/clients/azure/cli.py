"""The Azure CLI as a source of credentials."""

import json
import shutil
import subprocess
from typing import Any

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError
from azure.identity import AzureCliCredential

from resources.clients.azure import environment
from resources.clients.tokens import words
from resources.clients.variables import value
from tfplugin import CredentialsError, ProviderError

NAME, SECONDS = "the Azure CLI", 120


class Absent(CredentialsError):
    """The source has no identity to offer, which is other than having one that fails."""


class Cli:
    """`az` refuses a subscription and a tenant together."""

    def __init__(self, subscription: str = "", tenant: str = "") -> None:
        tenant = "" if subscription else tenant
        self._az = AzureCliCredential(subscription=subscription, tenant_id=tenant, process_timeout=SECONDS)

    def get_token(self, scope: str) -> AccessToken:
        """Asks for the token that the login left: in CI, the assertion that could get another lasts five minutes."""
        known = {f"https://{each.manager}/.default": each.cached for each in environment.CLOUDS.values()}
        try:
            token: AccessToken = self._az.get_token(f"https://{known[scope]}//.default" if scope in known else scope)
        except AzureError as error:
            raise _failure(error.__cause__ or error) from None
        return token


def default_subscription() -> str:
    command = ["az", "account", "show", "--output", "json"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS, check=True)
        account: dict[str, Any] = json.loads(done.stdout)
        found, tenant, cloud = (str(account[key]) for key in ("id", "tenantId", "environmentName"))
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
        raise ProviderError(
            f"`az account show` gave no subscription: {_failure(error).summary}", environment.SET_SUBSCRIPTION
        ) from None
    wanted = value("ARM_TENANT_ID").lower()
    if found == tenant:  # after `az login --allow-no-subscriptions`
        raise ProviderError("The Azure CLI is signed in without a subscription.", environment.SET_SUBSCRIPTION)
    if wanted and wanted not in (tenant.lower(), str(account.get("tenantDefaultDomain")).lower()):
        raise ProviderError(
            "The Azure CLI's subscription is not in the tenant ARM_TENANT_ID.", environment.SET_SUBSCRIPTION
        )
    if not value("ARM_RESOURCE_MANAGER_ENDPOINT") and cloud != environment.cloud().name:
        raise ProviderError(f"The Azure CLI's subscription is in {cloud}.", "Name that cloud in ARM_ENVIRONMENT.")
    return found.lower()


def _failure(error: BaseException) -> CredentialsError:
    """With the program's own words, which azure-identity replaces."""
    if not shutil.which("az"):
        return Absent("`az` is not on PATH.")
    if isinstance(error, subprocess.TimeoutExpired):
        return CredentialsError(f"`az` gave no answer in {SECONDS} seconds.")
    said = getattr(error, "stderr", None) or error
    said = words(said.decode(errors="replace") if isinstance(said, bytes) else said)
    return (Absent if "run 'az login' to setup account" in said else CredentialsError)(said)
