"""The muster_kueue_cohort resource: cluster queues that lend each other quota, and the quota that they share."""

import contextlib

from resources.clients import Clients
from resources.clients.kube import CLUSTER_QUEUE, COHORT, RESOURCE_FLAVOR, Object
from resources.common.kube.names import dns_subdomain
from resources.common.kube.objects import ClusterObjectModel, ClusterObjectResource
from resources.kueue import quotas, versions
from resources.kueue.base import SpecResource, counted, fair_sharing_as_declared
from tfplugin import Context, Plan, ProviderError, arg, config_validator, known, length


class Cohort(ClusterObjectModel):
    """A group of cluster queues, and of other cohorts, that lend each other unused quota.

    A cluster queue joins it with `cohort_name`. Naming a cohort is enough for queues to borrow from each other. This
    resource adds quota that belongs to no one queue, a parent, and a weight.
    """

    parent_name: str | None = arg(
        "The cohort that it belongs to, which need not be an object. Default: none.",
        default=None,
        validator=dns_subdomain,
    )
    resource_groups: list[quotas.ResourceGroup] | None = arg(
        "Quota that its members share on top of their own, and its limits towards its parent, in up to 16 groups. "
        "A cluster queue can borrow only the flavors and resources that it lists itself, if only with a quota of 0.",
        default=None,
        validator=length(0, 16),
    )
    fair_sharing: quotas.FairSharing | None = arg(
        "Its share of its parent, if Kueue has fair sharing enabled.", default=None
    )

    @config_validator
    def is_not_its_own_parent(self) -> None:
        if self.parent_name == self.name:
            hint = "Name another cohort, or remove it."
            raise ProviderError("A cohort cannot be its own parent.", hint, code="cohort_cycle", at="parent_name")

    @config_validator
    def groups_do_not_overlap(self) -> None:
        quotas.require_no_overlap(self.resource_groups)

    @config_validator
    def limits_need_a_parent(self) -> None:
        if not self.parent_name:
            quotas.refuse_limits(self.resource_groups, "The cohort has no parent.", "Remove it, or set parent_name.")


class _PlannedParents(dict[str, str | None]):
    """The parent of each cohort that this provider process has planned. None if it has none, or is not known yet."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()


class CohortResource(ClusterObjectResource[Cohort], SpecResource[Cohort]):
    kind = COHORT

    def flatten(self, state: Cohort, live: Object) -> None:
        declared = state.fair_sharing
        super().flatten(state, live)
        state.fair_sharing = fair_sharing_as_declared(state.fair_sharing, declared)

    def is_replacement_for(self, stored: Cohort, new: Cohort) -> bool:
        return stored.name == new.name

    def modify_plan(self, ctx: Context[Cohort], plan: Plan[Cohort]) -> None:
        self.api.get(_PlannedParents)[plan.new.name] = plan.new.parent_name if known(plan.new, "parent_name") else None
        super().modify_plan(ctx, plan)

    def validate_plan(self, ctx: Context[Cohort], plan: Plan[Cohort]) -> None:
        new = plan.new
        if plan.changed("parent_name") and known(new, "name", "parent_name"):
            self._refuse_cycle(ctx, new)
        if plan.changed("resource_groups") and not plan.replace_attributes:
            flavors = [(RESOURCE_FLAVOR, name) for name in quotas.flavors_of(new.resource_groups)]
            for label in self.find_missing(ctx, flavors, None):
                ctx.warn(
                    f"The cohort {new.name} names {label}, which does not exist.",
                    "No queue can use that quota. If this configuration creates it, refer to its `name`.",
                    code="missing_reference",
                )
        super().validate_plan(ctx, plan)

    def validate_destroy(self, ctx: Context[Cohort], old: Cohort) -> None:
        """Warn if Workloads may depend on its quota or its parent. Kueue deletes a cohort that is in use at once."""
        if not (old.resource_groups or old.parent_name):
            return
        busy = {
            queue["metadata"]["name"]: number
            for queue in self._members(ctx, old.name)
            if (number := sum(queue.get("status", {}).get(f"{each}Workloads", 0) for each in ("reserving", "pending")))
        }
        if busy:
            lost = " and ".join(["its quota"] * bool(old.resource_groups) + ["its parent"] * bool(old.parent_name))
            ctx.warn(
                f"The cluster queues in the cohort {old.name} have {counted(sum(busy.values()), 'admitted or pending')}"
                f": {', '.join(busy)}.",
                f"They will no longer borrow from {lost}. Admitted Workloads keep running, but pending ones that need "
                "that quota will not be admitted.",
                code="has_workloads",
            )

    def _refuse_cycle(self, ctx: Context[Cohort], new: Cohort) -> None:
        """Kueue accepts a cycle, and then admits nothing to any queue below it, though it reports them as active."""
        chain, parent = [new.name], new.parent_name
        while parent and parent not in chain:
            chain.append(parent)
            parent = self._parent_of(ctx, parent)
        if parent == new.name:
            raise ProviderError(
                f"The cohort {new.name} would be its own ancestor: {' -> '.join([*chain, new.name])}.",
                "Kueue would admit nothing to their queues. Choose another parent. If this configuration also changes "
                "the parent of one of the others, refer to that cohort's `name`, so that it is changed first.",
                code="cohort_cycle",
                at="parent_name",
            )

    def _parent_of(self, ctx: Context[Cohort], name: str) -> str | None:
        """Return a cohort's planned parent, or else its current one. Return None if the request fails."""
        if name in (planned := self.api.get(_PlannedParents)):
            return planned[name]
        with contextlib.suppress(ProviderError):
            return versions.spec_of(self.kube(ctx, best_effort=True).get(COHORT, None, name)).get("parentName")
        return None

    def _members(self, ctx: Context[Cohort], name: str) -> list[Object]:
        """Return the cluster queues of a cohort and of all cohorts below it."""
        parents = {it["metadata"]["name"]: versions.spec_of(it).get("parentName") for it in self.list_all(ctx, COHORT)}
        below = {name}
        while children := {child for child, parent in parents.items() if parent in below} - below:
            below |= children
        return [it for it in self.list_all(ctx, CLUSTER_QUEUE) if versions.spec_of(it).get("cohortName") in below]
