"""Starting and stopping a cluster's compute fleet."""

from typing import Any

from resources.clients.pcluster import Json, Pcluster, Refused
from resources.parallelcluster import health
from resources.parallelcluster.remote import STALE_SECONDS
from tfplugin import Context, ProviderError

GOALS = {"START_REQUESTED": "RUNNING", "STOP_REQUESTED": "STOPPED", "ENABLED": "ENABLED", "DISABLED": "DISABLED"}
REQUESTS = {goal: request for request, goal in GOALS.items()} | {
    "STARTING": "START_REQUESTED",
    "STOPPING": "STOP_REQUESTED",
}
"""The request that a status answers."""

HEEDED_SECONDS = 120
"""How long a wait goes on before it asks whether the head node is still there to move the fleet."""

_BUSY = ("_IN_PROGRESS status", "concurrent update")


class Fleet:
    def __init__(self, api: Pcluster, cluster: str) -> None:
        self.api, self.cluster = api, cluster
        self._asked_at = ""
        """The time of the fleet's status, as the answer to the last request gave it."""

    def describe(self) -> Json:
        return self.api.call("describe-compute-fleet", clusterName=self.cluster)

    def ask(self, request: str) -> Json:
        answer = self.api.call("update-compute-fleet", clusterName=self.cluster, status=request)
        self._asked_at = answer.get("lastStatusUpdatedTime") or ""
        return answer

    def request(self, request: str) -> None:
        """Waits while the cluster's stack is busy."""

        def send() -> Json | None:
            try:
                return self.ask(request)
            except Refused as error:
                if any(words in error.message for words in _BUSY):
                    return None
                raise

        self.api.ctx.wait_until(f"the stack of cluster {self.cluster} to be idle", send)

    def wait(self, ctx: Context[Any], request: str) -> Json:
        ignored, late = ctx.grace_period(HEEDED_SECONDS), ctx.grace_period(STALE_SECONDS)

        def look() -> Json | None:
            nonlocal ignored
            found = ctx.retry_not_found(self.describe)
            if (found.get("lastStatusUpdatedTime") or "") < self._asked_at and not late():  # a stale read
                return None
            ctx.progress(f"The compute fleet of {self.cluster} is {found['status']}.")
            if found["status"] != GOALS[request] and ignored():
                health.require_ready(self.api.call("describe-cluster", clusterName=self.cluster))
                ignored = ctx.grace_period(HEEDED_SECONDS)
            if found["status"] == "PROTECTED":
                raise ProviderError(
                    f"The compute fleet of {self.cluster} is PROTECTED: its nodes keep failing to start.",
                    "See clustermgtd's log on the head node, correct the cause, and apply again.",
                )
            return found if found["status"] == GOALS[request] else None

        return ctx.wait_until(f"the compute fleet of {self.cluster} to be {GOALS[request]}", look)

    def move(self, ctx: Context[Any], request: str) -> Json:
        self.request(request)
        return self.wait(ctx, request)
