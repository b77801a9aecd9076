"""The warnings in a compute environment's plan."""

from collections.abc import Iterator

from resources.batch.environment import changes, drain
from resources.batch.environment.compute import ORDERED, Compute
from resources.batch.environment.model import Environment, UpdatePolicy
from resources.common.aws.mapping import Json
from resources.common.dropped_settings import warn_of_dropped, warn_of_unsupported
from tfplugin import Operation, known, omitted_blocks, replace_command

_NEVER_UNSET = ("storage_configuration", "capacity_reservations", "infrastructure_optimization")


def warn_of_lost_order(ctx: Operation, new: Environment) -> None:
    compute = new.compute_resources
    if compute and compute.allocation_strategy in ORDERED and len(compute.instance_type) > 1:
        ctx.warn(
            f"instance_type is a set, so {compute.allocation_strategy} does not get the order that you wrote.",
            "Rename it to ordered_instance_types. As it is, the types are sent in alphabetical order.",
            code="instance_order_ignored",
            at=("compute_resources", 0, "instance_type"),
        )


def warn_of_unused_policy(ctx: Operation, new: Environment) -> None:
    if new.update_policy and not new.is_ec2:
        detail = "Batch uses it only for EC2 and SPOT. Remove it."
        ctx.warn("update_policy has no effect.", detail, code="no_effect", at="update_policy")


def warn_of_lost_settings(
    ctx: Operation, old: Environment, written: Environment, live: Environment, found: Json
) -> None:
    """Warn about settings that a replacement will lose, and that the plan does not show."""
    successor, unmanaged = f"The compute environment that replaces {old.name}", omitted_blocks(live, old)
    if found.get("context"):
        warn_of_unsupported(ctx, successor, "context")
    names = [path for path in omitted_blocks(live, written) if path in unmanaged]
    current, wanted = live.compute_resources, written.compute_resources
    if current and wanted:
        names += [f"compute_resources.{name}" for name in _chosen_earlier(current, wanted)]
    warn_of_dropped(ctx, successor, names)


def warn_of_unknowns(ctx: Operation, old: Environment, new: Environment) -> None:
    if names := changes.undecided(old, new):
        ctx.warn(
            f"The compute environment {old.name} is planned as an update, but {' and '.join(names)} is not known yet.",
            "If Batch cannot change to the value in place, the CLI stops with an inconsistent final plan. "
            "The environment is then untouched, and the next plan shows its replacement.",
            code="may_need_replacement",
        )


def warn_of_removed_blocks(ctx: Operation, old: Environment, new: Environment, live: Environment) -> None:
    """Warn if removing a block resets more than the plan shows, or less."""
    removed = [path.rpartition(".")[2] for path in omitted_blocks(old, new)]
    if kept := [name for name in removed if name in _NEVER_UNSET]:
        detail = f"Batch cannot unset it. Set the value that you want, or run {replace_command()}."
        ctx.warn(f"The compute environment {old.name} keeps its {' and '.join(kept)}.", detail, code="setting_kept")
    before, after = old.compute_resources, new.compute_resources
    if before and after and not after.ec2_configuration and _has_own_image(before):
        detail = 'To go back to Batch\'s image, keep an ec2_configuration block with image_id_override = "".'
        ctx.warn(f"The compute environment {old.name} keeps its custom image.", detail, code="custom_image_kept")
    if after and not after.launch_template:
        unmanaged = [path for path in omitted_blocks(live, old) if path.endswith("overrides")]
        warn_of_dropped(ctx, f"The compute environment {old.name}", unmanaged)


def warn_of_new_instances(ctx: Operation, old: Environment, new: Environment, written: Environment) -> None:
    """Warn of an infrastructure update, and say what it does to jobs. `old` and `new` come from `changes.compared`."""
    if not (before := old.compute_resources) or not before.is_ec2:
        return
    names, sure = ["compute_resources"], False
    if "compute_resources" not in changes.undecided(old, new) and (after := new.compute_resources):
        names = changes.needing_new_instances(before, after) + _newest_image(ctx, old, before, after)
        sure = any(known(after, name) for name in names)
    if names:
        summary = f"Batch {'will' if sure else 'may'} replace the instances of the compute environment {old.name}"
        fate, cause = _fate_of_jobs(new, written), f"The cause is the change of {', '.join(names)}."
        if "update_policy" in omitted_blocks(new, written):
            cause += " Batch has an update policy that is not in the configuration: add a block to change it."
        code = "instances_will_be_replaced" if sure else "instances_may_be_replaced"
        ctx.warn(f"{summary}, {fate}.", cause, code=code)


def _chosen_earlier(current: Compute, wanted: Compute) -> Iterator[str]:
    """Yield the unconfigured settings that Batch chose or kept earlier, and would not choose for a new environment."""
    other_linux = any(image.image_type not in ("ECS_AL2023", "EKS_AL2023") for image in current.ec2_configuration)
    if (other_linux or _has_own_image(current)) and not wanted.ec2_configuration:
        yield "ec2_configuration"
    before, after = current.launch_template, wanted.launch_template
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
    if reason := changes.why_no_infrastructure_update(old.service_role, before, after):
        ctx.warn(f"{name} has no effect.", f"Batch cannot update the image: {reason}.", code="no_effect")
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
