"""Putting the provider where a CLI finds it: in a mirror, or already running."""

import json
import shutil
import subprocess
import sys

from tests.paths import BINARY, ROOT
from tests.sandbox.mirror import cli_config, install

SOURCES = {
    "muster": "terraform.local/muster/muster",
    "aws-parallelcluster": "aws-tf/aws-parallelcluster",
    "iterative": "iterative/iterative",
    "lab": "terraform.local/muster/lab",
}

_SCRIPT = """#!/bin/sh
"exec" "{python}" "$0" "$@"
import sys
sys.path.insert(0, {root!r})
from tests.sandbox.loopback import guard
guard()
from tests.short_waits import shorten_waits
shorten_waits(0.2, serves_many="--debug" in sys.argv)
from {module} import main
main()
"""


def script(folder, name):
    """An executable that runs the provider from source, with short pauses, and lets it reach loopback only."""
    path = folder / f"terraform-provider-{name}"
    if not path.exists():
        module = "tests.framework.lab" if name == "lab" else "resources.__main__"
        path.write_text(_SCRIPT.format(python=sys.executable, root=str(ROOT), module=module))
        path.chmod(0o755)
    return path


def binary(folder, name):
    """The built binary, under the name that makes it serve this provider."""
    assert BINARY.exists(), "run `make build`"
    path = folder / "binaries" / f"terraform-provider-{name}"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        shutil.copy(BINARY, path)
    return path


class SourceMirror:
    def __init__(self, sandbox):
        self.dir = sandbox.dir / "source-mirror"
        for name in ("muster", "lab"):
            install(script(sandbox.dir, name), self.dir)
        self.env = {"TF_CLI_CONFIG_FILE": cli_config(sandbox.dir, self.dir)}


class Attached:
    """Providers under --debug, which spare each command its three to five launches."""

    def __init__(self, programs, env, log):
        self.env = dict(env)
        with open(log, "a") as stderr:
            self._processes = [
                subprocess.Popen([program, "--debug"], env=env, cwd=log.parent, stdout=-1, stderr=stderr)
                for program in programs
            ]
        self.addresses = {}
        for process in self._processes:
            line = process.stdout.readline().decode()
            assert line.startswith("TF_REATTACH_PROVIDERS="), log.read_text()
            self.addresses |= json.loads(line.partition("=")[2].strip("'\n"))

    def close(self):
        for process in self._processes:
            process.terminate()
            process.communicate()
