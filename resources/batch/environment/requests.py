"""Builds Batch's requests from a compute environment's model, and fills the model in from Batch's responses."""

from resources.batch.environment import changes
from resources.batch.environment.compute import ORDERED, Compute, TemplateReference
from resources.batch.environment.managed import FIXED, ManagedInstances
from resources.batch.environment.model import Environment
from resources.common.aws.mapping import Json, camel, from_api, to_api
from tfplugin import clone, differs

DEFAULT_IMAGES = [[{"imageType": f"{kind}_{linux}"}] for kind in ("ECS", "EKS") for linux in ("AL2", "AL2023")]
"""The image types that Batch gives, or used to give, an environment that names none."""

_CLEARED: dict[str, Json] = {
    "bid_percentage": {"bidPercentage": 100},
    "ec2_key_pair": {"ec2KeyPair": ""},
    "image_id": {"imageId": ""},
    "launch_template": {"launchTemplate": {"launchTemplateId": ""}},
    "placement_group": {"placementGroup": ""},
    "security_group_ids": {"securityGroupIds": []},
    "tags": {"tags": {}},
}
"""What to send in order to unset each argument, since an update keeps whatever it is not sent."""
_MAY_NAME_AN_IMAGE = ("launch_template", "image_id")
"""Once one of these is removed, Batch keeps its AMI unless it is asked for the latest."""
_PLAIN = ("min_vcpus", "max_vcpus", "subnets", "security_group_ids", "scaling_policy", "capacity_tags")


def create_request(new: Environment) -> Json:
    new = clone(new)
    request = to_api(new, skip=("update_policy",))
    if compute := new.compute_resources:
        _name_images(new, compute)
        unset = [name for name in ("bid_percentage", "desired_vcpus") if not getattr(compute, name)]
        if 0 < (compute.desired_vcpus or 0) < compute.min_vcpus:
            unset.append("desired_vcpus")
        request["computeResources"] = to_api(compute, skip=unset if compute.is_ec2 else [*unset, "min_vcpus"])
    return request


def policy_request(new: Environment, state: str) -> Json:
    """Return the request that sets the update policy. Only an update takes it, and some regions need `state` too."""
    return to_api(new, "update_policy") | {"state": state} if new.update_policy and new.is_ec2 else {}


def update_request(old: Environment, new: Environment, running: int) -> Json:
    """Return the request for every change except the update policy. `running` is the vCPUs that Batch has scaled to."""
    request: Json = {}
    for name in ("state", "service_role", "unmanaged_vcpus", "ecs_settings"):
        if differs(old, new, name):
            request |= to_api(new, name)
    if new.eks_configuration and differs(old, new, "eks_configuration"):
        request["eksConfiguration"] = to_api(new.eks_configuration, "access_entry")
    if request.keys() & {"ecsSettings", "eksConfiguration"}:
        request["state"] = new.state  # as in `policy_request`
    if old.compute_resources and new.compute_resources:
        before, after = old.compute_resources, clone(new.compute_resources)
        infrastructure = changes.needing_new_instances(before, after)
        _name_images(new, after)
        if resources := _resources(old.service_role, before, after, infrastructure, running):
            request["computeResources"] = resources
    return request


def replaces_instances(old: Environment, new: Environment) -> bool:
    """Return whether `update_request` asks for an infrastructure update."""
    before, after = old.compute_resources, new.compute_resources
    if not (before and after and before.is_ec2):
        return False
    return bool(changes.needing_new_instances(before, after)) or _refreshes(old.service_role, before, after)


def flatten_all(state: Environment, found: Json) -> Environment:
    """Return a model with all of the environment's settings in Batch, including those that the state leaves out."""
    from_api(live := clone(state), found)
    return live


def flatten(state: Environment, found: Json) -> None:
    """Fill in the state from Batch's description, except for values that Batch manages while they are unset."""
    stored = clone(state)
    state.compute_resources = None
    from_api(state, found, skip=() if found.get("type") == "MANAGED" else ("compute_resources",))
    state.id, state.name_prefix = state.name, stored.name_prefix
    if not state.is_ec2:  # Batch ignores it
        state.update_policy = stored.update_policy
    if state.compute_resources:
        _respell(state.compute_resources, stored.compute_resources)


def _respell(after: Compute, before: Compute | None) -> None:
    if before:
        ordered, names_images = bool(before.ordered_instance_types), bool(before.ec2_configuration)
        after.update_to_latest_image_version = before.update_to_latest_image_version
        if before.desired_vcpus is not None:
            after.desired_vcpus = before.desired_vcpus
    else:
        ordered = after.allocation_strategy in ORDERED
        names_images = [to_api(image) for image in after.ec2_configuration] not in DEFAULT_IMAGES
    if ordered:
        after.instance_type = set()
    else:
        after.ordered_instance_types = []
    if not names_images:
        after.ec2_configuration = []
    by_name = {each.launch_template_name for each in _templates(before)}
    for each in _templates(after):
        if each.launch_template_id and each.launch_template_name:
            setattr(each, "launch_template_id" if each.launch_template_name in by_name else "launch_template_name", "")
    if (template := after.launch_template) and not (template.launch_template_id or template.launch_template_name):
        after.launch_template = None


def _templates(compute: Compute | None) -> list[TemplateReference]:
    template = compute.launch_template if compute else None
    return [template, *template.overrides] if template else []


def _resources(role: str, before: Compute, after: Compute, infrastructure: list[str], running: int) -> Json:
    request: Json = {}
    for name in {*_PLAIN, *infrastructure}:
        if differs(before, after, name):
            request |= _CLEARED[name] if name in _CLEARED and not getattr(after, name) else to_api(after, name)
    if after.managed_instances_provider and differs(before, after, "managed_instances_provider"):
        request["managedInstancesProvider"] = _managed_instances(after.managed_instances_provider)
    if differs(before, after, "desired_vcpus") and (after.desired_vcpus or 0) > max(running, after.min_vcpus - 1):
        request["desiredvCpus"] = after.desired_vcpus
    drops_image = any(name in infrastructure and not getattr(after, name) for name in _MAY_NAME_AN_IMAGE)
    if _refreshes(role, before, after) or drops_image or (infrastructure and after.update_to_latest_image_version):
        request["updateToLatestImageVersion"] = True
    return request


def _refreshes(role: str, before: Compute, after: Compute) -> bool:
    return changes.wants_newest_image(before, after) and not changes.why_no_infrastructure_update(role, before, after)


def _managed_instances(provider: ManagedInstances) -> Json:
    request = to_api(provider)
    template = request["instanceLaunchTemplate"]
    template.setdefault("instanceRequirements", {"allowedInstanceTypes": []})
    for name in FIXED:
        template.pop(camel(name), None)
    return request


def _name_images(environment: Environment, compute: Compute) -> None:
    for image in compute.ec2_configuration:
        image.image_type = image.image_type or ("EKS_AL2023" if environment.eks_configuration else "ECS_AL2023")
