"""Runs tests/tools/go-acceptance against the sandbox, and looks at what each service holds afterwards."""

import subprocess

import pytest

from tests.harness import COMMAND_SECONDS
from tests.paths import CONDA_BIN, ROOT
from tests.sandbox import loopback
from tests.sandbox.batch import Batch
from tests.sandbox.ec2 import Ec2
from tests.sandbox.mirror import BinaryMirror
from tests.sandbox.parallelcluster import ParallelCluster

PROGRAM = ROOT / ".tools" / "bin" / "go-acceptance"


@pytest.fixture
def go_test(sandbox, tmp_path):
    def run(name, service):
        assert PROGRAM.exists(), "run `make test-go`"
        env = loopback.environment(tmp_path) | service.env | sandbox.get(BinaryMirror).env
        env |= {"TF_ACC": "1", "TF_ACC_TERRAFORM_PATH": CONDA_BIN / "terraform", "MUSTER_SANDBOX": "1"}
        command = [PROGRAM, "-test.v", f"-test.run=^{name}$", f"-test.timeout={COMMAND_SECONDS}s"]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0 and f"--- PASS: {name}" in result.stdout, result.stdout + result.stderr

    return run


def test_muster(go_test, sandbox):
    go_test("TestAccMuster", batch := sandbox.get(Batch))
    assert batch.holdings() == []


def test_aws_parallelcluster(go_test, sandbox):
    go_test("TestAccParallelCluster", api := sandbox.get(ParallelCluster))
    assert api.call("GET", "/clusters/harness").status == 404


def test_iterative(go_test, sandbox):
    go_test("TestAccIterative", ec2 := sandbox.get(Ec2))
    assert len([name for name in ec2.launches if name.startswith("cml-harness")]) == 2
    assert ec2.holdings("cml-harness") == []
