"""`make sandbox`, as a user follows it."""

import shutil
import subprocess
import sys

import psutil

from tests.paths import ROOT
from tests.sandbox import loopback

EXAMPLES = ["batch-queue", "emr-spark-job", "kjob-profile", "runner-aws", "runner-azure", "runner-gcp"]
LOOKUP = """terraform {
  required_providers {
    muster = { source = "terraform.local/muster/muster" }
  }
}
data "muster_list_official_images" "all" {}
"""


def test_the_printed_environment_serves_every_family(sandbox, tmp_path):
    env = loopback.environment(tmp_path)
    for name in EXAMPLES:
        shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    (tmp_path / "lookup").mkdir()
    (tmp_path / "lookup" / "main.tf").write_text(LOOKUP)
    command = [sys.executable, "-m", "tests.sandbox"]
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as servers:
        try:
            pasted = ""
            while "# Ready" not in pasted:
                line = servers.stdout.readline()
                assert line, pasted
                pasted += line
            children = psutil.Process(servers.pid).children(recursive=True)
            for name in [*EXAMPLES, "lookup"]:
                script = f"{pasted}terraform init && terraform apply -no-color -auto-approve"
                result = subprocess.run(["sh", "-c", script], cwd=tmp_path / name, env=env, capture_output=True)
                assert b"Apply complete!" in result.stdout, result.stderr.decode()
        finally:
            servers.terminate()
    assert children
    assert not [child for child in children if child.is_running()]
