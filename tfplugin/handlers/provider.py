"""A provider: its address, its settings and its types."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfplugin.schema.model import Model

DEFAULT_HOSTS = ("registry.terraform.io", "registry.opentofu.org")
"""What an address without a host means to Terraform, and to OpenTofu."""


class Provider(NamedTuple):
    """Types map to "module:Class", so that a process imports only the handlers that it uses."""

    address: str
    """`namespace/type` in a CLI's default registry, or `host/namespace/type`."""
    version: str
    config: type[Model]
    connect: Callable[[Any], Any]
    """From the configuration, which may hold unknowns, to the handlers' `api`. Contacts nothing."""
    resources: Mapping[str, str]
    data_sources: Mapping[str, str]
    actions: Mapping[str, str] = {}

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def full_addresses(self) -> list[str]:
        if self.address.count("/") == 2:
            return [self.address]
        return [f"{host}/{self.address}" for host in DEFAULT_HOSTS]


@functools.cache
def resolve(reference: str) -> Any:
    module, _, name = reference.partition(":")
    return getattr(importlib.import_module(module), name)
