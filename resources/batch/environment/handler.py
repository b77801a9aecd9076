"""The handler of muster_batch_compute_environment."""

import contextlib
from collections.abc import Callable
from typing import Any

from resources.batch.base import BatchResource, same_object
from resources.batch.environment import changes, drain, plan_warnings, requests
from resources.batch.environment.model import Environment
from resources.batch.environment.running import RunningJobs
from resources.clients.aws import batch
from resources.common import name_prefix
from resources.common.aws.base import best_effort
from resources.common.aws.mapping import Json, camel
from tfplugin import (
    Context,
    NotFoundError,
    Plan,
    Timeouts,
    UniqueIds,
    UnknownValueError,
    differs,
    make_unknown,
    under_pulumi,
)

_PREFIX = "terraform-"
_IN_USE_HINT = (
    "To replace an environment that a queue uses, {how}. To remove it, take it out of the queues and apply that first."
)


class EnvironmentResource(BatchResource[Environment]):
    kind = batch.ENVIRONMENT
    timeouts = Timeouts(create="20m", update="1h", delete="20m")
    moves_from = ("aws_batch_compute_environment",)
    import_id_format = "NAME or ARN"
    _found: Json | None = None

    @classmethod
    def move_state(cls, stored: dict[str, Any], source_type: str, version: int) -> None:
        stored["name"] = stored.get("name") or stored.get("id")
        stored.setdefault("name_prefix", stored.get("compute_environment_name_prefix"))
        stored["ecs_cluster_arn"] = None  # no proof: that provider stores whichever has the name
        super().move_state(stored, source_type, version)
        for compute in stored.get("compute_resources") or []:
            if not _names_its_image(compute):
                compute["ec2_configuration"] = []

    @classmethod
    def generate_config(cls, config: Environment) -> None:
        """Leave out `desired_vcpus`: a replacement would start at whatever size Batch has now, and bill for it."""
        if config.compute_resources:
            setattr(config.compute_resources, "desired_vcpus", None)  # noqa: B010

    def modify_plan(self, ctx: Context[Environment], plan: Plan[Environment]) -> None:
        super().modify_plan(ctx, plan)
        if (old := plan.old) is None:
            return
        if not old.name_prefix:
            name_prefix.plan_prefix(plan, "name_prefix", old.name)
        plan.requires_replace("service_role", changes.role_replaces(old, plan.new))
        if plan.changed("compute_resources"):
            _plan_template_version(old, plan.new, plan.config)
            sides = changes.compared(old, plan.new, plan.config, self._live(ctx, old))
            plan.requires_replace("compute_resources", changes.replacement_cause(*sides) is not None)

    def validate_plan(self, ctx: Context[Environment], plan: Plan[Environment]) -> None:
        self.require_free_name(ctx, plan)
        old, new, written = plan.old, plan.new, plan.config
        steps: list[Callable[[], None]] = [lambda: plan_warnings.warn_of_lost_order(ctx, new)]
        if plan.changed("update_policy"):
            steps.append(lambda: plan_warnings.warn_of_unused_policy(ctx, new))
        if replaced := plan.replaced:
            steps += [
                lambda: self._warn_of_replacement(ctx, replaced, plan),
                lambda: plan_warnings.warn_of_lost_settings(
                    ctx, replaced, written, self._live(ctx, replaced), self._found or {}
                ),
            ]
        elif old and plan.changed("compute_resources", "service_role"):
            steps += [
                lambda: plan_warnings.warn_of_unknowns(ctx, old, new),
                lambda: plan_warnings.warn_of_removed_blocks(ctx, old, new, self._live(ctx, old)),
                lambda: plan_warnings.warn_of_new_instances(
                    ctx, *changes.compared(old, new, written, self._live(ctx, old)), written
                ),
                lambda: self._warn_of_running_jobs(ctx, old, plan),
            ]
        for step in steps:
            with best_effort("finish a check of the plan"):
                step()

    def is_replacement_for(self, stored: Environment, new: Environment) -> bool:
        return not differs(stored, new, "name", "region")

    def validate_destroy(self, ctx: Context[Environment], old: Environment) -> None:
        fate = f"The compute environment {old.name} will be {'replaced' if ctx.replacing else 'destroyed'}"
        if old.force_destroy:
            summary = f"{fate}, and jobs that run on it will be terminated."
            ctx.warn(summary, "force_destroy allows that.", code="jobs_will_be_terminated")
            return
        with best_effort("list the environment's jobs"):
            if jobs := RunningJobs(self.service(ctx, old), self._describe_once(ctx, old)).find():
                detail = "The apply disables it and waits for them. It fails if they outlast the delete timeout."
                ctx.warn(f"{fate}, but it runs these jobs: {batch.format_jobs(jobs)}.", detail, code="has_jobs")

    def non_unique_name(self, new: Environment) -> str | None:
        return None if new.name else f"{new.name_prefix or _PREFIX}*"

    def create(self, ctx: Context[Environment], new: Environment) -> None:
        new.id = new.name = new.name or name_prefix.generate(ctx, new.name_prefix or _PREFIX)
        new.arn = self.create_named(ctx, new, "create_compute_environment", requests.create_request(new))
        ctx.save(new)
        found = self.wait_stable(ctx, new)
        if found.get("status") == "VALID" and (policy := requests.policy_request(new, new.state)):
            found = self._send(ctx, new, policy)
        self._finish(ctx, new, found)

    def read(self, ctx: Context[Environment], state: Environment) -> None:
        found = self.find_after_delete(ctx, state)
        requests.flatten(state, found)
        self.tags.read(state, found.get("tags"))
        self.warn_if_invalid(ctx, found)

    def update(self, ctx: Context[Environment], old: Environment, new: Environment) -> None:
        found = self.find(ctx, old)
        before, after = changes.compared(old, new, ctx.config, requests.flatten_all(old, found))
        policy = requests.policy_request(after, found["state"]) if differs(before, after, "update_policy") else {}
        rest = requests.update_request(before, after, found.get("computeResources", {}).get("desiredvCpus", 0))
        if requests.replaces_instances(before, after) and drain.protects_jobs(after, ctx.config):
            drain.require_idle(ctx, RunningJobs(self.service(ctx, old), found, drain.SET_A_POLICY), old.name)
        self.update_tags(ctx, old, new)
        for request in filter(None, (policy, rest)):  # in this order, the new policy governs the rest
            found = self._send(ctx, old, request)
        if policy or rest:
            self._finish(ctx, new, found)
        else:
            requests.flatten(new, found)

    def delete(self, ctx: Context[Environment], old: Environment) -> None:
        self._delete(ctx, old, had_jobs=True)

    def rollback(self, ctx: Context[Environment], made: Environment, old: Environment | None) -> bool:
        if old is not None or ctx.config.name:
            return False
        self._delete(ctx, made, had_jobs=False)
        return True

    def unique_ids(self, state: Environment) -> UniqueIds:
        return state.ecs_cluster_arn, state.uuid

    def unique_ids_of(self, found: Json) -> UniqueIds:
        return found.get("ecsClusterArn"), found.get("uuid")

    def is_generated(self, state: Environment) -> bool:
        return name_prefix.is_generated(state.name, state.name_prefix or _PREFIX)

    def _delete(self, ctx: Context[Environment], old: Environment, *, had_jobs: bool) -> None:
        found, address = self.wait_stable(ctx, old), {"computeEnvironment": old.id}
        self.warn_if_invalid(ctx, found)
        if found.get("status") != "DELETING":
            service, waits = self.service(ctx, old), had_jobs and not old.force_destroy
            self.require_unused(ctx, old, old.id, _uses(found["computeEnvironmentArn"]), _in_use_hint())
            if waits and found.get("state") != "DISABLED":
                RunningJobs(service, found).find()  # if that is denied, nothing has been disabled
            with self.disabled(ctx, old, found, "update_compute_environment", address):
                if waits:
                    drain.wait_for_jobs(service, found)
                elif had_jobs and old.type == "MANAGED" and not old.is_ec2:
                    drain.terminate_jobs(service, found)
                self.send_delete(ctx, old, "delete_compute_environment", address, "jobqueue relationship")
        self.wait_deleted(ctx, old)

    def _send(self, ctx: Context[Environment], state: Environment, request: Json) -> Json:
        request = {"computeEnvironment": state.id, **request}
        return self.update_and_wait(ctx, state, "update_compute_environment", request)

    def _finish(self, ctx: Context[Environment], new: Environment, found: Json) -> None:
        requests.flatten(new, found)
        ctx.save(new)
        self.require_valid(found)

    def _live(self, ctx: Context[Environment], old: Environment) -> Environment:
        """Return the environment as Batch has it, or the state while the provider's settings are unknown."""
        with contextlib.suppress(UnknownValueError, NotFoundError):
            self._describe_once(ctx, old)
        return requests.flatten_all(old, self._found) if self._found else old

    def _describe_once(self, ctx: Context[Environment], old: Environment) -> Json:
        self._found = self._found or self.find(ctx, old)
        return self._found

    def _warn_of_running_jobs(self, ctx: Context[Environment], old: Environment, plan: Plan[Environment]) -> None:
        """Warn about running jobs. They do not fail the plan, since they may finish before the apply."""
        before, after = changes.compared(old, plan.new, plan.config, self._live(ctx, old))
        if not (requests.replaces_instances(before, after) and drain.protects_jobs(after, plan.config)):
            return
        if jobs := RunningJobs(self.service(ctx, old), self._describe_once(ctx, old), drain.SET_A_POLICY).find():
            summary = f"The update of the compute environment {old.name} fails while it runs these jobs"
            ctx.warn(f"{summary}: {batch.format_jobs(jobs)}.", drain.UPDATE_ADVICE, code="has_jobs", at="update_policy")

    def _warn_of_replacement(self, ctx: Context[Environment], old: Environment, plan: Plan[Environment]) -> None:
        if "compute_resources" in plan.replace_attributes:
            cause = changes.replacement_cause(*changes.compared(old, plan.new, plan.config, self._live(ctx, old)))
            summary = f"The compute environment {old.name} cannot be updated in place."
            ctx.warn(summary, cause or "", code="replacement_required", at="compute_resources")
        if queues := ", ".join(sorted(each["jobQueueName"] for each in self.queues_using(ctx, old, _uses(old.arn)))):
            summary = f"The compute environment {old.name} will be replaced, but these job queues use it: {queues}."
            ctx.warn(summary, f"Batch cannot delete an environment that a queue uses. {_in_use_hint()}", code="in_use")


def _names_its_image(compute: Json) -> bool:
    """Guess whether a moved state's image was configured: hashicorp/aws stores Batch's default in the same way.

    Whoever pins a launch template's version has user data for one Linux, and most likely pins that too.
    """
    images = [
        {camel(key): value for key, value in each.items() if value} for each in compute.get("ec2_configuration") or []
    ]
    if images not in requests.DEFAULT_IMAGES:
        return True
    pinned = any(str(each.get("version")).isdecimal() for each in compute.get("launch_template") or [])
    return pinned and images[0]["imageType"].endswith("AL2023")


def _uses(arn: str) -> Callable[[Json], bool]:
    return lambda queue: any(same_object(each["computeEnvironment"], arn) for each in queue["computeEnvironmentOrder"])


def _plan_template_version(*sides: Environment) -> None:
    """Make an unset version unknown when the template changes, since Batch chose it for the old template."""
    with contextlib.suppress(UnknownValueError):
        old, new, written = (each.compute_resources and each.compute_resources.launch_template for each in sides)
        unset = written and written.version is None
        if old and new and unset and differs(old, new, "launch_template_id", "launch_template_name"):
            make_unknown(new, "version")


def _in_use_hint() -> str:
    how = "leave its name out" if under_pulumi() else "give it name_prefix and set create_before_destroy"
    return _IN_USE_HINT.format(how=how)
