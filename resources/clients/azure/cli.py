"""Gets tokens and the default subscription from the Azure CLI."""

import json
import shutil
import subprocess
from typing import Any

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError
from azure.identity import AzureCliCredential

from resources.clients.azure import environment
from resources.clients.tokens import one_line
from resources.clients.variables import value
from tfplugin import CredentialsError, ProviderError

NAME, SECONDS = "the Azure CLI", 120


class NoIdentityError(CredentialsError):
    """The source has no identity at all, so the next source may be tried. An identity that fails is another error."""


class CliCredential:
    """azure-identity's AzureCliCredential, with errors that quote `az`."""

    def __init__(self, subscription: str = "", tenant: str = "") -> None:
        tenant = "" if subscription else tenant  # `az` rejects the two together
        self._az = AzureCliCredential(subscription=subscription, tenant_id=tenant, process_timeout=SECONDS)

    def get_token(self, scope: str) -> AccessToken:
        """Return the token that `az login` cached. In CI, the assertion that could get another lasts five minutes."""
        known = {f"https://{each.manager}/.default": each.cached for each in environment.CLOUDS.values()}
        try:
            token: AccessToken = self._az.get_token(f"https://{known[scope]}//.default" if scope in known else scope)
        except AzureError as error:
            raise _cli_error(error.__cause__ or error) from None
        return token


def default_subscription() -> str:
    """Return the current subscription of `az`, if it is in the configured tenant and cloud."""
    command = ["az", "account", "show", "--output", "json"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS, check=True)
        account: dict[str, Any] = json.loads(done.stdout)
        found, tenant, cloud = (str(account[key]) for key in ("id", "tenantId", "environmentName"))
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
        summary = f"`az account show` gave no subscription: {_cli_error(error).summary}"
        raise ProviderError(summary, environment.SET_SUBSCRIPTION, code="no_subscription") from None
    wanted = value("ARM_TENANT_ID").lower()
    if found == tenant:  # after `az login --allow-no-subscriptions`
        summary = "The Azure CLI is signed in without a subscription."
        raise ProviderError(summary, environment.SET_SUBSCRIPTION, code="no_subscription")
    if wanted and wanted not in (tenant.lower(), str(account.get("tenantDefaultDomain")).lower()):
        summary = "The Azure CLI's subscription is not in the tenant ARM_TENANT_ID."
        raise ProviderError(summary, environment.SET_SUBSCRIPTION, code="tenant_mismatch")
    if not value("ARM_RESOURCE_MANAGER_ENDPOINT") and cloud != environment.cloud().name:
        summary = f"The Azure CLI's subscription is in {cloud}."
        raise ProviderError(summary, "Name that cloud in ARM_ENVIRONMENT.", code="cloud_mismatch")
    return found.lower()


def _cli_error(error: BaseException) -> CredentialsError:
    """Return an error with the program's own message, which azure-identity replaces with a general one."""
    if not shutil.which("az"):
        return NoIdentityError("`az` is not on PATH.")
    if isinstance(error, subprocess.TimeoutExpired):
        return CredentialsError(f"`az` did not finish in {SECONDS} seconds.", code="sign_in_timeout")
    output = getattr(error, "stderr", None) or error
    message = one_line(output.decode(errors="replace") if isinstance(output, bytes) else output)
    return (NoIdentityError if "run 'az login' to setup account" in message else CredentialsError)(message)
