"""Reads sections of a configuration that ParallelCluster has not validated. One of the wrong type counts as absent."""

from typing import Any

from resources.clients.pcluster import Json


def section(parent: Any, *path: str) -> Json:
    for key in path:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}


def entries(parent: Json, key: str) -> list[Any]:
    return found if isinstance(found := parent.get(key), list) else []


def named(parent: Json, key: str) -> dict[str, Json]:
    """Return the sections in a list, by their `Name` and in their order."""
    return {str(each.get("Name")): each for each in entries(parent, key) if isinstance(each, dict)}


def dump(document: Json) -> str:
    """Serialize an edited document for a dry run."""
    import yaml

    return yaml.safe_dump(document, sort_keys=False)


def queues(document: Json) -> dict[str, Json]:
    scheduling = section(document, "Scheduling")
    return named(scheduling, "SlurmQueues") | named(scheduling, "AwsBatchQueues")


def subnets(queue: Json) -> set[str]:
    return set(map(str, entries(section(queue, "Networking"), "SubnetIds")))
