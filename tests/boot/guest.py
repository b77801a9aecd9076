"""A throw-away machine for boot scripts: a root with copies of a few tools, no network, and stand-ins for the rest.

Nothing of the host can be reached from inside. This module plays systemd's part, from the unit files that it finds.
Its uptime stands still until a test, or a script inside, writes /test/uptime.
"""

import configparser
import hashlib
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

TOOLS = "bash base64 cat chmod cp date env grep gzip ln mkdir mktemp mv rm sha256sum shred sleep stat tar timeout touch"
STAND_INS = """apt-cache apt-get cml curl gpg journalctl modprobe npm nvidia-ctk nvidia-smi sleep sync systemctl
ubuntu-drivers uname"""
ABSENT = ("cml", "nvidia-ctk", "nvidia-smi")
"""Until something installs them."""
ISOLATE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]
NVIDIA_KEY = "C95B321B61E88C1809C4F759DDCAE044F796ECB0"
PATH = "/usr/local/sbin:/usr/local/bin:/bin"
_ENTER = """cd "$0" && mount --bind /dev/null dev/null && mount --bind /dev/urandom dev/urandom &&
mount -t proc proc proc &&
mount --bind test/uptime proc/uptime && mount --bind /dev/null proc/sys/kernel/panic && mount -o remount,bind,ro proc &&
PATH=$PATH:/usr/sbin:/sbin exec chroot . /bin/env -i "$@"
"""


def can_isolate():
    trial = [*ISOLATE, "--mount-proc", "true"]
    return bool(shutil.which("unshare")) and subprocess.run(trial, capture_output=True).returncode == 0


def build(template):
    folders = "bin stand-ins test/downloads dev proc run root tmp var/log usr/local/bin usr/share/keyrings"
    for folder in [*folders.split(), "etc/systemd/system", "etc/apt/sources.list.d"]:
        (template / folder).mkdir(parents=True)
    tools = [shutil.which(name) for name in TOOLS.split()]
    for tool in tools:
        shutil.copy(tool, template / "bin")
    for library in set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *tools], text=True))):
        (template / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, template / library[1:])
    (template / "bin/sleep").rename(template / "stand-ins/real-sleep")
    for name in STAND_INS.split():
        for folder in ("stand-ins",) if name in ABSENT else ("stand-ins", "bin"):
            shutil.copyfile(Path(__file__).with_name("stand_in.sh"), template / folder / name)
            (template / folder / name).chmod(0o755)
    (template / "dev/null").touch()
    (template / "dev/urandom").touch()
    (template / "dev/fd").symlink_to("/proc/self/fd")
    (template / "test/uptime").write_text("100.00 0\n")
    (template / "test/architecture").write_text("x86_64\n")
    _offer_downloads(template / "test/downloads", template / "stand-ins/cml")


def _offer_downloads(folder, stand_in):
    binaries = [f"gitlab-runner-linux-{each}" for each in ("amd64", "arm64")]
    for name in ("cml-linux", "cml-linux-arm64", *binaries):
        shutil.copy(stand_in, folder / name)
    (folder / "gpgkey").write_text(NVIDIA_KEY)
    (folder / "release.sha256").write_text("".join(f"{checksum(stand_in)}\tbinaries/{each}\n" for each in binaries))
    with tarfile.open(folder / "x64.tar.gz", "w:gz") as archive:
        for name in ("run.sh", "config.sh", "bin/installdependencies.sh"):
            archive.add(stand_in, name)
    shutil.copy(folder / "x64.tar.gz", folder / "arm64.tar.gz")
    offers = [("osx", "x64", "0" * 64), ("linux", "x64", checksum(folder / "x64.tar.gz")), ("linux", "arm", "0" * 64)]
    listed = [
        {
            "os": system,
            "architecture": kind,
            "download_url": f"https://ci.invalid/{kind}.tar.gz",
            "sha256_checksum": digest,
        }
        for system, kind, digest in offers
    ]
    (folder / "downloads").write_text(json.dumps(listed, indent=2))


def checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Guest:
    def __init__(self, template, root):
        self.root, self.console = root, ""
        shutil.copytree(template, root, symlinks=True)

    def path(self, name):
        return self.root / name.lstrip("/")

    def put(self, name, text=""):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text, newline="")

    def fail(self, *beginnings):
        """Make each command line that starts so fail."""
        self.put("/test/failing", "".join(f"{each}\n" for each in beginnings))

    @property
    def calls(self):
        return self.path("/test/calls").read_text().splitlines() if self.path("/test/calls").exists() else []

    @property
    def powered_off(self):
        return "systemctl poweroff" in self.calls

    def seen_by_agent(self, what):
        """Its `arguments`, its `environment`, or the environment of its `configuration`."""
        return self.path(f"/test/{what}").read_bytes().decode().split("\0")[:-1]

    def unit(self, name):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.optionxform = str
        parser.read_string(self.path(f"/etc/systemd/system/{name}").read_text())
        return {key: value for section in parser.values() for key, value in section.items()}

    def run(self, *command, **env):
        variables = [f"{name}={value}" for name, value in {"PATH": PATH, **env}.items()]
        done = subprocess.run(
            [*ISOLATE, "sh", "-c", _ENTER, self.root, *variables, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=120,
        )
        self.console += done.stdout.decode()
        return done.returncode

    def user_data(self, script):
        self.put("/tmp/user-data", script)
        return self.run("bash", "/tmp/user-data")

    def start(self, unit="cml.service", step="ExecStart"):
        """Run one of a unit's commands to its end."""
        assert any(call.startswith("systemctl enable") and unit in call for call in self.calls)
        return self.run("bash", "-c", f"{self.unit(unit)[step]}; exit", HOME="/root")

    def guard(self):
        self.start("muster-guard.service")

    def serve(self):
        """The runner, and then the guard, which finds that it has ended."""
        status = self.start()
        self.put("/run/muster/pid", "99999\n")  # each run counts its processes anew
        self.guard()
        return status

    def shut_down(self, target, journal=""):
        self.put("/test/jobs", f"1 {target}.target start waiting\n")
        self.put("/test/journal", journal)
        self.start("muster-leave.service", "ExecStop")

    def reset(self):
        """Lose what a reboot loses."""
        shutil.rmtree(self.path("/run/muster"))
