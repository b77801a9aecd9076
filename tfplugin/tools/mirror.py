"""Placing a provider in a filesystem mirror, where both CLIs find it."""

import os
import shutil
import sys
from collections.abc import Sequence

from tfplugin.handlers.provider import Provider


def platform() -> str:
    machine = os.uname().machine
    return f"{sys.platform}_{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(machine, machine) }"


def user_mirror() -> str:
    """Both CLIs search this folder without being told."""
    return os.path.expanduser("~/.terraform.d/plugins")


def install(program: str, providers: Sequence[Provider], mirror: str) -> list[str]:
    """Copy the program once, link its other names to the copy, and return the paths."""
    paths: list[str] = []
    for provider in providers:
        for address in provider.full_addresses:
            folder = os.path.join(mirror, address, provider.version, platform())
            os.makedirs(folder, exist_ok=True)
            path = os.path.join(folder, f"terraform-provider-{provider.name}_v{provider.version}")
            staged = os.path.join(folder, f".new-{os.getpid()}")  # the old file may be running
            if paths:
                os.link(paths[0], staged)
            else:
                shutil.copyfile(program, staged)
                os.chmod(staged, 0o755)
            os.replace(staged, path)
            paths.append(path)
    return paths
