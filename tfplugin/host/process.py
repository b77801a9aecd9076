"""Living as the host's child: the environment, the socket's folder, and leaving nothing behind."""

import contextlib
import fcntl
import os
import sys
import time
from typing import NoReturn

PREFIX = "tfplugin-"
LONGEST_PARENT = 70
"""A socket path holds 103 bytes on macOS; our folder and the socket's name take the rest."""

BUNDLE: str | None = getattr(sys, "_MEIPASS", None)
_LAUNCHER = os.environ.get("_TFPLUGIN_NAME") if BUNDLE else None
"""The script that started an unpacked package: tfplugin/tools/launcher.sh."""


def started_as() -> str:
    return _LAUNCHER or sys.argv[0]


def program() -> str:
    """This program's one file, or the folder of an unpacked one."""
    return (BUNDLE if _LAUNCHER else sys.executable) if BUNDLE else sys.argv[0]


def prepare_environment() -> None:
    """Call before grpc is imported. Child programs must not load the bundle's libraries."""
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    if BUNDLE:
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.get("_TFPLUGIN_LIBRARY_PATH" if _LAUNCHER else "LD_LIBRARY_PATH_ORIG"):
            os.environ["LD_LIBRARY_PATH"] = original
        for name in [name for name in os.environ if name.startswith(("_PYI_", "_TFPLUGIN_", "LD_LIBRARY_PATH_ORIG"))]:
            del os.environ[name]


def take_stdout() -> int:
    """A private descriptor for the host's pipe. Prints go to stderr, since nobody drains stdout."""
    pipe = os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull) as nothing:  # stdin is the user's terminal
        os.dup2(nothing.fileno(), 0)
    return pipe


def let_go(pipe: int) -> None:
    """The host waits for its ends of stdout and stderr to close."""
    with open(os.devnull, "w") as nothing:
        for descriptor in (pipe, 1, 2):
            os.dup2(nothing.fileno(), descriptor)


class SocketFolder:
    """A new 0700 folder, which is the channel's only access control. Locked while this process lives."""

    def __init__(self) -> None:
        self.path = _new_folder()
        self.parent = os.path.dirname(self.path)
        self.socket = os.path.join(self.path, "socket")
        _try_lock(os.open(self.path, os.O_RDONLY))
        self._bootloader = os.getppid()
        if BUNDLE and not _LAUNCHER:
            os.symlink(BUNDLE, os.path.join(self.path, "bundle"))

    def exit(self) -> NoReturn:
        if os.getppid() != self._bootloader:
            _remove_bundle(self.path)  # the bootloader was killed before it could
        _remove(self.path)
        os._exit(0)

    def sweep(self) -> None:
        """Remove the folders of this user's killed providers, and the bundles that they had unpacked."""
        with contextlib.suppress(OSError):
            for name in os.listdir(self.parent):
                if name.startswith(PREFIX):
                    with contextlib.suppress(OSError):
                        _remove_if_stale(os.path.join(self.parent, name))


def _new_folder() -> str:
    wanted = (os.environ.get(name) for name in ("PLUGIN_UNIX_SOCKET_DIR", "TMPDIR", "TEMP", "TMP"))
    for parent in map(os.path.abspath, filter(None, (*wanted, "/tmp", "/var/tmp", os.curdir))):
        if len(os.fsencode(parent)) <= LONGEST_PARENT and not {"|", "\n"} & set(parent):  # the handshake quotes nothing
            with contextlib.suppress(OSError):
                os.mkdir(path := os.path.join(parent, PREFIX + os.urandom(4).hex()), 0o700)
                return path
    raise SystemExit(
        f"Cannot make a folder for the socket. Set TMPDIR to a writable one, of {LONGEST_PARENT} bytes at most."
    )


def _remove(folder: str) -> None:
    """Most launches leave only their socket, and need not load `shutil`."""
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(folder, "socket"))
    try:
        os.rmdir(folder)
    except OSError:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _remove_if_stale(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        settled = time.time() - status.st_mtime > 60  # a new folder is not locked yet
        if status.st_uid == os.getuid() and settled and _try_lock(descriptor):
            _remove_bundle(folder)
            _remove(folder)
    finally:
        os.close(descriptor)


def _remove_bundle(folder: str) -> None:
    with contextlib.suppress(OSError):
        bundle = os.readlink(os.path.join(folder, "bundle"))
        if os.path.basename(bundle).startswith("_MEI"):
            _remove(bundle)
