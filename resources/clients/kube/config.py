"""Chooses the cluster and the user: from the provider block, KUBECONFIG, KUBE_*, ~/.kube/config or the pod."""

import base64
import os
from typing import NamedTuple

from resources.clients.kube.kubeconfig import Entry, Kubeconfig, LocatedEntry, drop_empty, parse, read_file
from resources.clients.variables import clean
from resources.settings.kubernetes import KubernetesSettings
from tfplugin import ProviderError, clone, register_secret

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_BLOCK = "the provider's `kubernetes` block"
_AUTHORITY = {"certificate-authority", "certificate-authority-data"}
_VARIABLES = {
    "config_path": "KUBE_CONFIG_PATH",
    "config_context": "KUBE_CTX",
    "config_context_cluster": "KUBE_CTX_CLUSTER",
    "config_context_auth_info": "KUBE_CTX_AUTH_INFO",
    "host": "KUBE_HOST",
    "cluster_ca_certificate": "KUBE_CLUSTER_CA_CERT_DATA",
    "tls_server_name": "KUBE_TLS_SERVER_NAME",
    "proxy_url": "KUBE_PROXY_URL",
    "token": "KUBE_TOKEN",
    "username": "KUBE_USER",
    "password": "KUBE_PASSWORD",
    "client_certificate": "KUBE_CLIENT_CERT_DATA",
    "client_key": "KUBE_CLIENT_KEY_DATA",
}
"""The variables of hashicorp/kubernetes, by argument. It also has KUBE_CONFIG_PATHS and KUBE_INSECURE."""


class KubeTarget(NamedTuple):
    """The cluster to call and the user to call it as, in the form of kubeconfig entries."""

    url: str
    cluster: Entry
    user: Entry
    """Signing in updates the tokens in this entry."""
    namespace: str
    source: str
    """Where the user is from, for messages."""
    user_location: tuple[str, str] = ("", "")
    """The file that holds the user, and the user's name in it."""


def from_settings(block: KubernetesSettings | None) -> KubeTarget:
    """Return the target of the provider block, or else the first that the environment gives."""
    block = block or KubernetesSettings()
    if _config_paths(block) or (clean(block.host) and not _selects_entry(block)):
        return _from_block(block, _BLOCK)
    listed = os.environ.get("KUBECONFIG", "").strip()
    if not listed and (target := _from_variables(block)):
        return target
    paths = [each for each in (listed or "~/.kube/config").split(os.pathsep) if each]
    files = Kubeconfig.from_files(existing) if (existing := _existing(paths)) else None
    # If KUBECONFIG names only missing files, it is misspelt or not written yet. It does not mean the pod's cluster.
    if not (_selects_entry(block) or (files.current_context if files else listed)) and (pod := _in_cluster()):
        return _apply_block(pod, block, _BLOCK)
    if files:
        return _from_kubeconfig(files, block, _BLOCK)
    raise ProviderError(
        f"No Kubernetes cluster is configured: there is no file {', '.join(paths)}.",
        "Set KUBECONFIG to a kubeconfig file, or add a `kubernetes` block to the provider.",
        code="no_cluster",
    )


def from_text(text: str, source: str) -> KubeTarget:
    """Return the target of a kubeconfig's text. `source` says where the text is from, for messages."""
    return _from_kubeconfig(Kubeconfig({"": parse(text, source)}, source), KubernetesSettings(), source)


def _from_variables(block: KubernetesSettings) -> KubeTarget | None:
    """Return the target of the block with KUBE_* for its unset arguments, or None if they name no cluster."""
    merged = clone(block)
    for name, variable in _VARIABLES.items():
        setattr(merged, name, clean(getattr(block, name)) or clean(os.environ.get(variable)))
    register_secret([merged.token, merged.password, merged.client_key])
    merged.config_paths = os.environ.get("KUBE_CONFIG_PATHS", "").split(os.pathsep)
    if merged.insecure is None and clean(os.environ.get("KUBE_INSECURE")).lower() in ("1", "t", "true"):
        merged.insecure = not merged.cluster_ca_certificate
    # KUBE_HOST by itself reads no kubeconfig, so it must not displace a context that the block names.
    names_cluster = _config_paths(merged) or (merged.host and not _selects_entry(block))
    return _from_block(merged, "the KUBE_* variables") if names_cluster else None


def _from_block(block: KubernetesSettings, source: str) -> KubeTarget:
    """Return the target of a block that has a host or names its kubeconfig files."""
    if not (paths := _config_paths(block)):
        return _apply_block(KubeTarget("", {}, {}, "default", source), block, source)
    if any("\n" in each for each in paths):
        hint = "Give the path of the kubeconfig file."
        raise ProviderError("config_path holds a file's text, not its path.", hint, code="invalid_config_path")
    return _from_kubeconfig(Kubeconfig.from_files(_existing(paths) or paths), block, source)


def _in_cluster() -> KubeTarget | None:
    """Return the target of this pod's service account, or None outside a pod."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or not os.path.exists(f"{SERVICE_ACCOUNT}/token"):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return KubeTarget(
        server,
        {"server": server, "certificate-authority": f"{SERVICE_ACCOUNT}/ca.crt"},
        {"tokenFile": f"{SERVICE_ACCOUNT}/token"},
        read_file(f"{SERVICE_ACCOUNT}/namespace", "the pod's namespace in").decode().strip(),
        "the pod's service account",
    )


def _from_kubeconfig(files: Kubeconfig, block: KubernetesSettings, source: str) -> KubeTarget:
    """Return the target of the context that the block selects, or else of the current context."""
    name, host = clean(block.config_context) or files.current_context, clean(block.host)
    context = files.get("context", name).entry if name else {}
    cluster_name = clean(block.config_context_cluster) or context.get("cluster", "")
    if not (name or cluster_name or host):
        summary = f"The kubeconfig in {files.source} has no current context."
        raise ProviderError(summary, "Run `kubectl config use-context`.", code="no_current_context")
    cluster = files.get("cluster", cluster_name).entry if cluster_name or not host else {}
    user_name, user = clean(block.config_context_auth_info) or context.get("user", ""), None
    if user_name and not _block_user(block):
        secure = cluster.get("server", "").lower().startswith("https:")
        user = (files.get if secure else files.find)("user", user_name)
    entry, path = user or LocatedEntry({}, "")
    user_source = f"{f'the user {user_name!r}' if user else 'the kubeconfig'} in {path or files.source}"
    base = KubeTarget("", cluster, entry, context.get("namespace", "default"), user_source, (path, user_name))
    return _apply_block(base, block, source)


def _apply_block(base: KubeTarget, block: KubernetesSettings, source: str) -> KubeTarget:
    """Return `base` with the block's connection arguments. Credentials in the block replace the whole user."""
    host = clean(block.host)
    cluster = base.cluster | drop_empty(
        {
            "server": host if "://" in host or not host else f"https://{host}",
            "certificate-authority-data": _base64(block.cluster_ca_certificate),
            "tls-server-name": clean(block.tls_server_name),
            "proxy-url": clean(block.proxy_url),
        }
    )
    if block.insecure is not None or block.cluster_ca_certificate:
        cluster["insecure-skip-tls-verify"] = bool(block.insecure)
    elif "insecure-skip-tls-verify" in cluster and _AUTHORITY & cluster.keys():
        summary = f"The cluster of {base.source} has both a certificate authority and insecure-skip-tls-verify."
        raise ProviderError(summary, "Remove one: kubectl refuses this too.", code="conflicting_tls_settings")
    if block_user := _block_user(block):
        base = base._replace(user=block_user, source=source)
    url = _server_url(cluster, base)
    if url.startswith("http:") and not block_user:  # kubectl sends no credentials in clear text
        base = base._replace(user={key: base.user[key] for key in IMPERSONATION if key in base.user})
    return base._replace(url=url, cluster=cluster)


def _server_url(cluster: Entry, base: KubeTarget) -> str:
    """Return the server's URL. With no scheme it is HTTP, as for kubectl, unless there is a CA or a credential."""
    if not (server := clean(cluster.get("server"))):
        raise ProviderError(f"The cluster of {base.source} has no address.", "Set its `server`.", code="no_server")
    scheme, _, rest = server.partition("://") if "://" in server else ("", "", server)
    secure = base.user.keys() - IMPERSONATION or _AUTHORITY & cluster.keys() or cluster.get("insecure-skip-tls-verify")
    return f"{scheme.lower() or ('https' if secure else 'http')}://{rest.rstrip('/')}"


def _block_user(block: KubernetesSettings) -> Entry:
    """Return the block's credentials as a kubeconfig user, which is empty if it has none."""
    user = drop_empty(
        {
            "token": clean(block.token),
            "username": clean(block.username),
            "password": block.password,
            "client-certificate-data": _base64(block.client_certificate),
            "client-key-data": _base64(block.client_key),
        }
    )
    if plugin := block.exec:
        user["exec"] = {
            "apiVersion": clean(plugin.api_version) or "client.authentication.k8s.io/v1beta1",
            "command": plugin.command,
            "args": plugin.args or [],
            "env": [{"name": name, "value": value} for name, value in (plugin.env or {}).items()],
        }
    return user


def _config_paths(block: KubernetesSettings) -> list[str]:
    return [path] if (path := clean(block.config_path)) else list(filter(None, map(clean, block.config_paths or ())))


def _existing(paths: list[str]) -> list[str]:
    return [each for each in paths if os.path.exists(os.path.expanduser(each))]


def _selects_entry(block: KubernetesSettings) -> bool:
    """Return whether the block names a context, a cluster or a user of a kubeconfig."""
    return any(map(clean, (block.config_context, block.config_context_cluster, block.config_context_auth_info)))


def _base64(pem: str | None) -> str:
    return base64.b64encode(clean(pem).encode()).decode()
