"""Reading kubeconfigs, and merging them as kubectl does."""

import base64
import os
from typing import Any, NamedTuple

from tfplugin import ProviderError, register_secret, suggest

Entry = dict[str, Any]
"""A cluster, user or context. It has no empty value, and its paths are absolute."""

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_NOT_TEXT = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo", "extension")
_TEXT = (
    *("server", "tls-server-name", "proxy-url", "certificate-authority-data", "cluster", "user", "namespace"),
    *("client-certificate-data", "client-key-data", "token", "username", "password", "as", "as-uid", *_FILES),
)
_SHAPES = dict.fromkeys(_TEXT, str) | {
    "insecure-skip-tls-verify": bool,
    "extensions": [{"name": str}],
    "as-groups": [str],
    "as-user-extra": {...: [str]},
    "auth-provider": {"name": str, "config": {...: str}},
    "exec": {"apiVersion": str, "command": str, "args": [str], "env": [{...: str}], "installHint": str},
}
"""`...` stands for any key."""


class Found(NamedTuple):
    entry: Entry
    path: str
    """Of the file that holds it, if a file does."""


class Kubeconfig:
    """The first document to have a name, or a current context, decides. `source` names them all, for messages."""

    def __init__(self, documents: dict[str, Entry], source: str) -> None:
        self._documents, self.source = documents, source
        self.current = str(next(filter(None, (each.get("current-context") for each in documents.values())), ""))

    @classmethod
    def of_files(cls, paths: list[str]) -> "Kubeconfig":
        whole = [os.path.abspath(os.path.expanduser(each)) for each in paths]
        return cls({path: parse(contents(path, "the kubeconfig"), path) for path in whole}, ", ".join(whole))

    def find(self, section: str, name: str) -> Found | None:
        for path, document in self._documents.items():
            bodies = [item.get(section) or {} for item in _items(document, section) if item.get("name") == name]
            lead = f"The {section} {name!r} in {path or self.source}"
            if any(each != bodies[0] for each in bodies):
                raise ProviderError(f"{lead} is there twice.", "Remove or rename one: kubectl refuses this too.")
            if bodies:
                return Found(_anchored(_checked(bodies[0], lead), os.path.dirname(path) or os.getcwd()), path)
        return None

    def get(self, section: str, name: str) -> Found:
        if found := self.find(section, name):
            return found
        names = (str(item.get("name")) for each in self._documents.values() for item in _items(each, section))
        hint = suggest(name, names) or "Check it with `kubectl config view`."
        raise ProviderError(f"The kubeconfig in {self.source} has no {section} {name!r}.", hint)


def parse(text: str | bytes, source: str) -> Entry:
    import yaml

    try:
        loader = yaml.CSafeLoader(text)
        root = loader.check_node() and loader.get_node()  # kubectl reads only the first document
        document = (root and loader.construct_document(_as_typed(root, set()))) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # its message would quote a line, and so a token
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise ProviderError(f"The kubeconfig in {source} is not valid YAML{where}.", "Correct it.") from None
    if not isinstance(document, dict):
        raise ProviderError(
            f"{source} does not hold a kubeconfig.", "Put the output of `kubectl config view --raw` there."
        )
    return document


def contents(path: str, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ProviderError(f"Cannot read {what} {path[:200]}: {reason}.", "Check the Kubernetes settings.") from None


def material(entry: Entry, key: str) -> bytes:
    """The PEM text in `KEY-data`, else in the file that `KEY` names, else nothing."""
    if not (data := entry.get(f"{key}-data")):
        return contents(entry[key], f"the {key} file") if entry.get(key) else b""
    try:
        return base64.b64decode(data)
    except ValueError:
        raise ProviderError(f"The kubeconfig's {key}-data is not base64.", "Encode the whole PEM text.") from None


def given(values: Entry) -> Entry:
    return {key: value for key, value in values.items() if value}


def _items(document: Entry, section: str) -> list[Entry]:
    items = document.get(f"{section}s")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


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


def _checked(body: object, lead: str) -> Entry:
    hint = "Correct it: `kubectl config view` says more."
    if not isinstance(body, dict):
        raise ProviderError(f"{lead} is not a map.", hint)
    register_secret([body.get(key) for key in ("token", "password", "client-key-data")])
    for key, value in (entry := given(body)).items():
        if not _fits(value, _SHAPES.get(key)):
            raise ProviderError(f"{lead} has a value of the wrong type in `{key}`.", hint)
    return entry


def _fits(value: object, shape: Any) -> bool:
    if value is None or shape is None:
        return True
    if isinstance(shape, list):
        return isinstance(value, list) and all(each is not None and _fits(each, shape[0]) for each in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_fits(it, shape.get(key, shape.get(...))) for key, it in value.items())
    return isinstance(value, shape)


def _anchored(entry: Entry, folder: str) -> Entry:
    """Paths in a kubeconfig are relative to its folder."""
    entry |= {key: os.path.join(folder, entry[key]) for key in _FILES if key in entry}
    if os.sep in (entry.get("exec", {}).get("command") or ""):
        entry["exec"] = entry["exec"] | {"command": os.path.join(folder, entry["exec"]["command"])}
    return entry
