"""Chooses Google Cloud's credentials, the account to impersonate and the project.

The order is that of hashicorp/google, except that the variable which CML sets comes first.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from resources.clients.variables import file_text, first_set, flag, value
from tfplugin import CredentialsError, ProviderError, register_secret

CML_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS_DATA"
KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
DEFAULT_CREDENTIALS = "gcloud's application default credentials"
METADATA_SERVER = "the service account of this machine"
GCLOUD_LOGIN = "gcloud's login"

ORDER = (
    CML_VARIABLE,
    # hashicorp/google's own variables.
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "GOOGLE_CREDENTIALS",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GCLOUD_KEYFILE_JSON",
    # Application Default Credentials, to which hashicorp/google falls back.
    KEY_FILE,
    DEFAULT_CREDENTIALS,
    METADATA_SERVER,
    # gcloud's own credentials. hashicorp/google does not read them, so they come last: both providers then agree.
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE",
    "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE",
    GCLOUD_LOGIN,
)
"""The sources of credentials. The first that exists is used."""
ITERATIVE_SOURCES = (CML_VARIABLE, KEY_FILE, DEFAULT_CREDENTIALS, METADATA_SERVER)
"""The only sources that iterative/iterative reads. With `legacy_order` they move to the front."""

HINT = "Run `gcloud auth application-default login`, or put a key or its path in GOOGLE_CREDENTIALS."

_PROJECT_VARIABLES = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
_ITERATIVE_PROJECT_VARIABLES = (
    *("CLOUDSDK_CORE_PROJECT", "CLOUDSDK_PROJECT", "GCLOUD_PROJECT", "GCP_PROJECT"),
    *("GOOGLE_CLOUD_PROJECT", "GOOGLE_PROJECT"),
)
_GCLOUD_FILES = {DEFAULT_CREDENTIALS: "application_default_credentials.json", GCLOUD_LOGIN: "credentials.db"}


class GcpSource(NamedTuple):
    """A member of ORDER, with its JSON credentials or its access token if it has either."""

    name: str
    key: dict[str, Any] | None = None
    token: str = ""


def gcloud_folder() -> Path:
    return Path(value("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud"))


def configured_sources(*, legacy_order: bool) -> list[str]:
    """Return the sources that are set up, in order. The metadata server is always among them."""

    def exists(name: str) -> bool:
        if name in _GCLOUD_FILES:
            return os.access(gcloud_folder() / _GCLOUD_FILES[name], os.R_OK)
        return name == METADATA_SERVER or bool(value(name))

    return list(filter(exists, dict.fromkeys((*ITERATIVE_SOURCES, *ORDER)) if legacy_order else ORDER))


def find_source(*, legacy_order: bool) -> GcpSource:
    """Return the first source that exists. The metadata server is probed only if another source comes after it."""
    name, *later = configured_sources(legacy_order=legacy_order)
    if name == METADATA_SERVER and later and not machine_has_account():
        name = later[0]
    if name in (METADATA_SERVER, GCLOUD_LOGIN):
        return GcpSource(name)
    if name == DEFAULT_CREDENTIALS:
        return _parse_key(name, (gcloud_folder() / _GCLOUD_FILES[name]).read_text("utf-8-sig", "replace"))
    text = value(name)
    if "_TOKEN" not in name:  # JSON or its path, except that CML's variable is never a path
        return _parse_key(name, text if name == CML_VARIABLE or text.startswith("{") else file_text(name))
    if name.endswith("_FILE") or (name == "GOOGLE_OAUTH_ACCESS_TOKEN" and os.path.isfile(os.path.expanduser(text))):
        text = file_text(name)
    register_secret(text)
    return GcpSource(name, token=text)


def machine_has_account() -> bool:
    """Ask the metadata server once. google-auth's own probe retries for many seconds where there is no such server."""
    import requests

    from resources.clients.requests_session import RequestsSession

    if value("NO_GCE_CHECK").lower() == "true":
        return False
    host = value("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP") or "169.254.169.254"
    url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/email"
    try:
        with RequestsSession() as session:
            no_proxy = {"http": "", "all": ""}
            response = session.get(url, headers={"Metadata-Flavor": "Google"}, timeout=(1, 3), proxies=no_proxy)
    except requests.ReadTimeout:  # a server is there, so going on to the next source could change the identity
        hint = "Run the command again. If this is not a Google Cloud machine, set NO_GCE_CHECK=true."
        raise CredentialsError(f"The metadata server {host} did not respond.", hint, code="metadata_timeout") from None
    except OSError:
        return False
    return response.ok and response.headers.get("Metadata-Flavor") == "Google"


def impersonation_chain(source: GcpSource) -> list[str]:
    """Return the delegates and then the account to impersonate, or an empty list."""
    # For GCLOUD_LOGIN, gcloud applies its own variable.
    gcloud_variables = ("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",) if source.name.startswith("CLOUDSDK_") else ()
    name = first_set("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", *gcloud_variables)
    chain = [each.strip() for each in value(name).split(",")] if name else []
    if not all(re.fullmatch(r"[-\w.]+@[-\w.]+|\d+", each) for each in chain):
        summary = f"{name} is not the address of a service account."
        raise CredentialsError(summary, "Use NAME@PROJECT.iam.gserviceaccount.com.", code="invalid_variable")
    return chain


def quota_project(source: GcpSource) -> str:
    """Return the project that a variable names for quota and billing, or "" to leave it to the credentials."""
    if named := value("GOOGLE_CLOUD_QUOTA_PROJECT"):
        return named
    if value("GOOGLE_BILLING_PROJECT") and flag("USER_PROJECT_OVERRIDE"):
        return value("GOOGLE_BILLING_PROJECT")
    is_from_gcloud = source.name.startswith("CLOUDSDK_") or source.name == GCLOUD_LOGIN
    named = value("CLOUDSDK_BILLING_QUOTA_PROJECT") if is_from_gcloud else ""
    return "" if named.isupper() else named  # gcloud has keywords such as CURRENT_PROJECT


def named_project(source: GcpSource, *, legacy_order: bool) -> str:
    """Return the project that a variable or the key names, or "". In iterative/iterative the key's project wins."""
    as_in_iterative = legacy_order and source.name in ITERATIVE_SOURCES
    named = "" if as_in_iterative else value(*_PROJECT_VARIABLES)
    return str(named or (source.key or {}).get("project_id") or value(*_ITERATIVE_PROJECT_VARIABLES))


def validate_project(project: str) -> str:
    """Return the project, or raise an error if it is missing or is not a project id."""
    if not project:
        raise ProviderError("No Google Cloud project is set.", "Set GOOGLE_CLOUD_PROJECT.", code="no_project")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.:]*", project):
        summary = f"{project[:80]!r} is not the id of a Google Cloud project."
        raise ProviderError(summary, "Use its id, not its name.", code="invalid_project")
    return project


def _parse_key(name: str, text: str) -> GcpSource:
    try:
        key = json.loads(text)
    except (ValueError, RecursionError):
        key = None
    if not isinstance(key, dict):
        hint = "Give it a key or a configuration exactly as Google generated it."
        raise CredentialsError(f"{name} does not give a JSON object.", hint, code="invalid_credentials")
    for part in (key, key.get("source_credentials")):
        if isinstance(part, dict):
            register_secret([part.get(each) for each in ("private_key", "client_secret", "refresh_token", "token")])
    return GcpSource(name, key)
