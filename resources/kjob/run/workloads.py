"""Derives the status of a suspended run from its Kueue Workloads."""

from resources.clients.kube import Object, describe_reason, find_condition
from resources.kjob.run.status import Status

_DEACTIVATED_BY_KUEUE = "DeactivatedDueTo"
"""Kueue has deactivated the Workload for good. Plain `Deactivated` means that a user has paused it."""
_GIVEN_UP = ("FailedToStart", "OutOfSync")
"""A Workload that is finished for one of these leaves its job suspended."""


def current(workloads: list[Object]) -> Object | None:
    """Return the latest Workload that has not finished."""
    unfinished = (each for each in workloads if not find_condition(each.get("status") or {}, "Finished", "True"))
    return max(unfinished, key=lambda each: each["metadata"].get("creationTimestamp", ""), default=None)


def run_status(workloads: list[Object]) -> Status | None:
    """Return the run's status according to its Workloads, or None if they explain nothing."""
    if not (latest := current(workloads)):
        finished = (find_condition(each["status"], "Finished") for each in workloads)
        return next(
            (
                Status("Failed", f"Kueue has terminated it: {describe_reason(it)}")
                for it in finished
                if it.get("reason") in _GIVEN_UP
            ),
            None,
        )
    status = latest.get("status") or {}
    evicted = find_condition(status, "Evicted", "True")
    if latest.get("spec", {}).get("active") is False:
        if evicted.get("reason", "").startswith(_DEACTIVATED_BY_KUEUE):
            return Status("Failed", f"Kueue has terminated it: {describe_reason(evicted)}")
        return Status("Suspended", f"its Workload {latest['metadata']['name']} is paused until spec.active is true")
    clauses = [f"Kueue evicted it, and will queue it again: {describe_reason(evicted)}"] if evicted else []
    if waiting := find_condition(status, "QuotaReserved", "False"):
        clauses += (
            [f"Kueue has no quota for it: {describe_reason(waiting)}"]
            if waiting.get("message") != evicted.get("message")
            else []
        )
    elif not find_condition(status, "Admitted", "True"):
        checks = (each for each in status.get("admissionChecks") or () if each.get("state") != "Ready")
        clauses += [
            f"the admission check {it.get('name')} is {describe_reason(it | {'reason': it.get('state')})}"
            for it in checks
        ]
    return Status("Suspended", "; ".join(clauses)) if clauses else None
