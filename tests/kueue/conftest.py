"""A cluster of its own, with the real Kueue: its CRDs, its webhooks and its controller."""

import base64
import json

import pytest
import yaml

from tests.acceptance.conftest import manage  # noqa: F401
from tests.acceptance.kjob_run.conftest import lab, run  # noqa: F401
from tests.acceptance.kueue.conftest import place  # noqa: F401
from tests.paths import ROOT
from tests.sandbox.kubernetes import CRDS, Kubernetes, crds
from tests.sandbox.loopback import HOST, free_port

PROGRAM, MANIFESTS = ROOT / ".tools/bin/kueue", ROOT / ".tools/kueue"
SERVED = ("clusterqueues", "resourceflavors", "workloads", "jobs", "pods", "rayjobs", "rayclusters")
# It reads its metrics certificate from a fixed path, so it gets an /etc of its own.
_START = 'mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"'


class WithKueue(Kubernetes):
    label = "kueue"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        port, health = free_port(), free_port()
        configuration = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "namespace": "kube-system",
            "health": {"healthProbeBindAddress": f"{HOST}:{health}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": HOST, "port": port, "certDir": str(self.dir)},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
            "integrations": {"frameworks": ["batch/job", "pod", "ray.io/rayjob", "ray.io/raycluster"]},
            "featureGates": {"VisibilityOnDemand": False},
        }
        (self.dir / "kueue.json").write_text(json.dumps(configuration))
        command = PROGRAM, f"--config={self.dir}/kueue.json", f"--kubeconfig={self.dir}/direct"
        sandbox.spawn("kueue", "unshare", "--map-root-user", "--mount", "sh", "-c", _START, self.dir, *command)
        sandbox.wait_for_port(port)

        def hook(path):
            return {"url": f"https://{HOST}:{port}{path}", "caBundle": base64.b64encode(self.ca.encode()).decode()}

        for each in yaml.safe_load_all((MANIFESTS / "webhook/manifests.yaml").read_text()):
            hooks = (it for it in each["webhooks"] if it["rules"][0]["resources"][0] in SERVED)
            each["webhooks"] = [it | {"clientConfig": hook(it["clientConfig"]["service"]["path"])} for it in hooks]
            self.must("POST", f"/apis/admissionregistration.k8s.io/v1/{each['kind'].lower()}s", each)
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": hook("/convert")}
        for plural in ("clusterqueues", "localqueues", "workloads"):
            conversion = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
            self.must("PATCH", f"{CRDS}/{plural}.kueue.x-k8s.io", conversion)
        probe = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "probe"}}
        trial = f"{self.path('resourceflavors', None)}?dryRun=All"
        sandbox.wait(lambda: "finalizers" in str(self.call("POST", trial, probe)[1]))

    def definitions(self):
        real = [yaml.load(path.read_text(), yaml.CSafeLoader) for path in (MANIFESTS / "crd/bases").iterdir()]
        return real + [each for each in crds.small() if each["spec"]["group"] != "kueue.x-k8s.io"]


@pytest.fixture
def cluster(sandbox):
    if not PROGRAM.exists():
        pytest.skip("run `make test-kueue`")
    started = sandbox.get(WithKueue)
    yield started
    started.intercept = None
