"""What the plan of a compute environment warns of."""

from collections.abc import Iterator

from resources.batch.environment import changes, drain
from resources.batch.environment.compute import ORDERED, Compute
from resources.batch.environment.model import Environment, UpdatePolicy
from resources.common.aws.mapping import Json
from resources.common.dropped_settings import warn_of_dropped, warn_of_unsupported
from tfplugin import Operation, known, omitted_blocks

_NEVER_UNSET = ("storage_configuration", "capacity_reservations", "infrastructure_optimization")


def order(ctx: Operation, new: Environment) -> None:
    compute = new.compute_resources
    if compute and compute.allocation_strategy in ORDERED and len(compute.instance_type) > 1:
        ctx.warn(
            f"instance_type is a set, so {compute.allocation_strategy} does not get the order that you wrote.",
            "Rename it to ordered_instance_types. As it is, the types are sent in alphabetical order.",
            at=("compute_resources", 0, "instance_type"),
        )


def idle_policy(ctx: Operation, new: Environment) -> None:
    if new.update_policy and not new.is_ec2:
        ctx.warn("update_policy has no effect.", "Batch takes it only for EC2 and SPOT.", at="update_policy")


def replacement(ctx: Operation, old: Environment, written: Environment, live: Environment, found: Json) -> None:
    """The settings that the new environment lacks, of those that the plan does not show."""
    successor, unseen = f"The compute environment that replaces {old.name}", omitted_blocks(live, old)
    if found.get("context"):
        warn_of_unsupported(ctx, successor, "context")
    names = [path for path in omitted_blocks(live, written) if path in unseen]
    held, wanted = live.compute_resources, written.compute_resources
    if held and wanted:
        names += [f"compute_resources.{name}" for name in _chosen_earlier(held, wanted)]
    warn_of_dropped(ctx, successor, names)


def assumptions(ctx: Operation, old: Environment, new: Environment) -> None:
    if names := changes.assumed(old, new):
        ctx.warn(
            f"The compute environment {old.name} is planned as an update, but {' and '.join(names)} is not known yet.",
            "If Batch cannot change to the value in place, the CLI stops with an inconsistent final plan. "
            "The environment is then untouched, and the next plan shows its replacement.",
        )


def leftovers(ctx: Operation, old: Environment, new: Environment, live: Environment) -> None:
    """Removed blocks that take more with them than the plan shows, or less."""
    gone = [path.rpartition(".")[2] for path in omitted_blocks(old, new)]
    if kept := [name for name in gone if name in _NEVER_UNSET]:
        detail = "Batch has no value that unsets it. Set the one that you want, or apply with -replace."
        ctx.warn(f"The compute environment {old.name} keeps its {' and '.join(kept)}.", detail)
    before, after = old.compute_resources, new.compute_resources
    if before and after and not after.ec2_configuration and _has_own_image(before):
        detail = 'To go back to Batch\'s image, keep an ec2_configuration block with image_id_override = "".'
        ctx.warn(f"The compute environment {old.name} keeps its custom image.", detail)
    if after and not after.launch_template:
        unseen = [path for path in omitted_blocks(live, old) if path.endswith("overrides")]
        warn_of_dropped(ctx, f"The compute environment {old.name}", unseen)


def instances(ctx: Operation, old: Environment, new: Environment, written: Environment) -> None:
    """`old` and `new` are as `changes.compared` gives them."""
    if not (before := old.compute_resources) or not before.is_ec2:
        return
    names, sure = ["compute_resources"], False
    if "compute_resources" not in changes.assumed(old, new) and (after := new.compute_resources):
        names = changes.rebuilt(before, after) + _newest_image(ctx, old, before, after)
        sure = any(known(after, name) for name in names)
    if names:
        summary = f"Batch {'will' if sure else 'may'} replace the instances of the compute environment {old.name}"
        fate, cause = _fate_of_jobs(new, written), f"That follows from {', '.join(names)}."
        if "update_policy" in omitted_blocks(new, written):
            cause += " Batch holds an update policy that the configuration does not have: add a block to change it."
        ctx.warn(f"{summary}, {fate}.", cause)


def _chosen_earlier(held: Compute, wanted: Compute) -> Iterator[str]:
    """What Batch kept when the configuration stopped naming it, or never did, and would not choose today."""
    other_linux = any(image.image_type not in ("ECS_AL2023", "EKS_AL2023") for image in held.ec2_configuration)
    if (other_linux or _has_own_image(held)) and not wanted.ec2_configuration:
        yield "ec2_configuration"
    before, after = held.launch_template, wanted.launch_template
    if (
        before
        and after
        and before.userdata_type == "EKS_NODEADM"
        and known(after, "userdata_type")
        and not after.userdata_type
    ):
        yield "launch_template.userdata_type"


def _newest_image(ctx: Operation, old: Environment, before: Compute, after: Compute) -> list[str]:
    name = "update_to_latest_image_version"
    if known(after, name) and not changes.wants_newest_image(before, after):
        return []
    if reason := changes.obstacle(old.service_role, before, after):
        ctx.warn(f"{name} has no effect.", f"Batch cannot update the image: {reason}.")
        return []
    return [name]


def _fate_of_jobs(new: Environment, written: Environment) -> str:
    if not known(new, "update_policy"):
        return "and terminate running jobs as update_policy says"
    if drain.protects_jobs(new, written):
        return "provided that no job runs on it"
    policy = new.update_policy or UpdatePolicy()
    if policy.terminate_jobs_on_update:
        return "and terminate running jobs at once"
    return f"and terminate the jobs that still run after {policy.job_execution_timeout_minutes} minutes"


def _has_own_image(compute: Compute) -> bool:
    return any(image.image_id_override for image in compute.ec2_configuration)
