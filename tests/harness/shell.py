"""The shell of `make sandbox`, as a user gets it."""

import contextlib
import re
import shutil
import subprocess
import sys

import psutil

from tests.harness.processes import has_ended
from tests.paths import ROOT
from tests.sandbox import loopback

EXAMPLES = ROOT / "examples"


class Shell:
    def __init__(self, home):
        self.home, self.pasted, self.applied = home, "", []
        self.env = loopback.environment(home) | {"TF_INPUT": "0", "TF_CLI_ARGS": "-no-color"}

    def run(self, folder, commands):
        script = self.pasted + commands
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=self.env, capture_output=True, text=True)
        assert not done.returncode, f"in {folder.name}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def apply(self, folder):
        """What it makes stays to the end, so that two examples which use one name fail."""
        self.applied.append(folder)
        return self.run(folder, "terraform apply -auto-approve; terraform plan -detailed-exitcode")

    def apply_example(self, name):
        """Returns the folder of its copy."""
        folder = shutil.copytree(EXAMPLES / name, self.home / name.replace("/", "-"))
        self.run(folder, "terraform fmt -check -diff; terraform init")
        queries = any(folder.glob("*.tfquery.hcl"))
        if queries:
            self.run(folder, "terraform query -generate-config-out=found.tf")
        applied = self.apply(folder)
        assert not queries or re.search(r"[1-9]\d* imported, 0 added, 0 changed", applied)
        for action in re.findall(r'^action "(.+)" "(.+)"', (folder / "main.tf").read_text(), re.MULTILINE):
            assert "1 invoked" in self.run(folder, f"terraform apply -auto-approve -invoke=action.{'.'.join(action)}")
        return folder


@contextlib.contextmanager
def opened(sandbox, home, *options, env=None):
    """`env` is for the servers. Afterwards it destroys what was applied, and checks that no process is left."""
    shell = Shell(home)
    command = [sys.executable, "-m", "tests.sandbox", home / "sandbox.env", *options]
    with subprocess.Popen(command, cwd=ROOT, env=shell.env | (env or {}), stdout=subprocess.PIPE, text=True) as servers:
        try:
            while "# Ready" not in shell.pasted:
                line = servers.stdout.readline()
                assert line, shell.pasted
                shell.pasted += line
            children = psutil.Process(servers.pid).children(recursive=True)
            yield shell
            for folder in shell.applied:
                shell.run(folder, "terraform destroy -auto-approve")
        finally:
            servers.terminate()
    assert children
    sandbox.wait(lambda: all(map(has_ended, children)), 10)
