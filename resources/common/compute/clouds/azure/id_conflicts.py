"""Detects a concurrent create with the same id. Azure can make a VM's PUT conditional, but not a group's."""

from resources.clients import azure
from resources.common.compute.clouds import IdTakenError, machine_tags
from resources.common.compute.clouds.azure.parts import REQUEST, ResourceGroup, read_group, tags_of
from resources.common.compute.machine_ids import is_generated
from tfplugin import ProviderError


def require_no_other(api: azure.Azure, group: ResourceGroup, record: str, token: str) -> None:
    """Raise if another create owns the id: the one that created the VM or, before that, last wrote the group."""
    if is_generated(group.name):
        return
    if not (machine := api.find("Reading the VM", group.machine)):
        require_own_record(api, group, record)
    elif tags_of(machine).get(REQUEST) != token:
        raise IdTakenError(group.name)


def require_own_record(api: azure.Azure, group: ResourceGroup, record: str) -> None:
    """Raise if another create has overwritten the record in the group's tags."""
    if is_generated(group.name):
        return
    if machine_tags.record_from(tags_of(read_group(api, group) or {})) not in ("", record):
        taken = IdTakenError(group.name)  # raised as a plain ProviderError, so that the rollback reads the group again
        raise ProviderError(taken.summary, taken.detail, code=taken.code, at=taken.path)
