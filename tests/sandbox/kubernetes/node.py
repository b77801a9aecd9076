"""Stands in for the scheduler, a kubelet and the Ray operator. It runs no container: it reports results."""

import base64
import contextlib
import datetime
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.sandbox import web
from tests.sandbox.ci import Ci
from tests.sandbox.loopback import HOST

NAME, LABELS = "sandbox", {"kubernetes.io/arch": "amd64"}
COLLECTIONS = {"pods": "/api/v1", "rayjobs": "/apis/ray.io/v1", "rayclusters": "/apis/ray.io/v1"}


class Outcome(NamedTuple):
    """What becomes of a pod, a RayJob or a RayCluster."""

    exit_code: int | None = 0
    """None: it is ready, and keeps running."""
    log: str | dict = ""
    """For every container, or by container name."""
    waiting: str = ""
    """It stays pending for this reason: `Unschedulable`, or a container's, such as `ImagePullBackOff`."""
    message: str = ""


def usual(item):
    """A Job's pod and a RayJob succeed. A bare pod and a RayCluster keep running."""
    meta = item["metadata"]
    ends = item["kind"] == "RayJob" or "job-name" in meta.get("labels", {})
    return Outcome(0 if ends else None, f"{meta['name']} ran in the sandbox\n")


class Node:
    def __init__(self, sandbox, cluster, tls):
        self._cluster, self._rules, self._logs, self._seen = cluster, {}, {}, set()
        self._pool, self._lock, self._ci = ThreadPoolExecutor(4), threading.Lock(), sandbox.get(Ci)
        self.started = []
        """Each pod and Ray object that has appeared, even if it is gone now."""
        sandbox.callback(self._pool.shutdown, cancel_futures=True)
        kubelet = sandbox.enter_context(web.Server(self._serve_log, tls))
        status = {
            "addresses": [{"type": "InternalIP", "address": HOST}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_address[1]}},
        }
        cluster.must("POST", "/api/v1/nodes", {"metadata": {"name": NAME, "labels": LABELS}, "status": status})
        for plural, root in COLLECTIONS.items():
            threading.Thread(target=self._follow, args=(f"{root}/{plural}",), daemon=True).start()

    def steer(self, namespace, outcome, prefix=""):
        """Decide for what is unfinished or yet to come in a namespace; the longest `prefix` of a name wins.

        `outcome` is an Outcome, or a function from the object to one, which may take its time.
        """
        self._rules[namespace, prefix] = outcome
        for plural, root in COLLECTIONS.items():
            listing = self._cluster.must("GET", f"{root}/namespaces/{namespace}/{plural}")
            for item in listing["items"]:
                status = item.get("status", {})
                ended = status.get("phase") in ("Succeeded", "Failed") or "endTime" in status
                if item["metadata"]["name"].startswith(prefix) and not ended:
                    self._run({"kind": listing["kind"].removesuffix("List")} | item)

    def boot(self, pod):
        """The Outcome of a runner's or a machine's pod: it keeps running, and its runner comes online."""
        meta = pod["metadata"]
        secret = self._cluster.get("secrets", meta["namespace"], meta.get("labels", {}).get("job-name", "none"))
        held = {name: base64.b64decode(value).decode() for name, value in (secret or {"data": {}})["data"].items()}
        return Outcome(None, self._ci.boot(held.pop("boot.sh", ""), held))

    def _follow(self, collection):
        for event in self._cluster.watch(collection):
            item, meta = event["object"], event["object"]["metadata"]
            if event["type"] in ("DELETED", "ERROR"):
                continue
            if meta.get("deletionGracePeriodSeconds"):
                self._pool.submit(self._remove, item)
            elif meta["uid"] not in self._seen:
                self._seen.add(meta["uid"])
                self.started.append(item)
                self._later(item)

    def _later(self, item):
        with contextlib.suppress(RuntimeError):  # the sandbox has closed
            self._pool.submit(self._run, item).add_done_callback(_report)

    def _can_mount(self, item):
        """As on a real node, a Slurm job's pod and a machine's do not start before their scripts exist."""
        volumes = {each["name"]: each for each in item["spec"].get("volumes", ())}
        needed = [
            ("configmaps", each["configMap"]["name"]) for name, each in volumes.items() if name == "slurm-scripts"
        ]
        needed += [("secrets", each["secret"]["secretName"]) for name, each in volumes.items() if name == "muster"]
        return all(self._cluster.get(kind, item["metadata"]["namespace"], name) for kind, name in needed)

    def _remove(self, pod):
        if pod["status"]["phase"] not in ("Succeeded", "Failed"):
            self._cluster.call("PATCH", f"{_path(pod)}/status", {"status": _pod_status(pod, Outcome(143))})
        self._cluster.call("DELETE", _path(pod), {"gracePeriodSeconds": 0})

    def _rule(self, meta):
        fitting = [key for key in list(self._rules) if key[0] == meta["namespace"] and meta["name"].startswith(key[1])]
        default = self.boot if meta["name"].startswith(("cml-", "iterative-")) else usual
        return self._rules[max(fitting)] if fitting else default

    def _run(self, item):
        meta, path = item["metadata"], _path(item)
        if not self._can_mount(item):
            if self._cluster.call("GET", path)[0] == 200:
                threading.Timer(0.1, self._later, (item,)).start()
            return
        rule = self._rule(meta)
        outcome = rule(item) if callable(rule) else rule
        with self._lock:
            if rule != self._rule(meta):  # steered meanwhile
                return
            if item["kind"] == "Pod":
                self._logs[meta["namespace"], meta["name"]] = outcome.log
                if outcome.waiting != "Unschedulable":
                    binding = {"metadata": {"name": meta["name"]}, "target": {"name": NAME}}
                    self._cluster.call("POST", f"{path}/binding", binding)
            status = (_pod_status if item["kind"] == "Pod" else _ray_status)(item, outcome)
            code, answer = self._cluster.call("PATCH", f"{path}/status", {"status": status})
            assert code in (200, 404), answer

    def _serve_log(self, request):
        _, _, namespace, pod, container = request.path.split("/")
        log = self._logs.get((namespace, pod), "")
        lines = (log if isinstance(log, str) else log.get(container, "")).splitlines(keepends=True)
        tail = "".join(lines[-int(request.query.get("tailLines", [0])[0]) :]).encode()
        return web.Response(200, tail[: int(request.query.get("limitBytes", [len(tail)])[0])])


def _report(future):
    if not future.cancelled() and future.exception():
        traceback.print_exception(future.exception())


def _path(item):
    plural, meta = f"{item['kind'].lower()}s", item["metadata"]
    return f"{COLLECTIONS[plural]}/namespaces/{meta['namespace']}/{plural}/{meta['name']}"


def _now():
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _pod_status(pod, outcome):
    if outcome.waiting == "Unschedulable":
        condition = {"type": "PodScheduled", "status": "False", "reason": outcome.waiting, "message": outcome.message}
        return {"phase": "Pending", "conditions": [condition]}
    state = {"waiting": None, "running": None, "terminated": None}
    if outcome.waiting:
        phase, state["waiting"] = "Pending", {"reason": outcome.waiting, "message": outcome.message}
    elif outcome.exit_code is None:
        phase, state["running"] = "Running", {"startedAt": _now()}
    else:
        phase, reason = ("Failed", "Error") if outcome.exit_code else ("Succeeded", "Completed")
        state["terminated"] = {"exitCode": outcome.exit_code, "reason": outcome.message or reason, "finishedAt": _now()}
    ready = phase == "Running"
    common = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    return {
        "phase": phase,
        "conditions": [{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": str(ready)}],
        "containerStatuses": [common | {"name": c["name"], "image": c["image"]} for c in pod["spec"]["containers"]],
    }


def _ray_status(item, outcome):
    if item["kind"] == "RayCluster":
        state = None if outcome.waiting else "failed" if outcome.exit_code else "ready"
        return {"state": state, "reason": outcome.message}
    if outcome.waiting:
        return {"jobDeploymentStatus": "Initializing", "message": outcome.message}
    if outcome.exit_code is None:
        return {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}
    deployment, job = ("Failed", "FAILED") if outcome.exit_code else ("Complete", "SUCCEEDED")
    return {"jobDeploymentStatus": deployment, "jobStatus": job, "message": outcome.message, "endTime": _now()}
