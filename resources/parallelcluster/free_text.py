"""Settings that ParallelCluster takes with any type, and writes into another program's file as text."""

from collections.abc import Iterator
from typing import Any

from resources.common.documents import Bare, load_mapping
from tfplugin import ProviderError

_SECTIONS = ("CustomSlurmSettings", "AdditionalSssdConfigs")


def require_as_typed(text: str, before: str | None) -> None:
    """`MaxTime: 12:30` would reach Slurm as 750. What the cluster has already is let be."""
    held = set(_changed(load_mapping(before, bare=True))) if before else set()
    for key, bare in _changed(load_mapping(text, bare=True)):
        if (key, bare) not in held:
            raise ProviderError(
                f"Invalid cluster_configuration: ParallelCluster would turn the value of {key} into {bare.value}.",
                "Put the value in quotes.",
                at="cluster_configuration",
            )


def _changed(value: Any, key: str = "", *, inside: bool = False) -> Iterator[tuple[str, Bare]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _changed(item, name, inside=inside or name in _SECTIONS)
    elif isinstance(value, list):
        for item in value:
            yield from _changed(item, key, inside=inside)
    elif inside and isinstance(value, Bare) and str(value.value).lower() != value.text.lower():
        yield key, value
