"""The plan that a runner and a plain machine share, and the checks that a create repeats."""

import contextlib
import fnmatch
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, TypeVar

from resources.runner import (
    clouds,
    defaults,
    environment,
    identity,
    replacement,
    ssh_key,
    unrecorded,
    write_only,
)
from resources.runner.clouds import Backend, Boot, Spec
from resources.runner.listing import Findable
from resources.runner.model import Shared, cloud_name, if_known, ref_of, spec_of
from resources.runner.replacement import Note
from tfplugin import (
    ApiError,
    Context,
    Operation,
    Plan,
    ProviderError,
    UnknownValueError,
    clone,
    differs,
    fields,
    known,
    make_unknown,
    under_pulumi,
)

S = TypeVar("S", bound=Shared)

GO_FALLBACK = "ubuntu/images/hvm-ssd/ubuntu-bionic-18.04-*"
"""The image that the Go provider took on AWS when it did not find the configured one."""


class Planned(Findable[S]):
    variables: ClassVar[Mapping[str, str]] = environment.ANY_MACHINE

    @abstractmethod
    def boot(self, ctx: Operation, new: S, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        """The script and its secrets. A plan calls it too, when some arguments may be unknown."""

    def complete(self, new: S, config: S) -> S:
        """A new machine's arguments with those that stay out of the state: the environment's, and write-only ones."""
        environment.fill(meant := clone(new), config, self.variables)
        write_only.fill(meant, config)
        return meant

    def spec(self, meant: S, machine_id: str) -> Spec:
        return spec_of(meant, machine_id, defaults.tags(self.api), runner=self.runner)

    def review_service(self, ctx: Context[S], plan: Plan[S], meant: S, cloud: Backend, spec: Spec) -> Note | None:
        """In the plan of a replacement: check that `enlist` would work. Returns what is left to `check_service`."""
        return None

    def check_service(self, ctx: Context[S], service: Note) -> None:
        """The same, just before the old machine is deleted."""

    def check(self, ctx: Operation, meant: S, cloud: Backend, spec: Spec) -> None:
        """Offline: refuse a new machine, or warn about it."""

    def modify_plan(self, ctx: Context[S], plan: Plan[S]) -> None:
        old, new = plan.old, plan.new
        defaults.plan_region(self.api, plan)
        no_image = known(plan.config, "image") and plan.config.image is None
        if old is None:
            if no_image:
                new.image = None
            return
        write_only.spare_first_values(plan)
        ssh_key.plan_move(plan)
        if old.instance_status == "remains" or (self.runner and old.instance_status == "stopped"):
            make_unknown(new, "instance_status")
            plan.requires_replace("instance_status")
        if old.unread_arguments is None:  # the Go provider stored the name of the image that it found
            if old.image and fnmatch.fnmatchcase(old.image, plan.config.image or "*"):
                plan.keep_prior("image")
            elif old.image and known(plan.config, "image") and fnmatch.fnmatchcase(old.image, GO_FALLBACK):
                plan.keep_prior("image")
                ctx.warn(f"{old.id} runs {old.image}, not the configured image.", "To change it, use -replace.")
            return
        if no_image and old.image:
            new.image = None
        unread = old.unread_arguments
        lasting = [name for name in unread if fields(new)[name].field.unreadable]
        telling = [name for name in _undescribed(old) if name not in lasting]
        if telling and known(new, *unread) and plan.changed(*telling):
            new.unread_arguments = lasting  # the configuration now describes the machine, its defaults too

    def is_replacement_for(self, stored: S, new: S) -> bool:
        return not differs(stored, new, *replacement.compared(new))

    def validate_plan(self, ctx: Context[S], plan: Plan[S]) -> None:
        if plan.old is None:
            self._review_new(ctx, plan)
            return
        if replacement.is_in_use(plan.old, runner=self.runner):
            replacement.mark_in_use(plan, plan.old)
            if plan.replace_attributes:
                self._warn_if_uncheckable(ctx, plan, plan.old)
            if plan.replace_attributes and under_pulumi():
                self._check_for_pulumi(ctx, plan, plan.old)
        if set(plan.replace_attributes) - {"instance_status"}:
            plan.private["edited"] = "yes"
        if not plan.replace_attributes:  # a machine that exists may be of a kind that can no longer be made
            ssh_key.review_kept(ctx, plan.old, plan.config)
            self._review_first_values(ctx, plan.old, plan)

    def validate_destroy(self, ctx: Context[S], old: S) -> None:
        replacement.withdraw(old)

    def cloud(self, ctx: Context[S], model: Shared) -> Backend:
        return clouds.backend(cloud_name(model.cloud))(self.api, ctx)

    def _may_be_stored(self, plan: Plan[S]) -> bool:
        """Whether this create may stand for a stored machine: a destroy begins with a normal plan."""
        if plan.replaced or plan.recreates:
            return True
        new = plan.new
        return bool(self.runner or if_known(new, "max_lifetime") or if_known(new, "spot"))  # these vanish by themselves

    def _review_first_values(self, ctx: Context[S], old: S, plan: Plan[S]) -> None:
        unread = _undescribed(old)
        if first := [name for name in unread if plan.changed(name)]:
            left = if_known(plan.new, "unread_arguments")
            assumed = ", ".join(name for name in unread if left is not None and name not in (*first, *left))
            later = f" These are now taken to be at their defaults, and a later change replaces it: {assumed}."
            ctx.warn(
                f"The import of {old.id} could not read {', '.join(first)}. The apply only records what is given.",
                f"The machine stays as it is. If it was made with other values, use -replace.{later * bool(assumed)}",
            )

    def _check_arguments(self, config: S) -> None:
        if chosen := if_known(config, "id"):
            identity.check_id(chosen)
        ssh_key.check(config)

    def _claim_id(self, ctx: Context[S], new: S) -> None:
        name = cloud_name(new.cloud)
        if new.id and not ctx.claim((name, clouds.backend(name).scope(ref_of(new).region), new.id)):
            raise ProviderError(
                f"Two resources have the id {new.id}.", "Give each its own, or set `name` instead.", at="id"
            )

    def _review_new(self, ctx: Context[S], plan: Plan[S]) -> None:
        ssh_key.review_new(ctx, plan.config)
        unrecorded.warn_in_plan(ctx)
        replaced = replacement.replaced_id(plan)
        tainted = plan.replaced is not None and replacement.is_in_use(plan.replaced, runner=self.runner)
        try:
            self._check_arguments(plan.config)
            meant, cloud = self.complete(plan.new, plan.config), self.cloud(ctx, plan.new)
            spec = self.spec(meant, identity.LONGEST_ID)
            self._check_offline(ctx, meant, cloud, spec, {})
            if replaced or tainted:
                self._review_replacement(ctx, plan, meant, cloud, spec)
        except ProviderError as problem:
            if replaced or "edited" in plan.private or not self._may_be_stored(plan):
                raise
            if tainted:
                replacement.leave(plan, {"refusal": [problem.summary, problem.detail]})
            detail = f"{problem.detail} The apply will refuse to make it. A destroy is not held up.".strip()
            ctx.warn(problem.summary, detail, at=problem.path)
            return
        if not under_pulumi():  # which plans one create more than once
            self._claim_id(ctx, plan.new)

    def _review_replacement(self, ctx: Context[S], plan: Plan[S], meant: S, cloud: Backend, spec: Spec) -> None:
        note, replaced = replacement.describe(cloud_name(meant.cloud), spec), replacement.replaced_id(plan)
        replacement.leave(plan, note)
        try:
            if replaced:
                with contextlib.suppress(ApiError):  # the delete asks again, and fails if it cannot
                    cloud.check_launch(spec)
            if service := self.review_service(ctx, plan, meant, cloud, spec):
                replacement.leave(plan, note | {"service": service})
        except ProviderError as problem:
            raise replacement.kept(replaced, problem) if replaced else problem from None

    def _warn_if_uncheckable(self, ctx: Context[S], plan: Plan[S], old: S) -> None:
        """Here, since the host drops the warnings of a replacement's second plan. That one reports any Problem."""
        try:
            with contextlib.suppress(ProviderError):
                self.spec(self.complete(plan.new, plan.config), old.id)
        except UnknownValueError:
            summary = f"{old.id} will be deleted before it is known whether its replacement can launch."
            ctx.warn(summary, "Some values are known only in the apply. To be safe, set create_before_destroy.")

    def _check_for_pulumi(self, ctx: Context[S], plan: Plan[S], old: S) -> None:
        """With `deleteBeforeReplace`, Pulumi deletes before it plans the create, and passes no note on."""
        new = clone(plan.new)
        new.region = defaults.region(self.api, new.cloud) if plan.config.region is None else new.region
        for name in {"image", "agent"} & fields(new).keys():  # which the old machine's values still fill
            setattr(new, name, getattr(plan.config, name))
        meant, cloud = self.complete(new, plan.config), self.cloud(ctx, new)
        try:
            spec = self.spec(meant, identity.LONGEST_ID)
            self._check_offline(ctx, meant, cloud, spec, {})
            cloud.check_launch(spec)
            if service := self.review_service(ctx, plan, meant, cloud, spec):
                self.check_service(ctx, service)
        except ProviderError as problem:
            raise replacement.kept(old.id, problem) from None

    def _check_offline(self, ctx: Context[S], meant: S, cloud: Backend, spec: Spec, keys: dict[str, str]) -> None:
        self._checked_boot(ctx, meant, cloud, spec, keys)
        self.check(ctx, meant, cloud, spec)

    def _checked_boot(self, ctx: Context[S], meant: S, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        boot = self.boot(ctx, meant, cloud, spec, keys)
        try:
            cloud.check(spec, "".join([boot.script, *boot.secrets.values()]))
        except ProviderError as problem:
            if problem.path[:1] == ("metadata",) and defaults.tags(self.api):
                problem.detail = f"{problem.detail} The provider's default_tags count as metadata.".strip()
            raise
        return boot


def _undescribed(machine: Shared) -> list[str]:
    """The unread arguments that say what the machine is like. The import found its region, in some spelling.

    A `repo` that has a value was read, and only waits for a configuration to confirm it.
    """
    found = ("region", *["repo"] * bool(getattr(machine, "repo", None)))
    return [
        name for name in machine.unread_arguments or () if name not in found and not fields(machine)[name].field.local
    ]
