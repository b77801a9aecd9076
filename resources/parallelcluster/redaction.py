"""Redacts a configuration's values from ParallelCluster's messages.

The CLI does not tell a provider which values are sensitive. So a value is shown only if both its key and its format
show that it is not a secret. Any other value is replaced by its path in the YAML.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from resources.clients.pcluster import Json
from resources.common.documents import load_mapping
from tfplugin import ProviderError

HIDDEN = "(hidden)"
_QUOTED = r"(?<=['\"]){}(?=['\"])"
_PUBLIC_FORMATS = {
    r"\w*Count|Size|StorageCapacity|Iops|\w*Throughput|\w+Priority|ScaledownIdletime|\w+Days": r"\d{1,9}",
    r"SchedulableMemory|SpotPrice|GracetimePeriod": r"[\d.]{1,9}",
    r"InstanceType": r"[a-z][a-z\d-]{0,15}\.[a-z\d-]{2,15}",
    r"Region": r"[a-z]{2,4}(-[a-z]+)+-\d",
    r"\w+Ids?|\w*SecurityGroups|CustomAmi|ParentImage": r"(ami|cr|fc|fs|fsap|fsvol|lt|sg|snap|subnet|vol|vpc)-[\da-f]+",
    r"Os|Scheduler|\w+Type|\w+Strategy|\w+Mode|DeletionPolicy": r"[A-Za-z][a-zA-Z_-]{1,30}\d{0,4}",
    r"Enabled|Encrypted|JobExclusiveAllocation|Enable\w+|Disable\w+": r"(?i:true|false)",
}
"""Patterns of keys, each with the format that its value must have to be shown."""
_FREE_FORM = ("CustomSlurmSettings", "AdditionalSssdConfigs")
"""Sections whose keys the user chooses, and which may therefore be secret too."""
_NAMED = ("SlurmQueues", "AwsBatchQueues", "ComputeResources", "Pools", "SharedStorage")
"""Lists whose members' names are shown, to say where a value is."""
_CHANGES = ("changeSet", "updateValidationErrors")
_FINDINGS = ("configurationValidationErrors", "validationMessages")


class Redactor:
    """Redacts the responses about one cluster or image."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.configurations: list[str | None] = []
        """The configurations that a message may quote."""

    def redact_response(self, response: Json) -> Json:
        changed = {key: [_redact_change(each) for each in response[key]] for key in _CHANGES if response.get(key)}
        found = {
            key: [each | {"message": self.redact(str(each.get("message")))} for each in response[key]]
            for key in _FINDINGS
            if response.get(key)
        }
        return response | changed | found

    def redact(self, message: str) -> str:
        """Replace each secret value with its path. A short plain word is replaced only in quotes: it could be prose."""
        paths: dict[str, str] = {}
        for text in filter(None, self.configurations):
            with contextlib.suppress(ProviderError):
                paths |= {value: path for path, value in _find_secrets(load_mapping(text)) if value in message}
        paths.pop(self._name, None)
        forms = (
            (_QUOTED if re.fullmatch(r"[A-Za-z ]{1,11}|.{1,3}", value) else "{}").format(re.escape(value))
            for value in sorted(paths, key=len, reverse=True)
        )
        return re.sub("|".join(forms), lambda found: f"(the value of {paths[found[0]]})", message) if paths else message


def _redact_change(change: Json) -> Json:
    """Redact an entry of a change set or an update policy's error, which quotes only the old and the new value."""
    parameter, message = str(change.get("parameter")), str(change.get("message", ""))
    path = re.sub(r"(\w+)\[(.*?)\](?=\.|$)", lambda it: it[0] if it[1] in _NAMED else f"{it[1]}[...]", parameter)
    shown = {"parameter": path}
    for side, label in ("currentValue", "its previous value"), ("requestedValue", "the new value"):
        shown[side] = value = str(change.get(side))
        if value != "-" and not _is_public(path.rpartition(".")[2], value):
            shown[side], message = HIDDEN, message.replace(f"'{value}'", label)
    return shown | {"message": message}


def _is_public(key: str, value: str) -> bool:
    """Return whether the value may be shown. It may be the repr of a list."""
    items = re.findall(r"'(.*?)'", value) if re.fullmatch(r"\[('[\w-]*'(, )?)+\]", value) else [value]
    forms = [form for keys, form in _PUBLIC_FORMATS.items() if re.fullmatch(keys, key)]
    return any(all(re.fullmatch(form, item) for item in items) for form in forms)


def _find_secrets(value: Any, key: str = "", within: str = "", path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path of each value that may be a secret, with each form in which a message may quote that value."""
    if isinstance(value, dict):
        for name, item in value.items():
            if key in _FREE_FORM:
                yield from _find_secrets(item, key, key, path)
            else:
                step = name if re.fullmatch(r"[A-Z][A-Za-z\d]{0,39}", str(name)) else "(key)"
                yield from _find_secrets(item, str(name), key, f"{path}.{step}".removeprefix("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            name = str(item.get("Name", "")) if key in _NAMED and isinstance(item, dict) else ""
            step = name if re.fullmatch(r"[\w-]{1,60}", name) else index
            yield from _find_secrets(item, key, within, f"{path}[{step}]")
    elif value is not None and not _is_public(key, text := str(value)) and not (key == "Name" and within in _NAMED):
        parts = re.findall(r"(?<=\?).+|(?<=://)[^/@]+(?=@)", text)  # a URL's query, and its user and password
        yield from ((path, form) for form in (text.strip(), repr(text)[1:-1], *parts) if form)
