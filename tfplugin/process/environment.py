"""Finds out how this process was started, and prepares its environment variables and standard streams."""

import os
import sys

BUNDLE: str | None = getattr(sys, "_MEIPASS", None)
"""The folder of the files that PyInstaller bundled, or None when running from source."""
LAUNCHER = os.environ.get("_TFPLUGIN_NAME") if BUNDLE else None
"""The script that started an installed package (tools/launcher.sh), or None for the single-file binary."""


def started_as() -> str:
    return LAUNCHER or sys.argv[0]


def program() -> str:
    """Return the path of the single-file binary, or the folder of the installed package."""
    return (BUNDLE if LAUNCHER else sys.executable) if BUNDLE else sys.argv[0]


def prepare() -> None:
    """Set grpc's variables, and hide the bundle's libraries from child programs. Call it before importing grpc."""
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    if BUNDLE:
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.get("_TFPLUGIN_LIBRARY_PATH" if LAUNCHER else "LD_LIBRARY_PATH_ORIG"):
            os.environ["LD_LIBRARY_PATH"] = original
        for name in [name for name in os.environ if name.startswith(("_PYI_", "_TFPLUGIN_", "LD_LIBRARY_PATH_ORIG"))]:
            del os.environ[name]


def take_stdout() -> int:
    """Return a private copy of stdout, for the handshake. Later prints go to stderr, since nobody reads stdout."""
    pipe = os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull) as nothing:  # stdin is the user's terminal
        os.dup2(nothing.fileno(), 0)
    return pipe


def close_output(pipe: int) -> None:
    """Close stdout and stderr, so that the CLI can exit while this process is still rolling back."""
    with open(os.devnull, "w") as nothing:
        for descriptor in (pipe, 1, 2):
            os.dup2(nothing.fileno(), descriptor)
