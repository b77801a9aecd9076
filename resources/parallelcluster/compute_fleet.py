"""Starts and stops a cluster's compute fleet."""

from typing import Any

from resources.clients.pcluster import Json, Pcluster, RefusedError
from resources.parallelcluster import health
from resources.parallelcluster.remote import STALE_SECONDS
from tfplugin import Context, ProviderError

TARGET_STATUS = {
    "START_REQUESTED": "RUNNING",
    "STOP_REQUESTED": "STOPPED",
    "ENABLED": "ENABLED",
    "DISABLED": "DISABLED",
}
REQUESTS = {goal: request for request, goal in TARGET_STATUS.items()} | {
    "STARTING": "START_REQUESTED",
    "STOPPING": "STOP_REQUESTED",
}
"""The request that leads to each status."""

HEAD_NODE_CHECK_SECONDS = 120
"""How often a wait checks that the head node, which starts and stops the fleet, is still running."""

_BUSY = ("_IN_PROGRESS status", "concurrent update")


class ComputeFleet:
    def __init__(self, api: Pcluster, cluster: str) -> None:
        self.api, self.cluster = api, cluster
        self._requested_at = ""
        """The time of the fleet's status, according to the response to the last request."""

    def describe(self) -> Json:
        return self.api.call("describe-compute-fleet", clusterName=self.cluster)

    def request_once(self, request: str) -> Json:
        response = self.api.call("update-compute-fleet", clusterName=self.cluster, status=request)
        self._requested_at = response.get("lastStatusUpdatedTime") or ""
        return response

    def request(self, request: str) -> None:
        """Request a status, retrying while the cluster's stack is busy."""

        def send() -> Json | None:
            try:
                return self.request_once(request)
            except RefusedError as error:
                if any(words in error.message for words in _BUSY):
                    return None
                raise

        self.api.ctx.wait_until(f"the stack of cluster {self.cluster} to be idle", send)

    def wait(self, ctx: Context[Any], request: str) -> Json:
        check_is_due, stale_period_over = ctx.grace_period(HEAD_NODE_CHECK_SECONDS), ctx.grace_period(STALE_SECONDS)

        def poll() -> Json | None:
            nonlocal check_is_due
            found = ctx.retry_not_found(self.describe)
            if (
                found.get("lastStatusUpdatedTime") or ""
            ) < self._requested_at and not stale_period_over():  # a stale read
                return None
            ctx.progress(f"The compute fleet of {self.cluster} is {found['status']}.")
            if found["status"] != TARGET_STATUS[request] and check_is_due():
                health.require_ready(self.api.call("describe-cluster", clusterName=self.cluster))
                check_is_due = ctx.grace_period(HEAD_NODE_CHECK_SECONDS)
            if found["status"] == "PROTECTED":
                raise ProviderError(
                    f"The compute fleet of {self.cluster} is PROTECTED: its nodes keep failing to start.",
                    "See clustermgtd's log on the head node, correct the cause, and apply again.",
                    code="fleet_protected",
                )
            return found if found["status"] == TARGET_STATUS[request] else None

        return ctx.wait_until(f"the compute fleet of {self.cluster} to be {TARGET_STATUS[request]}", poll)

    def set_status(self, ctx: Context[Any], request: str) -> Json:
        """Request a status, and wait until the fleet has it."""
        self.request(request)
        return self.wait(ctx, request)
