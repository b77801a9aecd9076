"""Telling the instances of muster and of the Go provider from all others in a zone."""

from collections.abc import Iterator, Mapping
from typing import Any

from resources.clients import gcp
from resources.runner.clouds import Marks, Phase, Sighting, sightings, tables
from resources.runner.clouds.gcp import shared
from resources.runner.clouds.rest import utc

_PHASES: Mapping[str, Phase] = {
    "PENDING": "starting",
    "PROVISIONING": "starting",
    "STAGING": "starting",
    "REPAIRING": "starting",
    "RUNNING": "running",
}


def phase_of(instance: dict[str, Any]) -> Phase:
    return _PHASES.get(instance["status"], "stopped")


def marks_of(instance: dict[str, Any]) -> Marks:
    record = _items(instance).get(tables.RECORD, "")
    return Marks(str(instance.get("id", "")), utc(instance.get("creationTimestamp")), record)


def survey(api: gcp.Gcp, zone: str, only: str) -> Iterator[Sighting]:
    path = f"projects/{api.project}/zones/{zone}/instances"
    if only:
        listed: Iterator[dict[str, Any]] = filter(None, [api.find(f"Reading the instance {only}", f"{path}/{only}")])
    else:
        listed = (
            each for page in api.pages(f"Listing the instances in {zone}", path) for each in page.get("items", ())
        )
    return filter(None, (_sighting(each, zone, api.project) for each in listed))


def of_project(api: gcp.Gcp) -> Iterator[Sighting]:
    for page in api.pages("Listing the instances", f"projects/{api.project}/aggregated/instances"):
        for scope, held in page.get("items", {}).items():
            zone = scope.removeprefix("zones/")
            yield from filter(None, (_sighting(each, zone, api.project) for each in held.get("instances", ())))


def _sighting(instance: dict[str, Any], zone: str, project: str) -> Sighting | None:
    """Both providers give an instance its own name as a network tag. A copy has the original's."""
    name, marks, items = instance["name"], marks_of(instance), _items(instance)
    tagged = name in instance.get("tags", {}).get("items", ())
    networks = [each.get("network", "").rpartition("/")[2] for each in instance.get("networkInterfaces", ())]
    if not sightings.may_be_id(name) or not (marks.record or (tagged and networks == [shared.NETWORK])):
        return None
    return sightings.of(
        name,
        zone,
        phase_of(instance),
        marks,
        account=project,
        instance_type=instance.get("machineType", "").rpartition("/")[2],
        launch_time=marks.created,
        tags={**instance.get("labels", {}), tables.EXPIRES: items.get(tables.EXPIRES, "")},
        genuine=tagged and sightings.is_unbroken(f"{zone}/{name}", marks.record, items),
        go_role=sightings.role_by_script(items.get("startup-script", "")),
    )


def _items(instance: dict[str, Any]) -> dict[str, str]:
    return {item["key"]: item.get("value", "") for item in instance.get("metadata", {}).get("items", [])}
