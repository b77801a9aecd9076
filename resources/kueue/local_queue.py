"""The muster_kueue_local_queue resource, through which a namespace submits work to a cluster queue."""

import contextlib

from resources.clients.kube import CLUSTER_QUEUE, LOCAL_QUEUE
from resources.common.kube.names import dns_subdomain
from resources.kueue.base import LocalQueueBase, QueueResource, counted
from tfplugin import Context, Plan, ProviderError, arg


class LocalQueue(LocalQueueBase):
    """The queue that a run names as its `localqueue`, and an sbatch script as its partition."""

    cluster_queue: str = arg("The cluster queue whose quota it uses.", requires_replace=True, validator=dns_subdomain)


class LocalQueueResource(QueueResource[LocalQueue]):
    kind = LOCAL_QUEUE

    def validate_plan(self, ctx: Context[LocalQueue], plan: Plan[LocalQueue]) -> None:
        new = plan.new
        if plan.old is None:
            if len(new.name) > 63:
                summary = "No run can use this queue, because its name is too long for a label."
                ctx.warn(summary, "Use up to 63 characters.", code="name_too_long", at="name")
            for label in self.find_missing(ctx, [(CLUSTER_QUEUE, new.cluster_queue)], None):
                ctx.warn(
                    f"The local queue {new.name} names {label}, which does not exist.",
                    "The queue is inactive without it. If this configuration creates it, refer to its `name`.",
                    code="missing_reference",
                )
        super().validate_plan(ctx, plan)

    def validate_destroy(self, ctx: Context[LocalQueue], old: LocalQueue) -> None:
        if pending := self.read_status(ctx, old).get("pendingWorkloads"):
            detail = "They wait until a queue of this name exists again. Admitted ones keep running."
            ctx.warn(f"The local queue {old.id} has {counted(pending, 'pending')}.", detail, code="has_workloads")

    def is_stopped_on_purpose(self, ctx: Context[LocalQueue], state: LocalQueue) -> bool:
        if super().is_stopped_on_purpose(ctx, state):
            return True
        with contextlib.suppress(ProviderError):
            spec = self.kube(ctx, best_effort=True).get(CLUSTER_QUEUE, None, state.cluster_queue).get("spec") or {}
            if (policy := spec.get("stopPolicy", "None")) != "None":
                cause = f"The stop policy of the cluster queue {state.cluster_queue} is {policy}."
                ctx.warn(f"The local queue {state.id} admits nothing for now.", cause, code="queue_stopped")
                return True
        return False
