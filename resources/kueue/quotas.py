"""The nested attributes of a cluster queue and a cohort, with validators for the rules of Kueue's CRD and webhook."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from resources.common.kube import quantity
from resources.common.kube.names import dns_subdomain, label_value, qualified_name, valid_labels
from tfplugin import Model, ProviderError, arg, between, config_validator, distinct, each, length

INT32 = between(-(2**31), 2**31 - 1)


def amount(doc: str, **options: Any) -> Any:
    return arg(doc, validator=_not_negative, semantic_equals=quantity.same, **options)


def _not_negative(text: str) -> None:
    if text != text.strip() or quantity.parse(text) < 0:
        hint = "Use a quantity of zero or more, such as 4 or 8Gi."
        raise ProviderError(f"{text[:80]!r} is negative, or has a space.", hint, code="invalid_quantity")


def names(what: str, check: Callable[[str], None], low: int, high: int) -> Callable[[list[str]], None]:
    def check_all(found: list[str]) -> None:
        length(low, high)(found)
        each(check)(found)
        distinct(found, what)

    return check_all


class Quota(Model):
    name: str = arg("The resource, such as `cpu`, `memory` or `nvidia.com/gpu`.", validator=qualified_name)
    nominal_quota: str = amount("How much a queue may admit without borrowing, or a cohort adds for its members.")
    borrowing_limit: str | None = amount(
        "The most that a queue borrows from its cohort, or a cohort from its parent. Default: no limit.", default=None
    )
    lending_limit: str | None = amount(
        "The most that a queue lends to its cohort, or a cohort to its parent. Default: all.", default=None
    )


class FlavorQuotas(Model):
    name: str = arg("The resource flavor.", validator=dns_subdomain)
    resources: list[Quota] = arg("The quotas: one for each of `covered_resources`, in that order.")


class ResourceGroup(Model):
    covered_resources: list[str] = arg(
        "Up to 64 resources that a Pod takes from one flavor.", validator=names("resource", qualified_name, 1, 64)
    )
    flavors: list[FlavorQuotas] = arg(
        "Up to 64 flavors with their quotas, in the order in which Kueue tries them.", validator=length(1, 64)
    )

    @config_validator
    def flavors_cover_the_resources(self) -> None:
        for index, flavor in enumerate(self.flavors):
            if (listed := [quota.name for quota in flavor.resources]) != self.covered_resources:
                hint = f"List {', '.join(self.covered_resources)}, in that order. A quota may be 0."
                summary = f"It lists {', '.join(listed) or 'nothing'}."
                raise ProviderError(summary, hint, code="resources_mismatch", at=("flavors", index, "resources"))


Groups = list[ResourceGroup] | None


def flavors_of(groups: Groups) -> list[str]:
    return [flavor.name for group in groups or () for flavor in group.flavors]


def each_quota(groups: Groups) -> Iterator[tuple[tuple[str | int, ...], Quota]]:
    """Yield every quota with its attribute path."""
    for g, group in enumerate(groups or ()):
        for f, flavor in enumerate(group.flavors):
            for r, quota in enumerate(flavor.resources):
                yield ("resource_groups", g, "flavors", f, "resources", r), quota


def require_no_overlap(groups: Groups, most: int | None = None) -> None:
    """Refuse a resource or a flavor that is in two groups, and more than `most` of either."""
    covered = [name for group in groups or () for name in group.covered_resources]
    for what, found in ("resource", covered), ("flavor", flavors_of(groups)):
        try:
            distinct(found, what)
            length(0, most or len(found))(found)
        except ProviderError as error:
            cause = error.summary.replace("elements", f"{what}s")
            raise ProviderError(cause, error.detail, code=error.code, at="resource_groups") from None


def refuse_limits(groups: Groups, cause: str, hint: str) -> None:
    """Refuse a borrowing or lending limit, for an object that has nothing to borrow from."""
    for path, quota in each_quota(groups):
        for name in ("borrowing_limit", "lending_limit"):
            if getattr(quota, name):
                raise ProviderError(cause, hint, code="not_applicable", at=(*path, name))


class Requirement(Model):
    key: str = arg("A label's key.", validator=qualified_name)
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = arg("How it must relate to `values`.")
    values: list[str] | None = arg(
        "The label's values, for `In` and `NotIn`.", default=None, validator=each(label_value)
    )

    @config_validator
    def values_fit(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            hint = "Remove them." if self.values else "Give at least one."
            raise ProviderError(
                f"They do not fit the operator {self.operator}.", hint, code="not_applicable", at="values"
            )


class Selector(Model):
    match_labels: dict[str, str] | None = arg(
        "Labels that the namespace must have.", default=None, validator=valid_labels
    )
    match_expressions: list[Requirement] | None = arg("Further conditions on the namespace's labels.", default=None)


class BorrowWithinCohort(Model):
    policy: Literal["Never", "LowerPriority"] = arg("What a Workload that has to borrow may preempt.", default="Never")
    max_priority_threshold: int | None = arg("The highest priority that it preempts.", default=None, validator=INT32)


class Preemption(Model):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = arg(
        "Which of this queue's Workloads a pending one may preempt.", default="Never"
    )
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = arg(
        "Which Workloads of other queues are preempted to take back borrowed quota.", default="Never"
    )
    borrow_within_cohort: BorrowWithinCohort | None = arg("Preempting in the cohort while borrowing.", default=None)

    @config_validator
    def borrows_only_if_it_reclaims(self) -> None:
        borrowing = self.borrow_within_cohort or BorrowWithinCohort()
        if self.reclaim_within_cohort == "Never" and borrowing.policy != "Never":
            summary = "A queue that never reclaims cannot preempt to borrow."
            hint = "Set reclaim_within_cohort to LowerPriority or Any."
            raise ProviderError(summary, hint, code="not_applicable", at="borrow_within_cohort")


class Fungibility(Model):
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = arg(
        "What to do at a flavor that fits by borrowing.", default="MayStopSearch"
    )
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = arg(
        "What to do at a flavor that fits by preempting.", default="TryNextFlavor"
    )
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = arg(
        "Which to choose once every flavor has been tried.", default=None
    )

    @config_validator
    def prefers_after_trying_all(self) -> None:
        if self.preference and "MayStopSearch" in (self.when_can_borrow, self.when_can_preempt):
            hint = "Set when_can_borrow and when_can_preempt to TryNextFlavor."
            raise ProviderError(
                "It applies only if every flavor is tried.", hint, code="not_applicable", at="preference"
            )


class AdmissionCheck(Model):
    name: str = arg("An AdmissionCheck that exists in the cluster.", validator=dns_subdomain)
    on_flavors: list[str] | None = arg(
        "The queue's flavors that need it. Default: all.", default=None, validator=names("flavor", dns_subdomain, 0, 64)
    )


class AdmissionScope(Model):
    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"] = arg(
        "Whether local queues that have used less go first."
    )


class FairSharing(Model):
    weight: str = amount("A greater weight gets a greater share.", default="1")

    @config_validator
    def is_zero_or_above_the_least(self) -> None:
        if quantity.parse(self.weight) == quantity.parse("1n"):
            raise ProviderError("It is too small.", "Use 0, or more than 1n.", code="out_of_range", at="weight")
