"""Telling a create from another with the same id. Azure can make the VM's PUT conditional, but not the group's."""

from resources.clients import azure
from resources.runner.clouds import Taken, tables
from resources.runner.clouds.azure.parts import REQUEST, Group, read_group, tags_of
from resources.runner.identity import is_generated
from tfplugin import ProviderError


def require_no_other(api: azure.Azure, group: Group, record: str, token: str) -> None:
    """The id belongs to the create that made the VM or, while there is none, to the last that wrote the group."""
    if is_generated(group.name):
        return
    if not (machine := api.find("Reading the VM", group.machine)):
        require_own_record(api, group, record)
    elif tags_of(machine).get(REQUEST) != token:
        raise Taken(group.name)


def require_own_record(api: azure.Azure, group: Group, record: str) -> None:
    if is_generated(group.name):
        return
    if tables.record_from(tags_of(read_group(api, group) or {})) not in ("", record):
        taken = Taken(group.name)  # as a plain Problem, so that the clean-up reads the group once more
        raise ProviderError(taken.summary, taken.detail, at=taken.path)
