"""Updates a cluster, stopping its compute fleet before and starting it afterwards if the update needs that."""

import contextlib

from resources.clients.pcluster import Json, RefusedError
from resources.parallelcluster import health
from resources.parallelcluster.cluster import destructive_changes, queues, update_policies
from resources.parallelcluster.cluster.model import ClusterModel
from resources.parallelcluster.cluster.update_policies import NO_CHANGES
from resources.parallelcluster.compute_fleet import REQUESTS, ComputeFleet
from resources.parallelcluster.dry_runs import DryRunTimeoutError, dry_run, dry_run_with_fallback
from resources.parallelcluster.remote import STOP_NOTE, RemoteStack, checksum
from tfplugin import (
    Cancelled,
    Context,
    NotFoundError,
    OperationTimeoutError,
    PollingError,
    ProviderError,
    UnconfirmedRequestError,
    clone,
    differs,
)


class ClusterUpdate:
    """One update of a cluster. `run` is the entry point.

    `current` tracks the cluster's real state at each step, and is what a failure leaves in the state.
    `new` has the provider's defaults, which the state never has.
    """

    def __init__(
        self, ctx: Context[ClusterModel], remote: RemoteStack, old: ClusterModel, new: ClusterModel, *, protected: bool
    ) -> None:
        self.protected = protected
        self.text: str | None = old.cluster_configuration
        """The YAML that the cluster has before the update."""
        self.ctx, self.remote, self.new, self.current = ctx, remote, new, clone(old)
        self.fleet = ComputeFleet(remote.api, remote.name)
        self.rollback_error: ProviderError | None = None
        self.latest: Json = {}
        """The last description that is known to be current."""
        self.needs_request = differs(old, new, "cluster_configuration") or (new.force_update and not old.force_update)

    def run(self, result: ClusterModel) -> None:
        """Carry out the update, and fill in the outputs of `result`, the planned state."""
        self.current.deletion_protection |= result.deletion_protection
        self.current.create_failed = result.create_failed
        self.ctx.save(self.current)
        self.latest = before = self.remote.wait_stable(self.ctx)
        if self.needs_request or self.current.fleet_restart_pending:
            health.require_ready(before)
        batch = (before.get("scheduler") or {}).get("type") == "awsbatch"
        stop, start = ("DISABLED", "ENABLED") if batch else ("STOP_REQUESTED", "START_REQUESTED")
        try:
            if self.needs_request:
                self.guard_storage(before)
                self.apply_change(before, stop)
        except (Cancelled, OperationTimeoutError, PollingError, UnconfirmedRequestError):
            self.try_restart(start)
            raise
        except NotFoundError:
            raise
        except ProviderError:
            if self.rollback_error:
                self.warn_stopped("It cannot be started until the rollback has been continued.", "Then the next")
                raise
            try:
                self.restart(start)
            except ProviderError as second:
                self.warn_stopped(second.summary)
            raise
        self.restart(start)
        result.flatten(self.latest)
        result.stored_configuration_sha256 = self.current.stored_configuration_sha256
        result.fleet_restart_pending = False

    def guard_storage(self, before: Json) -> None:
        """Refuse to delete storage without consent. The plan may have lacked either configuration, so check again."""
        try:
            self.text = self.remote.stored_configuration(before)
        except ProviderError as error:
            if not self.new.force_update and NO_CHANGES in getattr(self.find_refusal(before), "message", ""):
                self.text = None  # so that nothing is forced
                return
            destructive_changes.require_override(self.new, error.summary, protected=self.protected)
        self.remote.redactor.configurations.append(self.text)
        if self.text:
            destructive_changes.require_consent(self.new, self.text, protected=self.protected)

    def find_refusal(self, before: Json) -> RefusedError | None:
        """Dry-run the update, and return ParallelCluster's refusal, if any."""
        try:
            update_policies.dry_run_update(
                self.remote, before, self.text, self.new, dry_run_with_fallback if self.moves_mount(before) else dry_run
            )
        except RefusedError as refusal:
            return refusal
        return None

    def moves_mount(self, before: Json) -> bool:
        """Return whether the update changes a MountDir under running nodes, which must never be sent."""
        return bool(update_policies.moved_mounts(before, self.text, self.new))

    def apply_change(self, before: Json, stop: str) -> None:
        """Stop the fleet if necessary, and send the update.

        If the dry run times out, the update is sent unforced in its place: ParallelCluster refuses both alike.
        """
        note, stopping = "", self.new.stop_fleet_for_update
        if self.moves_mount(before) and (objection := self.find_refusal(before)):
            if not (stopping and update_policies.needs_stop(objection, before, self.new)):
                raise update_policies.explain(objection, before, stopping=stopping)
            note = self.stop_fleet_if_needed(before, objection, stop)
        elif stopping:
            try:
                objection = self.find_refusal(before)
            except DryRunTimeoutError:
                if not (objection := self.send(before, self.stop_fleet_if_needed(before, None, stop), forced=False)):
                    return
            note = self.stop_fleet_if_needed(before, objection, stop)
        refusal = self.send(before, note, forced=self.new.force_update)
        if refusal and NO_CHANGES in refusal.message and queues.reordered(self.text, self.new.cluster_configuration):
            refusal = self.send(before, note, forced=True)  # with no other change, this overrides no update policy
        if not refusal:
            return
        if NO_CHANGES not in refusal.message:
            raise update_policies.explain(refusal, before, stopping=stopping) from refusal
        if self.current.cluster_configuration is not None:
            destructive_changes.warn_unsent(self.ctx, self.remote.title)
        self.save_configuration(checksum(self.remote.configuration(before) or ""))  # ParallelCluster keeps its old text

    def stop_fleet_if_needed(self, before: Json, objection: RefusedError | None, stop: str) -> str:
        """Stop the fleet if the update needs that. Return the comment to put at the top of the YAML."""
        status, stopped = before.get("computeFleetStatus", ""), None
        if objection and update_policies.needs_stop(objection, before, self.new):
            status = self.fleet.describe()["status"]
            if REQUESTS.get(status, status) != stop:  # a fleet that the user is stopping stays stopped
                self.save_restart_pending(restart_pending=True)
            stopped = self.fleet.set_status(self.ctx, stop)
        if self.current.fleet_restart_pending:
            return STOP_NOTE.format((stopped or self.fleet.describe()).get("lastStatusUpdatedTime") or "-")
        if REQUESTS.get(status) == stop:
            summary = f"The compute fleet of {self.remote.title} was stopped before this update, and stays stopped."
            self.ctx.warn(
                summary, "If an apply that was killed stopped it, start it again.", code="fleet_stays_stopped"
            )
        return ""

    def send(self, before: Json, note: str, *, forced: bool) -> RefusedError | None:
        """Send the update once and wait for it. Return ParallelCluster's refusal, if any."""
        request: Json = self.new.request() | {"forceUpdate": forced or None}
        digest = checksum(request["clusterConfiguration"])
        request["clusterConfiguration"] = note + request["clusterConfiguration"]

        def find() -> Json | None:
            now = self.remote.describe()
            moved = self.remote.revision(now) != self.remote.revision(before)
            changed = digest != self.current.stored_configuration_sha256
            return {} if moved or (changed and checksum(self.remote.configuration(now) or "") == digest) else None

        def send() -> Json:
            return self.remote.submit("update-cluster", request)

        try:
            self.remote.show_findings(self.ctx.send_once(self.current, send=send, find=find, unique=True))
        except RefusedError as refusal:
            return refusal
        self.latest = found = self.remote.wait_updated(self.ctx, before)
        if not found["clusterStatus"].endswith("_COMPLETE"):
            failure, self.rollback_error = self.remote.failure("UPDATE", found), health.rollback_error(found)
            if self.rollback_error:
                failure.detail = (
                    f"{failure.detail}\n\n{self.rollback_error.summary} {self.rollback_error.detail}".strip()
                )
            raise failure
        self.save_configuration(digest)
        return None

    def save_configuration(self, digest: str) -> None:
        """Save the new configuration in the state."""
        self.current.cluster_configuration, self.current.force_update = (
            self.new.cluster_configuration,
            self.new.force_update,
        )
        self.current.stored_configuration_sha256 = digest
        self.current.list_storage()
        self.ctx.save(self.current)

    def restart(self, start: str) -> None:
        if self.current.fleet_restart_pending:
            self.fleet.request(start)
            self.save_restart_pending(restart_pending=False)
            self.fleet.wait(self.ctx, start)

    def try_restart(self, start: str) -> None:
        """Ask once to restart the fleet after an interruption. If the stack is busy, the next apply restarts it."""
        if self.current.fleet_restart_pending:
            with self.ctx.cleanup(), contextlib.suppress(ProviderError):
                self.fleet.request_once(start)
                self.save_restart_pending(restart_pending=False)
            self.warn_stopped("The apply was interrupted.")

    def warn_stopped(self, cause: str, which: str = "The next") -> None:
        if self.current.fleet_restart_pending:
            summary = f"The compute fleet of {self.remote.title} is left stopped."
            self.ctx.warn(summary, f"{cause} {which} apply starts it again.", code="fleet_left_stopped")

    def save_restart_pending(self, *, restart_pending: bool) -> None:
        self.current.fleet_restart_pending = restart_pending
        self.ctx.save(self.current)
