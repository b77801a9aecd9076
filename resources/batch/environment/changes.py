"""Decides what a change of a compute environment needs: a plain update, an infrastructure update or a replacement."""

import contextlib

from resources.batch.environment.compute import INSTANCE_FIELDS, Compute
from resources.batch.environment.managed import FIXED
from resources.batch.environment.model import Environment
from resources.common.aws.mapping import to_api
from tfplugin import UnknownValueError, clone, differs, fill_computed_blocks, known


def compared(
    old: Environment, new: Environment, written: Environment, live: Environment
) -> tuple[Environment, Environment]:
    """Return both sides of a change, filled in from `live`, so that configuring what Batch already has is no change."""
    old, new = clone(old), clone(new)
    fill_computed_blocks(old, new, live)
    with contextlib.suppress(UnknownValueError):
        before, after, current = old.compute_resources, new.compute_resources, live.compute_resources
        if before and after and current and written.compute_resources:
            with contextlib.suppress(UnknownValueError):
                _align_images(before, after, written.compute_resources, current)
            _align_types(before, after, current)
    return old, new


def is_linked(role: str | None) -> bool:
    return not role or role.rpartition("/")[2] == "AWSServiceRoleForBatch"


def role_replaces(old: Environment, new: Environment) -> bool:
    return known(new, "service_role") and is_linked(old.service_role) != is_linked(new.service_role)


def needing_new_instances(old: Compute, new: Compute) -> list[str]:
    """Return the changed arguments that need new instances. An unknown value counts as changed."""
    if not old.is_ec2:
        return []
    names = [name for name in (*INSTANCE_FIELDS, "type", "subnets", "security_group_ids") if differs(old, new, name)]
    if known(new, "ec2_configuration") and not new.ec2_configuration and "ec2_configuration" in names:
        names.remove("ec2_configuration")
    return names


def why_no_infrastructure_update(role: str | None, *sides: Compute) -> str | None:
    """Return why Batch would refuse an infrastructure update, as far as the values are known."""
    if not is_linked(role):
        return "the environment does not use Batch's service-linked role"
    if any(known(each, "allocation_strategy") and each.allocation_strategy in (None, "BEST_FIT") for each in sides):
        return "the allocation strategy is, or was, BEST_FIT"
    return None


def replacement_cause(old: Environment, new: Environment) -> str | None:
    """Return why the change needs a replacement. An unknown value counts only if instances cannot be updated at all."""
    if not (before := old.compute_resources):
        return None
    try:
        after = new.compute_resources
    except UnknownValueError:
        reason = before.is_ec2 and why_no_infrastructure_update(old.service_role, before)
        return f"It is not known yet, and Batch cannot change it in place, because {reason}." if reason else None
    if not after:
        return None
    reason = why_no_infrastructure_update(old.service_role, before, after) if before.is_ec2 else None
    if differs(before, after, "spot_iam_fleet_role") and (reason or known(after, "spot_iam_fleet_role")):
        return "Batch cannot change spot_iam_fleet_role."
    if differs(before, after, "type") and known(after, "type") and not (before.is_ec2 and after.is_ec2):
        return "Batch can change the type only between EC2 and SPOT."
    if reason and (names := needing_new_instances(before, after)):
        return f"Batch cannot change {', '.join(names)} in place, because {reason}."
    if before.capacity_tags and known(after, "capacity_tags") and not after.capacity_tags:
        return "Batch cannot remove the last of capacity_tags."
    return _fixed_for_ecs(before, after)


def undecided(old: Environment, new: Environment) -> list[str]:
    """Return the unknown arguments for which an update is planned, although they may turn out to need a replacement."""
    names = [] if known(new, "service_role") else ["service_role"]
    try:
        after = new.compute_resources
    except UnknownValueError:
        return [*names, "compute_resources"]
    deciding = ("type", "allocation_strategy", "spot_iam_fleet_role")
    return names + [name for name in deciding if old.compute_resources and after and not known(after, name)]


def wants_newest_image(old: Compute, new: Compute) -> bool:
    return new.update_to_latest_image_version and not old.update_to_latest_image_version


def _fixed_for_ecs(old: Compute, new: Compute) -> str | None:
    with contextlib.suppress(UnknownValueError):
        if (before := old.managed_instances_provider) and (after := new.managed_instances_provider):
            was, will = before.instance_launch_template, after.instance_launch_template
            for name in FIXED:
                if known(will, name) and (getattr(was, name) or None) != (getattr(will, name) or None):
                    return f"Batch cannot change {name}."
    return None


def _align_images(before: Compute, after: Compute, written: Compute, current: Compute) -> None:
    wanted, live = ([to_api(image) for image in each.ec2_configuration] for each in (written, current))
    same = len(live) == len(wanted) and all(a.items() >= b.items() for a, b in zip(live, wanted, strict=True))
    if same and not before.ec2_configuration:
        after.ec2_configuration = []


def _align_types(before: Compute, after: Compute, current: Compute) -> None:
    """Move the stored instance types to the argument that the configuration uses. Only Batch knows a set's order."""
    if known(after, "instance_type") and not after.instance_type and before.instance_type:
        before.instance_type, before.ordered_instance_types = set(), current.ordered_instance_types
    elif before.ordered_instance_types and not after.ordered_instance_types:
        before.instance_type, before.ordered_instance_types = set(before.ordered_instance_types), []
