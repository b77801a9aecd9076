"""Reads Azure's cloud, subscription and principal from the environment.

The AZURE_* variables are those of azure-identity and iterative/iterative. The ARM_* variables are hashicorp/azurerm's.
"""

import os
import re
from typing import NamedTuple

from resources.clients.variables import file_text, first_set, flag, value
from tfplugin import CredentialsError, ProviderError, register_secret

SUBSCRIPTION_VARIABLES = ("AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID")
SET_SUBSCRIPTION = "Set AZURE_SUBSCRIPTION_ID or ARM_SUBSCRIPTION_ID to what `az account show --query id` prints."
REQUEST_URL = ("ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL", "SYSTEM_OIDCREQUESTURI")
REQUEST_TOKEN = ("ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "SYSTEM_ACCESSTOKEN")
CONNECTION = (
    "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
    "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
    "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
)
ARM_CERTIFICATE = ("ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_CERTIFICATE_PATH")
ARM_SECRET = ("ARM_CLIENT_SECRET", "ARM_CLIENT_SECRET_FILE_PATH")
ARM_CLIENT = ("ARM_CLIENT_ID", "ARM_CLIENT_ID_FILE_PATH")
AKS = "ARM_USE_AKS_WORKLOAD_IDENTITY"


class AzureCloud(NamedTuple):
    """The hosts of one of Azure's clouds."""

    name: str
    """The cloud's name in `az`."""
    login: str
    manager: str
    cached: str
    """The resource for which `az login` caches a token. For any other resource it must sign in again."""


PUBLIC = AzureCloud("AzureCloud", "login.microsoftonline.com", "management.azure.com", "management.core.windows.net")
_US = AzureCloud(
    "AzureUSGovernment", "login.microsoftonline.us", "management.usgovcloudapi.net", "management.core.usgovcloudapi.net"
)
_CHINA = AzureCloud(
    "AzureChinaCloud", "login.chinacloudapi.cn", "management.chinacloudapi.cn", "management.core.chinacloudapi.cn"
)
CLOUDS = {
    **dict.fromkeys(("", "public", "global"), PUBLIC),
    **dict.fromkeys(("usgovernment", "usgovernmentl4", "usgovernmentl5", "dod"), _US),
    "china": _CHINA,
}


def cloud() -> AzureCloud:
    """Return the cloud that ARM_ENVIRONMENT names, unless AZURE_* give both the subscription and the identity."""
    has_own_hosts = value("ARM_RESOURCE_MANAGER_ENDPOINT") and value("AZURE_AUTHORITY_HOST")
    if has_own_hosts or (value("AZURE_SUBSCRIPTION_ID") and azure_credential_variable()):
        return PUBLIC
    set_hosts = "set ARM_RESOURCE_MANAGER_ENDPOINT and AZURE_AUTHORITY_HOST to the cloud's addresses"
    if value("ARM_METADATA_HOSTNAME"):
        summary = "muster does not discover a cloud from ARM_METADATA_HOSTNAME."
        raise ProviderError(summary, f"Also {set_hosts}.", code="unknown_cloud")
    if not (found := CLOUDS.get(value("ARM_ENVIRONMENT").lower())):
        hint = f"Use public, usgovernment or china, or {set_hosts}."
        raise ProviderError("ARM_ENVIRONMENT is not the name of an Azure cloud.", hint, code="unknown_cloud")
    return found


def endpoint() -> str:
    return value("ARM_RESOURCE_MANAGER_ENDPOINT").rstrip("/") or f"https://{cloud().manager}"


def authority() -> str:
    host = value("AZURE_AUTHORITY_HOST").rstrip("/") or cloud().login
    return host if "://" in host else f"https://{host}"


def named_subscription() -> str:
    """Return the subscription that a variable names, or ""."""
    if not (name := first_set(*SUBSCRIPTION_VARIABLES)):
        return ""
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", found := value(name).lower()):
        hint = "Set it to what `az account show --query id` prints."
        raise ProviderError(f"{name} is not a subscription's id.", hint, code="invalid_variable")
    if name == "ARM_SUBSCRIPTION_ID" and (variable := azure_credential_variable()):
        own = value("AZURE_CLIENT_ID").lower()
        if (text_or_file("ARM_CLIENT_ID").lower() or own) != own:
            raise ProviderError(
                f"ARM_SUBSCRIPTION_ID goes with ARM_CLIENT_ID, but {variable} signs in as another client.",
                f"Set AZURE_SUBSCRIPTION_ID to use that client, or unset {variable} to use the ARM_* variables.",
                code="conflicting_variables",
            )
    return found


def may_have_subscription() -> bool:
    """Return whether a variable or the Azure CLI could give a subscription. It runs no program."""
    profile = os.path.join(value("AZURE_CONFIG_DIR") or os.path.expanduser("~/.azure"), "azureProfile.json")
    return bool(first_set(*SUBSCRIPTION_VARIABLES)) or os.path.exists(profile)


def azure_credential_variable() -> str:
    """Return the name of the variable that authenticates AZURE_CLIENT_ID, or "" if AZURE_* are incomplete."""
    if not value("AZURE_CLIENT_ID"):
        return ""
    with_tenant = first_set("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE")
    password = first_set("AZURE_PASSWORD") if value("AZURE_USERNAME") else ""
    if not value("AZURE_TENANT_ID") or (password and with_tenant == "AZURE_FEDERATED_TOKEN_FILE"):
        return password
    return with_tenant or password


def arm_principal() -> tuple[str, str]:
    """Return the tenant and the client of the ARM_* variables. On AKS, the pod's AZURE_* variables fill them in."""
    ids = []
    for name, configured in (("TENANT_ID", value("ARM_TENANT_ID")), ("CLIENT_ID", text_or_file("ARM_CLIENT_ID"))):
        of_pod = value(f"AZURE_{name}") if flag(AKS) else ""
        if configured and of_pod and configured.lower() != of_pod.lower():
            summary = f"ARM_{name} differs from the pod's AZURE_{name}."
            raise CredentialsError(summary, f"Unset ARM_{name}, or {AKS}.", code="conflicting_variables")
        ids.append(configured or of_pod)
    return ids[0], ids[1]


def text_or_file(name: str) -> str:
    """Return a variable's value, or the text of the file that NAME_FILE_PATH names. If both are set they must agree."""
    text, path = value(name), f"{name}_FILE_PATH"
    result = file_text(path) if value(path) else text
    if name != "ARM_CLIENT_ID":
        register_secret([text, result])
    if text and text != result:
        summary = f"{name} differs from the file that {path} names."
        raise CredentialsError(summary, "Unset one of them.", code="conflicting_variables")
    return result


def register_secrets() -> None:
    """Register the secrets in Azure's variables for masking."""
    suffixes = ("CLIENT_SECRET", "CLIENT_CERTIFICATE_PASSWORD")
    names = [f"{prefix}_{suffix}" for prefix in ("AZURE", "ARM") for suffix in suffixes]
    names += ["AZURE_PASSWORD", "ARM_CLIENT_CERTIFICATE", "ARM_OIDC_TOKEN", "IDENTITY_HEADER", "MSI_SECRET"]
    register_secret([value(name) for name in (*names, *REQUEST_TOKEN)])
