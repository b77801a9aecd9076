"""The real KubeRay operator and its CRDs. It needs real nodes, since it talks to Ray's dashboard."""

import yaml

from tests.paths import ROOT

PROGRAM, MANIFESTS = ROOT / ".tools/bin/kuberay", ROOT / ".tools/kuberay"


def definitions():
    return [yaml.load(path.read_text(), yaml.CSafeLoader) for path in (MANIFESTS / "crd/bases").iterdir()]


def start(cluster):
    options = "--enable-leader-election=false", "--metrics-addr=0", "--health-probe-bind-address=0"
    cluster.spawn("kuberay", PROGRAM, f"--kubeconfig={cluster.dir}/direct", "--reconcile-concurrency=4", *options)
