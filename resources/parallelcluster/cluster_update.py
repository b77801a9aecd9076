"""Updating a cluster, with its fleet stopped and started around that if need be."""

import contextlib

from resources.clients.pcluster import Json, Refused
from resources.parallelcluster import cluster_check
from resources.parallelcluster.cluster_model import Cluster
from resources.parallelcluster.fleet import REQUESTS, Fleet
from resources.parallelcluster.stacks import STOP_NOTE, Remote, checksum
from tfplugin import Blind, Cancelled, Context, NotFound, Problem, TimedOut, Unconfirmed, clone, differs


class Update:
    """`held` is what really holds at each moment, and is what a failure leaves in the state."""

    def __init__(self, ctx: Context[Cluster], remote: Remote, old: Cluster, new: Cluster) -> None:
        self.ctx, self.remote, self.new, self.held = ctx, remote, new, clone(old)
        self.fleet = Fleet(remote.api, remote.name)
        self.wanted = differs(old, new, "cluster_configuration") or (new.force_update and not old.force_update)

    def run(self) -> None:
        self.held.deletion_protection |= self.new.deletion_protection
        self.ctx.save(self.held)
        before = self.remote.settled(self.ctx)
        batch = (before.get("scheduler") or {}).get("type") == "awsbatch"
        stop, start = ("DISABLED", "ENABLED") if batch else ("STOP_REQUESTED", "START_REQUESTED")
        try:
            if self.wanted:
                self.change(before, self.make_way(before, stop) if self.new.stop_fleet_for_update else "")
        except (Cancelled, TimedOut, Blind, Unconfirmed):
            self.restart_in_passing(start)
            raise
        except NotFound:
            raise
        except Problem:
            try:
                self.restart(start)
            except Problem as second:
                self.warn_stopped(second.summary)
            raise
        self.restart(start)
        self.new.take(self.remote.describe())
        self.new.stored_configuration_sha256 = self.held.stored_configuration_sha256
        self.new.fleet_restart_pending = False

    def make_way(self, before: Json, stop: str) -> str:
        """Stop the fleet if the update needs that. Gives the note for the head of the YAML."""
        status, stopped = before.get("computeFleetStatus", ""), None
        if cluster_check.must_stop_fleet(self.remote, self.new):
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

    def change(self, before: Json, note: str) -> None:
        request: Json = self.new.request() | {"forceUpdate": self.new.force_update or None}
        digest = checksum(request["clusterConfiguration"])
        request["clusterConfiguration"] = note + request["clusterConfiguration"]

        def find() -> Json | None:
            now = self.remote.describe()
            moved = any(now.get(key) != before.get(key) for key in ("clusterStatus", "lastUpdatedTime"))
            changed = digest != self.held.stored_configuration_sha256
            return {} if moved or (changed and checksum(self.remote.configuration(now) or "") == digest) else None

        def send() -> Json:
            return self.remote.api.once("update-cluster", **request)

        try:
            self.remote.show_findings(self.ctx.once(self.held, send=send, find=find, unique=True))
        except Refused as refusal:
            if cluster_check.NO_CHANGES not in refusal.message:
                raise cluster_check.explain(refusal, stopping=self.new.stop_fleet_for_update) from refusal
            digest = checksum(self.remote.configuration(before) or "")  # ParallelCluster keeps its old text
        else:
            if not (found := self.remote.settled(self.ctx))["clusterStatus"].endswith("_COMPLETE"):
                raise self.remote.failure("UPDATE", found)
        self.held.cluster_configuration, self.held.force_update = self.new.cluster_configuration, self.new.force_update
        self.held.stored_configuration_sha256 = digest
        self.ctx.save(self.held)

    def restart(self, start: str) -> None:
        if self.held.fleet_restart_pending:
            self.fleet.request(start)
            self.record(restart_pending=False)
            self.fleet.wait(self.ctx, start)

    def restart_in_passing(self, start: str) -> None:
        """There is no time to wait for a busy stack: ask once, or leave it to the next apply."""
        if self.held.fleet_restart_pending:
            with self.ctx.cleanup(), contextlib.suppress(Problem):
                self.fleet.ask(start)
                self.record(restart_pending=False)
            self.warn_stopped("The apply was cut short.")

    def warn_stopped(self, cause: str) -> None:
        if self.held.fleet_restart_pending:
            summary = f"The compute fleet of {self.remote.title} is left stopped."
            self.ctx.warn(summary, f"{cause} The next apply starts it again.")

    def record(self, *, restart_pending: bool) -> None:
        self.held.fleet_restart_pending = restart_pending
        self.ctx.save(self.held)
