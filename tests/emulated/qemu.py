"""One emulated guest. Its network holds nothing but two ports of this machine's loopback."""

import re
import subprocess
import time

from tests.paths import GUEST
from tests.sandbox.loopback import HOST, free_port

OUTSIDE = "10.0.2.100"
"""The test's server, as the guest sees it. The address exists only inside QEMU."""

_KERNEL = """rw console=ttyS0 quiet mitigations=off no_timer_check tsc=reliable cryptomgr.notests net.ifnames=0
systemd.show_status=1 systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600"""


class Guest:
    """Runs on a throw-away copy of `image`. `memory` is a saved state to resume; `ports` serve HTTP and HTTPS."""

    def __init__(self, folder, image, *, cloud_init, memory=None, ports=(1, 1)):
        self.folder, self.ssh_port, self.started = folder, free_port(), time.monotonic()
        kind = "raw" if image == "base.img" else "qcow2"
        overlay = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", kind, "-b", GUEST / image, "disk"]
        subprocess.run(overlay, cwd=folder, check=True)
        (folder / "console").touch()
        forwards = zip((80, 443), ports, strict=True)
        network = [
            "user,id=net,restrict=on,ipv6=off",
            f"hostfwd=tcp:{HOST}:{self.ssh_port}-10.0.2.15:22",
            *(f"guestfwd=tcp:{OUTSIDE}:{inner}-cmd:socat - TCP:{HOST}:{outer}" for inner, outer in forwards),
        ]
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "1024", "-nodefaults", "-display", "none"),
            *("-serial", "file:console", "-monitor", "stdio", "-device", "virtio-rng-pci"),
            *("-kernel", GUEST / "vmlinuz", "-initrd", GUEST / "initrd.img"),
            *("-append", " ".join([*_KERNEL.split(), *["cloud-init=disabled"] * (not cloud_init)])),
            *("-smbios", f"type=1,serial=ds=nocloud-net;s=http://{OUTSIDE}/seed/"),
            *("-drive", "file=disk,if=virtio,cache=unsafe"),
            *("-device", "virtio-net-pci,netdev=net,romfile=", "-netdev", ",".join(network)),
            *(("-incoming", f"exec:cat {GUEST / memory}") if memory else ()),
        ]
        with open(folder / "qemu.log", "w") as log:
            self._process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    @property
    def running(self):
        return self._process.poll() is None

    @property
    def console(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", (self.folder / "console").read_text(errors="replace"))

    def monitor(self, *commands):
        """Such as `system_reset`, or `system_powerdown` for the power button."""
        self._process.stdin.write("".join(f"{each}\n" for each in commands))
        self._process.stdin.flush()

    def save(self, path):
        self.monitor("migrate_set_parameter max-bandwidth 9G", f'migrate "exec:cat >{path}"', "quit")
        self._process.wait()
