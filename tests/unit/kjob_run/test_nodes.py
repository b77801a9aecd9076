"""How the nodes of a job start, stop and reach each other, with the real OpenSSH."""

import base64
import subprocess

import pytest

from tests.paths import OPENSSH_BIN
from tests.unit.kjob_run.pods import SshPod, needs_openssh, pods_of, run_pods
from tests.unit.kjob_run.support import make
from tests.unit.kjob_run.test_slurm_objects import pod_of, sbatch

pytestmark = needs_openssh

SAVES = "trap 'sleep 0.3; echo saved >>out; exit' TERM; echo up; for i in {1..1200}; do sleep 0.05 & wait; done"


def nodes(folder, body, directives="-N2", **flags):
    return pods_of(folder, f"#!/bin/bash\n#SBATCH {directives}\n{body}\n", SshPod, **flags)


def template(**job):
    spec = {"template": {"spec": {"containers": [{"name": "main", "image": "i"}]}}} | job
    return [{"kind": "JobTemplate", "metadata": {"name": "one"}, "template": {"spec": spec}}]


def test_the_script_waits_for_a_late_node(tmp_path):
    first, late = nodes(tmp_path, "ls")
    waiting = first.launch()
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(2)
    (first.work / "late").touch()
    assert late.run().returncode == 0
    assert first.finish(waiting).stdout == "late\n"


def test_a_value_from_the_first_node_reaches_all_and_each_keeps_its_own_gpus(tmp_path):
    body = "export MASTER=$(hostname -i)\nsrun sh -c 'echo $SLURM_NODEID $MASTER $CUDA_VISIBLE_DEVICES $KEPT' | sort"
    pods = nodes(tmp_path, body, "-N2 --gpus-per-task=1")
    for index, pod in enumerate(pods):
        pod.env |= {"CUDA_VISIBLE_DEVICES": f"GPU-{index}", "KEPT": "image"}
    first, other = run_pods(pods)
    assert first.stdout == "".join(f"{index} {pods[0].address} GPU-{index} image\n" for index in (0, 1))
    assert (first.stderr, other.stdout, other.returncode) == ("", "", 0)


@pytest.mark.parametrize(("job", "others"), [({}, 0), ({"backoffLimitPerIndex": 1}, 143)])
def test_a_failure_is_the_first_nodes_alone_unless_all_must_be_retried(tmp_path, job, others):
    results = run_pods(nodes(tmp_path, "srun sh -c 'exit $((SLURM_PROCID * 7))'", objects=template(**job)))
    assert [each.returncode for each in results] == [7, others]
    assert "p-slurm-xxxxx-1 exited with code 7" in results[0].stderr


@pytest.mark.parametrize("stopped", [[0], [1], [0, 1, 2]], ids=["first", "other", "all"])
def test_every_task_can_save_its_work_when_a_pod_stops(tmp_path, stopped):
    pods = nodes(tmp_path, 'srun bash -c "$SAVES"', "-N3")
    pods[0].env["SAVES"] = pods[1].env["SAVES"] = pods[2].env["SAVES"] = SAVES
    processes = [pod.launch() for pod in pods]
    assert [processes[0].stdout.readline() for _ in pods] == ["up\n"] * 3
    for index in stopped:
        SshPod.send(processes[index])
    results = [pod.finish(process) for pod, process in zip(pods, processes, strict=True)]
    assert (pods[0].work / "out").read_text() == "saved\n" * 3
    # A Pod that succeeded would not start again after Kueue has preempted the job.
    assert [each.returncode for each in results] == ([143, 143, 0] if stopped == [1] else [143] * 3)
    assert stopped != [1] or "p-slurm-xxxxx-1 was stopped or lost" in results[0].stderr


@pytest.mark.parametrize("lost", [0, 1])
def test_a_node_that_dies_ends_the_others(tmp_path, lost):
    pods = nodes(tmp_path, "echo up; sleep 100")
    processes = [pod.launch() for pod in pods]
    assert processes[0].stdout.readline() == "up\n"
    processes[lost].kill()
    assert pods[1 - lost].finish(processes[1 - lost]).returncode == (143 if lost else 1)


def test_the_signal_and_the_time_limit_reach_every_node(tmp_path):
    hears = "trap 'echo USR1' USR1; trap 'echo TERM; exit' TERM; while :; do sleep 0.05 & wait; done"
    pods = nodes(tmp_path, 'srun bash -c "$HEARS" 2>/dev/null', "-N2 -t 1 --signal=USR1@3")
    for pod in pods:
        pod.env["HEARS"] = hears
        with open(pod.slurm / "scripts/settings.sh", "a") as settings:
            settings.write("time_limit=8\n")
    first, other = run_pods(pods)
    assert (first.stdout, first.returncode, other.returncode) == ("USR1\nUSR1\nTERM\nTERM\n", 143, 0)
    assert "time limit" in first.stderr


def test_a_step_ends_with_its_srun_and_takes_its_leftovers_along(tmp_path):
    body = """srun sh -c 'setsid sleep 1000 & sleep 1000 & echo started'
        srun -N1 -n1 -r1 bash -c "$SAVES" >up & until [ -s up ]; do sleep 0.05; done
        kill -KILL $!; until [ -s out ]; do sleep 0.05; done
        srun -N1 -n1 -r1 sh -c 'grep -la "^sleep.1000" /proc/[0-9]*/cmdline | wc -l'"""
    pods = nodes(tmp_path, body)
    pods[0].env["SAVES"] = SAVES
    assert run_pods(pods)[0].stdout == "started\nstarted\n0\n"


def test_ssh_scp_and_sbcast_reach_the_jobs_nodes(tmp_path):
    body = """set -e; other=$(scontrol show hostnames | tail -n 1) own=$MUSTER_SLURM/env
        ssh -o StrictHostKeyChecking=no me@$other 'echo $(hostname) $SLURM_JOB_NUM_NODES; exit 3' || echo $?
        ssh $(srun -N1 -n1 -r1 hostname -i) hostname
        printf '#!/bin/sh\\necho ran\\n' >program; chmod +x program
        sbcast program $own/program; srun $own/program; sbcast -f program program; ./program
        scp -q program $other:$own/copy; ssh $other $own/copy"""
    first, _ = run_pods(nodes(tmp_path, body))
    assert first.stdout.split() == ["p-slurm-xxxxx-1", "2", "3", "p-slurm-xxxxx-1", *["ran"] * 4], first


def test_only_the_destination_decides_where_ssh_and_scp_connect(tmp_path):
    body = """read -r -d '' _ second third < <(scontrol show hostnames); own=$MUSTER_SLURM/env; echo data >$HOSTNAME.log
        ssh -p 1 127.0.0.1 echo $HOSTNAME; scp -P 1 $HOSTNAME.log 127.0.0.1:$own/elsewhere
        scp $HOSTNAME.log $second:$own/a; scp $second:$own/a $third:$own/b; ssh $third cat $own/b"""
    first, *_ = run_pods(nodes(tmp_path, body, "-N3"))
    assert (first.stdout, first.stderr.count("connect to host 127.0.0.1 port 1")) == ("data\n", 2), first.stderr


def test_a_large_environment_reaches_the_other_node(tmp_path):
    body = """for i in {1..5}; do export V$i="$(seq -s 'é ' 12000)"; done
        srun sh -c 'echo "$V1$V5" | cksum; env | grep -c ^MUSTER_SCRIPT' | sort | uniq -c"""
    assert [line.split()[0] for line in run_pods(nodes(tmp_path, body))[0].stdout.splitlines()] == ["2", "2"]


def test_a_step_on_another_node_does_not_disturb_other_writers_of_a_full_pipe(tmp_path):
    body = """{ srun -N1 -n1 -r1 sh -c 'touch up; until [ -e stop ]; do sleep 0.05; done' &
        until [ -e up ]; do sleep 0.05; done; seq 200000; touch stop; wait; } | { until [ -e up ]; do sleep 0.05; done
        sleep 1; wc -l; }"""
    first, _ = run_pods(nodes(tmp_path, body))
    assert (first.stdout, first.stderr) == ("200000\n", "")


def test_only_the_runs_own_key_logs_in(tmp_path):
    pods = nodes(tmp_path, "echo up; until [ -e stop ]; do sleep 0.05; done")
    processes = [pod.launch() for pod in pods]
    assert processes[0].stdout.readline() == "up\n"

    def log_in(key):
        (file := tmp_path / "key").touch(0o600)
        file.write_bytes(key)
        options = [
            f"-o{each}" for each in ("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null")
        ]
        command = [OPENSSH_BIN / "ssh", "-F/dev/null", *options, "-p2222", "-i", file, f"slurm-login@{pods[1].address}"]
        return subprocess.run([*command, "true"], capture_output=True, text=True, stdin=subprocess.DEVNULL)

    own = log_in((pods[1].slurm / "key/client").read_bytes())
    other = log_in(base64.b64decode(make(script="#SBATCH -N2\ntrue")[3]["data"]["client"]))
    (pods[0].work / "stop").touch()
    assert [pod.finish(process).returncode for pod, process in zip(pods, processes, strict=True)] == [0, 0]
    assert (own.returncode, other.returncode, "Permission denied (publickey)" in other.stderr) == (0, 255, True)


def test_a_node_with_another_gpu_model_fails_the_job_before_the_script(tmp_path):
    pods = nodes(tmp_path, "echo ran", "-N2 --gres=gpu:a100:1")
    for pod, model in zip(pods, ("NVIDIA A100-SXM4", "Tesla T4"), strict=True):
        pod.program("nvidia-smi", f"echo 'GPU 0: {model} (UUID: GPU-1)'")
    first, _ = run_pods(pods)
    assert (first.returncode, first.stdout, "Tesla T4" in first.stderr) == (143, "", True)


def test_only_the_worker_sees_the_key_and_a_template_keeps_its_own_passwd():
    def mounts(**container):
        pod = pod_of(sbatch("-N2", container=container))
        assert "slurm-key" not in str(pod["initContainers"][-1])
        return [each["name"] for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/etc/passwd"]

    assert mounts() == ["slurm-users"]
    assert mounts(volumeMounts=[{"name": "ldap", "mountPath": "/etc/passwd"}]) == ["ldap"]
    assert mounts(securityContext={"runAsUser": 0}) == []
