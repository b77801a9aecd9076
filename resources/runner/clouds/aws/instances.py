"""Finding and terminating instances."""

from typing import Any

from resources.clients.aws import Service
from resources.runner.clouds import Marks, Phase, tables
from resources.runner.clouds.aws.network import DENIED, filters
from tfplugin import ApiError, ProviderError

Instance = dict[str, Any]

PHASES: dict[str, Phase] = {"pending": "starting", "running": "running", "stopping": "stopped", "stopped": "stopped"}
_UNKNOWN = "InvalidInstanceID.NotFound"


def of(reservations: list[Any]) -> list[Instance]:
    return [instance | {"OwnerId": each["OwnerId"]} for each in reservations for instance in each["Instances"]]


def alive(held: list[Instance]) -> list[Instance]:
    return [each for each in held if each["State"]["Name"] != "terminated"]


def marks(instance: Instance) -> Marks:
    return Marks(instance["InstanceId"], None, tables.record_from(tags(instance)), instance["OwnerId"])


def by_id(ec2: Service, *ids: str) -> list[Instance]:
    try:
        return of(ec2.pages("describe_instances", "Reservations", InstanceIds=list(ids)))
    except ApiError as error:
        if error.api_code != _UNKNOWN:
            raise
        return []


def by_name(ec2: Service, machine_id: str) -> list[Instance]:
    """By the tag `Id`, which the Go provider let `metadata` replace, and gave a spot instance only later.

    Those it started are then known by its key pair, unless they look like a user's own with that key.
    """

    def having(name: str) -> list[Instance]:
        return of(ec2.pages("describe_instances", "Reservations", Filters=filters({name: machine_id})))

    return having("tag:Id") or [each for each in having("key-name") if by_go(each, machine_id)]


def by_go(instance: Instance, machine_id: str) -> bool:
    """For an instance with the key pair of that name."""
    held = tags(instance)
    return held.get("Name") == machine_id or (not held and instance.get("InstanceLifecycle") == "spot")


def terminate(ec2: Service, ids: list[str]) -> bool:
    """Whether EC2 took the order."""
    try:
        ec2.call("terminate_instances", InstanceIds=ids)
    except ApiError as error:
        if error.api_code != _UNKNOWN:
            raise
        return False
    return True


def close_metadata(ec2: Service, instance: str, **options: bool) -> None:
    try:
        ec2.call("modify_instance_metadata_options", InstanceId=instance, HttpEndpoint="disabled", **options)
    except ApiError as error:
        if error.api_code not in DENIED:
            raise
        raise ProviderError(
            "Jobs could read GitHub's registration token, because ec2:ModifyInstanceMetadataOptions is denied. "
            "Allow that action, or set single = true."
        ) from None


def tags(instance: Instance) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}
