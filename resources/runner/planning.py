"""Implements the plan hooks of both resources, and the checks of a new machine that its create repeats."""

import contextlib
import fnmatch
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

from resources.common.compute import clouds, defaults, machine_ids
from resources.common.compute.clouds import Backend, BootData, MachineSpec, cloud_name
from resources.runner import advice, environment, key_arguments, region, replacement, unrecorded
from resources.runner.listing import MachineImportBase
from resources.runner.model import MachineModel, expand_spec, if_known, ref_of
from resources.runner.replacement import ReplacementNote
from tfplugin import (
    ApiError,
    Context,
    Operation,
    Plan,
    ProviderError,
    UnknownValueError,
    cli_flag,
    clone,
    differs,
    fields,
    fill_write_only,
    known,
    make_unknown,
    under_pulumi,
)

S = TypeVar("S", bound=MachineModel)

GO_FALLBACK_IMAGE = "ubuntu/images/hvm-ssd/ubuntu-bionic-18.04-*"
"""The image that the Go provider used on AWS when it did not find the configured one."""


class Launch(NamedTuple, Generic[S]):
    """Everything that is resolved about a new machine before any of it is created."""

    arguments: S
    """The result of `resolve_arguments`. It holds secrets, and is never stored."""
    cloud: Backend
    spec: MachineSpec
    credentials: Mapping[str, str] = {}
    """The caller's keys, if the machine deletes itself with them. Always empty in a plan."""
    has_chosen_id: bool = False
    """In a create: the user set the id, so another machine may have it."""


class MachinePlanBase(MachineImportBase[S]):
    """The plan hooks of both resources. `MachineResourceBase` builds on it."""

    fallback_variables: ClassVar[Mapping[str, str]] = environment.ANY_MACHINE
    """The environment variables that supply unset arguments, by argument."""

    @abstractmethod
    def estimate_boot(self, ctx: Operation, launch: Launch[S]) -> BootData:
        """Return boot data of the real size, without any request. In a plan, some arguments may be unknown."""

    def resolve_arguments(self, new: S, config: S) -> S:
        """Return a copy of `new` with the values that stay out of the state: the environment's and write-only ones."""
        environment.fill(arguments := clone(new), config, self.fallback_variables)
        fill_write_only(arguments, config)
        return arguments

    def spec(self, arguments: S, machine_id: str) -> MachineSpec:
        return expand_spec(arguments, machine_id, defaults.tags(self.api))

    def plan_registration_check(self, ctx: Context[S], plan: Plan[S], launch: Launch[S]) -> ReplacementNote | None:
        """Check that a replacement could be registered, or return a note with which `check_registration` can."""
        return None

    def check_registration(self, ctx: Context[S], note: ReplacementNote) -> None:
        """Check that a replacement could be registered, just before the old machine is deleted."""

    def validate_launch(self, ctx: Context[S], launch: Launch[S]) -> None:
        """Raise an error or warn if the new machine will not work. In a plan, this makes no request."""
        self.validate_with_boot(launch, self.estimate_boot(ctx, launch))

    def validate_with_boot(self, launch: Launch[S], boot: BootData) -> None:
        """Run the backend's own checks, which include the size of the boot data."""
        try:
            launch.cloud.validate(launch.spec, boot)
        except ProviderError as error:
            if error.path[:1] == ("metadata",) and defaults.tags(self.api):
                error.detail = f"{error.detail} The provider's default_tags count as metadata.".strip()
            raise

    def modify_plan(self, ctx: Context[S], plan: Plan[S]) -> None:
        old, new = plan.old, plan.new
        region.plan_default(self.api, plan)
        no_image = known(plan.config, "image") and plan.config.image is None
        if old is None:
            if no_image:
                new.image = None
            return
        key_arguments.plan_move(plan)
        if old.instance_status == "remains" or (self.is_runner and old.instance_status == "stopped"):
            make_unknown(new, "instance_status")
            plan.requires_replace("instance_status")
        if old.unread_arguments is None:  # the Go provider stored the name of the image that it found
            if old.image and fnmatch.fnmatchcase(old.image, plan.config.image or "*"):
                plan.keep_prior("image")
            elif old.image and known(plan.config, "image") and fnmatch.fnmatchcase(old.image, GO_FALLBACK_IMAGE):
                plan.keep_prior("image")
                summary = f"{old.id} runs {old.image}, not the configured image."
                ctx.warn(summary, f"To change it, use {cli_flag('replace')}.", code="image_differs")
            return
        if no_image and old.image:
            new.image = None
        unread = old.unread_arguments
        never_readable = [name for name in unread if fields(new)[name].field.unreadable]
        descriptive = [name for name in _unread_properties(old) if name not in never_readable]
        if descriptive and known(new, *unread) and plan.changed(*descriptive):
            new.unread_arguments = never_readable  # the configuration now describes the machine, its defaults too

    def is_replacement_for(self, stored: S, new: S) -> bool:
        return not differs(stored, new, *replacement.compared_arguments(new))

    def validate_plan(self, ctx: Context[S], plan: Plan[S]) -> None:
        if plan.old is None:
            self._validate_create(ctx, plan)
            return
        if replacement.is_in_use(plan.old, runner=self.is_runner):
            replacement.mark_in_use(plan, plan.old)
            if plan.replace_attributes:
                self._warn_if_uncheckable(ctx, plan, plan.old)
            if plan.replace_attributes and under_pulumi():
                self._check_for_pulumi(ctx, plan, plan.old)
        if set(plan.replace_attributes) - {"instance_status"}:
            plan.private["edited"] = "yes"
        if not plan.replace_attributes:  # an existing machine may have a type that can no longer be launched
            key_arguments.warn_about_other_key(ctx, plan.old, plan.config)
            self._warn_about_unread(ctx, plan.old, plan)

    def validate_destroy(self, ctx: Context[S], old: S) -> None:
        replacement.remove_note(old)

    def cloud(self, ctx: Context[S], model: MachineModel) -> Backend:
        return clouds.backend_class(cloud_name(model.cloud))(self.api, ctx)

    def _may_be_stored(self, plan: Plan[S]) -> bool:
        """Return whether this create may recreate a stored machine, and so be part of a destroy's first plan."""
        if plan.replaced or plan.recreates:
            return True
        new = plan.new
        return bool(
            self.is_runner or if_known(new, "max_lifetime") or if_known(new, "spot")
        )  # these vanish by themselves

    def _warn_about_unread(self, ctx: Context[S], old: S, plan: Plan[S]) -> None:
        """Warn that an argument which the import could not read is only recorded, and changes nothing."""
        unread = _unread_properties(old)
        if first := [name for name in unread if plan.changed(name)]:
            left = if_known(plan.new, "unread_arguments")
            assumed = ", ".join(name for name in unread if left is not None and name not in (*first, *left))
            later = (
                " These arguments are now assumed to have their defaults, and a later change replaces the machine: "
                f"{assumed}."
            )
            ctx.warn(
                f"The import of {old.id} could not read {', '.join(first)}. The apply only records what is given.",
                "The machine is not changed. If it was created with other values, use "
                f"{cli_flag('replace')}.{later * bool(assumed)}",
                code="unread_argument_recorded",
            )

    def _check_arguments(self, config: S) -> None:
        if chosen := if_known(config, "id"):
            machine_ids.check_id(chosen)
        key_arguments.check(config)

    def _claim_id(self, ctx: Context[S], new: S) -> None:
        """Raise ProviderError if another resource of this plan or apply has the same id."""
        name = cloud_name(new.cloud)
        if new.id and not ctx.claim((name, clouds.backend_class(name).id_namespace(ref_of(new).region), new.id)):
            raise ProviderError(
                f"Two resources have the id {new.id}.",
                "Give each its own, or set `name` instead.",
                code="duplicate_id",
                at="id",
            )

    def _validate_create(self, ctx: Context[S], plan: Plan[S]) -> None:
        """Validate a planned create. An error becomes a warning if it could otherwise block a destroy."""
        key_arguments.warn_about_unused_version(ctx, plan.config)
        unrecorded.warn_in_plan(ctx)
        replaced = replacement.replaced_id(plan)
        tainted = plan.replaced is not None and replacement.is_in_use(plan.replaced, runner=self.is_runner)
        try:
            self._check_arguments(plan.config)
            launch = self._planned_launch(ctx, plan.new, plan.config)
            self.validate_launch(ctx, launch)
            if replaced or tainted:
                self._validate_replacement(ctx, plan, launch)
        except ProviderError as error:
            if replaced or "edited" in plan.private or not self._may_be_stored(plan):
                raise
            if tainted:
                replacement.save_note(plan, {"refusal": [error.summary, error.detail]})
            detail = f"{error.detail} The apply will refuse to create it. A destroy is not affected.".strip()
            ctx.warn(error.summary, detail, code=error.code, at=error.path)
            return
        self._claim_id(ctx, plan.new)

    def _planned_launch(self, ctx: Context[S], new: S, config: S) -> Launch[S]:
        arguments, cloud = self.resolve_arguments(new, config), self.cloud(ctx, new)
        return Launch(arguments, cloud, self.spec(arguments, machine_ids.LONGEST_ID))

    def _validate_replacement(self, ctx: Context[S], plan: Plan[S], launch: Launch[S]) -> None:
        """Check what a plan can about a replacement, and leave the note from which the delete checks the rest."""
        note = replacement.build_note(cloud_name(launch.arguments.cloud), launch.spec)
        replaced = replacement.replaced_id(plan)
        replacement.save_note(plan, note)
        try:
            if replaced:
                with contextlib.suppress(ApiError):  # the delete asks again, and fails if it cannot
                    launch.cloud.check_launch(launch.spec)
            if service := self.plan_registration_check(ctx, plan, launch):
                replacement.save_note(plan, note | {"service": service})
        except ProviderError as error:
            raise replacement.kept_error(replaced, error) if replaced else error from None

    def _warn_if_uncheckable(self, ctx: Context[S], plan: Plan[S], old: S) -> None:
        """Warn if unknown values keep the replacement from being checked.

        This runs in a replacement's first plan, because the CLI drops the warnings of the second. Errors are left to
        the second.
        """
        try:
            with contextlib.suppress(ProviderError):
                self.spec(self.resolve_arguments(plan.new, plan.config), old.id)
        except UnknownValueError:
            summary = f"{old.id} will be deleted before it is known whether its replacement can launch."
            ctx.warn(
                summary,
                f"Some values are known only in the apply. To be safe, {advice.create_first()}.",
                code="replacement_unchecked",
            )

    def _check_for_pulumi(self, ctx: Context[S], plan: Plan[S], old: S) -> None:
        """Check a replacement now. With `deleteBeforeReplace`, Pulumi deletes before it plans the create."""
        new = clone(plan.new)
        new.region = defaults.region(self.api, new.cloud) if plan.config.region is None else new.region
        for name in {"image", "agent"} & fields(new).keys():  # these still hold the old machine's values
            setattr(new, name, getattr(plan.config, name))
        try:
            launch = self._planned_launch(ctx, new, plan.config)
            self.validate_launch(ctx, launch)
            launch.cloud.check_launch(launch.spec)
            if service := self.plan_registration_check(ctx, plan, launch):
                self.check_registration(ctx, service)
        except ProviderError as error:
            raise replacement.kept_error(old.id, error) from None


def _unread_properties(machine: MachineModel) -> list[str]:
    """Return the unread arguments that describe the machine itself.

    That leaves out the region, which the import found in some spelling. It also leaves out a `repo` that has a value,
    which was read and only waits for a configuration to confirm it.
    """
    found = ("region", *(["repo"] if getattr(machine, "repo", None) else []))
    return [
        name for name in machine.unread_arguments or () if name not in found and not fields(machine)[name].field.local
    ]
