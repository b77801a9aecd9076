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
    "cohort": {
        "parent_name": "company",
        "resource_groups": [
            group(cpu={"nominal_quota": "0.5", "borrowing_limit": "0", "lending_limit": "8"}, memory="1024Mi"),
            group("fast", **{"nvidia.com/gpu": "8"}),
        ],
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
    "cohort": {},
    "local_queue": {"cluster_queue": "all"},
    "resource_flavor": {},
    "workload_priority_class": {"value": 0},
}


def _queue(*groups, **more):
    return "cluster_queue", {"resource_groups": list(groups), **more}


def _cohort(*groups, **more):
    return "cohort", {"resource_groups": list(groups), **more}


def _flavor(**arguments):
    return "resource_flavor", arguments


_BORROWS = {"policy": "LowerPriority"}
REFUSED = {
    ("resources_mismatch", "memory, cpu"): _queue(
        group(memory="1", cpu="1") | {"covered_resources": ["cpu", "memory"]}
    ),
    ("resources_mismatch", "lists cpu."): _queue(group(cpu="1") | {"covered_resources": ["cpu", "memory"]}),
    ("duplicate_value", "resource 'cpu'"): _queue(group(cpu="1"), group("b", cpu="1")),
    ("duplicate_value", "flavor 'any'"): _queue(group(cpu="1"), group(memory="1")),
    ("invalid_quantity", "'-1'"): _queue(group(cpu="-1")),
    ("invalid_quantity", "'4GB'"): _queue(group(memory="4GB")),
    ("invalid_key", "'a b'"): _queue(group(**{"a b": "1"})),
    ("not_applicable", "borrowing_limit:"): _queue(group(cpu={"nominal_quota": "1", "borrowing_limit": "0"})),
    ("not_applicable", "lending_limit:"): _queue(group(cpu={"nominal_quota": "1", "lending_limit": "1"})),
    ("out_of_range", "lending_limit:"): _queue(
        group(cpu={"nominal_quota": "1", "lending_limit": "1001m"}), cohort_name="c"
    ),
    ("invalid_length", "flavors: It has 0"): _queue(group(cpu="1") | {"flavors": []}),
    ("invalid_length", "resource_groups: It has 17"): _queue(*(group(f"f{n}", **{f"r{n}": "1"}) for n in range(17))),
    ("not_applicable", "borrow_within_cohort:"): _queue(preemption={"borrow_within_cohort": _BORROWS}),
    ("not_applicable", "preference:"): _queue(flavor_fungibility={"preference": "BorrowingOverPreemption"}),
    ("unknown_flavor", "flavor b"): _queue(group(cpu="1"), admission_checks=[{"name": "a", "on_flavors": ["b"]}]),
    ("not_applicable", "values:"): _queue(namespace_selector={"match_expressions": [{"key": "a", "operator": "In"}]}),
    ("out_of_range", "weight:"): _queue(fair_sharing={"weight": "1n"}),
    ("not_applicable", "borrowing_limit: The cohort"): _cohort(
        group(cpu={"nominal_quota": "1", "borrowing_limit": "0"})
    ),
    ("not_applicable", "lending_limit: The cohort"): _cohort(group(cpu={"nominal_quota": "1", "lending_limit": "0"})),
    ("duplicate_value", "resource 'pods'"): _cohort(group(pods="1"), group("b", pods="1")),
    ("duplicate_value", "flavor 'twice'"): _cohort(group("twice", cpu="1"), group("twice", memory="1")),
    ("resources_mismatch", "lists pods."): _cohort(group(pods="1") | {"covered_resources": ["pods", "cpu"]}),
    ("invalid_quantity", "'-2'"): _cohort(fair_sharing={"weight": "-2"}),
    ("invalid_name", "parent_name:"): _cohort(parent_name="Lab"),
    ("invalid_length", "node_labels: It has 9"): _flavor(node_labels={f"k{n}": "v" for n in range(9)}),
    ("invalid_label", 'node_labels["k"]'): _flavor(node_labels={"k": "a b"}),
    ("duplicate_value", "'a:NoSchedule'"): _flavor(node_taints=[{"key": "a", "effect": "NoSchedule"}] * 2),
    ("missing_argument", "tolerations[0].key:"): _flavor(tolerations=[{"value": "a"}]),
    ("not_applicable", "tolerations[0].value:"): _flavor(
        tolerations=[{"key": "a", "operator": "Exists", "value": "b"}]
    ),
    ("not_applicable", "toleration_seconds:"): _flavor(tolerations=[{"key": "a", "toleration_seconds": 5}]),
    ("missing_argument", "node_labels:"): _flavor(topology_name="racks"),
}
"""By our diagnostic's code, and the attribute or value that it names. tests/kueue checks that Kueue refuses each."""
