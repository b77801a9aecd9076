"""Telling the instances of muster and of the Go provider from all others in a region."""

import re
from collections.abc import Iterator

from resources.clients.aws import Service
from resources.runner.clouds import Sighting, sightings
from resources.runner.clouds.aws import instances
from resources.runner.clouds.aws.instances import PHASES, Instance
from resources.runner.clouds.aws.network import filters

PAGE = 1000


def survey(ec2: Service, zone: str, only: str) -> Iterator[Sighting]:
    wanted = [{"Name": "instance-state-name", "Values": list(PHASES)}, *filters({"availability-zone": zone})]
    seen = set()
    for narrower in ({"key-name": only}, {"tag:Id": only}) if only else ({},):
        for page in ec2.each_page("describe_instances", Filters=[*wanted, *filters({**narrower})], MaxResults=PAGE):
            for instance in instances.of(page["Reservations"]):
                if (found := _sighting(instance, ec2.region)) and only in ("", found.id) and found.marks not in seen:
                    seen.add(found.marks)
                    yield found


def _sighting(instance: Instance, region: str) -> Sighting | None:
    """Tags can be copied and edited. The key pair's name and the client token are fixed at the launch."""
    tags, marks, key = instances.tags(instance), instances.marks(instance), instance.get("KeyName", "")
    name, generated = tags.get("Id", ""), sightings.has_check_digits(key)
    tagged = key == name
    if not (sightings.may_be_id(name) and (marks.record or tagged)):
        if not (generated and (marks.record or instances.by_go(instance, key))):
            return None
        name = key
    launched = tagged and bool(re.fullmatch(r"[0-9a-f]{32}", instance.get("ClientToken", "")))
    ours = {("Id", name), ("Name", name)}
    return sightings.of(
        name,
        region,
        PHASES[instance["State"]["Name"]],
        marks,
        account=instance["OwnerId"],
        instance_type=instance["InstanceType"],
        launch_time=instance["LaunchTime"].isoformat(),
        tags={tag: value for tag, value in tags.items() if (tag, value) not in ours and not tag.startswith("aws:")},
        genuine=launched and sightings.is_unbroken(name, marks.record, tags),
    )
