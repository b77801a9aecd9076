import pytest

from tests.harness.namespace import Namespace
from tests.unit.kjob_run.support import RECORDED


class Lab(Namespace):
    """A namespace with the profiles and templates of kjob's recorded cases, and the queue `q`."""

    def __init__(self, cluster, wait):
        super().__init__(cluster, cluster.namespace("run"))
        self._wait = wait
        for each in RECORDED["objects"]:
            body = each | {"metadata": {"name": each["metadata"]["name"]}}
            cluster.must("POST", self.path(f"{each['kind'].lower()}s"), body)
        self.add_kueue("localqueues", "LocalQueue", self.name, "q", spec={"clusterQueue": "all"})
        self._fixtures = set(cluster.holdings(self.name))

    def add_kueue(self, plural, kind, namespace, name, **content):
        version = self.cluster.collections[plural].removeprefix("/apis/")
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **content}
        self.cluster.must("POST", self.cluster.path(plural, namespace), body)

    def add_quota(self, hard):
        """With the status that its controller would give it."""
        path = f"/api/v1/namespaces/{self.name}/resourcequotas"
        self.cluster.must("POST", path, {"metadata": {"name": "q"}, "spec": {"hard": hard}})
        self.cluster.must("PATCH", f"{path}/q/status", {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})

    def add_pod(self, name, labels):
        """Returns once the node has reported on it."""
        spec = {"restartPolicy": "Never", "containers": [{"name": "ray", "image": "ray"}]}
        self.cluster.must("POST", self.path("pods"), {"metadata": {"name": name, "labels": labels}, "spec": spec})
        self._wait(lambda: self.get("pods", name)["status"].get("containerStatuses"))

    def steer(self, outcome, prefix=""):
        self.cluster.node.steer(self.name, outcome, prefix)

    def set_job_spec(self, **fields):
        for name in ("one", "two"):
            self.cluster.must("PATCH", self.path("jobtemplates", name), {"template": {"spec": fields}})

    def leftovers(self):
        return [
            each for each in self.cluster.holdings(self.name) if each not in self._fixtures and self.name not in each
        ]

    def jobs_started(self):
        """The name of each Job that has ever had a Pod."""
        started = [each["metadata"] for each in self.cluster.node.started if each["metadata"]["namespace"] == self.name]
        return {meta["labels"]["job-name"] for meta in started if "job-name" in meta.get("labels", {})}

    def sbatch(self, *directives, body="true", **more):
        lines = "".join(f"#SBATCH {each}\n" for each in directives)
        return self.arguments("Slurm", script=f"#!/bin/bash\n{lines}{body}\n", **more)


@pytest.fixture
def lab(sandbox, cluster):
    return Lab(cluster, sandbox.wait)


@pytest.fixture
def run(lab, manage):
    """A run whose commands run in this process."""
    return manage(lab.cluster, "muster_kjob_run")
