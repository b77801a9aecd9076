"""Translates a machine's region and instance type into EC2's names, without any request."""

import re

from resources.common.compute.clouds import MachineSpec, instance_types
from resources.common.compute.clouds.instance_types import RetiredType
from tfplugin import ProviderError

REGIONS = {"us-east": "us-east-1", "us-west": "us-west-1", "eu-north": "eu-north-1", "eu-west": "eu-west-1"}
TYPES: dict[str, str | RetiredType] = {
    "s": "t3.micro",
    "m": "m5.2xlarge",
    "l": "m5.8xlarge",
    "xl": "m5.16xlarge",
    "m+t4": "g4dn.xlarge",
    "l+t4": "g4dn.12xlarge",
    "xl+t4": "g4dn.metal",
    "m+l4": "g6.xlarge",
    "l+l4": "g6.12xlarge",
    "xl+l4": "g6.48xlarge",
    "m+a10": "g5.xlarge",
    "l+a10": "g5.12xlarge",
    "xl+a10": "g5.48xlarge",
    "xl+a100": "p4d.24xlarge",
    "m+h100": "p5.4xlarge",
    "xl+h100": "p5.48xlarge",
    "m+k80": RetiredType("m+t4 (g4dn.xlarge)"),
    "l+k80": RetiredType("l+t4 (g4dn.12xlarge)"),
    "xl+k80": RetiredType("xl+t4 (g4dn.metal)"),
    "m+v100": RetiredType("m+a10 (g5.xlarge)"),
    "l+v100": RetiredType("l+a10 (g5.12xlarge)"),
    "xl+v100": RetiredType("xl+a10 (g5.48xlarge)"),
}
_SUCCESSORS = {"p2": "g4dn", "p3": "g5 or g6e"}
_GPUS = {"g4dn": "t4", "g5": "a10", "g6": "l4", "gr6": "l4", "p4d": "a100", "p4de": "a100", "p5": "h100"}


def region_and_zone(region: str) -> tuple[str, str]:
    """Return the native region, and the availability zone if the user named one."""
    name = REGIONS.get(region, region)
    if not (parts := re.fullmatch(r"([a-z]{2,8}(?:-[a-z]+){1,3}-\d+)([a-z]|-[a-z0-9-]+)?", name)):
        options = f"{', '.join(REGIONS)}, a region such as us-east-2, or a zone"
        raise ProviderError(f"{region[:80]!r} is not an AWS region: use {options}.", code="invalid_region", at="region")
    return parts[1], name if parts[2] else ""


def instance_type(spec: MachineSpec) -> str:
    """Return the native instance type, or raise ProviderError if it is invalid or retired."""
    if generic := instance_types.choose(TYPES, spec, "AWS"):
        return generic
    name = spec.instance_type.lower()
    if not re.fullmatch(r"[a-z][a-z0-9-]*\.[a-z0-9-]+", name):
        options = f"{', '.join(instance_types.SIZES)}, or a name such as m7i.large"
        raise ProviderError(
            f"{name[:80]!r} is not an EC2 instance type: use {options}.",
            code="invalid_instance_type",
            at="instance_type",
        )
    family = name.partition(".")[0]
    if family in _SUCCESSORS:
        raise instance_types.retired_error(name, _SUCCESSORS[family], "AWS")
    if spec.instance_gpu and not has_gpu(name):
        raise ProviderError(
            f"{name} has no GPU, and EC2 cannot attach the GPU {spec.instance_gpu[:80]!r}.",
            "Remove instance_gpu, or use a generic type such as m.",
            code="gpu_not_attachable",
            at="instance_gpu",
        )
    return name


def architecture(name: str) -> str:
    """Return the type's architecture. A `g` after the generation stands for Graviton, which is ARM."""
    return "arm64" if re.match(r"a1\.|[a-z]+\d+g|p6e-gb", name) else "x86_64"


def gpu_of(name: str) -> str:
    return _GPUS.get(name.partition(".")[0], "")


def has_gpu(name: str) -> bool:
    return bool(re.match(r"(g|gr|p)\d", name))


def has_nvidia_gpu(name: str) -> bool:
    return has_gpu(name) and not name.startswith("g4ad.")
