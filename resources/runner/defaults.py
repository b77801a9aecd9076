"""What a new machine takes from the provider block: its region on AWS, and its tags."""

from typing import Any

from resources.clients import Clients
from resources.runner.model import DEFAULT_REGION, Shared, cloud_name, ref_of, trimmed
from tfplugin import Plan, UnknownValueError, known, known_part, make_unknown


def plan_region(api: Clients, plan: Plan[Any]) -> None:
    """A stored machine stays where it is, whatever the provider's region becomes."""
    if not known(plan.config, "region"):
        return
    if plan.config.region is not None:
        if plan.old is not None and plan.changed("region") and _is_same_aws_region(plan.old, plan.config.region):
            plan.keep_prior("region")
        return
    try:
        if plan.old is None:
            plan.new.region = region(api, plan.new.cloud)
        elif not _follows_provider(api, plan.old.cloud) and ref_of(plan.old).region != DEFAULT_REGION:
            plan.new.region = DEFAULT_REGION
    except UnknownValueError:
        make_unknown(plan.new, "region")


def region(api: Clients, cloud: str | None) -> str:
    if not _follows_provider(api, cloud):
        return DEFAULT_REGION
    from resources.clients.aws import Aws

    return api.get(Aws).any_region or DEFAULT_REGION


def tags(api: Clients) -> dict[str, str]:
    """In a plan, a value that is not known yet is empty."""
    given = (known_part(api.settings, "default_tags") or {}).get("tags") or {}
    return {key: value or "" for key, value in given.items()}


def _follows_provider(api: Clients, cloud: str | None) -> bool:
    return api.has_block and bool(cloud) and cloud_name(cloud) == "aws"


def _is_same_aws_region(old: Shared, written: str) -> bool:
    """A machine that took us-west-1 from the provider is in `us-west` too."""
    from resources.runner.clouds.aws.choices import REGIONS

    names = (ref_of(old).region, trimmed(written).lower())
    return trimmed(old.cloud).lower() == "aws" and len({REGIONS.get(each, each) for each in names}) == 1
