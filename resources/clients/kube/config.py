"""Which cluster to call, and as whom: from the provider's block, kubeconfig files or text, or the pod."""

import base64
import os
from typing import Any, NamedTuple

from resources.settings.kubernetes import KubernetesSettings
from tfplugin import Problem, hide, suggest

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_NOT_TEXT = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo", "extension")


class Target(NamedTuple):
    """The cluster and user entries of one kubeconfig context, with absolute paths."""

    cluster: dict[str, Any]
    user: dict[str, Any]
    namespace: str = "default"


def from_settings(block: KubernetesSettings | None) -> Target:
    block = block or KubernetesSettings()
    path, context, host = (_text(each) for each in (block.config_path, block.config_context, block.host))
    if path:
        base = _choose([_read(path)], context, path)
    else:
        base = Target({}, {}) if host and not context else _ambient(context)
    cluster = base.cluster | _set(
        {
            "server": host if "://" in host or not host else f"https://{host}",
            "certificate-authority-data": _encoded(block.cluster_ca_certificate),
            "tls-server-name": _text(block.tls_server_name),
            "proxy-url": _text(block.proxy_url),
        }
    )
    if block.insecure is not None or block.cluster_ca_certificate:
        cluster["insecure-skip-tls-verify"] = bool(block.insecure)
    user = _set(
        {
            "token": _text(block.token),
            "client-certificate-data": _encoded(block.client_certificate),
            "client-key-data": _encoded(block.client_key),
        }
    )
    if plugin := block.exec:
        user["exec"] = {
            "apiVersion": _text(plugin.api_version) or "client.authentication.k8s.io/v1beta1",
            "command": plugin.command,
            "args": plugin.args or [],
            "env": [{"name": name, "value": value} for name, value in (plugin.env or {}).items()],
        }
    return Target(cluster, user or base.user, base.namespace)


def from_text(text: str, source: str) -> Target:
    """`source` says where the text is from, for messages."""
    return _choose([(_parse(text, source), os.getcwd())], "", source)


def _ambient(context: str) -> Target:
    listed = os.environ.get("KUBECONFIG", "").strip()
    paths = [each for each in (listed or "~/.kube/config").split(os.pathsep) if each]
    if present := [each for each in paths if os.path.exists(os.path.expanduser(each))]:
        return _choose([_read(each) for each in present], context, ", ".join(present))
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if listed or context or not host:
        raise Problem(
            f"No Kubernetes cluster is configured: there is no file {', '.join(paths)}.",
            "Set KUBECONFIG to a kubeconfig file, or add a `kubernetes` block to the provider.",
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Target(
        {"server": server, "certificate-authority": f"{SERVICE_ACCOUNT}/ca.crt"},
        {"tokenFile": f"{SERVICE_ACCOUNT}/token"},
        _contents(f"{SERVICE_ACCOUNT}/namespace").decode().strip(),
    )


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise Problem(f"Cannot read {path[:200]}: {error.strerror}.", "Check the Kubernetes settings.") from None


def _read(path: str) -> tuple[dict[str, Any], str]:
    if "\n" in path:
        raise Problem("config_path holds text, and not a path.", "Give the path of the kubeconfig file.")
    path = os.path.abspath(os.path.expanduser(path))
    return _parse(_contents(path), path), os.path.dirname(path)


def _parse(text: str | bytes, source: str) -> dict[str, Any]:
    import yaml

    try:
        loader = yaml.CSafeLoader(text)
        root = loader.get_single_node()
        document = (root and loader.construct_document(_as_typed(root, set()))) or {}
    except yaml.YAMLError as error:  # its message would quote a line, which may hold a token
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise Problem(f"The kubeconfig in {source} is not valid YAML{where}.", "Correct it.") from None
    if not isinstance(document, dict):
        raise Problem(f"{source} does not hold a kubeconfig.", "Put the output of `kubectl config view --raw` there.")
    return document


def _as_typed(node: Any, seen: set[int]) -> Any:
    """Apart from its switches a kubeconfig holds only text, so a bare `0027` or `NO` is that."""
    if isinstance(node.value, str):
        if node.tag.rpartition(":")[2] in ("bool", "float", "int", "timestamp"):
            node.tag = "tag:yaml.org,2002:str"
    elif id(node) not in seen:
        seen.add(id(node))
        for item in node.value:
            if not isinstance(item, tuple):
                _as_typed(item, seen)
            elif item[0].value not in _NOT_TEXT:
                _as_typed(item[1], seen)
    return node


def _choose(files: list[tuple[dict[str, Any], str]], wanted: str, source: str) -> Target:
    """Merge as kubectl does: the first file to set something wins. The client lets the last choose the context."""

    def entry(section: str, name: object) -> dict[str, Any]:
        names = []
        for document, folder in files:
            items = document.get(f"{section}s")
            for item in items if isinstance(items, list) else []:
                if isinstance(item, dict) and isinstance(body := item.get(section) or {}, dict):
                    if item.get("name") == name:
                        return _anchored(_set(body), folder)
                    names.append(str(item.get("name")))
        hint = suggest(str(name), names) or "Check it with `kubectl config view`."
        raise Problem(f"The kubeconfig in {source} has no {section} {name!r}.", hint)

    name = wanted or next(filter(None, (document.get("current-context") for document, _ in files)), None)
    if not name:
        raise Problem(f"The kubeconfig in {source} has no current context.", "Run `kubectl config use-context`.")
    context = entry("context", name)
    user = entry("user", context["user"]) if "user" in context else {}
    hide([user.get(key) for key in ("token", "password", "client-key-data")])
    return Target(entry("cluster", context.get("cluster")), user, str(context.get("namespace", "default")))


def _anchored(entry: dict[str, Any], folder: str) -> dict[str, Any]:
    """Paths in a kubeconfig are relative to its folder."""
    entry |= {key: os.path.join(folder, str(entry[key])) for key in _FILES if key in entry}
    if isinstance(plugin := entry.get("exec"), dict) and os.sep in str(plugin.get("command")):
        entry["exec"] = plugin | {"command": os.path.join(folder, plugin["command"])}
    return entry


def _set(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _text(value: str | None) -> str:
    return (value or "").removeprefix("\ufeff").strip()


def _encoded(pem: str | None) -> str:
    return base64.b64encode(_text(pem).encode()).decode()
