"""A root folder that holds only what a test puts there, entered in namespaces of the command's own."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.paths import CONDA_BIN, OLD_LINUX

LOADER = "/lib64/ld-linux-x86-64.so.2"
ISOLATE = ["unshare", "--map-root-user", "--mount"]
_ENTER = """
mount --rbind /proc proc && mount --rbind /dev dev && mount -t tmpfs -o "$1" none tmp || exit
shift
exec "$(PATH=$PATH:/usr/sbin command -v chroot)" . /bin/sh -c 'cd /job && exec "$@"' - "$@"
"""


class Root:
    """It has `sh`, `terraform` and their loader. They keep their libraries to themselves, as static programs do."""

    def __init__(self, folder):
        self.dir, self.env = folder, {"PATH": "/usr/bin:/bin"}
        for name in ("bin", "dev", "etc", "job", "lib64", "own", "proc", "tmp"):
            (folder / name).mkdir(parents=True)
        shutil.copy(LOADER, folder / "lib64")
        shutil.copy(CONDA_BIN / "terraform", folder / "bin")
        shell = shutil.copy("/bin/sh", folder / "bin")
        for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", shell], text=True)):
            shutil.copy(library, folder / "own")
        own = ["--force-rpath", "--set-rpath", "/own", "--set-interpreter", f"/own/{Path(LOADER).name}"]
        subprocess.run([OLD_LINUX / "bin" / "patchelf", *own, shell], check=True)

    def add_oldest_glibc(self):
        for path in (*OLD_LINUX.glob("x86_64-*/sysroot/lib64/*.so.[0-9]"), OLD_LINUX / "lib" / "libz.so.1"):
            if path.name.startswith(("ld-", "libz.", *(f"lib{name}." for name in _GLIBC))):
                shutil.copy(path, self.dir / "lib64")

    def write(self, path, text):
        (self.dir / path).write_text(text)
        (self.dir / path).chmod(0o755)

    def run(self, *command, tmp="rw"):
        """`tmp` has the mount options of /tmp."""
        entering = [*ISOLATE, "sh", "-c", _ENTER, "-", tmp, *command]
        done = subprocess.run(entering, cwd=self.dir, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


_GLIBC = ("c", "dl", "m", "nss_files", "pthread", "resolv", "rt", "util")
