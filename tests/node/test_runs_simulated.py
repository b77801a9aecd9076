"""The simulated node reports what a real one does for the same Pods. test_runs_ray.py compares Ray's statuses."""

import contextlib
from typing import NamedTuple

from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.kubernetes.node import Outcome
from tests.sandbox.nodes import images

LOG, HOLD = "hello\n", "muster.test/hold"
STOPPABLE, DEAF = "trap 'exit 143' TERM; echo hello; sleep 600 & wait", "echo hello; exec sleep 600"
STAGE = {"name": "stage", "image": images.BUSYBOX, "command": ["echo", "hello"]}


def main(script="echo hello", **more):
    return {"name": "main", "image": images.BUSYBOX, "command": ["sh", "-c", script]} | more


class Case(NamedTuple):
    spec: dict
    outcome: Outcome
    settled: str
    """Text that the summary has once there is something to compare."""
    stop: str = ""
    """`delete` or `evict`, once it has settled."""
    stopped: str = ""


def case(settled, container, outcome, stop="", stopped="", **spec):
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 2, "containers": [container]} | spec
    return Case(spec, outcome._replace(log=outcome.log or LOG), settled, stop, stopped)


def needing(source, **more):
    mounted = main(volumeMounts=[{"name": "data", "mountPath": "/data"}])
    return case("FailedMount", mounted, Outcome(0), volumes=[{"name": "data", **source}], **more)


ABSENT = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}}
CASES = {
    "succeeds": case("Succeeded", main(), Outcome(0), initContainers=[STAGE]),
    "fails": case("Failed", main("echo hello; exit 3"), Outcome(3)),
    "runs": case("Running", main(STOPPABLE), Outcome(None), initContainers=[STAGE]),
    "init-fails": case(
        "Failed", main(), Outcome(4, container="stage"), initContainers=[main("echo hello; exit 4", name="stage")]
    ),
    "init-runs": case(
        "running", main(), Outcome(None, container="stage"), initContainers=[main(STOPPABLE, name="stage")]
    ),
    "sidecar": case(
        "Succeeded",
        main("echo hello; sleep 2"),
        Outcome(0),
        initContainers=[main(STOPPABLE, name="side", restartPolicy="Always")],
    ),
    "restarts": case("restarting", main("echo hello; exit 3"), Outcome(3), restartPolicy="OnFailure"),
    "restarts-always": case("restarting", main(), Outcome(0), restartPolicy="Always"),
    "deadline": case("Failed", main(STOPPABLE), Outcome(None), activeDeadlineSeconds=45),
    "deadline-deaf": case("Failed", main(DEAF), Outcome(None, ignores_sigterm=True), activeDeadlineSeconds=45),
    "terminating": case(
        "Running", main(DEAF), Outcome(None, ignores_sigterm=True), "evict", "Running", terminationGracePeriodSeconds=90
    ),
    "evicted": case("Running", main(STOPPABLE), Outcome(None), "evict", "Failed"),
    "deleted-deaf": case("Running", main(DEAF), Outcome(None, ignores_sigterm=True), "delete", "Failed"),
    "no-secret": needing({"secret": {"secretName": "absent"}}),
    "no-config-map": needing({"configMap": {"name": "absent"}}, initContainers=[STAGE]),
    "deleted-pending": needing({"secret": {"secretName": "absent"}}, stop="delete", stopped="Failed"),
    "optional": needing({"secret": {"secretName": "absent", "optional": True}})._replace(settled="Succeeded"),
    "no-variable": case("CreateContainerConfigError", main(env=[ABSENT]), Outcome(0)),
    "no-image": case("InvalidImageName", main(image="UPPER"), Outcome(waiting="InvalidImageName")),
    "no-node": case("Unschedulable", main(), Outcome(waiting="Unschedulable"), nodeSelector={"absent": "yes"}),
    "gated": case("SchedulingGated", main(), Outcome(0), schedulingGates=[{"name": HOLD}]),
}


def summarize(cluster, namespace, name):
    """What muster may read of a Pod, without times, ids and messages. A removed container's log is not compared."""
    pod, path = cluster.get("pods", namespace, name), cluster.path("pods", namespace, name)
    status, removed = pod["status"], pod["metadata"].get("deletionGracePeriodSeconds") == 0

    def state(found):
        return {kind: (each.get("reason"), each.get("exitCode")) for kind, each in found.items()}

    def container(found):
        code, text = cluster.call("GET", f"{path}/log?container={found['name']}")
        log = None if removed else text if code == 200 else code
        if found["restartCount"] and "running" not in found["state"]:  # a real one is waiting or terminated by turns
            return "restarting", state(found["lastState"]), found["ready"], log
        return state(found["state"]), found["ready"], log

    warnings = f"/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name={name},reason=FailedMount"
    return {
        "phase": (status["phase"], status.get("reason"), status.get("message"), "startTime" in status),
        "conditions": {each["type"]: (each["status"], each.get("reason")) for each in status.get("conditions", ())},
        **{
            it["name"]: container(it)
            for key in ("initContainerStatuses", "containerStatuses")
            for it in status.get(key, ())
        },
        "events": {
            (it["reason"], it["message"]) for it in cluster.must("GET", warnings)["items"] if "absent" in it["message"]
        },
    }


def test_the_same_pods_have_the_same_statuses_and_logs(lab, sandbox):
    simulated = sandbox.get(Kubernetes)
    sides = (lab.cluster, lab.name), (simulated, namespace := simulated.namespace())
    lab.cluster.pull(images.BUSYBOX)
    for name, each in CASES.items():
        simulated.node.steer(namespace, each.outcome, name)
    for cluster, at in sides:
        for name, each in CASES.items():
            meta = {"name": name, "finalizers": [HOLD] if each.stop else []}
            cluster.must("POST", cluster.path("pods", at), {"metadata": meta, "spec": each.spec})

    def compare(name, settled):
        """Returns the real and the simulated summary if they do not come to agree."""
        found = []

        def agree():
            found[:] = (summarize(cluster, at, name) for cluster, at in sides)
            return found[0] == found[1]

        lab.wait(lambda: settled in str(summarize(*sides[0], name)))
        with contextlib.suppress(TimeoutError):
            lab.wait(lambda: agree() and settled in str(found[0]), 120)
        return found if found[0] != found[1] else None

    differences = {}
    for name, each in CASES.items():
        differences[name] = compare(name, each.settled)
        for cluster, at in sides if each.stop else ():
            path, eviction = cluster.path("pods", at, name), {"apiVersion": "policy/v1", "kind": "Eviction"}
            if each.stop == "evict":
                cluster.must("POST", f"{path}/eviction", eviction | {"metadata": {"name": name}})
            else:
                cluster.must("DELETE", path)
        if each.stop:
            differences[f"{name}, stopped"] = compare(name, each.stopped)
            lab.cluster.must("PATCH", lab.path("pods", name), {"metadata": {"finalizers": None}})
    shown = (f"{name}\n  real:      {it[0]}\n  simulated: {it[1]}" for name, it in differences.items() if it)
    assert not (text := "\n".join(shown)), text
