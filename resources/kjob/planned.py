"""Shares the planned content of profiles and templates with the plans of the runs that depend on them."""

from resources.clients import Clients
from resources.clients.kube import Kind, Object


class PlannedContent(dict[tuple[Kind, str, str], Object | None]):
    """What this provider process plans to write, by kind, namespace and name. None if that is not known yet."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()
