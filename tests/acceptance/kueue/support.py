"""Configurations of Kueue's kinds, and those that Kueue refuses."""

IN_USE = "kueue.x-k8s.io/resource-in-use"


def group(flavor="any", **quotas):
    """Each quota is a quantity, or its arguments."""
    resources = [{"name": k} | (v if isinstance(v, dict) else {"nominal_quota": v}) for k, v in quotas.items()]
    return {"covered_resources": list(quotas), "flavors": [{"name": flavor, "resources": resources}]}


FULL = {
    "cluster_queue": {
        "cohort_name": "lab",
        "queueing_strategy": "StrictFIFO",
        "stop_policy": "Hold",
        "namespace_selector": {
            "match_labels": {"team": "ml"},
            "match_expressions": [{"key": "tier", "operator": "NotIn", "values": ["a"]}],
        },
        "resource_groups": [
            group(cpu={"nominal_quota": "0.5", "borrowing_limit": "2", "lending_limit": "0"}, memory="1024Mi"),
            group("fast", **{"nvidia.com/gpu": "8"}),
        ],
        "preemption": {
            "within_cluster_queue": "LowerOrNewerEqualPriority",
            "reclaim_within_cohort": "Any",
            "borrow_within_cohort": {"policy": "LowerPriority", "max_priority_threshold": 0},
        },
        "flavor_fungibility": {"when_can_preempt": "MayStopSearch"},
        "admission_checks": [{"name": "nodes", "on_flavors": ["fast"]}],
        "admission_scope": {"admission_mode": "NoAdmissionFairSharing"},
        "fair_sharing": {"weight": "0.75"},
    },
    "local_queue": {"cluster_queue": "all", "stop_policy": "HoldAndDrain", "fair_sharing": {"weight": "2"}},
    "resource_flavor": {
        "node_labels": {"gpu": "a100"},
        "node_taints": [{"key": "spot", "value": "true", "effect": "NoSchedule"}],
        "tolerations": [{"operator": "Exists"}, {"key": "a", "effect": "NoExecute", "toleration_seconds": 0}],
    },
    "workload_priority_class": {"value": -5, "description": "Später."},
}
LEAST = {
    "cluster_queue": {"namespace_selector": {}},
    "local_queue": {"cluster_queue": "all"},
    "resource_flavor": {},
    "workload_priority_class": {"value": 0},
}


def _queue(*groups, **more):
    return "cluster_queue", {"resource_groups": list(groups), **more}


def _flavor(**arguments):
    return "resource_flavor", arguments


_BORROWS = {"policy": "LowerPriority"}
REFUSED = {
    "List cpu, memory, in that order": _queue(group(memory="1", cpu="1") | {"covered_resources": ["cpu", "memory"]}),
    "It lists cpu.": _queue(group(cpu="1") | {"covered_resources": ["cpu", "memory"]}),
    "The resource 'cpu' appears twice": _queue(group(cpu="1"), group("b", cpu="1")),
    "The flavor 'any' appears twice": _queue(group(cpu="1"), group(memory="1")),
    "is negative": _queue(group(cpu="-1")),
    "not a Kubernetes quantity": _queue(group(memory="4GB")),
    "not a valid key": _queue(group(**{"a b": "1"})),
    "borrowing_limit: The queue is in no cohort": _queue(group(cpu={"nominal_quota": "1", "borrowing_limit": "0"})),
    "lending_limit: The queue is in no cohort": _queue(group(cpu={"nominal_quota": "1", "lending_limit": "1"})),
    "more than nominal_quota": _queue(group(cpu={"nominal_quota": "1", "lending_limit": "1001m"}), cohort_name="c"),
    "flavors: It has 0 elements": _queue(group(cpu="1") | {"flavors": []}),
    "It has 17 elements": _queue(*(group(f"f{n}", **{f"r{n}": "1"}) for n in range(17))),
    "never reclaims": _queue(preemption={"borrow_within_cohort": _BORROWS}),
    "only if every flavor is tried": _queue(flavor_fungibility={"preference": "BorrowingOverPreemption"}),
    "has no flavor b": _queue(group(cpu="1"), admission_checks=[{"name": "a", "on_flavors": ["b"]}]),
    "do not fit the operator In": _queue(namespace_selector={"match_expressions": [{"key": "a", "operator": "In"}]}),
    "too small": _queue(fair_sharing={"weight": "1n"}),
    "It has 9 elements": _flavor(node_labels={f"k{n}": "v" for n in range(9)}),
    "not a valid label value": _flavor(node_labels={"k": "a b"}),
    "The taint 'a:NoSchedule' appears twice": _flavor(node_taints=[{"key": "a", "effect": "NoSchedule"}] * 2),
    "key: It is missing": _flavor(tolerations=[{"value": "a"}]),
    "Exists takes none": _flavor(tolerations=[{"key": "a", "operator": "Exists", "value": "b"}]),
    "only for the effect NoExecute": _flavor(tolerations=[{"key": "a", "toleration_seconds": 5}]),
    "a topology needs a label": _flavor(topology_name="racks"),
}
"""By a part of our diagnostic. tests/kueue checks that the real Kueue refuses each."""
