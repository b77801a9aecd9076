"""What the Pods of a run say about it."""

import pytest

from resources.kjob.run import status

PULLING = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
CRASHING = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "restartCount": 3}
RUNNING = {"state": {"running": {}}, "restartCount": 3}


def pod(container, name="main", **labels):
    return {"metadata": {"name": "p", "labels": labels}, "status": {"containerStatuses": [container | {"name": name}]}}


@pytest.mark.parametrize(
    ("pods", "blocked"),
    [
        ([pod(PULLING), pod({"state": {"waiting": {"reason": "ContainerCreating"}}})], True),
        ([pod(PULLING), pod(RUNNING)], False),
        ([pod(PULLING), pod({"state": {"terminated": {"exitCode": 0}}})], False),
        ([pod(PULLING), pod(RUNNING, "side")], True),
        ([pod(PULLING, **{"ray.io/group": "gpu"}), pod(RUNNING, **{"ray.io/group": "head"})], True),
        ([pod(CRASHING)], True),
        ([pod(CRASHING, **{"job-name": "j"})], False),
        ([pod(RUNNING)], False),
    ],
)
def test_only_a_container_that_starts_nowhere_blocks_a_run(pods, blocked):
    assert bool(status.find_blockers(pods)) is blocked


@pytest.mark.parametrize(
    ("kind", "spec", "held"),
    [
        ("Pod", {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}, {"phase": "Pending"}),
        ("RayJob", {"suspend": True}, {"jobDeploymentStatus": "Suspended"}),
        ("RayCluster", {"suspend": True}, {"state": "suspended"}),
    ],
)
def test_each_kind_can_be_suspended(kind, spec, held):
    assert status.from_root({"kind": kind, "metadata": {}, "spec": spec, "status": held}, False).name == "Suspended"
