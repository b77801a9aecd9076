"""Works out how an edit of a cluster's YAML affects its Slurm queues and their running nodes."""

from typing import Any

from resources.clients.pcluster import Json
from resources.common.documents import load_mapping
from resources.parallelcluster import config_sections, storage

_LIVE = {
    *("CustomSlurmSettings", "HealthChecks", "JobExclusiveAllocation", "DynamicNodePriority", "StaticNodePriority"),
    *("Iam", "SecurityGroups", "AdditionalSecurityGroups"),
}
"""Settings of a queue that ParallelCluster changes without replacing running nodes."""
_GROWING = {"ComputeResources", "Instances", "SubnetIds", "MinCount", "MaxCount"}
"""Settings that can grow, but not shrink, without replacing running nodes."""


def terminated(before: str, after: str, release: tuple[int, ...]) -> list[str]:
    """Return the queues whose nodes `QueueUpdateStrategy: TERMINATE` terminates in this update."""
    old_config, new_config = load_mapping(before), load_mapping(after)
    if config_sections.section(new_config, "Scheduling", "SlurmSettings").get("QueueUpdateStrategy") != "TERMINATE":
        return []
    remounted = storage.node_mounts(old_config, release) != storage.node_mounts(new_config, release)
    successors = config_sections.queues(new_config)
    return [
        name
        for name, old in config_sections.queues(old_config).items()
        if remounted or _replaces_nodes(old, successors.get(name))
    ]


def reordered(before: str | None, after: str) -> bool:
    """Return whether the queues' order changes. The first is Slurm's default, but ParallelCluster ignores the order."""
    return bool(before) and list(config_sections.queues(load_mapping(before or ""))) != list(
        config_sections.queues(load_mapping(after))
    )


def _replaces_nodes(old: Json, new: Json | None) -> bool:
    if (
        new is None
        or _fixed_settings(old) != _fixed_settings(new)
        or not config_sections.subnets(old) <= config_sections.subnets(new)
    ):
        return True
    successors = config_sections.named(new, "ComputeResources")
    return any(
        _shrinks(each, successors.get(name)) for name, each in config_sections.named(old, "ComputeResources").items()
    )


def _shrinks(old: Json, new: Json | None) -> bool:
    """Return whether a compute resource loses nodes.

    A higher MinCount turns dynamic nodes into static ones, unless MaxCount rises as far.
    """
    if new is None or _fixed_settings(old) != _fixed_settings(new):
        return True
    if any(each not in config_sections.entries(new, "Instances") for each in config_sections.entries(old, "Instances")):
        return True
    least, most = (_count(new, *it) - _count(old, *it) for it in (("MinCount", 0), ("MaxCount", 10)))
    return not 0 <= least <= most


def _count(resource: Json, key: str, default: int) -> int:
    return int(text) if (text := str(resource.get(key))).isdecimal() else default


def _fixed_settings(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kept = {key: _fixed_settings(item) for key, item in value.items() if key not in _LIVE | _GROWING}
    return {key: item for key, item in kept.items() if item != {}}
