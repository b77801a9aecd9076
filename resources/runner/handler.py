"""Implements read, update and delete for both resources, and the steps from which each builds its create."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, TypeVar

from resources.common.compute import clouds, defaults, machine_ids, record
from resources.common.compute.clouds import (
    ALL_REGIONS,
    DEFAULT_REGION,
    BootData,
    CreateTracker,
    IdTakenError,
    InstanceIdentity,
    InstanceStatus,
    MachineRef,
    cloud_name,
)
from resources.runner import imported, key_arguments, replacement, unrecorded
from resources.runner.create_tracker import StateTracker
from resources.runner.model import MachineModel, if_known, ref_of
from resources.runner.planning import Launch, MachinePlanBase
from resources.runner.readiness import MachineWaiter
from tfplugin import (
    Context,
    GoneError,
    IdentityMismatchError,
    NotFoundError,
    ProviderError,
    Scope,
    UniqueIds,
    undo_create,
)

S = TypeVar("S", bound=MachineModel)

ROLLBACK_SECONDS = 600
UNFINISHED = ("starting", "deleting")
"""The `instance_status` after a failed create or delete. Such a machine stays in the state until it is deleted."""


class MachineResourceBase(MachinePlanBase[S]):
    """The base of both resources.

    Each writes its own `create` as one sequence: `resolve`, `validate_launch`, and then within `track_create`
    `launch_machine`, a wait, and `set_running`.
    """

    def unregister_runner(self, ctx: Context[S], state: S, *, machine_deleted: bool) -> None:
        """Unregister the runner of a machine that is gone. `machine_deleted` is set if this operation deleted it."""

    def is_registered(self, ctx: Context[S], state: S) -> bool:
        """Return whether a CI service still lists the machine's runner."""
        return False

    def encode_record(self, new: S) -> str:
        return record.encode(new, request_id=new.request_id)

    def resolve(self, ctx: Context[S], new: S) -> Launch[S]:
        """Check that the create may start, assign its id and region, and gather the rest of its inputs."""
        self._check_arguments(ctx.config)
        self._claim_id(ctx, new)
        self._require_none_unrecorded(ctx)
        replacement.remove_note(new)
        cloud, has_chosen_id = self.cloud(ctx, new), bool(new.id)
        new.id, new.request_id = new.id or machine_ids.new_id(new.name), ctx.idempotency_token
        new.region = defaults.region(self.api, new.cloud) if new.region is None else new.region
        arguments = self.resolve_arguments(new, ctx.config)
        spec = self.spec(arguments, new.id)
        credentials = cloud.forwarded_credentials(spec) if spec.forward_credentials and spec.removes_itself else {}
        return Launch(arguments, cloud, spec, credentials, has_chosen_id)

    @contextlib.contextmanager
    def track_create(
        self, ctx: Context[S], new: S, launch: Launch[S], unregister: Callable[[bool], None] = lambda _: None
    ) -> Iterator[CreateTracker]:
        """Save the create's progress, and delete the machine if the block fails.

        `unregister` runs after that. It is told whether this create may have had a machine: it has none if it failed
        before the launch, or if a concurrent create got the id.
        """
        if launch.has_chosen_id:
            launch.cloud.require_unused_id(ref_of(new))
        new.instance_status = "starting"
        with unrecorded.create_note(new) as note:
            tracker = StateTracker(ctx, new, note)

            def undo(error: BaseException) -> None:
                had_machine = tracker.has_begun and not isinstance(error, IdTakenError)
                if had_machine:
                    delete = functools.partial(launch.cloud.delete, self._ref(new))
                    had_machine = undo_create(ctx, new.id, delete, accepted=tracker.is_accepted) != "not_created"
                else:
                    ctx.discard_saved()
                with ctx.cleanup(ROLLBACK_SECONDS):  # a slow delete must not use up the time for this
                    unregister(had_machine)

            with ctx.on_failure(undo, seconds=ROLLBACK_SECONDS):
                yield tracker

    def launch_machine(
        self, ctx: Context[S], new: S, launch: Launch[S], boot: BootData, tracker: CreateTracker
    ) -> None:
        """Add the SSH key, the record and the expiry time to the boot data, and have the cloud start the machine."""
        self.validate_with_boot(launch, boot)  # a real credential may be larger than the estimate
        public_key, lifetime = key_arguments.choose(new, ctx.config), launch.spec.max_lifetime
        expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + lifetime)) if lifetime else ""
        boot = boot._replace(ssh_public=public_key, record=self.encode_record(new), expires=expires)
        launch.cloud.create(launch.spec, boot, tracker)

    def waiter(self, ctx: Context[S], new: S, launch: Launch[S]) -> MachineWaiter:
        return MachineWaiter(ctx, launch.cloud, self._ref(new))

    def set_running(self, new: S, status: InstanceStatus) -> None:
        """Assign the outputs of a machine that has started."""
        new.instance_status, new.instance_ip, new.instance_launch_time = "running", status.ip, status.launch_time
        new.instance_id = new.instance_id or status.identity.instance or None

    def read(self, ctx: Context[S], state: S) -> None:
        if ctx.importing and state.region == ALL_REGIONS:
            self.find_location(ctx, state)
        try:
            found = self.cloud(ctx, state).find_consistent(self._ref(state))
            if found.phase == "ended":
                raise GoneError(f"{state.id} has ended.")
        except NotFoundError as error:
            if isinstance(error, IdentityMismatchError) or not self._has_left_something(ctx, state, error):
                raise
            self._verify_scope(ctx, state)
            found = InstanceStatus("remains")
        if ctx.importing:
            imported.restore_arguments(state, found.identity.record)
        state.cloud_account = found.account or state.cloud_account
        state.kubernetes_cluster = found.cluster or state.kubernetes_cluster
        state.instance_id = state.instance_id or found.identity.instance or None
        state.request_id = state.request_id or found.identity.request or record.request_id(found.identity.record)
        if ctx.importing and not ctx.stateless:
            unrecorded.forget(state)
        state.instance_status, state.instance_ip = found.phase, found.ip
        state.instance_launch_time = state.instance_launch_time or found.launch_time

    def update(self, ctx: Context[S], old: S, new: S) -> None:
        """Record secrets, and arguments that an import could not read. The machine itself never changes.

        A new spelling of the region is verified, because a wrong region would lose the machine.
        """
        key_arguments.apply_move(old, new, ctx.config)
        if ref_of(old).region != ref_of(new).region:
            try:
                self.cloud(ctx, new).find(self._ref(new))
            except NotFoundError:
                raise ProviderError(
                    f"{old.id} is in {old.region}, not in {new.region}.",
                    "Correct the region.",
                    code="wrong_region",
                    at="region",
                ) from None

    def delete(self, ctx: Context[S], old: S) -> None:
        if ctx.verb == "delete":  # this also runs as the rollback of a create
            self._require_replacement(ctx, old)
        only_parts, old.instance_status = old.instance_status == "remains", "deleting"
        ctx.save(old)
        try:
            self.cloud(ctx, old).delete(self._ref(old))
        except NotFoundError:
            self._verify_scope(ctx, old)
            self.unregister_runner(ctx, old, machine_deleted=False)
            if only_parts and not old.cloud_account:  # the refresh found its parts, so the account is right
                return
            raise
        self.unregister_runner(ctx, old, machine_deleted=True)

    def rollback(self, ctx: Context[S], created: S, old: S | None) -> bool:
        return old is None and undo_create(ctx, created.id, lambda: self.delete(ctx, created)) != "may_remain"

    def creation_time(self, state: S) -> float | None:
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(state.instance_launch_time or "").timestamp()
        return None

    def display_name(self, state: S) -> str | None:
        """Prefer the id, which is the machine's name in its cloud. `name` is only a word in it."""
        return if_known(state, "id") or if_known(state, "name") or None

    def stored_scope(self, state: S) -> Scope | None:
        return clouds.backend_class(cloud_name(state.cloud)).stored_scope(ref_of(state)) if state.cloud else None

    def current_scope(self, ctx: Context[S], state: S) -> str:
        return self.cloud(ctx, state).current_scope(ref_of(state))

    def is_short_lived(self, state: S) -> bool:
        """Also return True for a machine with a request id: it lacks an account only if its launch failed."""
        return bool(self.is_runner or state.spot or state.max_lifetime or state.request_id)

    def unique_ids(self, state: S) -> UniqueIds:
        """Return the ids, without the launch time if the Go provider stored it: that is its own clock's time."""
        return (
            state.instance_id,
            state.instance_launch_time if state.unread_arguments is not None else None,
            state.request_id,
        )

    def consistency_timeout(self, state: S) -> float:
        return (
            state.cloud and clouds.backend_class(cloud_name(state.cloud)).consistency_timeout(ref_of(state))
        ) or super().consistency_timeout(state)

    @classmethod
    def upgrade_state(cls, stored: dict[str, Any], version: int) -> None:
        stored["instance_status"] = stored.get("instance_status") or "running"
        stored["region"] = DEFAULT_REGION if stored.get("region") is None else stored["region"]
        if stored.get("unread_arguments") is not None and "request_id" not in stored and not stored.get("ssh_public"):
            stored["unread_arguments"] = sorted({*stored["unread_arguments"], *cls.unread_arguments(stored)})

    def _ref(self, state: S) -> MachineRef:
        """Return the machine's reference, with the check that rejects another machine of the same id."""

        def verify(identity: InstanceIdentity) -> None:
            request = identity.request or record.request_id(identity.record)
            self.verify_ownership(state, scope=identity.scope, ids=(identity.instance, identity.created, request))
            unconfirmed = state.request_id and not state.instance_id and not state.instance_launch_time
            if unconfirmed and identity.instance and not request and not machine_ids.is_generated(state.id):
                raise IdentityMismatchError(self.import_id(state) or state.id, certain=False)

        return ref_of(state)._replace(verify_ownership=verify)

    def _verify_scope(self, ctx: Context[S], state: S) -> None:
        self.verify_ownership(state, scope=self.current_scope(ctx, state) if state.cloud_account else None)

    def _has_left_something(self, ctx: Context[S], state: S, absence: NotFoundError) -> bool:
        """Return whether a machine that was not found may have left parts or a registration behind.

        The registration is checked only once the absence can no longer be eventual consistency.
        """
        certain = isinstance(absence, GoneError) or not ctx.consistency_remaining
        return state.instance_status in UNFINISHED or (certain and self.is_registered(ctx, state))

    def _require_replacement(self, ctx: Context[S], old: S) -> None:
        """Refuse to delete a machine that is in use if its planned replacement could not launch."""
        if not replacement.is_in_use(old, runner=self.is_runner) or not (note := replacement.load_note(ctx, old)):
            return
        self._require_none_unrecorded(ctx)
        try:
            replacement.check(self.api, ctx, note, old, lambda service: self.check_registration(ctx, service))
        except ProviderError as error:
            raise replacement.kept_error(old.id, error) from None

    def _require_none_unrecorded(self, ctx: Context[S]) -> None:
        def find(attributes: dict[str, Any]) -> InstanceStatus:
            machine: Any = MachineModel(**attributes)
            return self.cloud(ctx, machine).find(self._ref(machine))

        self.api.get(unrecorded.UnrecordedMachines).require_none(ctx, find)
