"""The binary as a user who is not root, with no Python, no PATH and no HOME."""

import contextlib
import os
import shutil
import subprocess

from resources import __version__
from resources.common.compute.clouds import CLOUDS
from tests.harness.hcl import quote
from tests.sandbox import loopback
from tests.sandbox.azure import Azure
from tests.sandbox.batch import Batch
from tests.sandbox.ec2 import Ec2
from tests.sandbox.emr import Emr
from tests.sandbox.gcp import Gcp
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.parallelcluster import ParallelCluster
from tfplugin.process import server, tls

EVERY_FAMILY = """
data "muster_list_clusters" "it" {{}}

resource "muster_cml_runner" "it" {{
  for_each = toset({clouds})
  cloud    = each.key
  name     = "bare"
  driver   = "github"
  repo     = {repo}
}}

resource "muster_batch_scheduling_policy" "it" {{
  name = "bare"
}}

resource "muster_emrcontainers_virtual_cluster" "it" {{
  name = "bare"
  container_provider {{
    id   = "research"
    type = "EKS"
    info {{
      eks_info {{ namespace = "bare" }}
    }}
  }}
}}

resource "muster_kjob_pod_template" "it" {{
  name = "bare"
  spec = "containers: [{{name: main, image: busybox}}]"
}}
"""


@contextlib.contextmanager
def started(*command, **options):
    """Gives the first line that the provider prints."""
    with subprocess.Popen(command, **options) as process:
        yield process.stdout.readline()
        process.stdout.close()  # as when its host dies
        assert process.wait(60) == 0


def attach(line):
    assert line.startswith("TF_REATTACH_PROVIDERS="), line
    return {"TF_REATTACH_PROVIDERS": line.partition("=")[2].strip("'\n")}


def test_it_tells_its_version_installs_itself_and_shakes_hands(program, bare, public_dir):
    assert subprocess.run([program, "--version"], **bare).stdout == f"muster {__version__}\n"
    subprocess.run([program, "install", "--dir", "mirror"], check=True, **bare)
    (installed,) = public_dir.glob("mirror/**/terraform-provider-muster_v*")
    assert installed.stat().st_uid == bare.get("user", os.getuid()) != 0

    host = {"TF_PLUGIN_MAGIC_COOKIE": server.COOKIE, "PLUGIN_CLIENT_CERT": tls.self_signed().certificate_pem.decode()}
    with started(installed, **bare | {"env": host}) as line:
        core, protocol, network, socket, kind, certificate = line.strip().split("|")
        assert (core, protocol, network, kind) == ("1", "6", "unix", "grpc") and os.path.exists(socket) and certificate


def test_with_an_empty_environment_the_provider_block_is_enough(program, bare, sandbox, workspace):
    api = sandbox.get(ParallelCluster)
    with started(program, "--debug", **bare) as line:
        w = workspace(mode="binary", env=attach(line))
        settings = f'endpoint = "{api.url}"\nregion = "{loopback.REGION}"\naws_key = "key"\naws_secret = "secret"'
        w.apply(f'provider "muster" {{\n{settings}\n}}\ndata "muster_list_clusters" "it" {{}}', replan=False)
        assert isinstance(w.state("data.muster_list_clusters.it")["clusters"], list)


def test_it_reaches_every_family_and_every_cloud(program, bare, public_dir, sandbox, workspace):
    """This runs the imports that the SDKs put off until their first request."""
    env = dict(loopback.SAFE)
    for service in (ParallelCluster, Ec2, Azure, Gcp, Batch, Emr):
        env |= sandbox.get(service).env
    env["REQUESTS_CA_BUNDLE"] = shutil.copyfile(env["REQUESTS_CA_BUNDLE"], public_dir / "azure.crt")
    cluster, env["KUBECONFIG"] = sandbox.get(Kubernetes), public_dir / "kubeconfig"
    shutil.copyfile(cluster.dir / "tls.crt", public_dir / "tls.crt")
    env["KUBECONFIG"].write_text(cluster.kubeconfig(cluster.namespace()).replace(str(cluster.dir), str(public_dir)))

    with started(program, "--debug", **bare | {"env": env}) as line:
        w = workspace(mode="binary", env=attach(line))
        clouds = f"[{', '.join(map(quote, CLOUDS))}]"
        w.apply(EVERY_FAMILY.format(clouds=clouds, repo=quote(sandbox.get(Ec2).ci.github)))
        assert {w.state(f'muster_cml_runner.it["{cloud}"]')["instance_status"] for cloud in CLOUDS} == {"running"}
        assert len(w.addresses()) == len(CLOUDS) + 3
        w.destroy()
