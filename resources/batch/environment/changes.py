"""What a change of a compute environment takes: a plain update, an infrastructure update or a replacement."""

from resources.batch.environment.model import INSTANCE_FIELDS, Compute, Environment
from resources.common.mapping import Json, to_api
from tfplugin import UnknownValue, clone, differs, known

_CLEARED: dict[str, Json] = {
    "bid_percentage": {"bidPercentage": 100},
    "ec2_key_pair": {"ec2KeyPair": ""},
    "image_id": {"imageId": ""},
    "instance_role": {"instanceRole": ""},
    "instance_type": {"instanceTypes": []},
    "launch_template": {"launchTemplate": {"launchTemplateId": ""}},
    "placement_group": {"placementGroup": ""},
    "security_group_ids": {"securityGroupIds": []},
    "tags": {"tags": {}},
}
"""An update keeps what it is not sent."""


def is_linked(role: str | None) -> bool:
    return not role or role.rpartition("/")[2] == "AWSServiceRoleForBatch"


def role_replaces(old: Environment, new: Environment) -> bool:
    """A role that is not known yet is being made, and so is not the service-linked one."""
    return is_linked(old.service_role) != (known(new, "service_role") and is_linked(new.service_role))


def rebuilt(old: Compute, new: Compute) -> list[str]:
    """The changed fields that need new instances. An unknown value counts as changed."""
    if old.is_fargate:
        return []
    names = [name for name in (*INSTANCE_FIELDS, "type", "subnets", "security_group_ids") if differs(old, new, name)]
    if known(new, "ec2_configuration") and not new.ec2_configuration and "ec2_configuration" in names:
        names.remove("ec2_configuration")
    return names


def obstacle(role: str | None, old: Compute, new: Compute) -> str | None:
    """Why Batch would refuse an infrastructure update."""
    if not is_linked(role):
        return "the environment does not use Batch's service-linked role"
    try:
        if {old.allocation_strategy, new.allocation_strategy} & {None, "BEST_FIT"}:
            return "the allocation strategy is, or was, BEST_FIT"
    except UnknownValue:
        return "the allocation strategy is not known yet"
    return None


def replacement_cause(role: str | None, old: Compute, new: Compute) -> str | None:
    if differs(old, new, "spot_iam_fleet_role"):
        return "Batch cannot change spot_iam_fleet_role."
    if differs(old, new, "type") and (old.is_fargate or not known(new, "type") or new.is_fargate):
        return "Batch can change the type only between EC2 and SPOT."
    if (names := rebuilt(old, new)) and (reason := obstacle(role, old, new)):
        return f"Batch cannot change {', '.join(names)} in place, because {reason}."
    return None


def wants_newest_image(old: Compute, new: Compute) -> bool:
    return new.update_to_latest_image_version and not old.update_to_latest_image_version


def create_request(new: Environment) -> Json:
    new = clone(new)
    request = to_api(new, skip=("update_policy",))
    if compute := new.compute_resources:
        _name_images(new, compute)
        unset = [name for name in ("bid_percentage", "desired_vcpus") if not getattr(compute, name)]
        if 0 < (compute.desired_vcpus or 0) < compute.min_vcpus:
            unset.append("desired_vcpus")
        request["computeResources"] = to_api(compute, skip=[*unset, "min_vcpus"] if compute.is_fargate else unset)
    return request


def update_request(old: Environment, new: Environment, running: int) -> Json:
    """Only what changes. `running` is the desired vCPUs that Batch has scaled to."""
    request: Json = {}
    new = clone(new)
    for name in ("state", "service_role", "unmanaged_vcpus", "update_policy"):
        if differs(old, new, name):
            request |= to_api(new, name)
    if not (old.compute_resources and new.compute_resources):
        return request
    before, after = old.compute_resources, new.compute_resources
    infrastructure = rebuilt(before, after)
    _name_images(new, after)
    changes: Json = {}
    for name in {"min_vcpus", "max_vcpus", "subnets", "security_group_ids", *infrastructure}:
        if differs(before, after, name):
            changes |= _CLEARED[name] if name in _CLEARED and not getattr(after, name) else to_api(after, name)
    if differs(before, after, "desired_vcpus") and (after.desired_vcpus or 0) > max(running, after.min_vcpus - 1):
        changes["desiredvCpus"] = after.desired_vcpus
    refreshes = wants_newest_image(before, after) and not obstacle(old.service_role, before, after)
    if refreshes or (infrastructure and after.update_to_latest_image_version):
        changes["updateToLatestImageVersion"] = True
    return request | ({"computeResources": changes} if changes else {})


def _name_images(environment: Environment, compute: Compute) -> None:
    for image in compute.ec2_configuration:
        image.image_type = image.image_type or ("EKS_AL2023" if environment.eks_configuration else "ECS_AL2023")
