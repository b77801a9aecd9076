"""Running a kubeconfig's exec plugin. The kubernetes client's own runner has no time limit."""

import json
import os
import subprocess
from typing import Any

from tfplugin import SignInFailed, hide

PLUGIN_SECONDS = 120
"""Long enough to log in with a browser."""

_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")


def credential(plugin: dict[str, Any], cluster: dict[str, Any]) -> dict[str, Any]:
    """The `status` of the ExecCredential that the plugin prints."""
    command = str(plugin["command"])
    lead, cure = f"The Kubernetes exec plugin {command}", "Run it by hand, and log in if it asks you to."
    spec = {"interactive": False} | ({"cluster": _about(cluster)} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    env = os.environ | {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PLUGIN_SECONDS,
            check=False,
        )
    except OSError as error:
        raise SignInFailed(
            f"{lead} cannot be run: {error.strerror}.", plugin.get("installHint") or "Install it."
        ) from None
    except subprocess.TimeoutExpired as error:
        raise SignInFailed(
            f"{lead} did not end in {PLUGIN_SECONDS} seconds. {_said(error.stderr)}".strip(), cure
        ) from None
    if done.returncode:
        raise SignInFailed(f"{lead} returned {done.returncode}. {_said(done.stderr)}".strip(), cure)
    try:
        status = dict(json.loads(done.stdout)["status"])
    except (ValueError, TypeError, LookupError):
        status = {}
    hide([status.get("token"), status.get("clientKeyData")])
    if not (status.get("token") or status.get("clientKeyData")):
        raise SignInFailed(f"{lead} printed no credential.", "It must print an ExecCredential, as JSON.")
    return status


def _about(cluster: dict[str, Any]) -> dict[str, Any]:
    extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
    config = extensions.get("client.authentication.k8s.io/exec")
    return {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster} | ({"config": config} if config else {})


def _said(stderr: bytes | None) -> str:
    return (stderr or b"").decode(errors="replace").strip()[-2000:]
