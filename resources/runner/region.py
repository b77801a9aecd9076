"""Plans a machine's `region`, whose default may come from the provider block."""

from typing import Any

from resources.clients import Clients
from resources.common.compute import defaults
from resources.common.compute.clouds import DEFAULT_REGION
from resources.common.compute.text import trimmed
from resources.runner.model import MachineModel, ref_of
from tfplugin import Plan, UnknownValueError, known, make_unknown


def plan_default(api: Clients, plan: Plan[Any]) -> None:
    """Plan the region. An existing machine keeps its own, whatever the provider's region becomes."""
    if not known(plan.config, "region"):
        return
    if plan.config.region is not None:
        if plan.old is not None and plan.changed("region") and _is_same_aws_region(plan.old, plan.config.region):
            plan.keep_prior("region")
        return
    try:
        if plan.old is None:
            plan.new.region = defaults.region(api, plan.new.cloud)
        elif not defaults.follows_provider(api, plan.old.cloud) and ref_of(plan.old).region != DEFAULT_REGION:
            plan.new.region = DEFAULT_REGION
    except UnknownValueError:
        make_unknown(plan.new, "region")


def _is_same_aws_region(old: MachineModel, written: str) -> bool:
    """Return whether both name one region: a machine that took us-west-1 from the provider is in `us-west` too."""
    from resources.common.compute.clouds.aws.arguments import REGIONS

    names = (ref_of(old).region, trimmed(written).lower())
    return trimmed(old.cloud).lower() == "aws" and len({REGIONS.get(each, each) for each in names}) == 1
