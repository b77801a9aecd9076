"""Keeping a configuration's values out of what ParallelCluster says about it.

The host does not tell a provider that a value is sensitive. So a value is shown only if both its key and its form
say that it is no secret.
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
_FORMS = {
    r"\w*Count|Size|StorageCapacity|Iops|\w*Throughput|\w+Priority|ScaledownIdletime|\w+Days": r"\d{1,9}",
    r"SchedulableMemory|SpotPrice|GracetimePeriod": r"[\d.]{1,9}",
    r"InstanceType": r"[a-z][a-z\d-]{0,15}\.[a-z\d-]{2,15}",
    r"Region": r"[a-z]{2,4}(-[a-z]+)+-\d",
    r"\w+Ids?|\w*SecurityGroups|CustomAmi|ParentImage": r"(ami|cr|fc|fs|fsap|fsvol|lt|sg|snap|subnet|vol|vpc)-[\da-f]+",
    r"Os|Scheduler|\w+Type|\w+Strategy|\w+Mode|DeletionPolicy": r"[A-Za-z][a-zA-Z_-]{1,30}\d{0,4}",
    r"Enabled|Encrypted|JobExclusiveAllocation|Enable\w+|Disable\w+": r"(?i:true|false)",
}
"""Keys, and the form that their values may be shown in."""
_FREE = ("CustomSlurmSettings", "AdditionalSssdConfigs")
"""Their keys are the user's too."""
_NAMED = ("SlurmQueues", "AwsBatchQueues", "ComputeResources", "Pools", "SharedStorage")
"""Lists whose members' names say where a change is."""
_CHANGES = ("changeSet", "updateValidationErrors")
_FINDINGS = ("configurationValidationErrors", "validationMessages")


class Discretion:
    def __init__(self, name: str) -> None:
        self._name = name
        self.texts: list[str | None] = []
        """The configurations that a message may quote."""

    def answer(self, answer: Json) -> Json:
        changed = {key: [_change(each) for each in answer[key]] for key in _CHANGES if answer.get(key)}
        found = {
            key: [each | {"message": self.text(str(each.get("message")))} for each in answer[key]]
            for key in _FINDINGS
            if answer.get(key)
        }
        return answer | changed | found

    def text(self, said: str) -> str:
        """With each value's key in its place. A plain short word could be the message's own, unless it is quoted."""
        keys: dict[str, str] = {}
        for text in filter(None, self.texts):
            with contextlib.suppress(ProviderError):
                keys |= {value: key for key, value in _private(load_mapping(text)) if value in said}
        keys.pop(self._name, None)
        forms = (
            (_QUOTED if re.fullmatch(r"[A-Za-z ]{1,11}|.{1,3}", value) else "{}").format(re.escape(value))
            for value in sorted(keys, key=len, reverse=True)
        )
        return re.sub("|".join(forms), lambda found: f"(a value of {keys[found[0]]})", said) if keys else said


def _change(change: Json) -> Json:
    """An update policy quotes nothing but the two values."""
    parameter, message = str(change.get("parameter")), str(change.get("message", ""))
    place = re.sub(r"(\w+)\[(.*?)\](?=\.|$)", lambda it: it[0] if it[1] in _NAMED else f"{it[1]}[...]", parameter)
    shown = {"parameter": place}
    for side in ("currentValue", "requestedValue"):
        shown[side] = value = str(change.get(side))
        if value != "-" and not _is_public(place.rpartition(".")[2], value):
            shown[side], message = HIDDEN, message.replace(f"'{value}'", HIDDEN)
    return shown | {"message": message}


def _is_public(key: str, value: str) -> bool:
    """Takes a list as Python writes it."""
    items = re.findall(r"'(.*?)'", value) if re.fullmatch(r"\[('[\w-]*'(, )?)+\]", value) else [value]
    forms = [form for keys, form in _FORMS.items() if re.fullmatch(keys, key)]
    return any(all(re.fullmatch(form, item) for item in items) for form in forms)


def _private(value: Any, key: str = "", within: str = "") -> Iterator[tuple[str, str]]:
    """Each key and value that may be a secret, in each form that a message may have it in."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _private(item, key if key in _FREE else str(name), key)
    elif isinstance(value, list):
        for item in value:
            yield from _private(item, key, within)
    elif value is not None and not _is_public(key, text := str(value)) and not (key == "Name" and within in _NAMED):
        parts = re.findall(r"(?<=\?).+|(?<=://)[^/@]+(?=@)", text)  # an address's query, and its user and password
        yield from ((key, form) for form in (text.strip(), repr(text)[1:-1], *parts) if form)
