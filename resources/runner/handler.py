"""The life cycle that a runner and a plain machine share."""

import contextlib
import fnmatch
import time
from abc import abstractmethod
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, TypeVar

from resources.runner import (
    clouds,
    defaults,
    environment,
    identity,
    record,
    replacement,
    ssh_key,
    unrecorded,
    write_only,
)
from resources.runner.clouds import EVERYWHERE, Backend, Boot, Found, Making, Marks, Ref, Spec
from resources.runner.listing import Findable
from resources.runner.making import Progress
from resources.runner.model import DEFAULT_REGION, Shared, cloud_name, if_known, ref_of, spec_of
from resources.runner.readiness import Watch
from resources.runner.replacement import Note
from tfplugin import (
    Blind,
    CallError,
    Cancelled,
    Context,
    Gone,
    Ids,
    Namesake,
    NotFound,
    Operation,
    Place,
    Plan,
    Problem,
    UnknownValue,
    clone,
    differs,
    fields,
    known,
    make_unknown,
    under_pulumi,
)

S = TypeVar("S", bound=Shared)

UNFINISHED = ("starting", "deleting")
"""The `instance_status` of a create or a delete that failed. Only a delete is sure to leave nothing of these."""
GO_FALLBACK = "ubuntu/images/hvm-ssd/ubuntu-bionic-18.04-*"
"""The image that the Go provider took on AWS when it did not find the configured one."""


class Handler(Findable[S]):
    variables: ClassVar[Mapping[str, str]] = environment.ANY_MACHINE

    @abstractmethod
    def boot(self, ctx: Operation, new: S, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        """The script and its secrets. A plan calls it too, when some arguments may be unknown."""

    @abstractmethod
    def await_ready(self, ctx: Context[S], new: S, spec: Spec, watch: Watch) -> Found: ...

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

    def enlist(self, ctx: Context[S], new: S, cloud: Backend, spec: Spec, making: Making) -> None:
        """The last step before the machine is made."""

    def release(self, ctx: Context[S], state: S, *, seen: bool) -> None:
        """Undo `enlist`, once the machine is gone. `seen`: this operation has deleted it."""

    def is_enlisted(self, ctx: Context[S], state: S) -> bool:
        return False

    def describe(self, new: S) -> str:
        return record.write(new)

    def plan(self, ctx: Context[S], plan: Plan[S]) -> None:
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
            plan.replace("instance_status")
        if old.unread_arguments is None:  # the Go provider stored the name of the image that it found
            if old.image and fnmatch.fnmatchcase(old.image, plan.config.image or "*"):
                plan.keep("image")
            elif old.image and known(plan.config, "image") and fnmatch.fnmatchcase(old.image, GO_FALLBACK):
                plan.keep("image")
                ctx.warn(f"{old.id} runs {old.image}, not the configured image.", "To change it, use -replace.")
            return
        if no_image and old.image:
            new.image = None
        unread = old.unread_arguments
        lasting = [name for name in unread if fields(new)[name].field.unreadable]
        telling = [name for name in _undescribed(old) if name not in lasting]
        if telling and known(new, *unread) and plan.changed(*telling):
            new.unread_arguments = lasting  # the configuration now describes the machine, its defaults too

    def takes_place_of(self, stored: S, new: S) -> bool:
        return not differs(stored, new, *replacement.compared(new))

    def review(self, ctx: Context[S], plan: Plan[S]) -> None:
        if plan.old is None:
            self._review_new(ctx, plan)
            return
        if replacement.is_in_use(plan.old, runner=self.runner):
            replacement.mark_in_use(plan, plan.old)
            if plan.replacing:
                self._warn_if_uncheckable(ctx, plan, plan.old)
        if set(plan.replacing) - {"instance_status"}:
            plan.notes["edited"] = "yes"
        if not plan.replacing:  # a machine that exists may be of a kind that can no longer be made
            ssh_key.review_kept(ctx, plan.old, plan.config)
            self._review_first_values(ctx, plan.old, plan)

    def review_destroy(self, ctx: Context[S], old: S) -> None:
        replacement.withdraw(old)

    def create(self, ctx: Context[S], new: S) -> None:
        with write_only.pointing(ctx, ctx.config):
            self._create(ctx, new)

    def _create(self, ctx: Context[S], new: S) -> None:
        cloud, chosen = self.cloud(ctx, new), bool(new.id)
        self._check_arguments(ctx.config)
        self._claim_id(ctx, new)
        self._require_none_unrecorded(ctx)
        replacement.withdraw(new)
        new.id, new.request_id = new.id or identity.new_id(new.name), ctx.token
        new.region = defaults.region(self.api, new.cloud) if new.region is None else new.region
        meant = self.complete(new, ctx.config)
        spec = self.spec(meant, new.id)
        keys = dict(cloud.credentials(spec)) if spec.forward_credentials and spec.removes_itself else {}
        self._check_offline(ctx, meant, cloud, spec, keys)
        if chosen:
            cloud.require_free(ref_of(new))
        new.instance_status = "starting"
        with unrecorded.noting(new) as note:
            progress = Progress(ctx, new, note)
            try:
                self.enlist(ctx, new, cloud, spec, progress)
                boot = self._checked_boot(ctx, meant, cloud, spec, keys)  # the real credential may be larger
                cloud.create(spec, self._whole_boot(ctx, new, spec, boot), progress)
                found = self.await_ready(ctx, new, spec, Watch(ctx, cloud, self._ref(new)))
            except (Exception, Cancelled) as error:
                if not isinstance(error, Blind):
                    progress.undo(
                        error, lambda: cloud.delete(self._ref(new)), lambda own: self.release(ctx, new, seen=own)
                    )
                raise
        new.instance_status, new.instance_ip, new.instance_launch_time = "running", found.ip, found.launch_time
        new.instance_id = new.instance_id or found.marks.instance or None

    def read(self, ctx: Context[S], state: S) -> None:
        if ctx.importing and state.region == EVERYWHERE:
            self.search(ctx, state)
        try:
            found = self.cloud(ctx, state).look(self._ref(state))
            if found.phase == "ended":
                raise Gone(f"{state.id} has ended.")
        except NotFound as error:
            if isinstance(error, Namesake) or not self._has_left_something(ctx, state, error):
                raise
            self._require_home(ctx, state)
            found = Found("remains")
        if ctx.importing:
            record.restore(state, found.marks.record)
        state.cloud_account = found.account or state.cloud_account
        state.kubernetes_cluster = found.cluster or state.kubernetes_cluster
        state.instance_id = state.instance_id or found.marks.instance or None
        state.request_id = state.request_id or record.request_in(found.marks.record)
        if ctx.importing and not ctx.stateless:
            unrecorded.forget(state)
        state.instance_status, state.instance_ip = found.phase, found.ip
        state.instance_launch_time = state.instance_launch_time or found.launch_time

    def update(self, ctx: Context[S], old: S, new: S) -> None:
        """Only records secrets, and what an import could not read. A wrong region would lose the machine."""
        ssh_key.settle(old, new, ctx.config)
        if ref_of(old).region != ref_of(new).region:
            try:
                self.cloud(ctx, new).find(self._ref(new))
            except NotFound:
                raise Problem(
                    f"{old.id} is in {old.region}, not in {new.region}.", "Correct the region.", at="region"
                ) from None

    def delete(self, ctx: Context[S], old: S) -> None:
        if ctx.verb == "delete":  # and not the end of a create that nobody can record
            self._require_replacement(ctx, old)
        with contextlib.suppress(ValueError):  # Pulumi does not tell a delete when the object was made
            ctx.born = ctx.born or datetime.fromisoformat(old.instance_launch_time or "").timestamp()
        old.instance_status = "deleting"
        ctx.save(old)
        try:
            self.cloud(ctx, old).delete(self._ref(old))
        except NotFound:
            self._require_home(ctx, old)
            self.release(ctx, old, seen=False)
            raise
        self.release(ctx, old, seen=True)

    def abandon(self, ctx: Context[S], made: S, old: S | None) -> bool:
        if old is not None:
            return False
        try:
            ctx.visible(lambda: self.delete(ctx, made))
        except NotFound:
            return not ctx.doubt
        return True

    def home(self, state: S) -> Place | None:
        return clouds.backend(cloud_name(state.cloud)).home(ref_of(state)) if state.cloud else None

    def here(self, ctx: Context[S], state: S) -> str:
        return self.cloud(ctx, state).here(ref_of(state))

    def ids(self, state: S) -> Ids:
        """The Go provider stored a time of its own."""
        return (
            state.instance_id,
            state.instance_launch_time if state.unread_arguments is not None else None,
            state.request_id,
        )

    def lag(self, state: S) -> float:
        return (state.cloud and clouds.backend(cloud_name(state.cloud)).lag(ref_of(state))) or super().lag(state)

    @classmethod
    def upgrade(cls, stored: dict[str, Any], version: int) -> None:
        stored["instance_status"] = stored.get("instance_status") or "running"
        stored["region"] = DEFAULT_REGION if stored.get("region") is None else stored["region"]
        if stored.get("unread_arguments") is not None and "request_id" not in stored and not stored.get("ssh_public"):
            stored["unread_arguments"] = sorted({*stored["unread_arguments"], *cls.unread(stored)})

    def cloud(self, ctx: Context[S], model: Shared) -> Backend:
        return clouds.backend(cloud_name(model.cloud))(self.api, ctx)

    def _ref(self, state: S) -> Ref:
        def claim(marks: Marks) -> None:
            request = record.request_in(marks.record)
            self.require_own(state, place=marks.place, ids=(marks.instance, marks.created, request))
            unconfirmed = state.request_id and not state.instance_id and not state.instance_launch_time
            if unconfirmed and marks.instance and not request and not identity.is_generated(state.id):
                raise Namesake(self.import_id(state) or state.id, certain=False)

        return ref_of(state)._replace(claim=claim)

    def _require_home(self, ctx: Context[S], state: S) -> None:
        self.require_own(state, place=self.here(ctx, state) if state.cloud_account else None)

    def _has_left_something(self, ctx: Context[S], state: S, absence: NotFound) -> bool:
        """A machine that is too young to count as gone is looked for again first."""
        certain = isinstance(absence, Gone) or not ctx.youth
        return state.instance_status in UNFINISHED or (certain and self.is_enlisted(ctx, state))

    def _may_be_stored(self, plan: Plan[S]) -> bool:
        """Whether this create may stand for a stored machine: a destroy begins with a normal plan."""
        if plan.replaces or plan.restores:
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
            raise Problem(f"Two resources have the id {new.id}.", "Give each its own, or set `name` instead.", at="id")

    def _review_new(self, ctx: Context[S], plan: Plan[S]) -> None:
        ssh_key.review_new(ctx, plan.config)
        unrecorded.warn_in_plan(ctx)
        replaced = replacement.replaced_id(plan)
        tainted = plan.replaces is not None and replacement.is_in_use(plan.replaces, runner=self.runner)
        try:
            self._check_arguments(plan.config)
            meant, cloud = self.complete(plan.new, plan.config), self.cloud(ctx, plan.new)
            spec = self.spec(meant, identity.LONGEST_ID)
            self._check_offline(ctx, meant, cloud, spec, {})
            if replaced or tainted:
                self._review_replacement(ctx, plan, meant, cloud, spec)
        except Problem as problem:
            if replaced or "edited" in plan.notes or not self._may_be_stored(plan):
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
                with contextlib.suppress(CallError):  # the delete asks again, and fails if it cannot
                    cloud.check_launch(spec)
            if service := self.review_service(ctx, plan, meant, cloud, spec):
                replacement.leave(plan, note | {"service": service})
        except Problem as problem:
            raise replacement.kept(replaced, problem) if replaced else problem from None

    def _warn_if_uncheckable(self, ctx: Context[S], plan: Plan[S], old: S) -> None:
        """Here, since the host drops the warnings of a replacement's second plan. That one reports any Problem."""
        try:
            with contextlib.suppress(Problem):
                self.spec(self.complete(plan.new, plan.config), old.id)
        except UnknownValue:
            summary = f"{old.id} will be deleted before it is known whether its replacement can launch."
            ctx.warn(summary, "Some values are known only in the apply. To be safe, set create_before_destroy.")

    def _require_replacement(self, ctx: Context[S], old: S) -> None:
        if not replacement.is_in_use(old, runner=self.runner) or not (note := replacement.note_for(ctx, old)):
            return
        self._require_none_unrecorded(ctx)
        try:
            replacement.check(self.api, ctx, note, lambda service: self.check_service(ctx, service))
        except Problem as problem:
            raise replacement.kept(old.id, problem) from None

    def _require_none_unrecorded(self, ctx: Context[S]) -> None:
        def find(attributes: dict[str, Any]) -> Found:
            machine: Any = Shared(**attributes)
            return self.cloud(ctx, machine).find(self._ref(machine))

        self.api.get(unrecorded.Unrecorded).require_none(ctx, find)

    def _check_offline(self, ctx: Context[S], meant: S, cloud: Backend, spec: Spec, keys: dict[str, str]) -> None:
        self._checked_boot(ctx, meant, cloud, spec, keys)
        self.check(ctx, meant, cloud, spec)

    def _checked_boot(self, ctx: Context[S], meant: S, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        boot = self.boot(ctx, meant, cloud, spec, keys)
        try:
            cloud.check(spec, "".join([boot.script, *boot.secrets.values()]))
        except Problem as problem:
            if problem.path[:1] == ("metadata",) and defaults.tags(self.api):
                problem.detail = f"{problem.detail} The provider's default_tags count as metadata.".strip()
            raise
        return boot

    def _whole_boot(self, ctx: Context[S], new: S, spec: Spec, boot: Boot) -> Boot:
        public = ssh_key.choose(new, ctx.config)
        end = time.gmtime(time.time() + (spec.max_lifetime or 0))
        expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", end) if spec.max_lifetime else ""
        return boot._replace(ssh_public=public, record=self.describe(new), expires=expires)


def _undescribed(machine: Shared) -> list[str]:
    """The unread arguments that say what the machine is like. The import found its region, in some spelling.

    A `repo` that has a value was read, and only waits for a configuration to confirm it.
    """
    found = ("region", *["repo"] * bool(getattr(machine, "repo", None)))
    return [
        name for name in machine.unread_arguments or () if name not in found and not fields(machine)[name].field.local
    ]
