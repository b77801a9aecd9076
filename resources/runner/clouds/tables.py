"""What the backends share: reading their type tables, size limits, and the tags that muster reserves."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from resources.runner.clouds import Spec
from tfplugin import Operation, ProviderError

T = TypeVar("T")

SIZES = ("s", "m", "l", "xl")
RESERVED = "muster-"
"""No key of the user's `metadata` starts with this."""
EXPIRES, RECORD, SEAL = f"{RESERVED}expires", f"{RESERVED}record", f"{RESERVED}seal"
_TAG_LENGTH, _TAG_LIMIT = 250, 50


class Retired(NamedTuple):
    """A table's entry for a generic type that the cloud no longer offers."""

    successor: str
    """What to write instead, such as `m+t4`."""


def is_generic(instance_type: str) -> bool:
    return instance_type.lower().partition("+")[0] in SIZES


def gpu_model(name: str) -> str:
    """`t4` for `nvidia-tesla-t4`, as the CML CLI's help spells it. A name that is not known stays."""
    known = re.fullmatch(r"(?:nvidia-)?(?:tesla-)?(k80|p4|p100|v100|t4|l4|a10|a100|h100)(?:g|-80gb)?", name)
    return known[1] if known else name


def choose(table: Mapping[str, T | Retired], spec: Spec, cloud: str) -> T | None:
    """The entry for a generic type (keys are `m`, `m+t4`...), or None if the type is the cloud's own name.

    What `instance_gpu` means beside a native name is the backend's to decide.
    """
    if not is_generic(spec.instance_type):
        return None
    size, _, gpu = spec.instance_type.partition("+")
    name = "+".join(filter(None, (size, gpu_model(gpu or spec.instance_gpu))))
    at = "instance_gpu" if spec.instance_gpu else "instance_type"
    if name not in table:
        offered = ", ".join(key for key, entry in table.items() if not isinstance(entry, Retired))
        raise ProviderError(f"{cloud} has no generic type {name!r}: use one of {offered}, or a native type.", at=at)
    if isinstance(entry := table[name], Retired):
        raise retired(name, entry.successor, cloud, at)
    return entry


def retired(name: str, successor: str, cloud: str, at: str = "instance_type") -> ProviderError:
    return ProviderError(
        f"{cloud} has retired the type {name}: its successor is {successor}.",
        "Prices differ, so the choice is yours: change instance_type or instance_gpu.",
        at=at,
    )


def warn_of_other_gpu(ctx: Operation, spec: Spec, own: str) -> None:
    """For a native type with GPUs of its own. `own` holds their model's name, if that is known."""
    if spec.instance_gpu and gpu_model(spec.instance_gpu) not in re.split(r"[\s_]", own.lower()):
        summary = f"{spec.instance_type} comes with its own GPU, so instance_gpu {spec.instance_gpu[:80]!r} is ignored."
        ctx.warn(summary, "Remove instance_gpu.", at="instance_gpu")


def warn_of_default_image(ctx: Operation, spec: Spec) -> None:
    if not spec.image:
        summary = f"The driver of the default image probably does not suit the GPU of {spec.instance_type}."
        ctx.warn(summary, "Set image to one that the cloud recommends for that type.", at="image")


def check_size(size: int, limit: int, cloud: str) -> None:
    """Refuse user data of `size` bytes, counted as the cloud counts them."""
    if size > limit:
        raise ProviderError(
            f"The start-up data takes {size:,} bytes, and {cloud} allows {limit:,}.",
            "Shorten startup_script: let it download the rest, or put that in the image.",
            at="startup_script",
        )


def record_tags(record: str) -> dict[str, str]:
    """`Boot.record` as up to 8 tags, for clouds whose tags hold 256 characters."""
    starts = range(0, len(record), _TAG_LENGTH)
    return {f"{RECORD}-{index}": record[start : start + _TAG_LENGTH] for index, start in enumerate(starts)}


def with_room(tags: Mapping[str, str]) -> dict[str, str]:
    """As many of the first as those clouds take."""
    return dict(list(tags.items())[:_TAG_LIMIT])


def record_from(tags: Mapping[str, str]) -> str:
    return "".join(tags[key] for key in sorted(tags) if key.startswith(f"{RECORD}-"))
