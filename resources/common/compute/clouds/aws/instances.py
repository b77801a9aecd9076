"""Finds and terminates EC2 instances, and turns off their metadata service."""

from typing import Any

from resources.clients.aws import Service
from resources.common.compute.clouds import InstanceIdentity, Phase, machine_tags
from resources.common.compute.clouds.aws.network import DENIED, filters
from tfplugin import ApiError, ProviderError

Instance = dict[str, Any]

PHASES: dict[str, Phase] = {"pending": "starting", "running": "running", "stopping": "stopped", "stopped": "stopped"}
_UNKNOWN = "InvalidInstanceID.NotFound"


def from_reservations(reservations: list[Any]) -> list[Instance]:
    """Return the instances in these reservations, each with its reservation's `OwnerId`."""
    return [instance | {"OwnerId": each["OwnerId"]} for each in reservations for instance in each["Instances"]]


def alive(instances: list[Instance]) -> list[Instance]:
    return [each for each in instances if each["State"]["Name"] != "terminated"]


def identity_of(instance: Instance) -> InstanceIdentity:
    return InstanceIdentity(instance["InstanceId"], None, machine_tags.record_from(tags(instance)), instance["OwnerId"])


def by_id(ec2: Service, *ids: str) -> list[Instance]:
    try:
        return from_reservations(ec2.pages("describe_instances", "Reservations", InstanceIds=list(ids)))
    except ApiError as error:
        if error.api_code != _UNKNOWN:
            raise
        return []


def by_name(ec2: Service, machine_id: str) -> list[Instance]:
    """Return the instances that have this machine id in the tag `Id`, or else as their key pair's name.

    The Go provider let `metadata` overwrite that tag, and tagged a Spot instance only after its launch. Its instances
    are then recognised by their key pair, unless they look like a user's own instance with that key.
    """

    def having(name: str) -> list[Instance]:
        return from_reservations(ec2.pages("describe_instances", "Reservations", Filters=filters({name: machine_id})))

    return having("tag:Id") or [each for each in having("key-name") if launched_by_go(each, machine_id)]


def launched_by_go(instance: Instance, machine_id: str) -> bool:
    """Return whether the Go provider launched this instance, given that it has the key pair of that name."""
    its_tags = tags(instance)
    return its_tags.get("Name") == machine_id or (not its_tags and instance.get("InstanceLifecycle") == "spot")


def terminate(ec2: Service, ids: list[str]) -> bool:
    """Terminate the instances. Return False if EC2 does not know their ids."""
    try:
        ec2.call("terminate_instances", InstanceIds=ids)
    except ApiError as error:
        if error.api_code != _UNKNOWN:
            raise
        return False
    return True


def close_metadata(ec2: Service, instance: str, **options: bool) -> None:
    """Turn off the instance's metadata service, so that jobs cannot read the user data."""
    try:
        ec2.call("modify_instance_metadata_options", InstanceId=instance, HttpEndpoint="disabled", **options)
    except ApiError as error:
        if error.api_code not in DENIED:
            raise
        raise ProviderError(
            "Jobs could read GitHub's registration token, because ec2:ModifyInstanceMetadataOptions is denied. "
            "Allow that action, or set single = true.",
            code="cannot_hide_user_data",
        ) from None


def tags(instance: Instance) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}
