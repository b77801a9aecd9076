"""Kueue's messages, in the formats of its scheduler and its Workload controller from 0.15 to 0.19."""

import pytest

from resources.kjob.run import admission

SET = "couldn't assign flavors to pod set main: "
BUSY = "insufficient unused quota for cpu in flavor {}, 2 more needed"
LARGE = (
    "insufficient quota for memory in flavor {}, previously considered podsets requests (0) + "
    "current podset request (20Gi) > maximum capacity (4Gi)"
)
TAINT = "untolerated taint {{spot true NoSchedule <nil>}} in flavor {}"


def rejection(message, reason="Pending", **pod_set):
    condition = {"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}
    spec = {"podSets": [{"name": "main", "count": 10, **pod_set}]}
    return admission.permanent_rejection({"spec": spec, "status": {"conditions": [condition]}})


@pytest.mark.parametrize(
    "message",
    [
        SET + "resource cpu unavailable in ClusterQueue",
        SET + LARGE.format("a"),
        SET + f"{LARGE.format('a')}, {BUSY.format('a')}",
        SET + f"flavor a.b doesn't match node affinity, {LARGE.format('b')}, {TAINT.format('c')}",
        SET + 'Flavor "a" does not support TopologyAwareScheduling',
        f"{SET}{BUSY.format('a')}; couldn't assign flavors to pod set workers: {TAINT.format('a')}",
        "Workload namespace doesn't match ClusterQueue selector",
        "workload namespace doesn't match ClusterQueue selector",
        "resources didn't satisfy LimitRange constraints: requests must not be above the limitRange max",
        "LocalQueue q doesn't exist",
        "ClusterQueue all is terminating or missing",
        "ClusterQueue all is inactive",
    ],
)
def test_a_rejection_that_free_quota_would_not_fix(message):
    assert rejection(message) == message


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("Pending", SET + BUSY.format("a")),
        ("Pending", SET + f"{LARGE.format('a')}, {BUSY.format('ab')}"),
        ("Pending", SET + f"{BUSY.format('a')}, {TAINT.format('b')}. Pending the preemption of 1 workload(s)"),
        ("Pending", SET + 'topology "racks" allows to fit only 1 out of 4 pod(s)'),
        ("Waiting", "waiting for all admitted workloads to be in PodsReady condition"),
        ("Inadmissible", "LocalQueue q is inactive"),
        ("Inadmissible", "ClusterQueue all is stopped"),
    ],
)
def test_what_is_waited_for(reason, message):
    assert rejection(message, reason) == ""


@pytest.mark.parametrize(("fewest", "never"), [(1, False), (2, False), (3, True)])
def test_an_array_needs_room_only_for_its_fewest_pods(fewest, never):
    assert bool(rejection(SET + LARGE.format("a"), minCount=fewest)) is never
