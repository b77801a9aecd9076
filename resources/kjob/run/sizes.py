"""A container's resource requests and limits. Pure."""

from fractions import Fraction

from resources.clients.kube import Object
from resources.kjob.run.values import Amount, amount
from tfplugin import ProviderError

PLAIN = ("cpu", "memory", "ephemeral-storage")
"""A limit may exceed the request only for these. For devices and huge pages the two must be equal."""


def parse(written: dict[str, str]) -> dict[str, Fraction]:
    """Also checks an argument that holds requests."""
    sizes = {name: amount(text).value for name, text in written.items()}
    for name, size in sizes.items():
        if "/" not in name and name not in PLAIN and not name.startswith("hugepages-"):
            hint = f"Use {', '.join(PLAIN)}, hugepages-SIZE, or a device's full name, such as nvidia.com/gpu."
            raise ProviderError(f"{name[:80]!r} is not a resource of Kubernetes.", hint)
        if "/" in name and size.denominator != 1:
            raise ProviderError(f"Kubernetes cannot give a container part of a {name[:80]}.", "Use a whole number.")
    return sizes


def request(resources: Object, name: str, size: Amount) -> None:
    """Set a request, and the limit that Kubernetes demands with it."""
    resources.setdefault("requests", {})[name] = str(size)
    limit = resources.get("limits", {}).get(name)
    if name not in PLAIN or (limit is not None and amount(str(limit)).value < size.value):
        resources.setdefault("limits", {})[name] = str(size)


def reserved(resources: Object) -> dict[str, Amount]:
    """A limit with no request is the request too."""
    sizes = resources.get("limits", {}) | resources.get("requests", {})
    return {name: amount(str(size)) for name, size in sizes.items()}
