"""Runs the containers of a Slurm run's Pods as local processes."""

import base64
import os
import random
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.boot.guest import can_isolate
from tests.paths import OPENSSH_BIN
from tests.unit.kjob_run.support import make

needs_openssh = pytest.mark.skipif(
    not (OPENSSH_BIN / "sshd").exists() or not can_isolate(),
    reason="needs user namespaces, and `make test` for OpenSSH",
)


class Pod:
    """A Pod that is a folder, whose image has no OpenSSH. `bin` comes first on PATH.

    The Pods of one parent folder share `work`, as they would a volume.
    """

    def __init__(self, parent, objects, index=0):
        self.spec, self.folder = objects[0]["spec"]["template"]["spec"], parent / f"pod-{index}"
        self.work, self.bin, self.slurm = parent / "work", self.folder / "bin", self.folder / "slurm"
        self.host, self.address = f"{self.spec['subdomain']}-{index}", f"192.0.2.{index}"
        for each in (self.work, self.bin, self.slurm / "scripts", self.slurm / "env"):
            each.mkdir(parents=True, exist_ok=True)
        for name, text in objects[1]["data"].items():
            (self.slurm / "scripts" / name).write_bytes(text.encode())
        self.program("hostname", f'case "$*" in *-[iI]*) echo {self.address} ;; *) echo {self.host} ;; esac')
        self.program("getent", 'name=${2%%.*}; echo "192.0.2.${name##*-} $2"')
        self.program("python", f'exec {shlex.quote(sys.executable)} -I -S "$@"')
        self.env = {
            "PATH": f"{self.bin}:{os.defpath}",
            "HOME": str(self.folder),
            "HOSTNAME": self.host,
            "JOB_COMPLETION_INDEX": str(index),
        }

    def program(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def command(self, container):
        return [word.replace("/slurm/", f"{self.slurm}/") for word in container["command"]]

    def start(self, container):
        env = self.env | {each["name"]: each.get("value", self.address) for each in container["env"]}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # Tests that run in the background inherit an ignored SIGINT.
        command = ["env", "--default-signal", *self.command(container), *container.get("args", [])]
        return subprocess.Popen(command, cwd=self.work, env=env, text=True, **pipes)

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def init_containers(self):
        return self.spec["initContainers"][-1:]

    def launch(self):
        for each in self.init_containers():
            result = self.finish(self.start(each))
            assert result.returncode == 0, result
        [worker] = [each for each in self.spec["containers"] if "command" in each]
        return self.start(worker)

    def run(self):
        return self.finish(self.launch())


class SshPod(Pod):
    """A Pod with the real OpenSSH, in namespaces of its own, at a loopback address. Its user has no passwd entry."""

    def __init__(self, parent, objects, index=0):
        super().__init__(parent, objects, index)
        dice, name = random.Random(str(parent)), self.spec["subdomain"]
        network = f"127.{dice.randrange(1, 255)}.{dice.randrange(255)}"
        self.address, self.root = f"{network}.{index + 1}", parent / "slurm"
        for each in (self.root, self.slurm / "ssh", self.slurm / "key", self.slurm / "users"):
            each.mkdir(exist_ok=True)
        for file, text in objects[3]["data"].items():
            (self.slurm / "key" / file).write_bytes(base64.b64decode(text))
        for each in ("hostname", "getent"):
            (self.bin / each).unlink()
        (parent / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        with open(parent / "hosts", "a") as hosts:
            print(self.address, f"{self.host}.{name}", self.host, file=hosts)
        self.env["PATH"] = f"{self.bin}:{OPENSSH_BIN}:{os.defpath}"

    def init_containers(self):
        return self.spec["initContainers"]

    def command(self, container):
        mounts = {f"/etc/{each}": self.root.with_name(each) for each in ("hosts", "nsswitch.conf")}
        mounts[self.root] = self.slurm
        if any(each["mountPath"] == "/etc/passwd" for each in container["volumeMounts"]):
            mounts["/etc/passwd"] = self.slurm / "users/passwd"
        steps = [f"mount --bind {source} {target}" for target, source in mounts.items()]
        steps += [f"hostname {self.host}", 'exec unshare --user --map-user=54321 --map-group=54321 "$@"']
        isolate = [
            "unshare",
            "--user",
            "--map-root-user",
            "--mount",
            "--uts",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        own = [word.replace("/slurm/", f"{self.root}/") for word in container["command"]]
        return [*isolate, "sh", "-c", " && ".join(steps), "container", *own]

    @staticmethod
    def send(process, number=signal.SIGTERM):
        """Signal the container's first process, as the kubelet does."""
        psutil.Process(process.pid).children()[0].send_signal(number)


def pods_of(folder, script, kind=Pod, **flags):
    objects = make(script=script, **flags)
    kind = kind if len(objects) > 3 else Pod
    return [kind(folder, objects, index) for index in range(objects[0]["spec"]["completions"])]


def run_pods(pods):
    """Return the result of each Pod, all running at once."""
    processes = [pod.launch() for pod in pods]
    try:
        return [pod.finish(process) for pod, process in zip(pods, processes, strict=True)]
    finally:
        for each in processes:
            each.kill()


def run_job(folder, script, kind=Pod, **flags):
    return run_pods(pods_of(folder, script, kind, **flags))


def variables(folder, flags, index=0):
    """Return the SLURM_* variables that the script of these flags would see."""
    script = flags["script"].partition("\necho")[0].partition("\nsrun")[0] + "\nenv\n"
    result = Pod(folder, make(**flags | {"script": script}), index).run()
    assert result.returncode == 0, result
    return dict(line.split("=", 1) for line in result.stdout.splitlines() if line.startswith("SLURM_"))
