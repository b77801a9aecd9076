"""Asking Azure whether it has a machine's size, image and subnet."""

from resources.clients import azure
from resources.runner.clouds import Spec
from resources.runner.clouds.azure import choices
from tfplugin import ApiError, Operation, ProviderError, log

_SKUS_VERSION, _GALLERIES_VERSION = "2021-07-01", "2023-07-03"


def check_size(api: azure.Azure, spec: Spec) -> None:
    size, location = choices.size(spec), choices.location(spec.region)
    query = {"api-version": _SKUS_VERSION, "$filter": f"location eq '{location}'"}
    for each in api.each("Listing the VM sizes", f"{_compute(api)}/skus", **query):
        named = (each.get("resourceType"), each.get("name", "").lower()) == ("virtualMachines", size.lower())
        if named and not any(limit.get("type") == "Location" for limit in each.get("restrictions") or ()):
            return
    summary = f"Azure does not offer {size} in {location} to the subscription {api.subscription}."
    raise ProviderError(summary, "Choose another type or region.", at="instance_type")


def check_image(api: azure.Azure, spec: Spec) -> None:
    name, location = choices.image(spec), choices.location(spec.region)
    reference, regional = choices.image_reference(name), f"{_compute(api)}/locations/{location}"
    try:
        if "publisher" in reference:
            path = "publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions".format(**reference)
            versions = [each["name"] for each in api.array("Listing the image's versions", f"{regional}/{path}")]
            if versions and reference["version"].lower() in ("latest", *versions):
                return
        else:
            path = (name if "id" in reference else regional + name).removesuffix("/versions/latest")
            query = {"api-version": _GALLERIES_VERSION} if "galleries/" in path.lower() else {}
            api.call("Reading the image", "GET", path, **query)
            return
    except ApiError as error:
        if error.status != 404:
            raise
    raise ProviderError(f"Azure has no image {name} in {location}.", "Correct image, or remove it.", at="image")


def check_subnet(api: azure.Azure, ctx: Operation, spec: Spec, *, must_exist: bool) -> None:
    """For `azure_subnet_id`. A caller may be allowed to join a subnet that it may not read."""
    subnet, location = spec.azure_subnet_id, choices.location(spec.region)
    try:
        network = api.find("Reading the virtual network", subnet.rsplit("/", 2)[0]) or {}
    except ApiError as error:
        if not azure.is_unreadable(error):
            raise
        log.info("%s", error.summary)
        return
    subnets = network.get("properties", {}).get("subnets", ())
    if not (found := next((each for each in subnets if each["id"].lower() == subnet.lower()), None)):
        if must_exist:
            raise ProviderError(f"Azure has no subnet {subnet}.", "Correct azure_subnet_id.", at="azure_subnet_id")
        return
    if network["location"].lower() != location:
        summary = f"The subnet is in {network['location']}, but the machine in {location}."
        raise ProviderError(summary, f'Set region = "{network["location"]}".', at="azure_subnet_id")
    held = found.get("properties", {})
    closed = held.get("defaultOutboundAccess") is False and not (held.get("natGateway") or held.get("routeTable"))
    if closed and spec.removes_itself:
        ctx.warn(
            f"The subnet {subnet.rpartition('/')[2]} is private, and has neither a NAT gateway nor a route table.",
            "Unless it has another way to the internet, the machine can reach no CI service and cannot delete itself. "
            "Add a NAT gateway, or remove azure_subnet_id.",
            at="azure_subnet_id",
        )


def _compute(api: azure.Azure) -> str:
    return f"/subscriptions/{api.subscription}/providers/Microsoft.Compute"
