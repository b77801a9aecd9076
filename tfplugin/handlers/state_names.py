"""Works out which state the running CLI uses. The protocol does not tell a provider, so this reads the CLI's files."""

import contextlib
import json
import os
from typing import Any

from tfplugin.base.mode import Mode

_CLOUD = ("hostname", "organization", "workspaces", "TF_CLOUD_HOSTNAME", "TF_CLOUD_ORGANIZATION")
_LOCATIONS = {
    "s3": ("bucket", "key", "workspace_key_prefix", "endpoint", "endpoints", "AWS_ENDPOINT_URL_S3"),
    "gcs": ("bucket", "prefix"),
    "azurerm": ("storage_account_name", "container_name", "key"),
    "http": ("address", "username", "TF_HTTP_ADDRESS", "TF_HTTP_USERNAME"),
    "remote": _CLOUD,
    "cloud": _CLOUD,
}
"""For each backend, the settings that say where its state is. Names in capitals are environment variables."""


def data_folder() -> str:
    return os.environ.get("TF_DATA_DIR") or ".terraform"


def workspace() -> str:
    name = os.environ.get("TF_WORKSPACE")
    with contextlib.suppress(OSError), open(os.path.join(data_folder(), "environment")) as file:
        name = name or file.read().strip()
    return name or "default"


def state_names() -> list[str]:
    """Return strings that identify this state and no other, best first. Empty if the state cannot be identified.

    A string can contain a secret, such as a password in a URL: store only its digest.
    """
    if Mode.pulumi or Mode.plan_options() & {"state", "test"}:  # these do not use the backend's state
        return []
    if remote_run := os.environ.get("TFC_WORKSPACE_ID"):  # HCP Terraform's agents override the backend
        return [remote_run]
    backend = _read(os.path.join(data_folder(), "terraform.tfstate")).get("backend") or {}
    kind, config = backend.get("type") or "local", backend.get("config") or {}
    if kind == "local":
        return _local_names(config)
    values = {key: os.environ.get(key) if key.isupper() else config.get(key) for key in _LOCATIONS.get(kind, ())}
    given = {key: value for key, value in values.items() if value}
    return [json.dumps([kind, given, workspace()], sort_keys=True)] if given else []


def _local_names(config: dict[str, Any]) -> list[str]:
    """Identify a local state by its lineage, which survives a move, and by its path, since a new state has none."""
    if (name := workspace()) == "default":
        path = config.get("path") or "terraform.tfstate"
    else:
        path = os.path.join(config.get("workspace_dir") or "terraform.tfstate.d", name, "terraform.tfstate")
    if not os.path.isfile(path):  # the CLI creates it before an apply, so it is using another
        return []
    lineage = _read(path).get("lineage")
    return [*([lineage] if lineage else []), f"{os.uname().nodename}:{os.path.realpath(path)}"]


def _read(path: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        if isinstance(document := json.load(file), dict):
            return document
    return {}
