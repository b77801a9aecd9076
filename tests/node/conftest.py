"""Tests whose containers really run. Several run at once on one cluster, so each keeps to its own namespace.

An object that has no namespace, such as a ClusterQueue, takes the name of the test's namespace. Ray keeps a core
busy, so tests that start it are in the `xdist_group` "ray", whose tests run one after another.
"""

import pty
import subprocess

import pytest

from tests.acceptance.conftest import manage  # noqa: F401
from tests.harness.namespace import Namespace
from tests.paths import CONDA_BIN, NODE_TOOLS
from tests.sandbox.nodes import images
from tests.sandbox.nodes.cluster import RealNodes


class Lab(Namespace):
    """A namespace, `name`. Its claim `shared` is the host's folder `shared`, and /shared in a profile's Pods."""

    def __init__(self, sandbox, cluster):
        super().__init__(cluster, cluster.namespace())
        self._sandbox, self.shared = sandbox, cluster.volume(self.name)

    def wait(self, condition, seconds=300):
        return self._sandbox.wait(condition, seconds, pause=0.3)

    def create(self, plural, kind, name, *, wide=False, **content):
        """With `wide`, an object that has no namespace."""
        version = self.cluster.collections[plural].split("/", 2)[2]
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **content}
        return self.cluster.must("POST", self.cluster.path(plural, None if wide else self.name), body)

    def kubectl(self, *arguments, input=None, check=True, terminal=False):
        """What it prints. It goes straight to the API server, so `exec` works, and with a `terminal`, `attach`."""
        target = f"--kubeconfig={self.cluster.env['KUBECONFIG']}", f"--server={self.cluster.direct_url}"
        command = [CONDA_BIN / "kubectl", *target, f"--cache-dir={self.cluster.dir}/cache", "-n", self.name, *arguments]
        keyboard, device = pty.openpty()
        with open(keyboard, "w") as keys, open(device) as stdin:
            print(input if terminal else "", end="", file=keys, flush=True)
            source = {"stdin": stdin} if terminal else {"input": input or ""}
            done = subprocess.run(command, **source, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def pod_spec(self, image=images.DEBIAN, container=None, **fields):
        """One container, `main`, that works in /shared. `container` and `fields` replace its fields and the Pod's."""
        mount = {"name": "shared", "mountPath": "/shared"}
        main = {"name": "main", "image": image, "workingDir": "/shared", "volumeMounts": [mount]} | (container or {})
        volume = {"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}
        return {"containers": [main], "volumes": [volume], "restartPolicy": "Never"} | fields

    def profile(self, image=images.DEBIAN, name="p", container=None, job=None, **fields):
        """A profile with all five modes, on `pod_spec`. `job` adds fields to the Job's spec."""
        pod = {"spec": self.pod_spec(image, container, **fields)}
        shell = {"spec": self.pod_spec(image, {"command": ["sh"]} | (container or {}), **fields)}
        ray_pod = {"spec": self.pod_spec(images.RAY)}
        small = {"num-cpus": "1", "object-store-memory": str(80 << 20)}
        workers = {"groupName": "workers", "replicas": 1, "minReplicas": 0, "maxReplicas": 4, "rayStartParams": small}
        ray = {
            "headGroupSpec": {"rayStartParams": small | {"num-cpus": "0"}, "template": ray_pod},
            "workerGroupSpecs": [workers | {"template": ray_pod}],
        }
        templates = {
            "JobTemplate": {"spec": {"backoffLimit": 0, "template": pod} | (job or {})},
            "PodTemplate": shell,
            "RayClusterTemplate": {"spec": ray},
            "RayJobTemplate": {"spec": {"shutdownAfterJobFinishes": True, "rayClusterSpec": ray}},
        }
        for kind, template in templates.items():
            self.create(f"{kind.lower()}s", kind, name, template=template)
        modes = [{"name": each, "template": name} for each in ("Interactive", "Job", "Slurm", "RayJob", "RayCluster")]
        self.create("applicationprofiles", "ApplicationProfile", name, spec={"supportedModes": modes})

    def queue(self, name="q", **quota):
        """A LocalQueue, with a ClusterQueue and a flavor of its own. `quota` replaces the ample one of a resource."""
        own = f"{self.name}-{name}"
        quota = {"cpu": 64, "memory": "256Gi", "nvidia.com/gpu": 16} | quota
        flavor = {"name": own, "resources": [{"name": key, "nominalQuota": value} for key, value in quota.items()]}
        spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": list(quota), "flavors": [flavor]}]}
        self.create("resourceflavors", "ResourceFlavor", own, wide=True)
        self.create("clusterqueues", "ClusterQueue", own, wide=True, spec=spec)
        self.create("localqueues", "LocalQueue", name, spec={"clusterQueue": own})
        self.wait(lambda: "'status': 'True'" in str(self.get("localqueues", name).get("status")))


@pytest.fixture
def cluster(sandbox):
    if not (NODE_TOOLS / "installed").exists():
        pytest.skip("run `make test-node`")
    started = sandbox.get(RealNodes)
    yield started
    started.intercept = None


@pytest.fixture
def lab(sandbox, cluster):
    made = Lab(sandbox, cluster)
    yield made
    print(made.kubectl("get", "pods,events"))  # pytest shows it if the test has failed
    cluster.must("DELETE", f"/api/v1/namespaces/{made.name}")


@pytest.fixture
def tf(workspace, cluster):
    return workspace(cluster)


@pytest.fixture
def run(lab, manage):  # noqa: F811
    """A run whose commands run in this process."""
    return manage(lab.cluster, "muster_kjob_run")
