"""What the environment says of Google Cloud: the credentials, the account to impersonate, and the projects."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from resources.clients.variables import file_text, first, flag, value
from tfplugin import CredentialsError, ProviderError, register_secret

KEY_VARIABLE, FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS_DATA", "GOOGLE_APPLICATION_CREDENTIALS"
PROVIDER_VARIABLES = (
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "GOOGLE_CREDENTIALS",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GCLOUD_KEYFILE_JSON",
)
GCLOUD_VARIABLES = (
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE",
    "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE",
)
CURE = "Run `gcloud auth application-default login`, or put a key or its path in GOOGLE_CREDENTIALS."

_PROJECT = ("CLOUDSDK_CORE_PROJECT", "CLOUDSDK_PROJECT", "GCLOUD_PROJECT", "GCP_PROJECT", "GOOGLE_CLOUD_PROJECT")
_PROVIDER_PROJECT = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")


class Source(NamedTuple):
    name: str
    kind: Literal["muster", "file", "default", "machine", "provider", "gcloud", "login"]
    """Whose convention it is, which decides the other variables that go with it."""
    key: dict[str, Any] | None = None
    token: str = ""


def endpoint(api: str = "compute") -> str:
    if api == "iam":  # gcloud's override of this one has no version
        return f"{value('CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM').rstrip('/') or 'https://iam.googleapis.com'}/v1"
    return value("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE").rstrip("/") or "https://compute.googleapis.com/compute/v1"


def gcloud_folder() -> Path:
    return Path(value("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud"))


def explicit() -> Source | None:
    """The source that a variable names. It goes before a login, and before the service account of this machine."""
    if first(KEY_VARIABLE, FILE_VARIABLE):
        return before_the_machine()
    return after_the_machine() if first(*PROVIDER_VARIABLES, *GCLOUD_VARIABLES) else None


def before_the_machine() -> Source | None:
    """The source that goes before the service account of this machine."""
    if text := value(KEY_VARIABLE):
        return _keyed(KEY_VARIABLE, "muster", text)
    if value(FILE_VARIABLE):
        return _keyed(FILE_VARIABLE, "file", file_text(FILE_VARIABLE))
    try:
        text = (gcloud_folder() / "application_default_credentials.json").read_text("utf-8-sig", "replace")
    except OSError:
        return None
    return _keyed("gcloud's application default credentials", "default", text)


def has_later_source() -> bool:
    return bool(first(*PROVIDER_VARIABLES, *GCLOUD_VARIABLES)) or os.path.exists(gcloud_folder() / "credentials.db")


def after_the_machine() -> Source:
    if not (name := first(*PROVIDER_VARIABLES, *GCLOUD_VARIABLES)):
        return Source("gcloud's login", "login")
    kind: Literal["provider", "gcloud"] = "provider" if name in PROVIDER_VARIABLES else "gcloud"
    text = value(name)
    if name.endswith("_TOKEN"):
        text = file_text(name) if kind == "provider" and os.path.isfile(os.path.expanduser(text)) else text
    elif not text.startswith("{"):
        text = file_text(name)
    if "_TOKEN" not in name:
        return _keyed(name, kind, text)
    register_secret(text)
    return Source(name, kind, token=text)


def impersonation(source: Source) -> list[str]:
    """The delegates, then the account to act as. Empty for none."""
    if source.kind == "muster":
        return []
    own = ("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",) if source.kind == "gcloud" else ()
    name = first("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", *own)
    chain = [each.strip() for each in value(name).split(",")] if name else []
    if not all(re.fullmatch(r"[-\w.]+@[-\w.]+|\d+", each) for each in chain):
        raise CredentialsError(
            f"{name} is not the address of a service account.", "Use NAME@PROJECT.iam.gserviceaccount.com."
        )
    return chain


def quota_project(source: Source) -> str:
    """Empty leaves it to the credentials' file."""
    if named := value("GOOGLE_CLOUD_QUOTA_PROJECT"):
        return named
    if source.kind != "muster" and value("GOOGLE_BILLING_PROJECT") and flag("USER_PROJECT_OVERRIDE"):
        return value("GOOGLE_BILLING_PROJECT")
    named = value("CLOUDSDK_BILLING_QUOTA_PROJECT") if source.kind in ("gcloud", "login") else ""
    return "" if named.isupper() else named  # such as CURRENT_PROJECT


def named_project(source: Source, *, go_order: bool) -> str:
    if not go_order and (named := value(*_PROVIDER_PROJECT)):
        return named
    own = (source.key or {}).get("project_id") if source.kind in ("muster", "file") else None
    return str(own or value(*(_PROVIDER_PROJECT if source.kind == "provider" else ()), *_PROJECT, "GOOGLE_PROJECT"))


def checked_project(project: str) -> str:
    if not project:
        raise ProviderError("No Google Cloud project is set.", "Set GOOGLE_CLOUD_PROJECT.")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.:]*", project):
        raise ProviderError(f"{project[:80]!r} is not the id of a Google Cloud project.", "Use its id, not its name.")
    return project


def _keyed(name: str, kind: Any, text: str) -> Source:
    try:
        key = json.loads(text)
    except (ValueError, RecursionError):
        key = None
    if not isinstance(key, dict):
        raise CredentialsError(
            f"{name} does not give a JSON object.", "Give it a key or a configuration as Google made it."
        )
    for part in (key, key.get("source_credentials")):
        if isinstance(part, dict):
            register_secret([part.get(each) for each in ("private_key", "client_secret", "refresh_token", "token")])
    return Source(name, kind, key)
