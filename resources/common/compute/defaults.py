"""Reads what a new machine takes from the provider block: its region on AWS, and its tags."""

from resources.clients import Clients
from resources.common.compute.clouds import DEFAULT_REGION, cloud_name
from tfplugin import known_part


def region(api: Clients, cloud: str | None) -> str:
    """Return the region of a new machine that names none."""
    if not follows_provider(api, cloud):
        return DEFAULT_REGION
    from resources.clients.aws import Aws

    return api.get(Aws).any_region or DEFAULT_REGION


def tags(api: Clients) -> dict[str, str]:
    """Return the provider's `default_tags`. In a plan, an unknown value is empty."""
    given = (known_part(api.settings, "default_tags") or {}).get("tags") or {}
    return {key: value or "" for key, value in given.items()}


def follows_provider(api: Clients, cloud: str | None) -> bool:
    """Return whether a machine on this cloud takes the provider block's region."""
    return api.has_provider_arguments and bool(cloud) and cloud_name(cloud) == "aws"
