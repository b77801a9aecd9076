"""What the machines of a project share. Each thing is made once and then left as it is, so users may narrow it."""

from collections.abc import Callable
from typing import Any

from resources.clients import gcp
from resources.runner.clouds import Spec
from resources.runner.clouds.gcp import choices
from tfplugin import ApiError

NETWORK, FIREWALL = "iterative", "iterative-ssh"

Denied = Callable[[ApiError], None]


def exists(api: gcp.Gcp, what: str, path: str, denied: Denied | None = None) -> bool | None:
    """None if the caller may not look. `denied` then gets the error."""
    try:
        return bool(api.find(f"Reading {what}", path))
    except ApiError as error:
        if not gcp.is_forbidden(error):
            raise
        if denied:
            denied(error)
        return None


def ensure(api: gcp.Gcp, what: str, path: str, make: Callable[[str], object]) -> bool:
    """False if the caller may neither look nor make it. Someone else may have made it."""
    if there := exists(api, what, path):
        return True
    try:
        make(f"Creating {what}")
    except ApiError as error:
        if there is None and gcp.is_forbidden(error):
            return False
        if error.status != 409:
            raise
    return True


def interface(api: gcp.Gcp, spec: Spec) -> dict[str, Any]:
    if subnet := choices.subnet_path(spec):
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
