"""Refuses unquoted YAML values that would change on their way into Slurm's or SSSD's configuration file."""

from collections.abc import Iterator
from typing import Any

from resources.common.documents import Bare, load_mapping
from tfplugin import ProviderError

_SECTIONS = ("CustomSlurmSettings", "AdditionalSssdConfigs")


def require_as_typed(text: str, before: str | None) -> None:
    """Refuse a value such as `MaxTime: 12:30`, which would reach Slurm as 750, unless the cluster has it already."""
    existing = set(_find_reinterpreted(load_mapping(before, bare=True))) if before else set()
    for key, bare in _find_reinterpreted(load_mapping(text, bare=True)):
        if (key, bare) not in existing:
            raise ProviderError(
                f"Invalid cluster_configuration: ParallelCluster would turn the value of {key} into {bare.value}.",
                "Put the value in quotes.",
                code="unquoted_value",
                at="cluster_configuration",
            )


def _find_reinterpreted(value: Any, key: str = "", *, inside: bool = False) -> Iterator[tuple[str, Bare]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _find_reinterpreted(item, name, inside=inside or name in _SECTIONS)
    elif isinstance(value, list):
        for item in value:
            yield from _find_reinterpreted(item, key, inside=inside)
    elif inside and isinstance(value, Bare) and str(value.value).lower() != value.text.lower():
        yield key, value
