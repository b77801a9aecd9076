"""Runs a kubeconfig's exec plugin to get a token or a client certificate.

The kubernetes package's ExecProvider is not used. It has no timeout, passes the provider's standard input to the
plugin, waits for any browser that the plugin starts, and quotes the plugin's output unmasked.
"""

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
from typing import NamedTuple

from resources.clients.kube.kubeconfig import Entry, drop_empty, parse, read_pem
from resources.clients.variables import clean
from tfplugin import ProviderError, mask, private_folder, register_secret

PLUGIN_SECONDS = 120
"""Long enough to log in with a browser."""
EXPIRY_MARGIN_SECONDS = 10

_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_SECRET = re.compile(r"(secret|secret.(access.)?key|token|password|api.?key)$", re.IGNORECASE)


class ExecCredential(NamedTuple):
    """What a plugin printed. It always has a token, or a certificate with its key."""

    token: str
    certificate: bytes
    key: bytes
    expiry: float
    """The time at which to run the plugin again."""


def get_credential(plugin: Entry, cluster: Entry) -> ExecCredential:
    """Run the plugin. Raise an error unless it gives a credential, so that no request is sent anonymously."""
    if missing := [key for key in ("command", "apiVersion") if not plugin.get(key)]:
        summary = f"its exec plugin has no {missing[0]}."
        raise ProviderError(summary, "Set it in the kubeconfig.", code="invalid_kubeconfig")
    label = f"the exec plugin {plugin['command']}"

    def invalid_output(what: str) -> ProviderError:
        hint = "It must print an ExecCredential, as JSON."
        return ProviderError(f"{label} printed {what}.", hint, code="invalid_exec_output")

    output = _run(plugin, cluster, label)
    try:
        status = drop_empty(dict(parse(output, label)["status"]))
    except (ProviderError, ValueError, TypeError, LookupError):
        status = {}
    fields = ("token", "clientCertificateData", "clientKeyData")
    token, certificate, key = (clean(str(status.get(field, ""))) for field in fields)
    register_secret([token, key])
    if bool(certificate) != bool(key):
        raise invalid_output("only one of a certificate and its key")
    if not (token or key):
        raise invalid_output("no credential")
    expiry = math.inf
    if stamp := status.get("expirationTimestamp"):
        try:
            expiry = datetime.datetime.fromisoformat(str(stamp)).timestamp() - EXPIRY_MARGIN_SECONDS
        except ValueError:
            raise invalid_output("an expirationTimestamp that is not a time") from None
    return ExecCredential(token, certificate.encode(), key.encode(), expiry)


def _run(plugin: Entry, cluster: Entry, label: str) -> bytes:
    """Return the plugin's standard output. Its variables and flags that are named like secrets are masked."""
    command, args = plugin["command"], plugin.get("args") or []
    env = {each.get("name") or "": each.get("value") or "" for each in plugin.get("env") or ()}
    words = [word for each in args for word in each.split("=", 1)]
    flags = [(flag, value) for flag, value in itertools.pairwise(words) if flag[:1] == "-" != value[:1]]
    register_secret([value for name, value in (*env.items(), *flags) if _SECRET.search(name)])
    spec = {"interactive": False} | ({"cluster": _cluster_info(cluster)} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    # Standard error goes to a file: a browser that the plugin starts would keep a pipe open.
    with tempfile.TemporaryFile(dir=private_folder()) as stderr:
        try:
            done = subprocess.run(
                [shutil.which(command) or command, *args],  # kubectl searches its own PATH, not the plugin's
                env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                timeout=PLUGIN_SECONDS,
                check=False,
            )
            if not done.returncode:
                return done.stdout
            failure, code = f"returned {done.returncode}", "exec_plugin_failed"
        except (OSError, ValueError) as error:
            summary = f"{label} cannot be run: {getattr(error, 'strerror', error)}."
            raise ProviderError(
                summary, plugin.get("installHint") or "Install it.", code="exec_plugin_missing"
            ) from None
        except subprocess.TimeoutExpired:
            failure, code = f"did not finish in {PLUGIN_SECONDS} seconds", "exec_plugin_timeout"
        stderr.seek(0)
        message = mask(stderr.read().decode(errors="replace")).strip()[-2000:]
    hint = "Run it yourself, and log in if it asks you to."
    if plugin.get("interactiveMode") == "Always":
        hint = f"Its interactiveMode is Always, but a provider has no terminal to give it. {hint}"
    raise ProviderError(f"{label} {failure}. {message}".strip(), hint, code=code)


def _cluster_info(cluster: Entry) -> Entry:
    """Return what kubectl tells a plugin that has `provideClusterInfo`."""
    extensions = {each.get("name"): each.get("extension") for each in cluster.get("extensions", ())}
    info = {key: cluster.get(key) for key in _CLUSTER_KEYS}
    info["certificate-authority-data"] = base64.b64encode(read_pem(cluster, "certificate-authority")).decode()
    return drop_empty(info) | {"config": extensions.get("client.authentication.k8s.io/exec")}
