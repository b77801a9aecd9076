"""The arguments that are kept with a machine, so that an import can give them back."""

import contextlib
import json
from typing import Any

from resources.runner import ci, clouds
from resources.runner.model import DEFAULT_REGION, Shared, cloud_name, trimmed
from tfplugin import ProviderError, fields

LIMIT = 2000


def arguments(model: Shared) -> list[str]:
    """Not the secrets that can be given later without a new machine, nor their versions."""
    every = fields(model)
    never = {"id", *(name for name, each in every.items() if each.field.sensitive and not each.field.requires_replace)}
    never |= {f"{name}_version" for name, each in every.items() if each.field.write_only}
    return [name for name, each in every.items() if not each.is_output and name not in never]


def write(model: Shared, **instead: str) -> str:
    """The request's id, and each argument not at its default: null if it is secret, a script, a block or long."""
    held: dict[str, Any] = {"request_id": model.request_id}
    for name in arguments(model):
        attribute, value = fields(model)[name], instead.get(name, getattr(model, name))
        if value != ([] if attribute.nested else attribute.field.default if attribute.has_default else None):
            withheld = attribute.field.sensitive or attribute.nested or name.endswith("_script")
            held[name] = None if withheld else value
    while len(text := json.dumps(held, separators=(",", ":"))) > LIMIT:
        held[max(held, key=lambda name: len(json.dumps(held[name])))] = None
    return text


def request_in(record: str) -> str | None:
    try:
        return dict(json.loads(record)).get("request_id")
    except (ValueError, TypeError):
        return None


def restore(model: Shared, record: str) -> None:
    """Fill in an imported machine, whose cloud and region are already those in which it was found.

    Anyone who may tag the machine can have written the record. So it moves the machine to no other region, and its
    `repo` counts as unread, which keeps the token from going there, until a configuration names the same address.
    """
    names = [name for name in arguments(model) if name != "cloud"]
    try:
        held = dict(json.loads(record))
    except (ValueError, TypeError):  # the Go provider made it, or its tags were edited
        held = dict.fromkeys(name for name in names if name != "agent")
    if held.get("region", "") is not None:
        held.setdefault("region", DEFAULT_REGION)
    if not _is_same_region(model, held.get("region")):
        held["region"] = None
    if not _is_safe_address(held.get("repo")):
        held["repo"] = None
    model.unread_arguments = sorted(name for name in names if name == "repo" or held.get(name, "") is None)
    for name in names:
        if held.get(name) is not None:
            setattr(model, name, held[name])


def _is_same_region(model: Shared, spelt: object) -> bool:
    with contextlib.suppress(ProviderError):
        found, cloud = trimmed(model.region).lower(), clouds.backend(cloud_name(model.cloud))
        return isinstance(spelt, str) and cloud.is_same_region(found, trimmed(spelt).lower() or DEFAULT_REGION)
    return False


def _is_safe_address(repo: object) -> bool:
    with contextlib.suppress(ProviderError):
        return isinstance(repo, str) and ci.is_encrypted(ci.address(repo))
    return False
