"""A machine's resources: their paths, and the documents that make them."""

import base64
import os
import re
import time
from typing import Any

from resources.clients import azure
from resources.runner.clouds import Boot, Spec, sightings, tables
from resources.runner.clouds.azure import choices

VACATED = f"{tables.RESERVED}vacated"
"""The tag of a group whose machine was deleted, and which stays for the sake of what else is in it."""
CREATED = f"{tables.RESERVED}created"
"""Azure documents no time of creation for a group."""
REQUEST = f"{tables.RESERVED}request"
"""The tag by which a create tells its own VM from that of another create with the same id."""


class Group:
    """The paths of a machine's parts, under the names that the Go provider gave them."""

    def __init__(self, name: str, subscription: str) -> None:
        self.name, self.subscription = name, subscription
        self.path = f"/subscriptions/{self.subscription}/resourceGroups/{name}"
        self.machine = f"{self.path}/providers/Microsoft.Compute/virtualMachines/{name}"
        self.disk = f"{self.path}/providers/Microsoft.Compute/disks/{name}-hdd"
        network = f"{self.path}/providers/Microsoft.Network"
        self.firewall = f"{network}/networkSecurityGroups/{name}-nsg"
        self.network = f"{network}/virtualNetworks/{name}-vnet"
        self.address = f"{network}/publicIPAddresses/{name}-ip"
        self.interface = f"{network}/networkInterfaces/{name}-nic"

    @property
    def own(self) -> str:
        """A pattern for the ids of the machine's resources. Azure may have named the disk, and may add extensions."""
        named = (self.machine, self.firewall, self.network, self.address, self.interface)
        forms = [re.escape(each.partition("/providers/")[2]) for each in named]
        disk = rf"Microsoft\.Compute/disks/{re.escape(self.name)}(-hdd|_(OsDisk_|disk)1_\w+)"
        return f"(?i).*/providers/({'|'.join([*forms, disk])})(/.+)?"

    @property
    def parts(self) -> list[str]:
        """In an order in which they can be deleted."""
        return [self.machine, self.disk, self.interface, self.address, self.network, self.firewall]


def read_group(api: azure.Azure, group: Group) -> dict[str, Any] | None:
    return api.find(f"Reading the resource group {group.name}", group.path)


def is_deleting(resource: dict[str, Any]) -> bool:
    return bool(resource.get("properties", {}).get("provisioningState") == "Deleting")


def tags_of(resource: dict[str, Any]) -> dict[str, str]:
    return resource.get("tags") or {}


def group_tags(group: Group, common: dict[str, str], record: str) -> dict[str, str]:
    """The seal and the time go in as far as there is room."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return tables.with_room(common | tables.record_tags(record) | sightings.seal(group.name, record) | {CREATED: now})


def network(group: Group, spec: Spec) -> dict[str, dict[str, Any]]:
    ssh = {
        "priority": 100,
        "direction": "Inbound",
        "access": "Allow",
        "protocol": "Tcp",
        "sourceAddressPrefix": "*",
        "sourcePortRange": "*",
        "destinationAddressPrefix": "*",
        "destinationPortRange": "22",
    }
    subnet = {"addressPrefix": "10.0.0.0/24", "networkSecurityGroup": {"id": group.firewall}}
    return {
        group.firewall: {"properties": {"securityRules": [{"name": "ssh", "properties": ssh}] * spec.opens_ssh}},
        group.network: {
            "properties": {
                "addressSpace": {"addressPrefixes": ["10.0.0.0/16"]},
                "subnets": [{"name": f"{group.name}-sn", "properties": subnet}],
            }
        },
    }


def interface(group: Group, subnet: str) -> dict[str, dict[str, Any]]:
    configuration: dict[str, Any] = {"subnet": {"id": subnet or f"{group.network}/subnets/{group.name}-sn"}}
    body = {"properties": {"ipConfigurations": [{"name": "primary", "properties": configuration}]}}
    if subnet:
        return {group.interface: body}
    configuration["publicIPAddress"] = {"id": group.address, "properties": {"deleteOption": "Delete"}}
    address = {"sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"}}
    return {group.address: address, group.interface: body}


def machine(group: Group, spec: Spec, boot: Boot, zone: str, disk_gb: int) -> dict[str, Any]:
    """Disk, interface and address go with the VM, so an eviction leaves nothing that is billed."""
    key = {"path": "/home/ubuntu/.ssh/authorized_keys", "keyData": boot.ssh_public}
    properties: dict[str, Any] = {
        "hardwareProfile": {"vmSize": choices.size(spec)},
        "storageProfile": {
            "imageReference": choices.image_reference(choices.image(spec)),
            "osDisk": {
                "name": f"{group.name}_disk1_{os.urandom(4).hex()}",  # that of a VM that failed may still be there
                "createOption": "FromImage",
                "deleteOption": "Delete",
                "caching": "ReadWrite",
                "diskSizeGB": disk_gb,
                "managedDisk": {"storageAccountType": "StandardSSD_LRS"},
            },
        },
        "osProfile": {
            "computerName": spec.id,
            "adminUsername": "ubuntu",
            "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
        },
        "networkProfile": {"networkInterfaces": [{"id": group.interface, "properties": {"deleteOption": "Delete"}}]},
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},
    }
    if boot.script:
        properties["osProfile"]["customData"] = base64.b64encode(boot.script.encode()).decode()
    if spec.spot:
        price = -1 if spec.spot_price is None else spec.spot_price
        properties |= {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": price}}
    body: dict[str, Any] = {"properties": properties}
    if zone:
        body["zones"] = [zone]
    if identities := choices.identities(spec.permission_set):
        body["identity"] = {"type": "UserAssigned", "userAssignedIdentities": {each: {} for each in identities}}
    elif spec.needs_right:  # beside the user's, this one would become the default for jobs
        body["identity"] = {"type": "SystemAssigned"}
    return body
