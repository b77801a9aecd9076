"""The muster_kueue_cluster_queue resource: quota, and the rules by which Kueue gives it out."""

from typing import ClassVar, Literal

from resources.clients.kube import CLUSTER_QUEUE, RESOURCE_FLAVOR, WORKLOAD, Object, find_condition
from resources.common.aws.mapping import Names, from_api
from resources.common.kube import quantity
from resources.common.kube.names import dns_subdomain
from resources.common.kube.objects import ClusterObjectResource
from resources.kueue import quotas, versions
from resources.kueue.base import IN_USE, ClusterQueueBase, QueueResource, counted, unless_default
from tfplugin import Context, Plan, ProviderError, arg, config_validator, length

MAX_IN_ALL = 256
MAX_PAIRS = 512
MAX_NAMED = 10


class ClusterQueue(ClusterQueueBase):
    """A pool of quota, from which Kueue admits the Workloads of the local queues that name it."""

    API_NAMES: ClassVar[Names] = {"admission_checks": "admissionChecksStrategy"}

    namespace_selector: quotas.Selector | None = arg(
        "The namespaces that may use it; `{}` selects all. A new queue must have it, since Kueue admits nothing "
        "to a queue without one.",
        default=None,
        documented_required=True,
    )
    resource_groups: list[quotas.ResourceGroup] | None = arg(
        "Its quotas, in up to 16 groups. A resource or a flavor is in one group only.",
        default=None,
        validator=length(0, 16),
    )
    cohort_name: str | None = arg(
        "Its cohort: the queues that lend each other unused quota. It need not be a `muster_kueue_cohort`.",
        default=None,
        validator=dns_subdomain,
    )
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = arg(
        "With `StrictFIFO`, a Workload that does not fit blocks those behind it.", default="BestEffortFIFO"
    )
    preemption: quotas.Preemption | None = arg("Which Workloads may be preempted. Default: none.", default=None)
    flavor_fungibility: quotas.Fungibility | None = arg("When to try the next flavor.", default=None)
    admission_checks: list[quotas.AdmissionCheck] | None = arg(
        "Up to 64 checks that a Workload must pass once it has quota.", default=None, validator=length(0, 64)
    )
    admission_scope: quotas.AdmissionScope | None = arg("Fair sharing among its local queues.", default=None)

    @property
    def flavors(self) -> list[str]:
        return quotas.flavors_of(self.resource_groups)

    @config_validator
    def groups_do_not_overlap(self) -> None:
        quotas.require_no_overlap(self.resource_groups, MAX_IN_ALL)

    @config_validator
    def groups_are_not_too_large(self) -> None:
        for index, group in enumerate(self.resource_groups or ()):
            if (pairs := len(group.flavors) * len(group.covered_resources)) > MAX_PAIRS:
                hint, at = f"The limit is {MAX_PAIRS} in a group.", ("resource_groups", index, "flavors")
                raise ProviderError(f"They have {pairs} quotas.", hint, code="invalid_length", at=at)

    @config_validator
    def limits_need_a_cohort(self) -> None:
        if not self.cohort_name:
            quotas.refuse_limits(self.resource_groups, "The queue is in no cohort.", "Remove it, or set cohort_name.")

    @config_validator
    def lends_what_it_has(self) -> None:
        """A cohort has no such rule, since it also lends its members' quota."""
        for path, quota in quotas.each_quota(self.resource_groups):
            if quota.lending_limit and quantity.parse(quota.lending_limit) > quantity.parse(quota.nominal_quota):
                at = (*path, "lending_limit")
                raise ProviderError("It is more than nominal_quota.", "Lower it.", code="out_of_range", at=at)

    @config_validator
    def checks_name_its_flavors(self) -> None:
        checks = self.admission_checks or ()
        for index, check in enumerate(checks):
            if check.name in (each.name for each in checks[:index]):
                at = "admission_checks", index, "name"
                raise ProviderError(f"{check.name} appears twice.", "Remove one.", code="duplicate_value", at=at)
            if other := next((name for name in check.on_flavors or () if name not in self.flavors), None):
                hint, at = (
                    f"Use some of: {', '.join(self.flavors) or 'none'}.",
                    ("admission_checks", index, "on_flavors"),
                )
                raise ProviderError(f"The queue has no flavor {other}.", hint, code="unknown_flavor", at=at)


class ClusterQueueResource(ClusterObjectResource[ClusterQueue], QueueResource[ClusterQueue]):
    kind = CLUSTER_QUEUE

    def expand(self, model: ClusterQueue) -> Object:
        spec = super().expand(model)["spec"]
        if model.namespace_selector is not None:
            spec.setdefault("namespaceSelector", {})
        if checks := spec.get("admissionChecksStrategy"):
            spec["admissionChecksStrategy"] = {"admissionChecks": checks}
        return {"spec": spec}

    def flatten(self, state: ClusterQueue, live: Object) -> None:
        spec, preemption, fungibility = versions.spec_of(live), state.preemption, state.flavor_fungibility
        spec["admissionChecksStrategy"] = spec.get("admissionChecksStrategy", {}).get("admissionChecks")
        super().flatten(state, live | {"spec": spec})
        state.namespace_selector = quotas.Selector() if "namespaceSelector" in spec else None
        if state.namespace_selector is not None:
            from_api(state.namespace_selector, spec["namespaceSelector"])
        if found := state.preemption:
            declared = preemption and preemption.borrow_within_cohort
            found.borrow_within_cohort = unless_default(found.borrow_within_cohort, declared)
        state.preemption = unless_default(found, preemption)
        state.flavor_fungibility = unless_default(state.flavor_fungibility, fungibility)

    def is_replacement_for(self, stored: ClusterQueue, new: ClusterQueue) -> bool:
        return stored.name == new.name

    def validate_plan(self, ctx: Context[ClusterQueue], plan: Plan[ClusterQueue]) -> None:
        new = plan.new
        if plan.changed("namespace_selector") and new.namespace_selector is None:
            cause = f"The cluster queue {new.name} has no namespace_selector, so it will admit nothing."
            hint = "Set namespace_selector = {} to admit every namespace. To pause a queue, use stop_policy."
            if not (plan.old or plan.replaced or plan.recreates):  # refusing a stored one would block its destroy
                raise ProviderError(cause, hint, code="admits_no_namespace", at="namespace_selector")
            ctx.warn(cause, hint, code="admits_no_namespace", at="namespace_selector")
        if plan.changed("resource_groups") and not plan.replace_attributes:
            for label in self.find_missing(ctx, [(RESOURCE_FLAVOR, name) for name in new.flavors], None):
                ctx.warn(
                    f"The cluster queue {new.name} names {label}, which does not exist.",
                    "The queue is inactive without it. If this configuration creates it, refer to its `name`.",
                    code="missing_reference",
                )
        super().validate_plan(ctx, plan)

    def validate_destroy(self, ctx: Context[ClusterQueue], old: ClusterQueue) -> None:
        status = self.read_status(ctx, old)
        if (holding := status.get("reservingWorkloads", 0)) or status.get("pendingWorkloads"):
            pending = counted(status.get("pendingWorkloads", 0), "pending")
            ctx.warn(
                f"The cluster queue {old.name} has {counted(holding, 'admitted')} and {pending}.",
                "The delete waits until the admitted ones have finished. No more are admitted, then or afterwards.",
                code="has_workloads",
            )

    def after_write(self, ctx: Context[ClusterQueue], new: ClusterQueue, live: Object) -> None:
        if new.cohort_name and "cohortName" not in versions.spec_of(live):
            hint = "Kueue's CRDs lack their conversion webhook. Install all of Kueue, or have the CRD store v1beta2."
            summary = f"The cluster dropped the cohort of {new.name}."
            raise ProviderError(summary, hint, code="cohort_dropped", at="cohort_name")
        super().after_write(ctx, new, live)

    def explain_finalizers(self, ctx: Context[ClusterQueue], live: Object) -> str:
        if IN_USE not in live["metadata"].get("finalizers", ()):
            return super().explain_finalizers(ctx, live)
        holding = [
            f"{each['metadata']['namespace']}/{each['metadata']['name']}"
            for each in self.list_all(ctx, WORKLOAD)
            if (status := each.get("status") or {}).get("admission", {}).get("clusterQueue") == live["metadata"]["name"]
            and not find_condition(status, "Finished", "True")
        ]
        if number := len(holding) or (live.get("status") or {}).get("reservingWorkloads", 0):
            named = f": {', '.join(holding[:MAX_NAMED])}" if holding else ""
            return f"Kueue keeps it for {counted(number, 'admitted')}{named}. Let them finish, or delete them."
        return f"Kueue keeps it, by the finalizer {IN_USE}, while a Workload holds its quota. Check that Kueue runs."
