"""Compares job definition revisions by what they mean to Batch."""

from collections.abc import Iterator
from typing import Any

from resources.batch import properties
from resources.batch.definition.model import DOCUMENTS, PLAIN, REVISED, Definition
from resources.common.aws.mapping import UNKNOWN, Json, camel, outline, to_api
from tfplugin import known


def of_model(state: Definition, *names: str) -> Json:
    """Return these arguments of a model in a form that can be compared."""
    parts: Json = {}
    for name in names:
        text = getattr(state, name) if name in DOCUMENTS else None
        parts |= {camel(name): properties.parse(text)} if text else to_api(state, name)
    return _comparable(parts)


def of_response(found: Json) -> Json:
    """Return a revision that Batch has described in a form that can be compared."""
    return _comparable({camel(name): found.get(camel(name)) for name in REVISED})


def dropped(found: Json, new: Definition) -> list[str]:
    """Return the API paths of the settings that a registered revision has and the planned one lacks."""
    wanted = outline(new, *PLAIN)
    for name in DOCUMENTS:
        text = getattr(new, name) if known(new, name) else UNKNOWN
        wanted[camel(name)] = properties.parse(text) if text and text != UNKNOWN else text
    spelling = {key.lower(): key for key in _keys(found)}
    paths = _lacking(of_response(found), properties.normalize(wanted), ())
    return [".".join(spelling.get(step, step) for step in path) for path in paths]


def _comparable(revision: Json) -> Json:
    normalized: Json = properties.normalize(revision)
    normalized.get("platformcapabilities", []).sort()
    pod = normalized.get("eksproperties", {}).get("podproperties", {})
    for container in pod.get("containers", []) + pod.get("initcontainers", []):
        container.get("env", []).sort(key=str)  # the block is a set
    return normalized


def _lacking(current: Any, wanted: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if (
        isinstance(current, list)
        and isinstance(wanted, list)
        and all(isinstance(each, dict) for each in current + wanted)
    ):
        current, wanted = _keyed(current), _keyed(wanted)
    if isinstance(current, dict) and isinstance(wanted, dict):
        for key, value in current.items():
            if key in wanted:
                yield from _lacking(value, wanted[key], (*path, key))
            elif UNKNOWN not in wanted:
                yield (*path, key)


def _keyed(items: list[Json]) -> Json:
    return {str(item.get("name") or item.get("consumableresource") or index): item for index, item in enumerate(items)}


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)
