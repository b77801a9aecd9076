"""sbatch scripts in Pods on real nodes."""

import datetime
import re

import pytest

from tests.sandbox.nodes import images
from tests.slurm import scripts
from tests.slurm.test_against_slurm import ANSWERS

SPREAD = {
    "maxSkew": 1,
    "topologyKey": "kubernetes.io/hostname",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchExpressions": [{"key": "job-name", "operator": "Exists"}]},
}
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
RANKS = """
import os, socket
from mpi4py import MPI
world = MPI.COMM_WORLD
seen = world.gather((socket.gethostname()[-1], os.environ["SET_BY_SCRIPT"], os.environ["SLURM_PROCID"], os.getcwd()))
if seen:
    print("world", world.size, *("".join(each) for each in zip(*seen)))
"""


@pytest.fixture
def sbatch(lab, run):
    """Make a profile whose Pods are on different nodes, and apply a script."""

    def sbatch(body, image=images.OPENSSH, *, container=None, pod=None, job=None, fails=False, **arguments):
        if image != images.DEBIAN and not lab.cluster.has_users:
            pytest.skip("sshd needs more than one user id")
        lab.cluster.pull(image)
        lab.profile(image, container=container, job=job, **{"topologySpreadConstraints": [SPREAD]} | (pod or {}))
        script = body if body.startswith("#!") else f"#!/bin/bash\n{body}\n"
        return run.apply(lab.arguments("Slurm", script=script, **arguments), fails=fails)

    return sbatch


def written(lab, name):
    return (lab.shared / name).read_text() if (lab.shared / name).exists() else ""


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_a_script_leaves_the_files_that_it_does_under_slurm(lab, run, sbatch, name):
    text = scripts.SCRIPTS[name]
    sbatch(text, node_resources=scripts.NODE | {"memory": "8Gi"})
    assert scripts.files(lab.shared, run["slurm_job_id"]) == ANSWERS[text] != {}


@pytest.mark.parametrize("user", ["root", "restricted"])
@pytest.mark.parametrize("image", [images.OPENMPI4, images.OPENMPI5, images.MPICH])
def test_mpi_spans_nodes(lab, run, sbatch, image, user):
    (lab.shared / "ranks.py").write_text(RANKS)
    body = """#SBATCH -N2 --ntasks-per-node=2
        export SET_BY_SCRIPT=x; cd /
        mpirun python3 /shared/ranks.py
        srun python3 /shared/ranks.py
        srun -n3 -m cyclic python3 /shared/ranks.py
        srun -N1 -r1 python3 /shared/ranks.py
        mpirun -n 4 sh -c 'case $(hostname) in *-1) exit 7 ;; esac' >/dev/null 2>&1 || echo status $?"""
    sbatch(body, image, container={"securityContext": RESTRICTED} if user == "restricted" else None)
    assert re.findall(r"(?m)^(?:world|status) .*", run["logs"]) == [
        "world 4 0011 xxxx 0000 ////",
        "world 4 0011 xxxx 0123 ////",
        "world 3 010 xxx 012 ///",
        "world 2 11 xx 01 //",
        "status 7",
    ], run["logs"]


@pytest.mark.parametrize(
    ("image", "security", "nodes"),
    [(images.NONROOT, {}, 2), *((images.OPENMPI4, {"readOnlyRootFilesystem": True}, each) for each in (1, 2))],
    ids=["the image's user", "read-only root, one node", "read-only root, two nodes"],
)
def test_mpi_in_other_containers(run, sbatch, image, security, nodes):
    body = f"#SBATCH -N{nodes} -n2\nsrun python3 -c 'from mpi4py import MPI; print(\"size\", MPI.COMM_WORLD.size)'"
    sbatch(f"{body}\n! test -w /etc/passwd", image, container={"securityContext": security})
    assert run["logs"].count("size 2") == 2, run["logs"]


@pytest.mark.parametrize("image", [images.OPENSSH, images.DEBIAN], ids=["OpenSSH", "no OpenSSH"])
def test_nodes_start_together_and_know_each_others_names(lab, run, sbatch, image):
    late = {"name": "late", "image": images.BUSYBOX, "command": ["sh", "-c", "sleep $((JOB_COMPLETION_INDEX * 20))"]}
    task = "import os, socket, time; first = socket.gethostbyname(os.environ['SLURM_JOB_NODELIST'].split(',')[0])"
    task += "; print(socket.gethostname(), time.time(), first == os.environ['SLURM_JOB_FIRST_NODE_IP']); time.sleep(8)"
    sbatch(f'#SBATCH -N2\nsrun python3 -c "{task}" >>out', image, pod={"initContainers": [late]}, first_node_ip=True)
    hosts, times, agreed = zip(*sorted(line.split() for line in written(lab, "out").splitlines()), strict=True)
    assert (hosts, agreed) == ((f"{run['name']}-0", f"{run['name']}-1"), ("True", "True"))
    [waited] = [each for each in lab.list("pods") if each["spec"]["hostname"].endswith("-1")]
    assert min(map(float, times)) >= seconds(
        waited["status"]["initContainerStatuses"][0]["state"]["terminated"]["finishedAt"]
    )


def seconds(timestamp):
    return datetime.datetime.fromisoformat(timestamp).timestamp()


ADDRESS = """#SBATCH -N2
touch began
export MASTER_ADDR=$(ip -o -4 addr show eth0 | tr -s ' /' '\\n' | grep -m1 '^10')
srun bash -c 'echo $MASTER_ADDR >>out'"""


def test_every_task_gets_the_first_nodes_address(lab, sbatch):
    sbatch(ADDRESS)
    [first] = [each for each in lab.list("pods") if each["spec"]["hostname"].endswith("-0")]
    assert written(lab, "out").split() == [first["status"]["podIP"]] * 2


@pytest.mark.parametrize(
    ("image", "security", "fix"),
    [(images.DEBIAN, {}, "openssh-server"), (images.OPENSSH, {"capabilities": {"drop": ["ALL"]}}, "SYS_CHROOT")],
)
def test_where_openssh_cannot_run_nothing_starts(lab, sbatch, image, security, fix):
    error = sbatch(ADDRESS, image, container={"securityContext": security}, fails=True).error("run_failed")
    assert fix in error and "MASTER_ADDR" in error and list(lab.shared.iterdir()) == []


def test_another_pod_cannot_log_in(lab, run, sbatch):
    sbatch("#SBATCH -N2\nsrun sh -c 'hostname -i >>up; until [ -e stop ]; do sleep 0.2; done'", wait=False)
    addresses = lab.wait(lambda: len(found := written(lab, "up").split()) == 2 and found)
    attempt = (
        "ssh-keygen -q -t ecdsa -N '' -f /tmp/k; ssh -i /tmp/k -p 2222 -o BatchMode=yes -o StrictHostKeyChecking=no"
    )
    script = f"{attempt} slurm-login@{addresses[1]} touch /shared/entered 2>refusal; touch stop"
    lab.create("pods", "Pod", "other", spec=lab.pod_spec(images.OPENSSH, {"command": ["sh", "-c", script]}))
    lab.wait((lab.shared / "stop").exists)
    assert "Permission denied (publickey)" in written(lab, "refusal") and not (lab.shared / "entered").exists()


SAVES = """trap 'echo "USR1 $(date +%s)" >>$HOSTNAME' USR1; trap 'echo "TERM $(date +%s)" >>$HOSTNAME; exit 1' TERM
echo "END $SLURM_JOB_END_TIME" >>$HOSTNAME; echo epoch 1; while :; do sleep 0.2 & wait; done"""


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_signal_comes_early_enough_behind_an_init_container(lab, sbatch, nodes):
    (lab.shared / "saves.sh").write_text(SAVES)
    stage = {"name": "stage", "image": images.BUSYBOX, "command": ["sleep", "10"]}
    body = f"#SBATCH -N{nodes} -t 1 --signal=USR1@15\nsrun bash saves.sh"
    assert "epoch 1" in sbatch(body, pod={"initContainers": [stage]}, fails=True).error("run_failed")
    logs = [dict(map(str.split, each.read_text().splitlines())) for each in lab.shared.glob("p-slurm-*")]
    assert len(logs) == nodes
    for each in logs:
        assert int(each["USR1"]) < int(each["END"]) <= int(each["TERM"]), each


def test_a_lost_node_stops_the_job_and_a_retry_starts_it_on_all_nodes(lab, run, sbatch):
    task = "trap 'echo saved >>out; exit 1' TERM; echo up >>out"
    task += "; while [ $(grep -c up out) -lt 4 ]; do sleep 0.2 & wait; done"
    (lab.shared / "task.sh").write_text(task)
    sbatch("#SBATCH -N2\necho try >>tries\nsrun bash task.sh", job={"backoffLimit": 1}, wait=False)
    lab.wait(lambda: written(lab, "out").count("up") == 2)
    [other] = [each["metadata"]["name"] for each in lab.list("pods") if each["spec"]["hostname"].endswith("-1")]
    lab.kubectl("delete", "pod", other, "--wait=false")
    status = lab.wait(lambda: (found := lab.get("jobs", run["name"])["status"]).get("conditions") and found)
    assert status["conditions"][0]["type"] in ("SuccessCriteriaMet", "Complete"), status
    assert (written(lab, "tries"), written(lab, "out").split()) == (
        "try\n" * 2,
        [*["up"] * 2, *["saved"] * 2, *["up"] * 2],
    )


def test_kueue_admits_an_array_of_several_nodes_in_part_and_a_failed_element_stops_no_other(lab, sbatch):
    lab.queue(cpu=3)
    body = "#SBATCH -N2 -a 1-5:2 -p q\nexport E=$SLURM_ARRAY_TASK_ID\n"
    body += "srun sh -c 'echo $E >>out; [ $E$SLURM_PROCID != 31 ]'"
    assert "exited with code 1" in sbatch(body, fails=True).error("run_failed")
    assert sorted(written(lab, "out").split()) == list("113355")


@pytest.mark.parametrize("image", [images.OPENSSH, images.DEBIAN], ids=["OpenSSH", "no OpenSSH"])
def test_the_elements_of_an_array_take_turns(lab, sbatch, image):
    work = "[ $SLURM_PROCID = 1 ] || for each in start end; do echo $each $SLURM_ARRAY_TASK_ID >>out; sleep 4; done"
    sbatch(f"#SBATCH -N2 -a 1-2%1\nsrun sh -c '{work}'", image)
    assert written(lab, "out").splitlines() == ["start 1", "end 1", "start 2", "end 2"]


@pytest.mark.parametrize(
    ("image", "lost"), [(images.OPENSSH, 1), (images.DEBIAN, 0)], ids=["OpenSSH", "no OpenSSH, first node"]
)
def test_an_array_goes_on_after_an_element_has_lost_a_node_before_its_start(lab, run, sbatch, image, lost):
    check = f"[ $JOB_COMPLETION_INDEX != {lost} ] || {{ echo no data; exit 4; }}"
    stage = {"name": "stage", "image": images.BUSYBOX, "command": ["sh", "-c", check]}
    pod = {"initContainers": [stage], "terminationGracePeriodSeconds": 2}
    body = "#SBATCH -N2 -a 1-2\nsrun sh -c 'echo $SLURM_ARRAY_TASK_ID >>out'"
    assert "no data" in sbatch(body, image, pod=pod, timeouts={"create": "5m"}, fails=True).error("run_failed")
    assert (written(lab, "out"), run["status_reason"].endswith("array indexes: 1")) == ("2\n2\n", True)
