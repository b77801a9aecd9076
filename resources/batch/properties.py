"""Validates the JSON properties of job definitions and jobs, and compares them by what they mean to Batch."""

from collections.abc import Iterator, Mapping
from typing import Any

from resources.common.aws.api_documents import conform
from resources.common.aws.mapping import Json, camel
from resources.common.documents import Bare, load_json
from tfplugin import Model, Operation, Plan, ProviderError, arg, known

_MAPS = {"annotations", "labels", "limits", "options", "parameters", "requests"}
"""Objects whose keys are the user's own, and so keep their letter case."""
_CHOICES = {"action", "assignpublicip", "iam", "logdriver", "permissions", "transitencryption", "type"}
_SORTED_BY = {"environment": "name", "resourcerequirements": "type", "secrets": "name"}
_DEFAULTS: Json = {
    "assignpublicip": "disabled",
    "attempts": "1",
    "cpuarchitecture": "X86_64",
    "essential": "true",
    "operatingsystemfamily": "LINUX",
    "platformcapabilities": ["EC2"],
    "platformversion": "LATEST",
}
_TRUE_UNLESS_SET = ("essential", "hostnetwork")


def document(doc: str, *, unreadable: bool = False) -> Any:
    """Declare an argument that holds JSON properties."""
    return arg(doc, default=None, validator=_check_document, semantic_equals=same_document, unreadable=unreadable)


def parse(text: str) -> Any:
    return load_json(text, bare=True)


def _check_document(text: str) -> None:
    if text and not isinstance(load_json(text), dict):
        hint = "Use jsonencode({ ... }). To read a file, use file(PATH)."
        raise ProviderError("It is not a JSON object.", hint, code="not_a_mapping")


def same_document(a: str, b: str) -> bool:
    return bool(normalize(parse(a)) == normalize(parse(b)))


def validate_documents(ctx: Operation, plan: Plan[Any], shapes: Mapping[str, str]) -> None:
    """Check each changed document against Batch's API model. `shapes` maps each field to its name in that model."""
    for name, shape in shapes.items():
        if known(plan.new, name) and (text := getattr(plan.new, name)) and plan.changed(name):
            checked = conform(parse(text), "batch", shape, at=name)
            if empty := sorted(set(_empty_variables(checked))):
                summary = f"Batch drops environment variables that are empty: {', '.join(empty)}."
                ctx.warn(summary, "The job will find them unset.", code="empty_variables_dropped", at=name)


def documents(model: Model, shapes: Mapping[str, str]) -> Json:
    """Return the model's JSON arguments, parsed for a request."""
    texts = {name: text for name in shapes if (text := getattr(model, name))}
    return {camel(name): conform(parse(text), "batch", shapes[name], at=name) for name, text in texts.items()}


def normalize(value: Any, key: str = "") -> Any:
    """Normalize a request or a response, or a part of one, so that values with the same effect are equal."""
    if isinstance(value, dict) and key in _MAPS:
        return {name: normalize(item) for name, item in value.items() if item is not None}
    if isinstance(value, dict):
        return _object(value, key)
    if isinstance(value, list):
        items = [normalize(item, key) for item in value if item is not None]
        if key == "environment":
            items = [item for item in items if not isinstance(item, dict) or "value" in item]
        return _sorted(items, _SORTED_BY[key]) if key in _SORTED_BY else items
    if value is None:
        return None
    if isinstance(value, Bare):
        return value.text
    if key == "consumableresource":  # a name or an ARN
        return str(value).rpartition("/")[2]
    return str(value).lower() if isinstance(value, bool) or key in _CHOICES else str(value)


def _object(value: Json, key: str) -> Json:
    found = {}
    for spelled, item in value.items():
        name = spelled.lower()
        normalized = normalize(item, name)
        if (
            normalized
            and normalized != _DEFAULTS.get(name)
            and (item is not False or name in (*_TRUE_UNLESS_SET, "value"))
        ):
            found[name] = normalized
    if key == "podproperties":
        _fill_pod(found)
    elif key == "taskproperties" and isinstance(found.get("containers"), list):
        found["containers"] = _sorted(found["containers"], "name")
    return found


def _fill_pod(pod: Json) -> None:
    pod.setdefault("dnspolicy", "ClusterFirst" if "hostnetwork" in pod else "ClusterFirstWithHostNet")
    pod.setdefault("hostnetwork", "true")
    for group in (pod.get("containers"), pod.get("initcontainers")):
        for container in group if isinstance(group, list) else []:
            if isinstance(container, dict):
                latest = str(container.get("image")).endswith(":latest")
                container.setdefault("name", "Default")
                container.setdefault("imagepullpolicy", "Always" if latest else "IfNotPresent")


def _sorted(items: list[Any], by: str) -> list[Any]:
    return sorted(items, key=lambda item: str(item.get(by)) if isinstance(item, dict) else "")


def _empty_variables(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _empty_variables(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "environment" and isinstance(item, list):
                yield from (each.get("name", "") for each in item if not each.get("value"))
            else:
                yield from _empty_variables(item)
