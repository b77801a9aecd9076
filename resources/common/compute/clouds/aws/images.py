"""Chooses the AMI and its volumes. A name is looked up only among trusted owners, since anyone may use any name."""

import re
from typing import Any

from resources.clients.aws import Service
from resources.common.compute.clouds.aws import arguments
from tfplugin import ApiError, ProviderError

_CANONICAL = {"aws-us-gov": "513442679011", "aws-cn": "837727238323", "aws": "099720109477"}
_UBUNTU = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{}-server-*"
_WITH_DRIVERS = "Deep Learning {}Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *"


def choose(ec2: Service, image: str, instance_type: str) -> dict[str, Any]:
    """Return the newest matching image. `image` is an id, `ACCOUNT_ID/NAME`, a name, or "" for the default."""
    architecture = arguments.architecture(instance_type)
    if re.fullmatch(r"ami-[0-9a-f]+", image.lower()):
        return _by_id(ec2, image.lower(), architecture, instance_type)
    canonical, arm = _CANONICAL.get(ec2.meta.partition, _CANONICAL["aws"]), architecture == "arm64"
    if owned := re.fullmatch(r"(\d{12})/(.+)", image):
        searches = [([owned[1]], owned[2])]
    elif image:
        searches = [(["self"], image), (["amazon", canonical], image)]
    else:  # on plain Ubuntu, a runner installs the driver itself
        with_drivers = (["amazon"], _WITH_DRIVERS.format("ARM64 " if arm else ""))
        searches = [with_drivers] if arguments.has_nvidia_gpu(instance_type) else []
        searches.append(([canonical], _UBUNTU.format("arm64" if arm else "amd64")))
    for owners, name in searches:
        wanted = {"name": name, "architecture": architecture, "state": "available"}
        filters = [{"Name": key, "Values": [value]} for key, value in wanted.items()]
        if found := ec2.call("describe_images", Owners=owners, Filters=filters)["Images"]:
            return dict(max(found, key=lambda each: (each.get("CreationDate", ""), each.get("Name", ""))))
    raise ProviderError(
        f"No {architecture} image named {name!r} in {ec2.meta.region_name} belongs to "
        f"{owned[1] if owned else 'this account, Amazon or Canonical'}.",
        "Correct `image`, give its id or ACCOUNT_ID/NAME, or leave it out for Ubuntu 24.04.",
        code="image_not_found",
        at="image",
    )


def disks(image: dict[str, Any], size: int) -> list[dict[str, Any]]:
    """Return a block device mapping for each of the image's volumes: encrypted, and deleted with the instance."""
    root = image.get("RootDeviceName") or "/dev/sda1"
    volumes = {each["DeviceName"]: each["Ebs"] for each in image.get("BlockDeviceMappings", []) if "Ebs" in each}
    sized = {"VolumeType": "gp3", "VolumeSize": max(size, volumes.get(root, {}).get("VolumeSize", 0))}
    return [
        {"DeviceName": name, "Ebs": {"Encrypted": True, "DeleteOnTermination": True, **(sized if name == root else {})}}
        for name in {root: None, **volumes}
    ]


def _by_id(ec2: Service, image_id: str, architecture: str, instance_type: str) -> dict[str, Any]:
    try:
        found = ec2.call("describe_images", ImageIds=[image_id])["Images"]
    except ApiError as error:
        if not error.api_code.startswith("InvalidAMIID"):
            raise
        found = []
    if not found:
        raise ProviderError(
            f"There is no image {image_id} in {ec2.meta.region_name}.",
            "Image ids differ by region: use the id for this one.",
            code="image_not_found",
            at="image",
        )
    if (built_for := found[0].get("Architecture")) != architecture:
        raise ProviderError(
            f"The image {image_id} is for {built_for}, but {instance_type} is {architecture}.",
            code="image_architecture_mismatch",
            at="image",
        )
    return dict(found[0])
