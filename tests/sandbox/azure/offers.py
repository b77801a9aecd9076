"""What Azure says of its VM sizes and images."""

import re

from resources.common.compute.clouds.azure.arguments import TYPES
from tests.sandbox.fakecloud import Refusal
from tests.sandbox.web import reply

IMAGES = {
    "Canonical:ubuntu-24_04-lts:server": 30,
    "Canonical:ubuntu-24_04-lts:server-arm64": 30,
    "microsoft-dsvm:ubuntu-hpc:2404": 64,
}
"""Each one's size in GB. Each has the version 1.0.0."""
GALLERY_IMAGE_GB = 128
SIZES = (*(each for each in TYPES.values() if isinstance(each, str)), "Standard_D4pds_v6", "Standard_D8s_v5")

_VERSIONS = r".*/locations/\w+/publishers/([^/]+)/artifacttypes/vmimage/offers/([^/]+)/skus/([^/]+)/versions"
_GALLERY = (
    r"(?i).*/Microsoft\.Compute/(locations/\w+/(community|shared))?galleries/[^/]+/images/([^/]+)(/versions/[\d.]+)?"
)


def way(cloud, request, principal):
    """What answers the request, if it is one for these. A gallery has every image but `missing`."""

    def answer(kind, version, body):
        cloud.roles.require(principal, request.path, [f"Microsoft.Compute/{kind}/read"])
        if request.query["api-version"] != [version]:
            raise Refusal(400, "InvalidApiVersionParameter", f"The sandbox serves {version}.")
        if body is None:
            raise Refusal(404, "NotFound", "Artifact: VMImage was not found.")
        return reply(200, body)

    if request.path.endswith("/providers/Microsoft.Compute/skus"):
        location = re.fullmatch(r"location eq '(\w+)'", request.query["$filter"][0])[1]
        given = "skus", "2021-07-01", {"value": [_sku(cloud, location, name) for name in SIZES]}
    elif found := re.fullmatch(_VERSIONS, request.path):
        versions = [{"name": "1.0.0", "id": f"{request.path}/1.0.0"}] if ":".join(found.groups()) in IMAGES else None
        given = "locations/publishers/artifacttypes/offers/skus/versions", "2024-11-01", versions
    elif found := re.fullmatch(_GALLERY, request.path):
        given = "galleries/images", "2023-07-03", None if found[3] == "missing" else {"name": found[3]}
    else:
        return None
    return lambda: cloud.perform(f"{given[0]}/read", lambda: answer(*given))


def _sku(cloud, location, name):
    limit = {"type": "Location", "values": [location], "reasonCode": "NotAvailableForSubscription"}
    limits = [limit] * ((location, name) in cloud.unoffered)
    return {"resourceType": "virtualMachines", "name": name, "locations": [location], "restrictions": limits}
