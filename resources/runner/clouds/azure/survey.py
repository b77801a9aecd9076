"""Telling the resource groups of muster and of the Go provider from all others in a subscription."""

from collections.abc import Iterator, Mapping
from typing import Any

from resources.clients import azure
from resources.runner.clouds import Marks, Phase, Sighting, sightings, tables
from resources.runner.clouds.azure.parts import CREATED, REQUEST, VACATED, Group, is_deleting, tags_of
from resources.runner.clouds.rest import utc
from tfplugin import ApiError, ProviderError, log, suggest

Document = dict[str, Any]

_PHASES: Mapping[str, Phase] = {
    "running": "running",
    "stopping": "stopped",
    "stopped": "stopped",
    "deallocating": "stopped",
    "deallocated": "stopped",
}


def statuses_of(machine: Document) -> list[Document]:
    return list(machine.get("properties", {}).get("instanceView", {}).get("statuses", []))


def power_of(statuses: list[Document]) -> Phase | None:
    power = next((each["code"] for each in statuses if each["code"].startswith("PowerState/")), "")
    return _PHASES.get(power.removeprefix("PowerState/"))


def marks_of(group: Document, machine: Document | None) -> Marks:
    about = machine["properties"] if machine else {}
    record, request = tables.record_from(tags_of(group)), tags_of(machine or {}).get(REQUEST, "")
    return Marks(about.get("vmId", ""), utc(about.get("timeCreated")), record, request=request)


def survey(api: azure.Azure, location: str | None, only: str) -> Iterator[Sighting]:
    """With no `location`, in all of them."""
    empty = True
    for group, machine, statuses in _one(api, only) if only else _all(api):
        if location in (None, own := (machine or group)["location"].lower()):
            empty = False
            yield from filter(None, [_sighting(group, machine, statuses, own, api.subscription)])
    if empty and location and not only:
        _require_location(api, location)


def _one(api: azure.Azure, name: str) -> Iterator[tuple[Document, Document | None, list[Document]]]:
    paths = Group(name, api.subscription)
    if group := api.find(f"Reading the resource group {name}", paths.path):
        machine = api.find("Reading the VM", paths.machine, **{"$expand": "instanceView"})
        yield group, machine, statuses_of(machine or {})


def _all(api: azure.Azure) -> Iterator[tuple[Document, Document | None, list[Document]]]:
    """The record is on the group. No one listing has both a VM's document and its power, and ids vary in case."""
    root = f"/subscriptions/{api.subscription}"

    def machines(**query: str) -> dict[str, Document]:
        listed = api.each("Listing the VMs", f"{root}/providers/Microsoft.Compute/virtualMachines", **query)
        return {each["id"].lower(): each for each in listed if sightings.may_be_id(each["name"])}

    documents = machines()
    views = machines(statusOnly="true") if documents else {}
    for group in api.each("Listing the resource groups", f"{root}/resourcegroups"):
        key = Group(group["name"], api.subscription).machine.lower()
        yield group, documents.get(key), statuses_of(views.get(key, {}))


def _sighting(
    group: Document, machine: Document | None, statuses: list[Document], location: str, subscription: str
) -> Sighting | None:
    """The Go provider tags nothing, but calls every host `iterative` and names the disk after the VM."""
    name, tags, marks = group["name"], tags_of(group), marks_of(group, machine)
    about = machine["properties"] if machine else {}
    host = about.get("osProfile", {}).get("computerName")
    by_go = host == "iterative" and about.get("storageProfile", {}).get("osDisk", {}).get("name") == f"{name}-hdd"
    if not sightings.may_be_id(name) or not (marks.record or by_go) or VACATED in tags or is_deleting(group):
        return None
    idle: Phase = "failed" if about.get("provisioningState") == "Failed" else "starting"
    phase = "starting" if about.get("provisioningState") == "Creating" else power_of(statuses) or idle
    return sightings.of(
        name,
        location,
        phase if machine and not is_deleting(machine) else "remains",
        marks,
        account=subscription,
        instance_type=about.get("hardwareProfile", {}).get("vmSize", ""),
        launch_time=marks.created or tags.get(CREATED),
        tags=tags,
        genuine=(not machine or host == name) and sightings.is_unbroken(name, marks.record, tags),
    )


def _require_location(api: azure.Azure, location: str) -> None:
    """A misspelt region would pass for an empty one."""
    try:
        listed = api.items("Listing the regions", f"/subscriptions/{api.subscription}/locations")
    except ApiError as error:
        log.info("%s", error.summary)
        return
    if location not in (names := [each["name"] for each in listed]):
        raise ProviderError(f"{location[:80]!r} is not a region of Azure.", suggest(location, names), at="region")
