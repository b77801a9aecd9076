"""Which Pod of a finished run explains it."""

import pytest

from resources.kjob.run import diagnosis
from resources.kjob.run.diagnosis import Layout

EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
TWO_NODES, ARRAY = Layout(nodes=2), Layout(nodes=2, array=[1, 3, 5, 7])


def ended(name, code, reason=None, at=5):
    end = {"exitCode": code, "reason": reason or ("Error" if code else "Completed"), "finishedAt": f"T{at}"}
    return {"name": name, "state": {"terminated": end}}


def pod(index, code, reason=None, at=5, born=0, deleted=False, conditions=(), init=None, sidecar=False):
    meta = {"name": f"p{index}-{born}", "creationTimestamp": f"T{born}"}
    meta["annotations"] = {"batch.kubernetes.io/job-completion-index": str(index)}
    status = {"phase": "Failed" if code else "Succeeded", "conditions": conditions}
    status |= {"containerStatuses": [ended("main", code, reason, at)], "initContainerStatuses": [init] * bool(init)}
    inits = [{"name": "init"} | ({"restartPolicy": "Always"} if sidecar else {})]
    spec = {"containers": [{"name": "main"}], "initContainers": inits}
    return {"metadata": meta | ({"deletionTimestamp": "T"} if deleted else {}), "spec": spec, "status": status}


def fail(pods, layout, failed=""):
    spec = {"completionMode": "Indexed", "parallelism": 8, "template": {"spec": {"restartPolicy": "Never"}}}
    condition = {"type": "Failed", "status": "True", "reason": "FailedIndexes" if failed else "BackoffLimitExceeded"}
    job = {"kind": "Job", "spec": spec, "status": {"conditions": [condition], "failedIndexes": failed}}
    found = diagnosis.of_failure(pods, job, layout)
    return found.pod and found.pod["metadata"]["name"], found.cause


def test_each_failed_element_is_named_once_by_its_array_index():
    pods = [pod(0, 0), pod(1, 0), pod(4, 3), pod(5, 143), pod(6, 1), pod(7, 0)]
    shown, cause = fail(pods, ARRAY, "4-6")
    assert (shown, cause.endswith(": 5, 7"), "p5" in cause, "evict" in cause) == ("p4-0", True, False, False)


@pytest.mark.parametrize(
    ("other", "fact"),
    [
        (pod(1, 137, "OOMKilled", at=9), "OOMKilled"),
        (pod(1, 143, deleted=True, conditions=[EVICTED]), "PreemptionByScheduler"),
        (pod(1, 7, at=1), "code 7"),
        (pod(1, 7, at=9), None),
        (pod(1, 143, at=1), None),
    ],
)
def test_the_first_node_gives_the_log_and_one_that_failed_before_it_adds_its_cause(other, fact):
    shown, cause = fail([other, pod(0, 1)], TWO_NODES)
    assert (shown, "p0-0" in cause, "p1-0" in cause) == ("p0-0", True, bool(fact)) and (fact or "") in cause


def test_a_node_that_the_job_stopped_is_not_the_cause():
    shown, cause = fail([pod(0, 143, deleted=True), pod(1, 137, "OOMKilled")], TWO_NODES)
    assert (shown, "p0" in cause, "OOMKilled" in cause) == ("p0-0", False, True)


def test_another_nodes_init_container_gives_the_log():
    assert fail([pod(0, 143, deleted=True), pod(1, 1, at=1, init=ended("init", 1, at=1))], TWO_NODES)[0] == "p1-0"


def test_only_the_last_attempt_counts_and_a_sidecar_comes_last():
    last = pod(0, 3, born=1, init=ended("init", 137), sidecar=True)
    shown, cause = fail([pod(0, 137, "OOMKilled"), last], Layout())
    assert (shown, "code 3" in cause, "137" in cause) == ("p0-1", True, False)


def test_a_pod_that_is_gone_is_a_cause():
    assert "eviction" in fail([], Layout())[1] and "eviction" in fail([pod(0, 0)], ARRAY, "2")[1]


@pytest.mark.parametrize(
    ("pods", "layout", "fails"),
    [
        ([pod(0, 0), pod(1, 0, "OOMKilled")], Layout(), True),
        ([pod(0, 0, init=ended("init", 0, "OOMKilled"))], Layout(), True),
        ([pod(0, 0), pod(1, 143, "OOMKilled")], TWO_NODES, True),
        ([pod(0, 137, "OOMKilled"), pod(0, 0, born=1), pod(1, 0)], TWO_NODES, False),
        ([pod(0, 0, init=ended("init", 137, "OOMKilled"), sidecar=True)], Layout(), False),
    ],
)
def test_which_oom_kills_turn_a_success_into_a_failure(pods, layout, fails):
    assert ("OOMKilled" in diagnosis.of_success(pods, layout).cause) is fails
