"""Finds the shared storage that a cluster's stack manages, and which of it an update or a destroy removes.

CloudFormation identifies each storage by its `Name` and type. When one leaves the template or must be replaced, its
`DeletionPolicy` decides what happens to its data.
"""

from collections.abc import Iterator
from typing import NamedTuple

from resources.clients.pcluster import Json
from resources.common.documents import load_mapping
from resources.parallelcluster import config_sections

_EXTERNAL = {"Ebs": "VolumeId", "Efs": "FileSystemId", "FsxLustre": "FileSystemId"}
"""For each type that a stack can manage, the setting that refers to existing storage instead."""
_REPLACING_SETTINGS: dict[str, Json] = {
    "Ebs": {"Encrypted": True, "KmsKeyId": None, "SnapshotId": None},
    "Efs": {"Encrypted": False, "KmsKeyId": None, "PerformanceMode": "generalPurpose"},
    "FsxLustre": {
        "DeploymentType": "SCRATCH_2",
        **dict.fromkeys(("BackupId", "KmsKeyId", "StorageType", "StorageCapacity", "DriveCacheType")),
        **dict.fromkeys(("ImportPath", "ExportPath", "ImportedFileChunkSize", "CopyTagsToBackups")),
    },
}
"""Settings whose change may replace the storage, with their defaults. Only a forced update changes them."""
INTERNAL = "internal_pcluster_shared"
"""ParallelCluster's name for the EFS of `HeadNode.SharedStorageType: Efs`. It takes no DeletionPolicy."""
_OUTCOMES = {
    "Retain": "is kept, and you are still billed for it",
    "Snapshot": "is deleted, and a snapshot of it is kept",
}


class Storage(NamedTuple):
    name: str
    type: str
    settings: Json
    mount: object
    is_internal: bool = False

    @property
    def loses_data(self) -> bool:
        return str(self.settings.get("DeletionPolicy")) not in _OUTCOMES

    @property
    def removal_outcome(self) -> str:
        """What happens to the storage when it leaves the stack, as a sentence."""
        outcome = _OUTCOMES.get(str(self.settings.get("DeletionPolicy")), "is deleted, with its data")
        role = ", which holds /home and the head node's other shared folders," if self.is_internal else ""
        return f'The {self.type} storage "{self.name}"{role} {outcome}'


class StorageRemoval(NamedTuple):
    storage: Storage
    cause: str

    def __str__(self) -> str:
        return f"- {self.storage.removal_outcome}: {self.cause}."


def managed(text: str | None) -> list[Storage]:
    return [each for each in _declared(load_mapping(text) if text else {}) if not _is_external(each)]


def _is_external(storage: Storage) -> bool:
    return storage.type not in _EXTERNAL or bool(storage.settings.get(_EXTERNAL[storage.type]))


def attaches_volumes(text: str | None) -> bool:
    """Return whether the head node attaches an EBS volume that outlives the cluster."""
    declared = _declared(load_mapping(text) if text else {})
    return any(each.type == "Ebs" and (_is_external(each) or not each.loses_data) for each in declared)


def node_mounts(document: Json, release: tuple[int, ...]) -> dict[str, object]:
    """Return the mounts that need new nodes. From 3.9 on, an external file system is mounted on running nodes."""
    live = release >= (3, 9)
    return {it.name: it.mount for it in _declared(document) if not (live and it.type != "Ebs" and _is_external(it))}


def removals(before: str, after: str, *, forced: bool) -> Iterator[StorageRemoval]:
    """Yield the managed storage that an update removes or may replace."""
    old_config, new_config = load_mapping(before), load_mapping(after)
    successors = {each.name: each for each in _declared(new_config)}
    for old in managed(before):
        if (new := successors.get(old.name)) is None:
            why = "HeadNode.SharedStorageType changes" if old.is_internal else "no storage has that Name any more"
            yield StorageRemoval(old, why)
        elif new.type != old.type:
            yield StorageRemoval(old, "its StorageType changes")
        elif _is_external(new):
            yield StorageRemoval(old, f"with a {_EXTERNAL[old.type]}, it leaves the cluster's stack")
        elif cause := _subnet_change(old, old_config, new_config, forced) or (
            forced and _fixed_setting_change(old, new)
        ):
            yield StorageRemoval(
                new if new.loses_data else old, f"{cause}, so it may be replaced"
            )  # either policy may apply


def _declared(document: Json) -> Iterator[Storage]:
    if str(config_sections.section(document, "HeadNode").get("SharedStorageType")).lower() == "efs":
        encrypted = config_sections.section(document, "HeadNode", "SharedStorageEfsSettings").get("Encrypted")
        yield Storage(INTERNAL, "Efs", {"Encrypted": encrypted or False}, None, is_internal=True)
    for name, entry in config_sections.named(document, "SharedStorage").items():
        kind = str(entry.get("StorageType"))
        yield Storage(name, kind, config_sections.section(entry, f"{kind}Settings"), entry.get("MountDir"))


def _subnet_change(old: Storage, old_config: Json, new_config: Json, forced: bool) -> str | None:
    """Return why the storage may move to another subnet, which replaces it, or None.

    EBS is in the head node's zone. FSx is in one of the queues' subnets, which each update picks at random.
    """
    if old.type == "FsxLustre":
        before, after = (
            {s for q in config_sections.queues(it).values() for s in config_sections.subnets(q)}
            for it in (old_config, new_config)
        )
        if len(after) > 1:
            return "the queues have more than one subnet"
        return "the queues' subnet changes" if after and before != after else None
    heads = [config_sections.section(it, "HeadNode", "Networking").get("SubnetId") for it in (old_config, new_config)]
    return "the head node's subnet changes" if old.type == "Ebs" and forced and heads[0] != heads[1] else None


def _fixed_setting_change(old: Storage, new: Storage) -> str | None:
    for key, default in (_REPLACING_SETTINGS[old.type] | {"Raid": None}).items():
        if old.settings.get(key, default) != new.settings.get(key, default):
            return f"its {key} changes"
    return None
