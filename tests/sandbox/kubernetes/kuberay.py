"""The real KubeRay operator and its CRDs. It needs real nodes, since it talks to Ray's dashboard."""

import yaml

from tests.paths import ROOT

PROGRAM, MANIFESTS = ROOT / ".tools/bin/kuberay", ROOT / ".tools/kuberay"


def definitions():
    """Each schema is half a megabyte, so only those that muster uses are kept. The operator needs RayService too."""
    found = []
    for plural in ("rayclusters", "rayjobs", "rayservices"):
        found.append(crd := yaml.load((MANIFESTS / f"crd/bases/ray.io_{plural}.yaml").read_text(), yaml.CSafeLoader))
        crd["spec"]["versions"] = (stored,) = [each for each in crd["spec"]["versions"] if each["storage"]]
        if plural == "rayservices":
            stored["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return found


def start(cluster):
    options = "--enable-leader-election=false", "--metrics-addr=0", "--health-probe-bind-address=0"
    cluster.spawn("kuberay", PROGRAM, f"--kubeconfig={cluster.dir}/direct", "--reconcile-concurrency=4", *options)
