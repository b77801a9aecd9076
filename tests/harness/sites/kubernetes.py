"""kjob's types on the real API server. Each case has a namespace of its own."""

import json
import re
import ssl

from tests.harness.sites import DENIED, EXPIRED, SERVER_ERROR, THROTTLED, Site, Upstream
from tests.sandbox import web
from tests.sandbox.kubernetes import TOKEN, Kubernetes, OtherKubernetes
from tests.sandbox.kubernetes.node import Outcome
from tests.unit.kjob_run.support import RECORDED

REFUSALS = {
    THROTTLED: (429, "TooManyRequests", "Too many requests, please try again later."),
    SERVER_ERROR: (500, "InternalError", "Internal error occurred: etcdserver: leader changed"),
    EXPIRED: (401, "Unauthorized", "Unauthorized"),
    DENIED: (403, "Forbidden", 'It is forbidden: User "researcher" cannot do that'),
}


class ApiServer(Upstream):
    def __init__(self, cluster, send):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cluster.dir / "tls.crt", cluster.dir / "tls.key")
        super().__init__(cluster.direct_url, serve=tls)
        self.cluster, self.send = cluster, send

    def name(self, request):
        if "dryRun" in request.query:  # the CLI plans again just before it applies
            return None
        plural, *rest = self._parts(request)
        return " ".join([request.method, plural, *rest[1:]])

    def absent(self, request):
        plural, *rest = self._parts(request)
        if request.method != "GET" or len(rest) != 1 or plural == "namespaces":
            return None
        status = {"kind": "Status", "status": "Failure", "reason": "NotFound", "details": {"name": rest[0]}}
        return web.reply(404, status | {"message": f'{plural} "{rest[0]}" not found', "code": 404})

    def _parts(self, request):
        return re.sub(r"^/(api|apis/[^/]+)/[^/]+/(namespaces/[^/]+/)?", "", request.path).split("/")

    def refuse(self, fault, request):
        code, reason, message = REFUSALS[fault]
        return web.reply(
            code, {"kind": "Status", "status": "Failure", "message": message, "reason": reason, "code": code}
        )


class ClusterSite(Site):
    """`name` is the namespace."""

    def __init__(self, sandbox, slot=0):
        super().__init__(sandbox, slot)
        self.cluster, self._other = sandbox.get(Kubernetes), None
        self.front(ApiServer(self.cluster, self.send))

    def send(self, request):
        """The other cluster is at the same address, as one that was rebuilt is. Its token tells them apart."""
        if request.headers["Authorization"].endswith("-other"):
            headers = {**request.headers, "Authorization": f"Bearer {TOKEN}"}
            return self._other.forward(request._replace(headers=headers))
        return self.cluster.forward(request)

    def env(self):
        return self.pointing("own", {"token": TOKEN})

    def elsewhere(self):
        self._other = self.sandbox.get(OtherKubernetes)
        self._other.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        return self.pointing("other", {"token": f"{TOKEN}-other"})

    def renewing(self):
        version = "client.authentication.k8s.io/v1"
        status = {"token": TOKEN, "expirationTimestamp": "$(date -u +%FT%TZ)"}
        printed = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        return self.pointing("exec", {"exec": {"apiVersion": version, "command": self.credential_program(printed)}})

    def pointing(self, label, user):
        path = self.cluster.dir / f"site-{id(self)}-{label}"
        path.write_text(self.cluster.kubeconfig(server=self.upstreams[0].proxy_url, user=user))
        return {"KUBECONFIG": str(path)}

    def remove_named(self, plural, name):
        self.cluster.must("DELETE", f"{self.cluster.path(plural, self.name, name)}?propagationPolicy=Background")
        self.sandbox.wait(lambda: not self.cluster.get(plural, self.name, name))


class Namespace(ClusterSite):
    """Profiles, bundles and templates, compared by their whole content."""

    family, sample, slots = "kjob objects", 6, 16
    plurals = (
        "applicationprofiles",
        "volumebundles",
        "jobtemplates",
        "podtemplates",
        "rayjobtemplates",
        "rayclustertemplates",
    )

    def reset(self):
        self.name = self.cluster.namespace("faults")

    def remove(self, kind, state):
        self.remove_named(f"{kind.removeprefix('muster_kjob_').replace('_', '')}s", state["name"])

    def holdings(self):
        return [
            (plural, each["metadata"]["name"], each["metadata"].get("labels"), each.get("spec") or each["template"])
            for plural in self.plurals
            for each in self.cluster.list(plural, self.name)
        ]


ROOTS = {"Job": "jobs", "Slurm": "jobs", "Interactive": "pods", "RayJob": "rayjobs", "RayCluster": "rayclusters"}


class Runs(Namespace):
    """Ctrl-C cancels a run and the next apply starts another, so what counts is runs that were not cancelled."""

    family = "kjob runs"
    timing = "^GET events"  # asked only if a look finds the run pending

    def reset(self):
        super().reset()
        self.uncancelled = self.most_at_once = 0

    def launch(self, mode, outcome=None):
        self.root = ROOTS[mode]
        self.plurals = {"jobs": ("jobs", "pods", "configmaps", "services")}.get(self.root, (self.root,))
        version = self.cluster.collections["localqueues"].removeprefix("/apis/")
        queue = {"apiVersion": version, "kind": "LocalQueue", "metadata": {"name": "q"}, "spec": {}}
        for each in (*RECORDED["objects"], queue):
            path = self.cluster.path(f"{each['kind'].lower()}s", self.name)
            self.cluster.must("POST", path, each | {"metadata": {"name": each["metadata"]["name"]}})
        if outcome:
            self.cluster.node.steer(self.name, outcome)

    def send(self, request):
        call = self.upstreams[0].name(request)
        ended = call == f"DELETE {self.root}" and has_succeeded(self.cluster.call("GET", request.path)[1])
        answer = super().send(request)
        if call == f"POST {self.root}" and answer.status == 201:
            self.uncancelled += 1
            self.most_at_once = max(self.most_at_once, len(self.cluster.list(self.root, self.name)))
        if call == f"DELETE {self.root}" and answer.status < 300 and not ended:
            self.uncancelled -= 1
        if call == "DELETE jobs" and answer.status < 300:  # or the calls would depend on a race with the collector
            name = request.path.rpartition("/")[2]
            self.sandbox.wait(
                lambda: not any(self.cluster.get(it, self.name, name) for it in ("configmaps", "services"))
            )
        return answer

    def await_pods(self):
        """Until then, a look at a live Job also lists its Pods."""
        self.sandbox.wait(lambda: all(job["status"].get("ready") for job in self.cluster.list("jobs", self.name)))

    def finish_runs(self):
        self.cluster.node.steer(self.name, Outcome(0))
        self.sandbox.wait(lambda: all(map(has_succeeded, self.cluster.list(self.root, self.name))))

    def history(self):
        return {"runs that were not cancelled": self.uncancelled, "most at once": self.most_at_once}

    def remove(self, kind, state):
        self.remove_named(self.root, state["name"])

    def holdings(self):
        found = ((plural, each["metadata"]) for plural in self.plurals for each in self.cluster.list(plural, self.name))
        return [(plural, sorted(meta.get("labels", {}).keys() & {"a", "b"})) for plural, meta in found]


def has_succeeded(item):
    status = item.get("status")
    return isinstance(status, dict) and ("completionTime" in status or status.get("jobStatus") == "SUCCEEDED")


class Queues(Namespace):
    """Kueue's kinds. Those that have no namespace are named after the case's."""

    family = "Kueue"
    wide = ("clusterqueues", "cohorts", "resourceflavors", "workloadpriorityclasses")

    def remove(self, kind, state):
        plural = kind.removeprefix("muster_kueue_").replace("_", "") + ("es" if kind.endswith("s") else "s")
        self.cluster.must("DELETE", self.cluster.path(plural, state.get("namespace"), state["name"]))

    def holdings(self):
        found = [(plural, each) for plural in self.wide for each in self.cluster.list(plural)]
        found = [(plural, each) for plural, each in found if each["metadata"]["name"] == self.name]
        found += [("localqueues", each) for each in self.cluster.list("localqueues", self.name)]
        return [(plural, it["metadata"].get("labels"), it.get("spec"), it.get("value")) for plural, it in found]
