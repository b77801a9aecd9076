"""A filesystem mirror from which a CLI installs the provider."""

import json
import subprocess

from tests.paths import BINARY


def cli_config(folder, mirror):
    """With no `direct` block, the CLI never asks a registry."""
    path = folder / f"{mirror.name}.tfrc"
    path.write_text(
        f"provider_installation {{\n  filesystem_mirror {{\n    path = {json.dumps(str(mirror))}\n  }}\n}}\n"
    )
    return str(path)


class BinaryMirror:
    def __init__(self, sandbox):
        assert BINARY.exists(), "run `make build`"
        self.dir = sandbox.dir / "mirror"
        install(BINARY, self.dir)
        self.env = {"TF_CLI_CONFIG_FILE": cli_config(sandbox.dir, self.dir)}


def install(program, mirror):
    subprocess.run([program, "install", "--drop-in", "--dir", mirror], check=True, stdout=subprocess.DEVNULL)
