"""Parses and sets a container's resource requests and limits."""

from fractions import Fraction

from resources.clients.kube import Object
from resources.kjob.run.values import Quantity, amount
from tfplugin import ProviderError

OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")
"""A limit may exceed the request only for these. For devices and huge pages the two must be equal."""


def parse(written: dict[str, str]) -> dict[str, Fraction]:
    """Validate a map of resource requests, and return their values."""
    sizes = {name: amount(text).value for name, text in written.items()}
    for name, size in sizes.items():
        if "/" not in name and name not in OVERCOMMITTABLE and not name.startswith("hugepages-"):
            hint = f"Use {', '.join(OVERCOMMITTABLE)}, hugepages-SIZE, or a device's full name, such as nvidia.com/gpu."
            raise ProviderError(f"{name[:80]!r} is not a Kubernetes resource.", hint, code="unknown_resource")
        if "/" in name and size.denominator != 1:
            raise ProviderError(
                f"Kubernetes cannot give a container part of a {name[:80]}.",
                "Use a whole number.",
                code="fractional_device",
            )
    return sizes


def request(resources: Object, name: str, size: Quantity) -> None:
    """Set a request, and the limit that Kubernetes demands with it."""
    resources.setdefault("requests", {})[name] = str(size)
    limit = resources.get("limits", {}).get(name)
    if name not in OVERCOMMITTABLE or (limit is not None and amount(str(limit)).value < size.value):
        resources.setdefault("limits", {})[name] = str(size)


def reserved(resources: Object) -> dict[str, Quantity]:
    """Return the container's effective requests. A limit without a request counts as the request."""
    sizes = resources.get("limits", {}) | resources.get("requests", {})
    return {name: amount(str(size)) for name, size in sizes.items()}
