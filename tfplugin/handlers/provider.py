"""Describes a provider: its address, the schema of its provider block, and its types."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfplugin.schema.model import Model

DEFAULT_HOSTS = ("registry.terraform.io", "registry.opentofu.org")
"""What an address without a host means to Terraform, and to OpenTofu."""


class Provider(NamedTuple):
    """Each type name maps to a "module:Class" string, so that a process imports only the handlers that it uses."""

    address: str
    """`namespace/type` in a CLI's default registry, or `host/namespace/type`."""
    version: str
    config: type[Model]
    connect: Callable[[Any], Any]
    """Builds the handlers' `api` from the provider's configuration, which may have unknowns. It calls no service."""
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
