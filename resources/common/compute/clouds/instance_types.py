"""Resolves generic instance types such as `m+t4` in a cloud's table, and reports types that will not work."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from resources.common.compute.clouds import MachineSpec
from tfplugin import Operation, ProviderError

T = TypeVar("T")

SIZES = ("s", "m", "l", "xl")


class RetiredType(NamedTuple):
    """A table entry for a generic type that the cloud no longer offers."""

    successor: str
    """What to write instead, such as `m+t4`."""


def is_generic(instance_type: str) -> bool:
    return instance_type.lower().partition("+")[0] in SIZES


def gpu_model(name: str) -> str:
    """Return the short name of a GPU: `t4` for `nvidia-tesla-t4`. A name that is not recognised is unchanged."""
    known = re.fullmatch(r"(?:nvidia-)?(?:tesla-)?(k80|p4|p100|v100|t4|l4|a10|a100|h100)(?:g|-80gb)?", name)
    return known[1] if known else name


def choose(table: Mapping[str, T | RetiredType], spec: MachineSpec, cloud: str) -> T | None:
    """Return the table's entry for a generic type (`m`, `m+t4`), or None if the type is a native one.

    The backend decides what `instance_gpu` means together with a native type.
    """
    if not is_generic(spec.instance_type):
        return None
    size, _, gpu = spec.instance_type.partition("+")
    name = "+".join(filter(None, (size, gpu_model(gpu or spec.instance_gpu))))
    at = "instance_gpu" if spec.instance_gpu else "instance_type"
    if name not in table:
        offered = ", ".join(key for key, entry in table.items() if not isinstance(entry, RetiredType))
        raise ProviderError(
            f"{cloud} has no generic type {name!r}: use one of {offered}, or a native type.",
            code="invalid_instance_type",
            at=at,
        )
    if isinstance(entry := table[name], RetiredType):
        raise retired_error(name, entry.successor, cloud, at)
    return entry


def retired_error(name: str, successor: str, cloud: str, at: str = "instance_type") -> ProviderError:
    return ProviderError(
        f"{cloud} has retired the type {name}: its successor is {successor}.",
        "Change instance_type or instance_gpu. muster does not switch by itself, because prices differ.",
        code="retired_instance_type",
        at=at,
    )


def warn_about_ignored_gpu(ctx: Operation, spec: MachineSpec, built_in: str) -> None:
    """Warn if `instance_gpu` differs from the GPU that a native type comes with."""
    if spec.instance_gpu and gpu_model(spec.instance_gpu) not in re.split(r"[\s_]", built_in.lower()):
        summary = f"{spec.instance_type} comes with its own GPU, so instance_gpu {spec.instance_gpu[:80]!r} is ignored."
        ctx.warn(summary, "Remove instance_gpu.", code="gpu_ignored", at="instance_gpu")


def warn_about_default_image(ctx: Operation, spec: MachineSpec) -> None:
    """Warn that the type needs a special GPU driver, unless the user has chosen an image."""
    if not spec.image:
        summary = f"The driver of the default image probably does not suit the GPU of {spec.instance_type}."
        ctx.warn(
            summary,
            "Set image to one that the cloud recommends for that type.",
            code="default_image_unsuitable",
            at="image",
        )
