"""Creates the private folder of the server's Unix socket, and removes those that killed providers have left."""

import contextlib
import fcntl
import os
import time
from typing import NoReturn

from tfplugin.process.environment import BUNDLE, LAUNCHER

PREFIX = "tfplugin-"
LONGEST_PARENT = 70
"""A socket's path can have 103 bytes on macOS. The folder's name and the socket's take the rest."""


class SocketFolder:
    """A new folder with mode 0700, which is the socket's only access control. It is locked while this process runs."""

    def __init__(self) -> None:
        self.path = _new_folder()
        self.parent = os.path.dirname(self.path)
        self.socket = os.path.join(self.path, "socket")
        _try_lock(os.open(self.path, os.O_RDONLY))
        self._bootloader = os.getppid()
        if BUNDLE and not LAUNCHER:
            os.symlink(BUNDLE, os.path.join(self.path, "bundle"))

    def exit(self) -> NoReturn:
        if os.getppid() != self._bootloader:
            _remove_bundle(self.path)  # the bootloader was killed before it could
        _remove(self.path)
        os._exit(0)

    def remove_stale_folders(self) -> None:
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
    """Remove a folder. Most hold only the socket, and then `shutil` need not be imported."""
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
        is_old = time.time() - status.st_mtime > 60  # a new folder is not locked yet
        if status.st_uid == os.getuid() and is_old and _try_lock(descriptor):
            _remove_bundle(folder)
            _remove(folder)
    finally:
        os.close(descriptor)


def _remove_bundle(folder: str) -> None:
    with contextlib.suppress(OSError):
        bundle = os.readlink(os.path.join(folder, "bundle"))
        if os.path.basename(bundle).startswith("_MEI"):
            _remove(bundle)
