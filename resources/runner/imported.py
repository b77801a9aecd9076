"""Restores an imported machine's arguments from its record, as far as the record can be trusted."""

import contextlib
import json

from resources.common.compute import clouds
from resources.common.compute.clouds import DEFAULT_REGION, cloud_name
from resources.common.compute.record import recorded_arguments
from resources.common.compute.text import trimmed
from resources.runner import ci
from resources.runner.model import MachineModel
from tfplugin import ProviderError


def restore_arguments(model: MachineModel, record: str) -> None:
    """Assign the recorded arguments to a machine whose cloud and region are those in which it was found.

    Anyone who may tag the machine can have written the record. So the record cannot move it to another region, and
    `repo` counts as unread until a configuration names the same address, which keeps the token from being sent there.
    """
    names = [name for name in recorded_arguments(model) if name != "cloud"]
    try:
        values = dict(json.loads(record))
    except (ValueError, TypeError):  # the Go provider created it, or its tags were edited
        values = dict.fromkeys(name for name in names if name != "agent")
    if values.get("region", "") is not None:
        values.setdefault("region", DEFAULT_REGION)
    if not _is_same_region(model, values.get("region")):
        values["region"] = None
    if not _is_safe_address(values.get("repo")):
        values["repo"] = None
    model.unread_arguments = sorted(name for name in names if name == "repo" or values.get(name, "") is None)
    for name in names:
        if values.get(name) is not None:
            setattr(model, name, values[name])


def _is_same_region(model: MachineModel, recorded: object) -> bool:
    with contextlib.suppress(ProviderError):
        found, cloud = trimmed(model.region).lower(), clouds.backend_class(cloud_name(model.cloud))
        return isinstance(recorded, str) and cloud.is_same_region(found, trimmed(recorded).lower() or DEFAULT_REGION)
    return False


def _is_safe_address(repo: object) -> bool:
    with contextlib.suppress(ProviderError):
        return isinstance(repo, str) and ci.is_encrypted(ci.address(repo))
    return False
