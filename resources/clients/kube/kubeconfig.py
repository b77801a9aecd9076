"""Reads kubeconfig files and merges them as kubectl does.

The kubernetes package's KubeConfigMerger would take the last file's current context and not the first's. It also
rejects empty files and JSON with tabs, and its errors quote whole user entries.
"""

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
_FIELD_TYPES = dict.fromkeys(_TEXT, str) | {
    "insecure-skip-tls-verify": bool,
    "extensions": [{"name": str}],
    "as-groups": [str],
    "as-user-extra": {...: [str]},
    "auth-provider": {"name": str, "config": {...: str}},
    "exec": {"apiVersion": str, "command": str, "args": [str], "env": [{...: str}], "installHint": str},
}
"""The expected type of each field. `...` stands for any key."""


class LocatedEntry(NamedTuple):
    entry: Entry
    path: str
    """The file that holds the entry, or "" if the kubeconfig was given as text."""


class Kubeconfig:
    """Several kubeconfig documents, merged. The first that has an entry's name, or a current context, wins.

    `source` names the documents, for messages.
    """

    def __init__(self, documents: dict[str, Entry], source: str) -> None:
        self._documents, self.source = documents, source
        contexts = (each.get("current-context") for each in documents.values())
        self.current_context = str(next(filter(None, contexts), ""))

    @classmethod
    def from_files(cls, paths: list[str]) -> "Kubeconfig":
        whole = [os.path.abspath(os.path.expanduser(each)) for each in paths]
        return cls({path: parse(read_file(path, "the kubeconfig"), path) for path in whole}, ", ".join(whole))

    def find(self, section: str, name: str) -> LocatedEntry | None:
        """Return the "cluster", "user" or "context" of this name, or None."""
        for path, document in self._documents.items():
            bodies = [item.get(section) or {} for item in _items(document, section) if item.get("name") == name]
            label = f"The {section} {name!r} in {path or self.source}"
            if any(each != bodies[0] for each in bodies):
                hint = "Remove or rename one: kubectl refuses this too."
                raise ProviderError(f"{label} is defined twice.", hint, code="duplicate_kubeconfig_entry")
            if bodies:
                return LocatedEntry(
                    _resolve_paths(_validate_entry(bodies[0], label), os.path.dirname(path) or os.getcwd()), path
                )
        return None

    def get(self, section: str, name: str) -> LocatedEntry:
        """Like `find`, but raise an error if there is no such entry."""
        if found := self.find(section, name):
            return found
        names = (str(item.get("name")) for each in self._documents.values() for item in _items(each, section))
        hint = suggest(name, names) or "Check it with `kubectl config view`."
        summary = f"The kubeconfig in {self.source} has no {section} {name!r}."
        raise ProviderError(summary, hint, code="missing_kubeconfig_entry")


def parse(text: str | bytes, source: str) -> Entry:
    """Parse a kubeconfig's YAML or JSON."""
    import yaml

    try:
        loader = yaml.CSafeLoader(text)
        root = loader.check_node() and loader.get_node()  # kubectl reads only the first document
        document = (root and loader.construct_document(_tag_as_strings(root, set()))) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # its message quotes a line, which may hold a token
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        summary = f"The kubeconfig in {source} is not valid YAML{where}."
        raise ProviderError(summary, "Correct it.", code="invalid_kubeconfig") from None
    if not isinstance(document, dict):
        hint = "Put the output of `kubectl config view --raw` there."
        raise ProviderError(f"{source} does not hold a kubeconfig.", hint, code="invalid_kubeconfig")
    return document


def read_file(path: str, what: str) -> bytes:
    """Return a file's bytes. `what` describes the file in the error."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        summary = f"Cannot read {what} {path[:200]}: {getattr(error, 'strerror', error)}."
        raise ProviderError(summary, "Check the Kubernetes settings.", code="unreadable_file") from None


def read_pem(entry: Entry, key: str) -> bytes:
    """Return the PEM text in `KEY-data`, else that in the file that `KEY` names, else nothing."""
    if not (data := entry.get(f"{key}-data")):
        return read_file(entry[key], f"the {key} file") if entry.get(key) else b""
    try:
        return base64.b64decode(data)
    except ValueError:
        summary = f"The kubeconfig's {key}-data is not base64."
        raise ProviderError(summary, "Encode the whole PEM text.", code="invalid_base64") from None


def drop_empty(values: Entry) -> Entry:
    return {key: value for key, value in values.items() if value}


def _items(document: Entry, section: str) -> list[Entry]:
    items = document.get(f"{section}s")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _tag_as_strings(node: Any, seen: set[int]) -> Any:
    """Tag scalars such as a bare `0027` or `NO` as strings: apart from a few flags, a kubeconfig holds only text."""
    if isinstance(node.value, str):
        if node.tag.rpartition(":")[2] in ("bool", "float", "int", "timestamp"):
            node.tag = "tag:yaml.org,2002:str"
    elif id(node) not in seen:
        seen.add(id(node))
        for item in node.value:
            if not isinstance(item, tuple):
                _tag_as_strings(item, seen)
            elif item[0].value not in _NOT_TEXT:
                _tag_as_strings(item[1], seen)
    return node


def _validate_entry(body: object, label: str) -> Entry:
    """Check the types of an entry's fields, and register its secrets for masking. Return it without empty values."""
    hint = "Correct it: `kubectl config view` says more."
    if not isinstance(body, dict):
        raise ProviderError(f"{label} is not a map.", hint, code="invalid_kubeconfig")
    register_secret([body.get(key) for key in ("token", "password", "client-key-data")])
    for key, value in (entry := drop_empty(body)).items():
        if not _has_type(value, _FIELD_TYPES.get(key)):
            raise ProviderError(f"{label} has a value of the wrong type in `{key}`.", hint, code="invalid_kubeconfig")
    return entry


def _has_type(value: object, shape: Any) -> bool:
    if value is None or shape is None:
        return True
    if isinstance(shape, list):
        return isinstance(value, list) and all(each is not None and _has_type(each, shape[0]) for each in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            _has_type(it, shape.get(key, shape.get(...))) for key, it in value.items()
        )
    return isinstance(value, shape)


def _resolve_paths(entry: Entry, folder: str) -> Entry:
    """Make an entry's paths absolute. In a kubeconfig they are relative to the file's folder."""
    entry |= {key: os.path.join(folder, entry[key]) for key in _FILES if key in entry}
    if os.sep in (entry.get("exec", {}).get("command") or ""):
        entry["exec"] = entry["exec"] | {"command": os.path.join(folder, entry["exec"]["command"])}
    return entry
