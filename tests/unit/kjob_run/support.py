"""kjob's recorded cases, and a Pod that is a folder."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from resources.kjob.run import build
from resources.kjob.run.flags import Flags
from tests.harness.diagnostics import raises

RECORDED = json.loads(Path(__file__).with_name("cases.json").read_text())
CASES = {case["name"]: case for case in RECORDED["cases"]}
LAUNCH = build.LaunchValues("lab", "ada", "2026-01-02T03:04:05Z", "xxxxx", 12345678)


def arguments(case):
    given = {name.replace("-", "_"): value for name, value in case["flags"].items()}
    if "cmd" in given:
        given["cmd"] = shlex.split(given["cmd"])
    return given | {key: case[key] for key in ("profile", "mode", "script") if key in case}


def make(profile="p", mode="Slurm", objects=(), **flags):
    """The objects of a run. `objects` add to the recorded ones, or take their place."""
    held = {(each["kind"], each["metadata"]["name"]): each for each in (*RECORDED["objects"], *objects)}
    run = Flags(profile=profile, mode=mode, **flags)
    return build.build(run, LAUNCH, lambda kind, name: held[kind.name, name], lambda queues: queues[0])


def refusal(code, call, *given, **flags):
    """Assert that the call raises an error with this code, and return its text."""
    with raises(code) as caught:
        call(*given, **flags)
    return f"{caught.value.summary} {caught.value.detail}"


def pruned(value):
    """Without the nulls and empty objects that Go writes for what is unset."""
    if isinstance(value, list):
        return [pruned(item) for item in value]
    if isinstance(value, dict):
        return {key: pruned(item) for key, item in value.items() if item not in (None, {}) or key == "emptyDir"}
    return value


class Pod:
    """Runs a Slurm Pod's own commands, with /slurm inside `folder`. `bin` comes first on PATH.

    The Pods of one parent folder share `work`, as they would a volume.
    """

    def __init__(self, folder, spec, files, index=0):
        self.spec, self.folder, self.work, self.bin = spec, folder, folder.parent / "work", folder / "bin"
        for each in ("../work", "bin", "slurm/scripts", "slurm/env"):
            (folder / each).resolve().mkdir(parents=True, exist_ok=True)
        host = f"{spec['subdomain']}-{index}"
        self.program("hostname", f'case "$*" in *-[iI]*) echo 192.0.2.{index} ;; *) echo {host} ;; esac')
        self.program("getent", 'name=${2%%.*}; echo "192.0.2.${name##*-} $2"')
        for name, text in files.items():
            (folder / "slurm/scripts" / name).write_bytes(text.encode())
        self.program("python", f'exec {shlex.quote(sys.executable)} -I -S "$@"')
        self.env = {
            "PATH": f"{self.bin}:{os.defpath}",
            "HOME": str(folder),
            "HOSTNAME": host,
            "JOB_COMPLETION_INDEX": str(index),
        }

    @classmethod
    def of(cls, folder, objects, index=0):
        return cls(folder / f"pod-{index}", objects[0]["spec"]["template"]["spec"], objects[1]["data"], index)

    def program(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def start(self, container):
        command = [word.replace("/slurm/", f"{self.folder}/slurm/") for word in container["command"]]
        env = self.env | {each["name"]: each.get("value", "192.0.2.7") for each in container["env"]}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = ["env", "--default-signal", *command]  # tests that run in the background inherit a deaf SIGINT
        return subprocess.Popen(command + container.get("args", []), cwd=self.work, env=env, text=True, **pipes)

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def init(self):
        result = self.finish(self.start(self.spec["initContainers"][-1]))
        assert result.returncode == 0, result
        return result

    def launch(self):
        self.init()
        [worker] = [each for each in self.spec["containers"] if "command" in each]
        return self.start(worker)

    def run(self):
        return self.finish(self.launch())


def run_job(folder, script, **flags):
    """The result of each Pod, all running at once."""
    objects = make(script=script, **flags)
    pods = [Pod.of(folder, objects, index) for index in range(objects[0]["spec"]["completions"])]
    return [pod.finish(process) for pod, process in [(pod, pod.launch()) for pod in pods]]


def variables(folder, flags, index=0):
    """The SLURM_* variables that the script of these flags would see."""
    script = flags["script"].partition("\necho")[0].partition("\nsrun")[0] + "\nenv\n"
    result = Pod.of(folder, make(**flags | {"script": script}), index).run()
    assert result.returncode == 0, result
    return dict(line.split("=", 1) for line in result.stdout.splitlines() if line.startswith("SLURM_"))
