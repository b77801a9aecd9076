"""`cml runner launch --cloud`, unedited, with the drop-in."""

import subprocess

import pytest

from tests.paths import CONDA_BIN, REAL_CML
from tests.sandbox import ci, loopback, web
from tests.sandbox.azure import Azure
from tests.sandbox.certificate import Certificate
from tests.sandbox.fakecloud import Refusal
from tests.sandbox.gcp import Gcp
from tests.sandbox.kubernetes import Kubernetes
from tests.sandbox.mirror import BinaryMirror

pytestmark = pytest.mark.skipif(not REAL_CML, reason="set MUSTER_TEST_CML")


@pytest.fixture
def launch(sandbox, ec2, tmp_path):
    azure, gcp, cluster, certificate = map(sandbox.get, (Azure, Gcp, Kubernetes, Certificate))
    env = loopback.environment(tmp_path) | ec2.env | azure.env | gcp.env | sandbox.get(BinaryMirror).env
    env |= {"PATH": f"{CONDA_BIN}:{env['PATH']}", "ITERATIVE_DO_NOT_TRACK": "1", "CML_TOKEN": ""}
    env |= {"NODE_EXTRA_CA_CERTS": str(certificate.path)}
    env |= {"KUBERNETES_CONFIGURATION": cluster.kubeconfig(cluster.namespace("cml"))}

    def run(driver, *flags, **variables):
        repo = ec2.ci.repo(driver).replace(ec2.ci.url, secure.url)
        given = [f"--driver={driver}", f"--repo={repo}", f"--token={ci.TOKEN}", "--name=cml-cli", *flags]
        command = [CONDA_BIN / "node", f"{REAL_CML}/bin/cml.js", "runner", "launch", *given]
        done = subprocess.run(command, env=env | variables, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert ci.TOKEN not in done.stdout + done.stderr
        return done.returncode, done.stdout + done.stderr

    with web.Server(ec2.ci.handle, certificate.context) as secure:
        yield run
    azure.reset()
    gcp.reset()
    for each in ec2.instances("cml-cml-cli"):
        ec2.power_off(each["KeyName"])


@pytest.mark.parametrize("driver", ["github", "gitlab"])
@pytest.mark.parametrize("cloud", ["aws", "azure", "gcp", "kubernetes"])
def test_a_launch_with_the_gpu_of_its_help(launch, ec2, driver, cloud):
    code, said = launch(driver, f"--cloud={cloud}", "--cloud-gpu=nvidia-tesla-t4", "--labels=gpu")
    assert code == 0 and "Warning" not in said, said
    assert [(each.status, each.labels[-1]) for each in ec2.ci.find()] == [("online", "gpu")]


def test_a_failure_shows_the_machines_log(launch, ec2):
    ec2.guest = lambda _: f"E: Unable to locate package tool\n{ci.failed('set-up failed')}\n"
    code, said = launch("github", "--cloud=aws")
    assert code and "Unable to locate package tool" in said


def test_a_refusal_names_the_variable_that_lifts_it(launch, sandbox):
    sandbox.get(Gcp).faults["instances.setIamPolicy"] = [Refusal(403, "forbidden", "Required 'setIamPolicy'")]
    code, said = launch("gitlab", "--cloud=gcp")
    assert code and "MUSTER_MANUAL_REMOVAL=true" in said
    assert launch("gitlab", "--cloud=gcp", MUSTER_MANUAL_REMOVAL="true")[0] == 0
    assert not sandbox.get(Gcp).policies
