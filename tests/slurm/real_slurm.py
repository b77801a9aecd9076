"""The real Slurm, with no network but its own loopback: it has no authentication, and would trust anyone."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.boot.guest import can_isolate
from tests.paths import SLURM

DEFAULT_MIB = 100
"""For each CPU, if a job asks for no memory."""
GPU_TYPES = ("a100", "v100")
_CONF = """
ClusterName=judge
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
SlurmdTimeout=0
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU={mib}
GresTypes=gpu
MaxArraySize=4000001
MaxJobCount=100000
MinJobAge=2
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PluginDir={libraries}/slurm-wlm
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
PlugStackConfig={folder}/none
MpiDefault=none
"""
_UNTIL_GONE = 'while [ -n "$(squeue -h -j "$0")" ]; do sleep 0.05; done'


def is_installed():
    return (SLURM / "usr/sbin/slurmctld").exists() and os.geteuid() == 0 and can_isolate()


class Slurm:
    """With `running` false it has no slurmd, and so cannot execute anything."""

    def __init__(self, folder, nodes=2, cpus=256, gpus=8, types=GPU_TYPES, running=False):
        self.folder, names = folder, [f"n{index}" for index in range(nodes)]
        libraries, state = next(SLURM.glob("usr/lib/*-linux-gnu")), "UP" if running else "DOWN"
        lines = [_CONF.format(mib=DEFAULT_MIB, libraries=libraries, folder=folder)]
        hosts = {name: f"127.0.{1 + index // 250}.{1 + index % 250}" for index, name in enumerate(names)}
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{b} {a}\n" for a, b in hosts.items()))
        for port, (name, address) in enumerate(hosts.items(), 17000):
            gres = ",".join(f"gpu:{kind}:{gpus}" for kind in types)
            place = f"NodeName={name} NodeHostname={name} NodeAddr={address} Port={port}"
            lines.append(f"{place} Sockets=1 CoresPerSocket={cpus} RealMemory=4000000 TmpDisk=4000000 Gres={gres}")
        (folder / "slurm.conf").write_text(
            "\n".join([*lines, f"PartitionName=main Nodes=ALL Default=YES State={state}"])
        )
        (folder / "state").mkdir()
        for name in names * running:
            (folder / name).mkdir()
        devices = ("null", "zero", "full", "random", "urandom", "tty")[:gpus]
        (folder / "gres.conf").write_text("".join(f"Name=gpu Type={types[0]} File=/dev/{each}\n" for each in devices))
        isolate = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        isolate += ["bash", "-c", '"$@"; exit', "reaper"]
        self._inside = subprocess.Popen(
            [*isolate, sys.executable, "-I", Path(__file__).with_name("inside.py"), SLURM / "usr/sbin"]
            + names * running,
            cwd=folder,
            env={
                "PATH": f"{SLURM}/usr/bin:{SLURM}/usr/sbin:{os.defpath}",
                "LD_LIBRARY_PATH": f"{libraries}:{libraries}/slurm-wlm",
                "SLURM_CONF": f"{folder}/slurm.conf",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        self._inside.communicate()

    def call(self, *argv, text=""):
        print(json.dumps([argv, text]), file=self._inside.stdin, flush=True)
        return subprocess.CompletedProcess(argv, *json.loads(self._inside.stdout.readline()))

    def run(self, script, folder):
        """Run one of our own scripts in `folder`, until it has ended. Returns the job's id."""
        sent = self.call("sbatch", "--parsable", "-J", "job.sh", "-o", "/dev/null", "-D", str(folder), text=script)
        assert sent.returncode == 0, sent.stderr
        job = sent.stdout.strip()
        assert not self.call("timeout", "60", "sh", "-c", _UNTIL_GONE, job).returncode, "the job has not ended"
        return job

    def hold(self, script, *options):
        """What `scontrol show job` says of the held job, or sbatch's refusal as text."""
        sent = self.call("sbatch", "--hold", "--parsable", "-p", "main", *options, text=script)
        if sent.returncode:
            return sent.stderr
        shown = self.call("scontrol", "show", "job", sent.stdout.strip()).stdout
        self.call("scancel", sent.stdout.strip())
        return dict(re.findall(r"(?<!\S)([\w/:]+)=(\S*)", shown))
