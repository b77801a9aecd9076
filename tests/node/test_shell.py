"""`make sandbox NODES=real`, as a user has it. It is a second cluster, whose only way out is a proxy on loopback."""

import json
import re

import pytest

from tests.harness import hcl, manual
from tests.harness.image_files import docker_archive, oci_archive, registry
from tests.harness.shell import opened
from tests.node.examples import IN_THE_SHELL
from tests.paths import NODE_TOOLS, ROOT
from tests.sandbox import certificate, web
from tests.sandbox.certificate import Certificate
from tests.sandbox.kubernetes.proxy import Proxy
from tests.sandbox.nodes import images

pytestmark = pytest.mark.xdist_group("shell")
HEADER = manual.code(ROOT / "docs/installation.md", "hcl")[0]


@pytest.fixture(scope="module")
def proxy():
    with Proxy("http", "user:secret") as started:
        yield started


@pytest.fixture(scope="module")
def shell(sandbox, tmp_path_factory, proxy):
    if not (NODE_TOOLS / "installed").exists():
        pytest.skip("run `make test-node`")
    home, busybox = tmp_path_factory.mktemp("shell"), images.find(images.BUSYBOX)
    docker_archive(home / "saved.tar", images.find(images.DEBIAN), "trainer:latest")
    oci_archive(home / "layout.tar", busybox, "example.org/team/tool:2")
    env = {"HTTPS_PROXY": f"http://user:secret@{proxy.address}", "SSL_CERT_FILE": str(sandbox.get(Certificate).path)}
    with opened(sandbox, home, "--real-nodes", home / "saved.tar", home / "layout.tar", "examples", env=env) as started:
        yield started


def run_in(shell, folder, image):
    """The log of a Job in this image."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
    name, modes = folder.name.replace("_", "-")[-20:].strip("-"), '[{ name = "Job", template = %s }]'
    template, profile = "muster_kjob_job_template.it", "muster_kjob_application_profile.it"
    (folder / "main.tf").write_text(
        HEADER
        + hcl.resource(template, **hcl.literals({"name": name, "spec": json.dumps({"template": {"spec": pod}})}))
        + hcl.resource(profile, name=hcl.quote(name), supported_modes=modes % f"{template}.name")
        + hcl.resource("muster_kjob_run.it", profile=f"{profile}.name", mode='"Job"', cmd='["expr", "40", "+", "2"]')
        + hcl.block('output "log"', value="muster_kjob_run.it.logs", sensitive="true")
    )
    shell.run(folder, "terraform init; terraform apply -auto-approve")
    return shell.run(folder, "terraform output -raw log")


@pytest.mark.parametrize("name", IN_THE_SHELL)
def test_an_example(sandbox, shell, name):
    folder = shell.apply_example(name)
    if printed := IN_THE_SHELL[name]:
        logs = "kubectl logs --selector=job-name --ignore-errors || true"
        sandbox.wait(lambda: printed in shell.run(folder, logs).splitlines(), pause=1)


def test_the_guides_script_runs_in_an_image_from_docker_save_and_leaves_its_result(shell, tmp_path):
    (config,) = manual.code(ROOT / "docs/guides/sandbox.md", "hcl")
    (tmp_path / "main.tf").write_text(HEADER + config)
    (tmp_path / "train.sbatch").write_text("#!/bin/bash\nsrun python3 -c 'print(6 * 7)' > result\n")
    shell.run(tmp_path, "terraform init")
    shell.apply(tmp_path)
    assert (shell.home / "shared/result").read_text() == "42\n"
    assert re.search(r"(?m)^# Image: docker.io/library/trainer:latest$", shell.pasted)


def test_an_image_in_the_oci_layout(shell, tmp_path):
    assert run_in(shell, tmp_path, "example.org/team/tool:2") == "42\n"


def test_an_image_from_a_registry_on_localhost(shell, tmp_path):
    with web.Server(registry("team/tool", "3", images.find(images.BUSYBOX))) as server:
        assert run_in(shell, tmp_path, f"localhost:{server.server_address[1]}/team/tool:3") == "42\n"


def test_an_image_from_a_registry_over_https_and_the_users_proxy(sandbox, shell, tmp_path, proxy):
    with web.Server(registry("tool", "4", images.find(images.BUSYBOX)), sandbox.get(Certificate).context) as server:
        assert run_in(shell, tmp_path, f"{certificate.NAME}:{server.server_address[1]}/tool:4") == "42\n"
    assert set(proxy.asked) == {certificate.NAME}


def test_kubectl_streams(shell):
    command = f"kubectl run once --image={images.BUSYBOX} --restart=Never -- sleep 600 >/dev/null"
    wait = "kubectl wait --for=condition=Ready --timeout=300s pod/once >/dev/null"
    assert shell.run(shell.home, f"{command}; {wait}; echo hello | kubectl exec -i once -- cat") == "hello\n"
