"""Running a kubeconfig's exec plugin."""

import base64
import datetime
import itertools
import json
import math
import os
import re
import shutil
import subprocess
import tempfile

from resources.clients.kube.kubeconfig import Entry, given, material, parse
from tfplugin import ProviderError, mask, private_folder, register_secret

PLUGIN_SECONDS = 120
"""Long enough to log in with a browser."""
EARLY_SECONDS = 10

_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_SECRET = re.compile(r"(secret|secret.(access.)?key|token|password|api.?key)$", re.IGNORECASE)


def credential(plugin: Entry, cluster: Entry) -> tuple[str, bytes, float]:
    """The token, the client certificate with its key, and the time at which to run the plugin again."""
    if missing := [key for key in ("command", "apiVersion") if not plugin.get(key)]:
        raise ProviderError(f"its exec plugin has no {missing[0]}.", "Set it in the kubeconfig.")
    lead, hint = f"the exec plugin {plugin['command']}", "It must print an ExecCredential, as JSON."
    printed = _run(plugin, cluster, lead)
    try:
        status = given(dict(parse(printed, lead)["status"]))
    except (ProviderError, ValueError, TypeError, LookupError):
        status = {}
    token, certificate, key = (str(status.get(it, "")) for it in ("token", "clientCertificateData", "clientKeyData"))
    register_secret([token, key])
    if bool(certificate) != bool(key):
        raise ProviderError(f"{lead} printed only one of a certificate and its key.", hint)
    if not (token or key):
        raise ProviderError(f"{lead} printed no credential.", hint)
    expiry = math.inf
    if stamp := status.get("expirationTimestamp"):
        try:
            expiry = datetime.datetime.fromisoformat(str(stamp)).timestamp() - EARLY_SECONDS
        except ValueError:
            raise ProviderError(f"{lead} printed an expirationTimestamp that is no time.", hint) from None
    return token, f"{certificate}\n{key}".encode() if key else b"", expiry


def _run(plugin: Entry, cluster: Entry, lead: str) -> bytes:
    command, args = plugin["command"], plugin.get("args") or []
    env = {each.get("name") or "": each.get("value") or "" for each in plugin.get("env") or ()}
    words = [word for each in args for word in each.split("=", 1)]
    flags = [(flag, value) for flag, value in itertools.pairwise(words) if flag[:1] == "-" != value[:1]]
    register_secret([value for name, value in (*env.items(), *flags) if _SECRET.search(name)])
    spec = {"interactive": False} | ({"cluster": _about(cluster)} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    # Not a pipe, which a browser that the plugin has started would hold open.
    with tempfile.TemporaryFile(dir=private_folder()) as stderr:
        try:
            done = subprocess.run(
                [shutil.which(command) or command, *args],  # kubectl looks on its own PATH, and not on the plugin's
                env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                timeout=PLUGIN_SECONDS,
                check=False,
            )
            if not done.returncode:
                return done.stdout
            fault = f"returned {done.returncode}"
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ProviderError(
                f"{lead} cannot be run: {reason}.", plugin.get("installHint") or "Install it."
            ) from None
        except subprocess.TimeoutExpired:
            fault = f"did not end in {PLUGIN_SECONDS} seconds"
        stderr.seek(0)
        said = mask(stderr.read().decode(errors="replace")).strip()[-2000:]
    hint = "Run it by hand, and log in if it asks you to."
    if plugin.get("interactiveMode") == "Always":
        hint = f"Its interactiveMode is Always, but a provider has no terminal to give it. {hint}"
    raise ProviderError(f"{lead} {fault}. {said}".strip(), hint)


def _about(cluster: Entry) -> Entry:
    extensions = {each.get("name"): each.get("extension") for each in cluster.get("extensions", ())}
    about = {key: cluster.get(key) for key in _CLUSTER_KEYS}
    about["certificate-authority-data"] = base64.b64encode(material(cluster, "certificate-authority")).decode()
    return given(about) | {"config": extensions.get("client.authentication.k8s.io/exec")}
