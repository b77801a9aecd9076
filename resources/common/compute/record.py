"""Encodes a machine's arguments as its record: JSON that is stored with the machine, for an import to read back."""

import json
from typing import Any

from tfplugin import Model, fields

MAX_LENGTH = 2000


def recorded_arguments(model: Model) -> list[str]:
    """Return the names that a record covers. Secrets that can be set without a replacement are not among them."""
    every = fields(model)
    never = {"id", *(name for name, each in every.items() if each.field.sensitive and not each.field.requires_replace)}
    never |= {f"{name}_version" for name, each in every.items() if each.field.write_only}
    return [name for name, each in every.items() if not each.is_output and name not in never]


def encode(model: Model, *, request_id: str | None, **overrides: str) -> str:
    """Return the record: the request's id, and each argument that is not at its default.

    A secret, a script or a block is recorded as null, and so are the longest values if the record would not fit.
    """
    values: dict[str, Any] = {"request_id": request_id}
    for name in recorded_arguments(model):
        attribute, value = fields(model)[name], overrides.get(name, getattr(model, name))
        if value != ([] if attribute.nested else attribute.field.default if attribute.has_default else None):
            omitted = attribute.field.sensitive or attribute.nested or name.endswith("_script")
            values[name] = None if omitted else value
    while len(text := json.dumps(values, separators=(",", ":"))) > MAX_LENGTH:
        values[max(values, key=lambda name: len(json.dumps(values[name])))] = None
    return text


def parse(record: str) -> dict[str, Any]:
    """Return a record's values, or none if it is damaged. Every release has recorded `cloud`."""
    try:
        values = json.loads(record)
    except ValueError:
        return {}
    return values if isinstance(values, dict) and isinstance(values.get("cloud"), str) else {}


def request_id(record: str) -> str | None:
    """Return the id of the request that created the machine, if the record has one."""
    try:
        return dict(json.loads(record)).get("request_id")
    except (ValueError, TypeError):
        return None
