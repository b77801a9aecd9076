"""Updating a cluster, with its fleet stopped and started around that if need be."""

import contextlib

from resources.clients.pcluster import Json, Refused
from resources.parallelcluster import cluster_losses, health, obstacles, queues
from resources.parallelcluster.cluster_model import Cluster
from resources.parallelcluster.dry_runs import CutOff, dry_run, dry_run_in_time
from resources.parallelcluster.fleet import REQUESTS, Fleet
from resources.parallelcluster.obstacles import NO_CHANGES
from resources.parallelcluster.remote import STOP_NOTE, Remote, checksum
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


class Update:
    """`held` is what really holds at each moment, and is what a failure leaves in the state.

    `new` has the provider's defaults, which the state never holds.
    """

    def __init__(self, ctx: Context[Cluster], remote: Remote, old: Cluster, new: Cluster, *, protected: bool) -> None:
        self.protected = protected
        self.text: str | None = old.cluster_configuration
        """The YAML that the cluster has before the update."""
        self.ctx, self.remote, self.new, self.held = ctx, remote, new, clone(old)
        self.fleet = Fleet(remote.api, remote.name)
        self.stuck: ProviderError | None = None
        self.latest: Json = {}
        """The last description that is known to be current."""
        self.wanted = differs(old, new, "cluster_configuration") or (new.force_update and not old.force_update)

    def run(self, result: Cluster) -> None:
        """`result` is the planned state, whose outputs this fills."""
        self.held.deletion_protection |= result.deletion_protection
        self.held.create_failed = result.create_failed
        self.ctx.save(self.held)
        self.latest = before = self.remote.settled(self.ctx)
        if self.wanted or self.held.fleet_restart_pending:
            health.require_ready(before)
        batch = (before.get("scheduler") or {}).get("type") == "awsbatch"
        stop, start = ("DISABLED", "ENABLED") if batch else ("STOP_REQUESTED", "START_REQUESTED")
        try:
            if self.wanted:
                self.guard_storage(before)
                self.change(before, stop)
        except (Cancelled, OperationTimeoutError, PollingError, UnconfirmedRequestError):
            self.restart_in_passing(start)
            raise
        except NotFoundError:
            raise
        except ProviderError:
            if self.stuck:
                self.warn_stopped("It cannot be started until the rollback has been continued.", "Then the next")
                raise
            try:
                self.restart(start)
            except ProviderError as second:
                self.warn_stopped(second.summary)
            raise
        self.restart(start)
        result.take(self.latest)
        result.stored_configuration_sha256 = self.held.stored_configuration_sha256
        result.fleet_restart_pending = False

    def guard_storage(self, before: Json) -> None:
        """Against what ParallelCluster holds now: the plan may have lacked either text."""
        try:
            self.text = self.remote.stored_configuration(before)
        except ProviderError as problem:
            if not self.new.force_update and NO_CHANGES in getattr(self.objection(before), "message", ""):
                self.text = None  # so that nothing is forced
                return
            cluster_losses.require_override(self.new, problem.summary, protected=self.protected)
        self.remote.discretion.texts.append(self.text)
        if self.text:
            cluster_losses.require_consent(self.new, self.text, protected=self.protected)

    def objection(self, before: Json) -> Refused | None:
        try:
            obstacles.ask(self.remote, before, self.text, self.new, dry_run_in_time if self.moves(before) else dry_run)
        except Refused as refusal:
            return refusal
        return None

    def moves(self, before: Json) -> bool:
        """Whether it changes a MountDir under running nodes, which must never be sent."""
        return bool(obstacles.moved_mounts(before, self.text, self.new))

    def change(self, before: Json, stop: str) -> None:
        """If the dry run takes too long, the update itself is the question: unless forced, it is refused alike."""
        note, stopping = "", self.new.stop_fleet_for_update
        if self.moves(before) and (objection := self.objection(before)):
            if not (stopping and obstacles.needs_stop(objection, before, self.new)):
                raise obstacles.explain(objection, before, stopping=stopping)
            note = self.make_way(before, objection, stop)
        elif stopping:
            try:
                objection = self.objection(before)
            except CutOff:
                if not (objection := self.send(before, self.make_way(before, None, stop), forced=False)):
                    return
            note = self.make_way(before, objection, stop)
        refusal = self.send(before, note, forced=self.new.force_update)
        if refusal and NO_CHANGES in refusal.message and queues.reordered(self.text, self.new.cluster_configuration):
            refusal = self.send(before, note, forced=True)  # with no other change, this overrides no update policy
        if not refusal:
            return
        if NO_CHANGES not in refusal.message:
            raise obstacles.explain(refusal, before, stopping=stopping) from refusal
        if self.held.cluster_configuration is not None:
            cluster_losses.warn_unsent(self.ctx, self.remote.title)
        self.hold(checksum(self.remote.configuration(before) or ""))  # ParallelCluster keeps its old text

    def make_way(self, before: Json, objection: Refused | None, stop: str) -> str:
        """Stop the fleet if the update needs that. Gives the note for the head of the YAML."""
        status, stopped = before.get("computeFleetStatus", ""), None
        if objection and obstacles.needs_stop(objection, before, self.new):
            status = self.fleet.describe()["status"]
            if REQUESTS.get(status, status) != stop:  # a fleet that the user is stopping stays stopped
                self.record(restart_pending=True)
            stopped = self.fleet.move(self.ctx, stop)
        if self.held.fleet_restart_pending:
            return STOP_NOTE.format((stopped or self.fleet.describe()).get("lastStatusUpdatedTime") or "-")
        if REQUESTS.get(status) == stop:
            summary = f"The compute fleet of {self.remote.title} was stopped before this update, and stays so."
            self.ctx.warn(summary, "If an apply that was killed stopped it, start it again.")
        return ""

    def send(self, before: Json, note: str, *, forced: bool) -> Refused | None:
        """Update, and wait for the outcome."""
        request: Json = self.new.request() | {"forceUpdate": forced or None}
        digest = checksum(request["clusterConfiguration"])
        request["clusterConfiguration"] = note + request["clusterConfiguration"]

        def find() -> Json | None:
            now = self.remote.describe()
            moved = self.remote.revision(now) != self.remote.revision(before)
            changed = digest != self.held.stored_configuration_sha256
            return {} if moved or (changed and checksum(self.remote.configuration(now) or "") == digest) else None

        def send() -> Json:
            return self.remote.submit("update-cluster", request)

        try:
            self.remote.show_findings(self.ctx.send_once(self.held, send=send, find=find, unique=True))
        except Refused as refusal:
            return refusal
        self.latest = found = self.remote.updated(self.ctx, before)
        if not found["clusterStatus"].endswith("_COMPLETE"):
            failure, self.stuck = self.remote.failure("UPDATE", found), health.stuck(found)
            if self.stuck:
                failure.detail = f"{failure.detail}\n\n{self.stuck.summary} {self.stuck.detail}".strip()
            raise failure
        self.hold(digest)
        return None

    def hold(self, digest: str) -> None:
        self.held.cluster_configuration, self.held.force_update = self.new.cluster_configuration, self.new.force_update
        self.held.stored_configuration_sha256 = digest
        self.held.list_storage()
        self.ctx.save(self.held)

    def restart(self, start: str) -> None:
        if self.held.fleet_restart_pending:
            self.fleet.request(start)
            self.record(restart_pending=False)
            self.fleet.wait(self.ctx, start)

    def restart_in_passing(self, start: str) -> None:
        """There is no time to wait for a busy stack: ask once, or leave it to the next apply."""
        if self.held.fleet_restart_pending:
            with self.ctx.cleanup(), contextlib.suppress(ProviderError):
                self.fleet.ask(start)
                self.record(restart_pending=False)
            self.warn_stopped("The apply was cut short.")

    def warn_stopped(self, cause: str, which: str = "The next") -> None:
        if self.held.fleet_restart_pending:
            summary = f"The compute fleet of {self.remote.title} is left stopped."
            self.ctx.warn(summary, f"{cause} {which} apply starts it again.")

    def record(self, *, restart_pending: bool) -> None:
        self.held.fleet_restart_pending = restart_pending
        self.ctx.save(self.held)
