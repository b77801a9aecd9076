"""The work that is measured: for each row, the plans that take turns, and the targets between them."""

import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from resources.catalog import PROVIDERS
from tests.bench.measure import measure
from tests.harness import launch
from tests.paths import BINARY, CONDA_BIN, ROOT
from tests.sandbox import loopback, web
from tests.sandbox.batch import Batch
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.mirror import BinaryMirror, cli_config
from tfplugin.tools.mirror import executable_name, platform

PEERS = ROOT / ".tools" / "peers"
NO_CHANGES, CHANGES = 0, 2
SINGLE = "muster, the single file"

MACHINE = """
resource "iterative_machine" "it" {
  cloud         = "aws"
  region        = "us-west"
  instance_type = "m"
}
"""

AWS_PROVIDER = """
provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_region_validation      = true
  skip_requesting_account_id  = true
}
"""

DEFINITIONS = """
resource "%(type)s" "it" {
  count = %(count)d
  name  = "%(type)s-%(count)d-${count.index}"
  type  = "container"
  container_properties = jsonencode({
    image       = "python:3.13"
    command     = ["python", "train.py", "--shard", tostring(count.index)]
    environment = [{ name = "STAGE", value = "bench" }]
    resourceRequirements = [{ type = "VCPU", value = "1" }, { type = "MEMORY", value = "2048" }]
  })
  retry_strategy { attempts = 2 }
  tags = { team = "ml" }
}
"""

JOB_SPEC = """{
  backoffLimit = 0
  template = { spec = {
    restartPolicy = "Never"
    containers    = [{ name = "main", image = "python:3.13", resources = { requests = { cpu = "1", memory = "1Gi" } } }]
  } }
}"""

TEMPLATES = """
resource "muster_kjob_job_template" "it" {
  count     = 20
  namespace = "%(namespace)s"
  name      = "muster-${count.index}"
  spec      = jsonencode(%(spec)s)
}
"""

MANIFESTS = """
provider "kubernetes" {
  config_path = %(kubeconfig)s
}

resource "kubernetes_manifest" "it" {
  count = 20
  manifest = {
    apiVersion = "kjobctl.x-k8s.io/v1alpha1"
    kind       = "JobTemplate"
    metadata   = { namespace = "%(namespace)s", name = "peer-${count.index}" }
    template   = { spec = %(spec)s }
  }
}
"""


class NoService:
    """For plans that need no API. It counts the calls that they make all the same, and refuses them."""

    def __init__(self, sandbox):
        self.calls = []
        self.env = {"AWS_ENDPOINT_URL": sandbox.enter_context(web.Server(self._refuse)).url}

    def _refuse(self, request):
        self.calls.append(request)
        return web.Response(400)


class SingleFile:
    """A mirror that holds the built file as it is."""

    def __init__(self, sandbox):
        folder = sandbox.dir / "single-file"
        for provider in PROVIDERS:
            package = folder / provider.full_addresses[0] / provider.version / platform()
            package.mkdir(parents=True)
            shutil.copy(BINARY, package / executable_name(provider))
        self.env = {"TF_CLI_CONFIG_FILE": cli_config(sandbox.dir, folder)}


class Folder:
    """A configuration with one provider, which the CLI launches from a mirror, with its own default settings."""

    def __init__(self, sandbox, service, source, hcl, installed=BinaryMirror):
        self.service, self.dir = service, Path(tempfile.mkdtemp(dir=sandbox.dir))
        if source.startswith("hashicorp/"):
            mirror = {"TF_CLI_CONFIG_FILE": cli_config(sandbox.dir, PEERS / "plugins")}
        else:
            mirror = sandbox.get(installed).env
        self.env = loopback.environment(self.dir) | service.env | mirror | {"TF_INPUT": "0"}
        required = {source.rpartition("/")[2]: {"source": source}}
        (self.dir / "providers.tf.json").write_text(json.dumps({"terraform": {"required_providers": required}}))
        (self.dir / "main.tf").write_text(hcl)
        self.expected = CHANGES
        self._run(0, "init")

    def applied(self):
        self._run(0, "apply", "-auto-approve")
        self.expected = NO_CHANGES
        return self

    def plan(self, *options):
        return self._run(self.expected, "plan", "-detailed-exitcode", *options)

    def _run(self, expected, *arguments):
        log, before = self.dir / "output.log", len(self.service.calls)
        with open(log, "w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = [CONDA_BIN / "terraform", *arguments, "-no-color"]
            code, cost = measure(command, cwd=self.dir, env=self.env, **streams)
        if code != expected:
            raise SystemExit(f"terraform {arguments[0]} exited with {code}, not {expected}:\n{log.read_text()[-3000:]}")
        return cost._replace(calls=len(self.service.calls) - before)


class Target(NamedTuple):
    """`figure`, a field of Cost, is for the plan `ours` at most `limit` times what it is for `other`."""

    figure: str
    ours: str
    other: str
    limit: float | None
    """None only reports the ratio."""


class Row(NamedTuple):
    title: str
    plans: dict
    targets: list[Target]


def machine(sandbox):
    service = sandbox.get(NoService)
    ours = Folder(sandbox, service, launch.SOURCES["iterative"], MACHINE)
    peer = Folder(sandbox, service, "hashicorp/null", 'resource "null_resource" "it" {}')
    plans = {"muster": ours.plan, "hashicorp/null": peer.plan}
    single = Folder(sandbox, service, launch.SOURCES["iterative"], MACHINE, SingleFile)
    targets = [Target("cpu", *plans, 2.6), Target("cpu", SINGLE, "hashicorp/null", None)]
    return Row("One new machine", plans | {SINGLE: single.plan}, targets)


def batch(sandbox):
    hcl = AWS_PROVIDER + DEFINITIONS % {"type": "aws_batch_job_definition", "count": 100}
    peer = Folder(sandbox, sandbox.get(Batch), "hashicorp/aws", hcl).applied()
    plans = {"muster": _definitions(sandbox, 100).plan, "hashicorp/aws": peer.plan}
    limits = {"cpu": 0.22, "memory": 1 / 4, "provider_memory": 1 / 4}
    targets = [Target(name, *plans, limit) for name, limit in limits.items()]
    plans[SINGLE] = _definitions(sandbox, 100, SingleFile).plan
    return Row("100 Batch job definitions", plans, [*targets, Target("cpu", SINGLE, "hashicorp/aws", None)])


def kjob(sandbox):
    cluster = sandbox.get(Kubernetes)
    values = {"namespace": cluster.namespace(), "spec": JOB_SPEC, "kubeconfig": json.dumps(cluster.env["KUBECONFIG"])}
    ours = Folder(sandbox, cluster, launch.SOURCES["muster"], TEMPLATES % values).applied()
    peer = Folder(sandbox, cluster, "hashicorp/kubernetes", MANIFESTS % values).applied()
    plans = {"muster": ours.plan, "kubernetes_manifest": peer.plan}
    if os.environ.get("MUSTER_TEST_CRDS"):
        return Row("20 kjob JobTemplates, real CRDs", plans, [Target("cpu", *plans, 1 / 10)])
    return Row("20 kjob JobTemplates, small CRDs (the target is for the real ones: set MUSTER_TEST_CRDS)", plans, [])


def scale(sandbox):
    folders, plans, targets = {count: _definitions(sandbox, count) for count in (1000, 100)}, {}, []
    for width in (10, 100):
        pair = {
            f"{count} at parallelism {width}": functools.partial(folder.plan, f"-parallelism={width}")
            for count, folder in folders.items()
        }
        plans |= pair
        targets += [Target(figure, *pair, 10) for figure in ("provider_cpu", "provider_memory")]
    return Row("1,000 Batch job definitions against 100", plans, targets)


def _definitions(sandbox, count, installed=BinaryMirror):
    """In an account of their own, so that a listing holds no others."""
    hcl = DEFINITIONS % {"type": "muster_batch_job_definition", "count": count}
    return Folder(sandbox, Batch(sandbox), launch.SOURCES["muster"], hcl, installed).applied()


ROUNDS = {machine: 21, batch: 9, kjob: 3, scale: 3}
"""Each row, and how often its plans take turns by default."""
