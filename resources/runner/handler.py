"""The life cycle that a runner and a plain machine share."""

import contextlib
import time
from abc import abstractmethod
from datetime import datetime
from typing import Any, TypeVar

from resources.runner import (
    clouds,
    defaults,
    identity,
    record,
    replacement,
    ssh_key,
    unrecorded,
    write_only,
)
from resources.runner.clouds import EVERYWHERE, Backend, Boot, Found, Making, Marks, Ref, Spec
from resources.runner.making import Progress
from resources.runner.model import DEFAULT_REGION, Shared, cloud_name, ref_of
from resources.runner.planning import Planned
from resources.runner.readiness import Watch
from tfplugin import (
    Cancelled,
    Context,
    GoneError,
    IdentityMismatchError,
    NotFoundError,
    PollingError,
    ProviderError,
    Scope,
    UniqueIds,
)

S = TypeVar("S", bound=Shared)

UNFINISHED = ("starting", "deleting")
"""The `instance_status` of a create or a delete that failed. Only a delete is sure to leave nothing of these."""


class Handler(Planned[S]):
    @abstractmethod
    def await_ready(self, ctx: Context[S], new: S, spec: Spec, watch: Watch) -> Found: ...

    def enlist(self, ctx: Context[S], new: S, cloud: Backend, spec: Spec, making: Making) -> None:
        """The last step before the machine is made."""

    def release(self, ctx: Context[S], state: S, *, seen: bool) -> None:
        """Undo `enlist`, once the machine is gone. `seen`: this operation has deleted it."""

    def is_enlisted(self, ctx: Context[S], state: S) -> bool:
        return False

    def describe(self, new: S) -> str:
        return record.write(new)

    def create(self, ctx: Context[S], new: S) -> None:
        with write_only.pointing(ctx, ctx.config):
            self._create(ctx, new)

    def _create(self, ctx: Context[S], new: S) -> None:
        cloud, chosen = self.cloud(ctx, new), bool(new.id)
        self._check_arguments(ctx.config)
        self._claim_id(ctx, new)
        self._require_none_unrecorded(ctx)
        replacement.withdraw(new)
        new.id, new.request_id = new.id or identity.new_id(new.name), ctx.idempotency_token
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
                if not isinstance(error, PollingError):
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
                raise GoneError(f"{state.id} has ended.")
        except NotFoundError as error:
            if isinstance(error, IdentityMismatchError) or not self._has_left_something(ctx, state, error):
                raise
            self._require_home(ctx, state)
            found = Found("remains")
        if ctx.importing:
            record.restore(state, found.marks.record)
        state.cloud_account = found.account or state.cloud_account
        state.kubernetes_cluster = found.cluster or state.kubernetes_cluster
        state.instance_id = state.instance_id or found.marks.instance or None
        state.request_id = state.request_id or found.marks.request or record.request_in(found.marks.record)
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
            except NotFoundError:
                raise ProviderError(
                    f"{old.id} is in {old.region}, not in {new.region}.", "Correct the region.", at="region"
                ) from None

    def delete(self, ctx: Context[S], old: S) -> None:
        if ctx.verb == "delete":  # and not the end of a create that nobody can record
            self._require_replacement(ctx, old)
        with contextlib.suppress(ValueError):  # Pulumi does not tell a delete when the object was made
            ctx.created_at = ctx.created_at or datetime.fromisoformat(old.instance_launch_time or "").timestamp()
        only_parts, old.instance_status = old.instance_status == "remains", "deleting"
        ctx.save(old)
        try:
            self.cloud(ctx, old).delete(self._ref(old))
        except NotFoundError:
            self._require_home(ctx, old)
            self.release(ctx, old, seen=False)
            if only_parts and not old.cloud_account:  # the refresh found them here, so this is its account
                return
            raise
        self.release(ctx, old, seen=True)

    def rollback(self, ctx: Context[S], made: S, old: S | None) -> bool:
        if old is not None:
            return False
        try:
            ctx.retry_not_found(lambda: self.delete(ctx, made))
        except NotFoundError:
            return not ctx.pending_request
        return True

    def stored_scope(self, state: S) -> Scope | None:
        return clouds.backend(cloud_name(state.cloud)).home(ref_of(state)) if state.cloud else None

    def current_scope(self, ctx: Context[S], state: S) -> str:
        return self.cloud(ctx, state).here(ref_of(state))

    def is_short_lived(self, state: S) -> bool:
        """A machine that has a request id and no account is one whose launch failed."""
        return bool(self.runner or state.spot or state.max_lifetime or state.request_id)

    def unique_ids(self, state: S) -> UniqueIds:
        """The Go provider stored a time of its own."""
        return (
            state.instance_id,
            state.instance_launch_time if state.unread_arguments is not None else None,
            state.request_id,
        )

    def consistency_timeout(self, state: S) -> float:
        return (
            state.cloud and clouds.backend(cloud_name(state.cloud)).lag(ref_of(state))
        ) or super().consistency_timeout(state)

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        stored["instance_status"] = stored.get("instance_status") or "running"
        stored["region"] = DEFAULT_REGION if stored.get("region") is None else stored["region"]
        if stored.get("unread_arguments") is not None and "request_id" not in stored and not stored.get("ssh_public"):
            stored["unread_arguments"] = sorted({*stored["unread_arguments"], *cls.unread_arguments(stored)})

    def _ref(self, state: S) -> Ref:
        def claim(marks: Marks) -> None:
            request = marks.request or record.request_in(marks.record)
            self.verify_ownership(state, scope=marks.place, ids=(marks.instance, marks.created, request))
            unconfirmed = state.request_id and not state.instance_id and not state.instance_launch_time
            if unconfirmed and marks.instance and not request and not identity.is_generated(state.id):
                raise IdentityMismatchError(self.import_id(state) or state.id, certain=False)

        return ref_of(state)._replace(claim=claim)

    def _require_home(self, ctx: Context[S], state: S) -> None:
        self.verify_ownership(state, scope=self.current_scope(ctx, state) if state.cloud_account else None)

    def _has_left_something(self, ctx: Context[S], state: S, absence: NotFoundError) -> bool:
        """A machine that is too young to count as gone is looked for again first."""
        certain = isinstance(absence, GoneError) or not ctx.consistency_remaining
        return state.instance_status in UNFINISHED or (certain and self.is_enlisted(ctx, state))

    def _require_replacement(self, ctx: Context[S], old: S) -> None:
        if not replacement.is_in_use(old, runner=self.runner) or not (note := replacement.note_for(ctx, old)):
            return
        self._require_none_unrecorded(ctx)
        try:
            replacement.check(self.api, ctx, note, old, lambda service: self.check_service(ctx, service))
        except ProviderError as problem:
            raise replacement.kept(old.id, problem) from None

    def _require_none_unrecorded(self, ctx: Context[S]) -> None:
        def find(attributes: dict[str, Any]) -> Found:
            machine: Any = Shared(**attributes)
            return self.cloud(ctx, machine).find(self._ref(machine))

        self.api.get(unrecorded.Unrecorded).require_none(ctx, find)

    def _whole_boot(self, ctx: Context[S], new: S, spec: Spec, boot: Boot) -> Boot:
        public = ssh_key.choose(new, ctx.config)
        end = time.gmtime(time.time() + (spec.max_lifetime or 0))
        expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", end) if spec.max_lifetime else ""
        return boot._replace(ssh_public=public, record=self.describe(new), expires=expires)
