"""muster_batch_compute_environment."""

import contextlib
from collections.abc import Callable
from typing import Any

from resources.batch.base import BatchResource, same_object
from resources.batch.environment import changes
from resources.batch.environment.model import Compute, Environment
from resources.clients.aws import batch
from resources.common import generated
from resources.common.mapping import Json, from_api, to_api
from tfplugin import (
    Cancelled,
    Context,
    Ids,
    Plan,
    Problem,
    Timeouts,
    UnknownValue,
    clone,
    differs,
    known,
    log,
    make_unknown,
)

_PREFIX = "terraform-"
_UNDER_A_QUEUE = (
    "To replace an environment under a queue, give it name_prefix and set create_before_destroy "
    "(under Pulumi, leave its name out). "
    "To remove it, take it out of the queues and apply that first."
)


class EnvironmentResource(BatchResource[Environment]):
    kind = batch.ENVIRONMENT
    timeouts = Timeouts(create="20m", update="1h", delete="20m")
    moves_from = ("aws_batch_compute_environment",)
    import_form = "NAME or ARN"

    @classmethod
    def move(cls, stored: dict[str, Any], source_type: str, version: int) -> None:
        stored["name"] = stored.get("name") or stored.get("id")
        stored.setdefault("name_prefix", stored.get("compute_environment_name_prefix"))
        stored["ecs_cluster_arn"] = None  # no proof: that provider stores whichever has the name
        super().move(stored, source_type, version)
        for compute in stored.get("compute_resources") or []:
            images = compute.get("ec2_configuration") or []
            if [(each.get("image_type"), each.get("image_id_override")) for each in images] == [("ECS_AL2", None)]:
                compute["ec2_configuration"] = []  # Batch's default for years, and so most likely not configured

    def plan(self, ctx: Context[Environment], plan: Plan[Environment]) -> None:
        super().plan(ctx, plan)
        if (old := plan.old) is None:
            return
        if not old.name_prefix:
            generated.plan_prefix(plan, "name_prefix", old.name)
        plan.replace("service_role", changes.role_replaces(old, plan.new))
        plan.replace("compute_resources")  # stands if the whole block is unknown
        before, after, written = old.compute_resources, plan.new.compute_resources, plan.config.compute_resources
        if before and after and written:
            _plan_template_version(before, after, written)
            cause = changes.replacement_cause(old.service_role, *self._compared(ctx, old, before, after, written))
            plan.replace("compute_resources", cause is not None)

    def review(self, ctx: Context[Environment], plan: Plan[Environment]) -> None:
        if (old := plan.old) is None or not plan.changed():
            return
        if plan.replacing and (queues := self._queue_names(ctx, old)):
            summary = f"The compute environment {old.name} will be replaced, but these job queues use it: {queues}."
            ctx.warn(summary, f"Batch deletes no environment that a queue uses. {_UNDER_A_QUEUE}")
        before, after, written = old.compute_resources, plan.new.compute_resources, plan.config.compute_resources
        if not (before and after and written):
            return
        before, after = self._compared(ctx, old, before, after, written)
        if cause := changes.replacement_cause(old.service_role, before, after):
            ctx.warn(f"The compute environment {old.name} cannot be updated in place.", cause, at="compute_resources")
        if not plan.replacing:
            _review_instances(ctx, old, before, after)

    def create(self, ctx: Context[Environment], new: Environment) -> None:
        new.id = new.name = new.name or generated.generate(ctx, new.name_prefix or _PREFIX)
        new.arn = self.create_named(ctx, new, "create_compute_environment", changes.create_request(new))
        ctx.save(new)
        found = self.settle(ctx, new)
        if found.get("status") == "VALID" and new.update_policy:  # only an update takes it
            found = self._send(ctx, new, to_api(new, "update_policy"))
        self._conclude(ctx, new, found)

    def read(self, ctx: Context[Environment], state: Environment) -> None:
        found = self.refresh_past_delete(ctx, state)
        _assign(state, found, importing=ctx.importing)
        self.tags.read(state, found.get("tags"))
        self.warn_if_invalid(ctx, found)

    def update(self, ctx: Context[Environment], old: Environment, new: Environment) -> None:
        found = self.find(ctx, old)
        self.tags.update(self.service(ctx, old), old.arn, old, new)
        held, wanted, live = clone(old), clone(new), found.get("computeResources", {})
        if held.compute_resources and wanted.compute_resources and (written := ctx.config.compute_resources):
            pair = self._compared(ctx, old, held.compute_resources, wanted.compute_resources, written)
            held.compute_resources, wanted.compute_resources = pair
        if request := changes.update_request(held, wanted, live.get("desiredvCpus", 0)):
            self._conclude(ctx, new, self._send(ctx, old, request))
        else:
            _assign(new, found)

    def delete(self, ctx: Context[Environment], old: Environment) -> None:
        found = self.settle(ctx, old)
        self.warn_if_invalid(ctx, found)
        if found.get("status") != "DELETING":
            self.require_unused(ctx, old, old.id, _uses(found["computeEnvironmentArn"]), _UNDER_A_QUEUE)
            enabled = found.get("state") != "DISABLED"
            if enabled:
                self._send(ctx, old, {"state": "DISABLED"})
            try:
                request = {"computeEnvironment": old.id}
                self.remove(ctx, old, "delete_compute_environment", request, "jobqueue relationship")
            except (Problem, Cancelled):
                if enabled:
                    self._enable_again(ctx, old)
                raise
        self.await_removal(ctx, old)

    def abandon(self, ctx: Context[Environment], made: Environment, old: Environment | None) -> bool:
        if old is not None or ctx.config.name:
            return False
        self.delete(ctx, made)
        return True

    def ids(self, state: Environment) -> Ids:
        return state.ecs_cluster_arn, state.uuid

    def ids_of(self, found: Json) -> Ids:
        return found.get("ecsClusterArn"), found.get("uuid")

    def is_generated(self, state: Environment) -> bool:
        return generated.is_generated(state.name, state.name_prefix or _PREFIX)

    def _send(self, ctx: Context[Environment], state: Environment, request: Json) -> Json:
        request = {"computeEnvironment": state.id, **request}
        return self.change(ctx, state, "update_compute_environment", request)

    def _conclude(self, ctx: Context[Environment], new: Environment, found: Json) -> None:
        _assign(new, found)
        ctx.save(new)
        self.require_valid(found)

    def _enable_again(self, ctx: Context[Environment], old: Environment) -> None:
        """An environment that could not be deleted may still have queues to serve."""
        with ctx.cleanup(), contextlib.suppress(Problem):
            self.service(ctx, old).once("update_compute_environment", computeEnvironment=old.id, state="ENABLED")

    def _compared(
        self, ctx: Context[Environment], old: Environment, before: Compute, after: Compute, written: Compute
    ) -> tuple[Compute, Compute]:
        """The two sides of a change. Blocks that only spell out the image which Batch had chosen are none."""
        if before.ec2_configuration or not known(written, "ec2_configuration") or not written.ec2_configuration:
            return before, after
        live = self.find(ctx, old).get("computeResources", {}).get("ec2Configuration", [])
        wanted = [to_api(image) for image in written.ec2_configuration]
        if len(live) == len(wanted) and all(a.items() >= b.items() for a, b in zip(live, wanted, strict=True)):
            after = clone(after)
            after.ec2_configuration = []
        return before, after

    def _queue_names(self, ctx: Context[Environment], old: Environment) -> str:
        try:
            return ", ".join(sorted(queue["jobQueueName"] for queue in self.queues_using(ctx, old, _uses(old.arn))))
        except Problem as problem:
            log.info("could not list the job queues: %s", problem.summary)
            return ""


def _uses(arn: str) -> Callable[[Json], bool]:
    return lambda queue: any(same_object(each["computeEnvironment"], arn) for each in queue["computeEnvironmentOrder"])


def _plan_template_version(before: Compute, after: Compute, written: Compute) -> None:
    """A version that Batch chose for one template means nothing for another."""
    with contextlib.suppress(UnknownValue):
        old, new = before.launch_template, after.launch_template
        unset = written.launch_template and written.launch_template.version is None
        if old and new and unset and differs(old, new, "launch_template_id", "launch_template_name"):
            make_unknown(new, "version")


def _review_instances(ctx: Context[Environment], old: Environment, before: Compute, after: Compute) -> None:
    names = changes.rebuilt(before, after)
    if changes.wants_newest_image(before, after):
        if reason := changes.obstacle(old.service_role, before, after):
            ctx.warn("update_to_latest_image_version has no effect.", f"Batch cannot update the image: {reason}.")
        else:
            names.append("update_to_latest_image_version")
    if names:
        detail = f"That follows from {', '.join(names)}. Running jobs get the time that update_policy allows."
        ctx.warn(f"Batch will replace the instances of the compute environment {old.name}.", detail)
    if not after.ec2_configuration and any(image.image_id_override for image in before.ec2_configuration):
        detail = 'To go back to Batch\'s image, keep an ec2_configuration block with image_id_override = "".'
        ctx.warn(f"The compute environment {old.name} keeps its custom image.", detail)


def _assign(state: Environment, found: Json, *, importing: bool = False) -> None:
    """Take the service's values, but not those that it owns while the configuration leaves them unset."""
    stored = clone(state)
    from_api(state, found, skip=("compute_resources", "update_policy"))
    state.id, state.name_prefix = state.name, stored.name_prefix
    if importing or stored.update_policy:
        from_api(state, found, "update_policy")
    state.compute_resources = None
    if state.type == "MANAGED":
        from_api(state, found, "compute_resources")
    if (before := stored.compute_resources) and (after := state.compute_resources):
        after.update_to_latest_image_version = before.update_to_latest_image_version
        if before.desired_vcpus is not None:
            after.desired_vcpus = before.desired_vcpus
        if not before.ec2_configuration:
            after.ec2_configuration = []
    if state.compute_resources and (template := state.compute_resources.launch_template):
        by_name = before and before.launch_template and before.launch_template.launch_template_name
        if template.launch_template_id and template.launch_template_name:
            setattr(template, "launch_template_id" if by_name else "launch_template_name", "")
        elif not template.launch_template_id and not template.launch_template_name:
            state.compute_resources.launch_template = None
