"""Creates the objects that a project's machines share.

Each is created once and never changed, so users may restrict it.
"""

from collections.abc import Callable
from typing import Any

from resources.clients import gcp
from resources.common.compute.clouds import MachineSpec
from resources.common.compute.clouds.gcp import arguments
from tfplugin import ApiError

NETWORK, FIREWALL = "iterative", "iterative-ssh"

Denied = Callable[[ApiError], None]


def exists(api: gcp.Gcp, what: str, path: str, denied: Denied | None = None) -> bool | None:
    """Return whether the object exists, or None if the caller may not read it. `denied` then gets the error."""
    try:
        return bool(api.find(f"Reading {what}", path))
    except ApiError as error:
        if not gcp.is_forbidden(error):
            raise
        if denied:
            denied(error)
        return None


def ensure(api: gcp.Gcp, what: str, path: str, create: Callable[[str], object]) -> bool:
    """Create the object unless it exists. Return False if the caller may neither read nor create it."""
    if present := exists(api, what, path):
        return True
    try:
        create(f"Creating {what}")
    except ApiError as error:
        if present is None and gcp.is_forbidden(error):
            return False
        if error.status != 409:
            raise
    return True


def interface(api: gcp.Gcp, spec: MachineSpec) -> dict[str, Any]:
    """Return the instance's network interface. Creates the shared network and firewall rule if they are needed."""
    if subnet := arguments.subnet_path(spec):
        return {"subnetwork": subnet}

    def share(kind: str, wanted: dict[str, Any]) -> str:
        collection = f"projects/{api.project}/global/{kind}"
        path = f"{collection}/{wanted['name']}"
        ensure(
            api,
            f"the {kind[:-1]} {wanted['name']}",
            path,
            lambda operation: api.run(operation, "POST", collection, wanted),
        )
        return path

    network = share("networks", {"name": NETWORK, "autoCreateSubnetworks": True})
    if spec.opens_ssh:
        source = {"direction": "INGRESS", "sourceRanges": ["0.0.0.0/0"]}
        target = {"targetTags": [FIREWALL], "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}]}
        share("firewalls", {"name": FIREWALL, "network": network} | source | target)
    return {"network": network, "accessConfigs": [{"networkTier": "STANDARD"}]}
