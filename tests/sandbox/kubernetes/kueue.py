"""The real Kueue, on a cluster of the sandbox: its CRDs, its webhooks and its controller."""

import base64
import json
from pathlib import Path

import yaml

from tests.paths import ROOT
from tests.sandbox.kubernetes import CRDS
from tests.sandbox.loopback import HOST, free_port

PROGRAM, MANIFESTS = ROOT / ".tools/bin/kueue", ROOT / ".tools/kueue"
_HOOKED = ("clusterqueues", "cohorts", "resourceflavors", "workloads", "jobs", "pods", "rayjobs", "rayclusters")
# It reads its metrics certificate from a fixed path, so it gets an /etc of its own.
_START = 'mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"'


def definitions():
    return [yaml.load(path.read_text(), yaml.CSafeLoader) for path in (MANIFESTS / "crd/bases").iterdir()]


def start(sandbox, cluster):
    port, health = free_port(), free_port()
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": "kube-system",
        "health": {"healthProbeBindAddress": f"{HOST}:{health}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": HOST, "port": port, "certDir": str(cluster.dir)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["batch/job", "pod", "ray.io/rayjob", "ray.io/raycluster"]},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (cluster.dir / "kueue.json").write_text(json.dumps(configuration))
    command = PROGRAM, f"--config={cluster.dir}/kueue.json", f"--kubeconfig={cluster.dir}/direct"
    process = cluster.spawn("kueue", "unshare", "--map-root-user", "--mount", "sh", "-c", _START, cluster.dir, *command)
    sandbox.wait(lambda: _listens(process, port))

    def hook(path):
        return {"url": f"https://{HOST}:{port}{path}", "caBundle": base64.b64encode(cluster.ca.encode()).decode()}

    for each in yaml.safe_load_all((MANIFESTS / "webhook/manifests.yaml").read_text()):
        hooks = (it for it in each["webhooks"] if it["rules"][0]["resources"][0] in _HOOKED)
        each["webhooks"] = [it | {"clientConfig": hook(it["clientConfig"]["service"]["path"])} for it in hooks]
        cluster.must("POST", f"/apis/admissionregistration.k8s.io/v1/{each['kind'].lower()}s", each)
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": hook("/convert")}
    for plural in ("clusterqueues", "cohorts", "localqueues", "workloads"):
        conversion = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
        cluster.must("PATCH", f"{CRDS}/{plural}.kueue.x-k8s.io", conversion)
    probe = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "probe"}}
    trial = f"{cluster.path('resourceflavors', None)}?dryRun=All"
    sandbox.wait(lambda: "finalizers" in str(cluster.call("POST", trial, probe)[1]))


def _listens(process, port):
    """In the process's network namespace, which may not be this one's."""
    return (
        process.poll() is None and f":{port:04X} 00000000:0000 0A" in Path(f"/proc/{process.pid}/net/tcp").read_text()
    )
