"""Which cluster to call, and as whom: from the provider's block, kubeconfig files or text, the pod, or KUBE_*."""

import base64
import contextlib
import os
from typing import NamedTuple

from resources.clients.kube.kubeconfig import Entry, Found, Kubeconfig, contents, given, parse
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
"""Those of hashicorp/kubernetes, with KUBE_CONFIG_PATHS and KUBE_INSECURE."""


class Target(NamedTuple):
    url: str
    cluster: Entry
    user: Entry
    """Signing in keeps its tokens up to date."""
    namespace: str
    source: str
    """Where the user is from, for messages."""
    home: tuple[str, str] = ("", "")
    """The file that holds the user, and its name there."""
    warning: tuple[str, str] | None = None


def from_settings(block: KubernetesSettings | None) -> Target:
    block = block or KubernetesSettings()
    if _paths(block) or (clean(block.host) and not _picks(block)):
        return _named(block, _BLOCK)
    listed = os.environ.get("KUBECONFIG", "").strip()
    paths = [each for each in (listed or "~/.kube/config").split(os.pathsep) if each]
    files = Kubeconfig.of_files(present) if (present := _present(paths)) else None
    # A KUBECONFIG that names no file may be misspelt, or yet to be written: the pod's cluster is not what it means.
    if not (_picks(block) or (files.current if files else listed)) and (pod := _pod()):
        target = _overridden(pod, block, _BLOCK)
    elif files:
        target = _target(files, block, _BLOCK)
    elif not listed and (last := _from_variables(block)):
        return last
    else:
        raise ProviderError(
            f"No Kubernetes cluster is configured: there is no file {', '.join(paths)}.",
            "Set KUBECONFIG to a kubeconfig file, or add a `kubernetes` block to the provider.",
        )
    with contextlib.suppress(ProviderError):
        if not listed and (other := _from_variables(block)) and other.url != target.url:
            summary = f"The KUBE_* variables name another cluster than that of {target.source}, which is used."
            return target._replace(warning=(summary, f"Choose with KUBECONFIG, or with config_path in {_BLOCK}."))
    return target


def from_text(text: str, source: str) -> Target:
    """`source` says where the text is from, for messages."""
    return _target(Kubeconfig({"": parse(text, source)}, source), KubernetesSettings(), source)


def _from_variables(block: KubernetesSettings) -> Target | None:
    """They come last, since where they are set for hashicorp/kubernetes they may mean another cluster."""
    block = clone(block)
    for name, variable in _VARIABLES.items():
        setattr(block, name, clean(getattr(block, name)) or clean(os.environ.get(variable)))
    register_secret([block.token, block.password, block.client_key])
    block.config_paths = os.environ.get("KUBE_CONFIG_PATHS", "").split(os.pathsep)
    if block.insecure is None and clean(os.environ.get("KUBE_INSECURE")).lower() in ("1", "t", "true"):
        block.insecure = not block.cluster_ca_certificate
    return _named(block, "the KUBE_* variables") if block.host or _paths(block) else None


def _named(block: KubernetesSettings, source: str) -> Target:
    if not (paths := _paths(block)):
        return _overridden(Target("", {}, {}, "default", source), block, source)
    if any("\n" in each for each in paths):
        raise ProviderError("config_path holds text, and not a path.", "Give the path of the kubeconfig file.")
    return _target(Kubeconfig.of_files(_present(paths) or paths), block, source)


def _pod() -> Target | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or not os.path.exists(f"{SERVICE_ACCOUNT}/token"):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Target(
        server,
        {"server": server, "certificate-authority": f"{SERVICE_ACCOUNT}/ca.crt"},
        {"tokenFile": f"{SERVICE_ACCOUNT}/token"},
        contents(f"{SERVICE_ACCOUNT}/namespace", "the pod's namespace in").decode().strip(),
        "the pod's service account",
    )


def _target(files: Kubeconfig, block: KubernetesSettings, source: str) -> Target:
    name, host = clean(block.config_context) or files.current, clean(block.host)
    context = files.get("context", name).entry if name else {}
    cluster_name = clean(block.config_context_cluster) or context.get("cluster", "")
    if not (name or cluster_name or host):
        raise ProviderError(
            f"The kubeconfig in {files.source} has no current context.", "Run `kubectl config use-context`."
        )
    cluster = files.get("cluster", cluster_name).entry if cluster_name or not host else {}
    user_name, user = clean(block.config_context_auth_info) or context.get("user", ""), None
    if user_name and not _identity(block):
        secure = cluster.get("server", "").lower().startswith("https:")
        user = (files.get if secure else files.find)("user", user_name)
    entry, path = user or Found({}, "")
    whose = f"{f'the user {user_name!r}' if user else 'the kubeconfig'} in {path or files.source}"
    base = Target("", cluster, entry, context.get("namespace", "default"), whose, (path, user_name))
    return _overridden(base, block, source)


def _overridden(base: Target, block: KubernetesSettings, source: str) -> Target:
    host = clean(block.host)
    cluster = base.cluster | given(
        {
            "server": host if "://" in host or not host else f"https://{host}",
            "certificate-authority-data": _encoded(block.cluster_ca_certificate),
            "tls-server-name": clean(block.tls_server_name),
            "proxy-url": clean(block.proxy_url),
        }
    )
    if block.insecure is not None or block.cluster_ca_certificate:
        cluster["insecure-skip-tls-verify"] = bool(block.insecure)
    elif "insecure-skip-tls-verify" in cluster and _AUTHORITY & cluster.keys():
        summary = f"The cluster of {base.source} has both a certificate authority and insecure-skip-tls-verify."
        raise ProviderError(summary, "Remove one: kubectl refuses this too.")
    if own := _identity(block):
        base = base._replace(user=own, source=source)
    url = _url(cluster, base)
    if url.startswith("http:") and not own:  # kubectl sends no credentials in clear text
        base = base._replace(user={key: base.user[key] for key in IMPERSONATION if key in base.user})
    return base._replace(url=url, cluster=cluster)


def _url(cluster: Entry, base: Target) -> str:
    """With no scheme kubectl speaks plain HTTP, which cannot be meant where there is an authority or a credential."""
    if not (server := clean(cluster.get("server"))):
        raise ProviderError(f"The cluster of {base.source} has no address.", "Set its `server`.")
    scheme, _, rest = server.partition("://") if "://" in server else ("", "", server)
    secure = base.user.keys() - IMPERSONATION or _AUTHORITY & cluster.keys() or cluster.get("insecure-skip-tls-verify")
    return f"{scheme.lower() or ('https' if secure else 'http')}://{rest.rstrip('/')}"


def _identity(block: KubernetesSettings) -> Entry:
    user = given(
        {
            "token": clean(block.token),
            "username": clean(block.username),
            "password": block.password,
            "client-certificate-data": _encoded(block.client_certificate),
            "client-key-data": _encoded(block.client_key),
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


def _paths(block: KubernetesSettings) -> list[str]:
    return [path] if (path := clean(block.config_path)) else list(filter(None, map(clean, block.config_paths or ())))


def _present(paths: list[str]) -> list[str]:
    return [each for each in paths if os.path.exists(os.path.expanduser(each))]


def _picks(block: KubernetesSettings) -> bool:
    """Whether it names something in a kubeconfig."""
    return any(map(clean, (block.config_context, block.config_context_cluster, block.config_context_auth_info)))


def _encoded(pem: str | None) -> str:
    return base64.b64encode(clean(pem).encode()).decode()
