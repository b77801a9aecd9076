"""What the environment says of Azure: the cloud, the subscription, and whose variables name the identity.

AZURE_* are azure-identity's, and ARM_* are hashicorp/azurerm's. Where both are set, ARM_* may be meant for a backend.
"""

import os
import re
from typing import NamedTuple

from resources.clients.variables import file_text, first, flag, value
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


class Cloud(NamedTuple):
    name: str
    """As `az` calls it."""
    login: str
    manager: str
    cached: str
    """The resource for which `az login` keeps a token. For any other it must sign in again."""


PUBLIC = Cloud("AzureCloud", "login.microsoftonline.com", "management.azure.com", "management.core.windows.net")
_US = Cloud(
    "AzureUSGovernment", "login.microsoftonline.us", "management.usgovcloudapi.net", "management.core.usgovcloudapi.net"
)
_CHINA = Cloud(
    "AzureChinaCloud", "login.chinacloudapi.cn", "management.chinacloudapi.cn", "management.core.chinacloudapi.cn"
)
CLOUDS = {
    **dict.fromkeys(("", "public", "global"), PUBLIC),
    **dict.fromkeys(("usgovernment", "usgovernmentl4", "usgovernmentl5", "dod"), _US),
    "china": _CHINA,
}


def cloud() -> Cloud:
    """ARM_ENVIRONMENT says where ARM_SUBSCRIPTION_ID is, not where AZURE_SUBSCRIPTION_ID is."""
    if value("AZURE_SUBSCRIPTION_ID") or (value("ARM_RESOURCE_MANAGER_ENDPOINT") and value("AZURE_AUTHORITY_HOST")):
        return PUBLIC
    own = "set ARM_RESOURCE_MANAGER_ENDPOINT and AZURE_AUTHORITY_HOST to the cloud's addresses"
    if value("ARM_METADATA_HOSTNAME"):
        raise ProviderError("muster does not look a cloud up at ARM_METADATA_HOSTNAME.", f"Also {own}.")
    if not (found := CLOUDS.get(value("ARM_ENVIRONMENT").lower())):
        raise ProviderError(
            "ARM_ENVIRONMENT names no cloud of Azure's.", f"Use public, usgovernment or china, or {own}."
        )
    return found


def endpoint() -> str:
    return value("ARM_RESOURCE_MANAGER_ENDPOINT").rstrip("/") or f"https://{cloud().manager}"


def authority() -> str:
    host = value("AZURE_AUTHORITY_HOST").rstrip("/") or cloud().login
    return host if "://" in host else f"https://{host}"


def named_subscription() -> str:
    """Empty if no variable names one."""
    if not (name := first(*SUBSCRIPTION_VARIABLES)):
        return ""
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", found := value(name).lower()):
        raise ProviderError(
            f"{name} is not a subscription's id.", "Set it to what `az account show --query id` prints."
        )
    if name == "ARM_SUBSCRIPTION_ID" and (proof := azure_proof()):
        own = value("AZURE_CLIENT_ID").lower()
        if (text_or_file("ARM_CLIENT_ID").lower() or own) != own:
            raise ProviderError(
                f"ARM_SUBSCRIPTION_ID goes with ARM_CLIENT_ID, but {proof} signs in as another client.",
                f"Set AZURE_SUBSCRIPTION_ID to use that client, or unset {proof} to use the ARM_* variables.",
            )
    return found


def may_have_subscription() -> bool:
    profile = os.path.join(value("AZURE_CONFIG_DIR") or os.path.expanduser("~/.azure"), "azureProfile.json")
    return bool(first(*SUBSCRIPTION_VARIABLES)) or os.path.exists(profile)


def azure_proof() -> str:
    """The variable by which AZURE_CLIENT_ID proves who it is, or "" if AZURE_* hold no whole identity."""
    if not value("AZURE_CLIENT_ID"):
        return ""
    with_tenant = first("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE")
    password = first("AZURE_PASSWORD") if value("AZURE_USERNAME") else ""
    if not value("AZURE_TENANT_ID") or (password and with_tenant == "AZURE_FEDERATED_TOKEN_FILE"):
        return password
    return with_tenant or password


def arm_leads() -> bool:
    """Whether to sign in exactly as hashicorp/azurerm would."""
    if value("AZURE_SUBSCRIPTION_ID") or azure_proof():
        return False
    flags = ("ARM_USE_CLI", "ARM_USE_MSI", "ARM_USE_OIDC", AKS)
    return bool(first("ARM_SUBSCRIPTION_ID", "ARM_TENANT_ID", *ARM_CLIENT, *ARM_SECRET, *ARM_CERTIFICATE, *flags))


def arm_principal() -> tuple[str, str]:
    """The tenant and the client. AKS gives its own in AZURE_*."""
    ids = []
    for name, given in (("TENANT_ID", value("ARM_TENANT_ID")), ("CLIENT_ID", text_or_file("ARM_CLIENT_ID"))):
        of_pod = value(f"AZURE_{name}") if flag(AKS) else ""
        if given and of_pod and given.lower() != of_pod.lower():
            raise CredentialsError(f"ARM_{name} differs from the pod's AZURE_{name}.", f"Unset ARM_{name}, or {AKS}.")
        ids.append(given or of_pod)
    return ids[0], ids[1]


def text_or_file(name: str) -> str:
    """A variable that has a _FILE_PATH form."""
    text, path = value(name), f"{name}_FILE_PATH"
    held = file_text(path) if value(path) else text
    if name != "ARM_CLIENT_ID":
        register_secret([text, held])
    if text and text != held:
        raise CredentialsError(f"{name} differs from the file that {path} names.", "Unset one of them.")
    return held


def hide_secrets() -> None:
    own = ("CLIENT_SECRET", "CLIENT_CERTIFICATE_PASSWORD")
    names = [f"{family}_{name}" for family in ("AZURE", "ARM") for name in own]
    names += ["AZURE_PASSWORD", "ARM_CLIENT_CERTIFICATE", "ARM_OIDC_TOKEN", "IDENTITY_HEADER", "MSI_SECRET"]
    register_secret([value(name) for name in (*names, *REQUEST_TOKEN)])
