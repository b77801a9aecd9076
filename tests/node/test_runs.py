"""What a run is given, and what it reports when it fails, in the modes that need no Ray."""

import json

import pytest

from tests.sandbox.nodes import images

TEXTS = ["$(HOME)", "$$", "$HOME `id`", "a  'b' \"c\"", "", "é\n\\"]
DUMP = "import json, os, sys; print(json.dumps([sys.argv[1:], [os.environ[f'V{n}'] for n in range(6)]]))"
VARIABLES = {f"V{number}": text for number, text in enumerate(TEXTS)}
HOG = "python3 -c 'bytearray(400 << 20)'"
SMALL = {"resources": {"limits": {"memory": "100Mi"}}}
LONG = "trap 'echo saved; exit 143' TERM; echo epoch 1; sleep 600 & wait"


def shell(lab, mode, script, **more):
    given = {"script": f"#!/bin/bash\n{script}\n"} if mode == "Slurm" else {"cmd": ["bash", "-c", script]}
    return lab.arguments(mode, **given, **more)


def settle(lab, run):
    lab.wait(lambda: run.refresh() and run["status"] in ("Succeeded", "Failed"))


def evict(lab, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    lab.cluster.must("POST", f"{lab.path('pods', pod)}/eviction", eviction)


def once_its_log_was_read(lab, act):
    """Calls `act` with the Pod's name, as soon as the provider has read `epoch 1` from it."""

    def intercept(request, forward):
        response = forward(request)
        if request.path.endswith("/log") and b"epoch 1" in response.body and not done:
            done.append(act(request.path.split("/")[-2]))
        return response

    done, lab.cluster.intercept = [], intercept


@pytest.fixture
def limits(cluster):
    if not cluster.has_limits:
        pytest.skip("these nodes enforce no limits")


@pytest.mark.parametrize("mode", ["Job", "Interactive", "Slurm"])
def test_image_env_and_args_arrive_as_written(lab, run, mode):
    lab.profile(images.BUSYBOX, container={"env": [{"name": "V0", "value": "the template's"}], "args": ["old"]})
    work = (
        {"script": f'#!/bin/bash\npython3 -c "{DUMP}" "$@"\n'} if mode == "Slurm" else {"cmd": ["python3", "-c", DUMP]}
    )
    run.apply(lab.arguments(mode, image=images.DEBIAN, env=VARIABLES, args=TEXTS, **work))
    settle(lab, run)
    assert json.loads(run["logs"]) == [TEXTS, TEXTS]


@pytest.mark.parametrize("mode", ["Job", "Interactive", "Slurm"])
def test_shared_memory_has_the_size_of_the_limit_and_the_log_is_plain(lab, run, mode):
    lab.profile(container={"resources": {"limits": {"memory": "300Mi"}}})
    show = r"printf '10%%\r100%%\n\033[32m%s\033[0m\0\r\n' $(df -m --output=size /dev/shm | tail -1)"
    run.apply(shell(lab, mode, f"head -c 100M /dev/zero >/dev/shm/batch && {show}"))
    settle(lab, run)
    assert (run["status"], run["logs"]) == ("Succeeded", "100%\n300\n")


@pytest.mark.parametrize("mode", ["Job", "Interactive", "Slurm"])
def test_an_oom_kill_that_the_script_survives_fails_the_run(lab, run, limits, mode):
    lab.profile(container=SMALL)
    run.apply(config := shell(lab, mode, f"echo begun; {HOG}; sleep 2; echo finished", wait=False))
    settle(lab, run)
    assert (run["status"], "OOMKilled" in run["status_reason"], "begun" in run["logs"]) == ("Failed", True, True)
    assert (run.plan(config).action, run["status"]) == (None, "Failed")


def test_an_oom_kill_that_a_retry_makes_good_does_not(lab, run, limits):
    lab.profile(container=SMALL, job={"backoffLimit": 1})
    run.apply(shell(lab, "Job", f"[ -e tried ] || {{ touch tried; exec {HOG}; }}; echo finished"))
    assert (run["logs"], "OOMKilled" in str(lab.list("pods"))) == ("finished\n", True)


@pytest.mark.parametrize(
    ("mode", "retries", "queue"), [("Job", 0, "q"), ("Job", 6, None), ("Interactive", 0, "q")], ids=str
)
def test_a_later_refresh_finds_the_log_of_a_run_past_its_time(lab, run, mode, retries, queue):
    lab.profile(job={"backoffLimit": retries})
    lab.queue()
    lab.cluster.pull(images.DEBIAN)
    run.apply(shell(lab, mode, f"echo >>starts; {LONG}", time="0:20", wait=False, localqueue=queue))
    lab.wait(lambda: "'Failed'" in str(lab.get("jobs" if mode == "Job" else "pods", run["name"])["status"]))
    run.refresh()
    assert (run["status"], run["logs"]) == ("Failed", "epoch 1\nsaved\n")
    assert "DeadlineExceeded" in run["status_reason"] and (lab.shared / "starts").read_text() == "\n"


def test_a_wait_keeps_the_log_of_a_pod_that_the_jobs_deadline_deletes(lab, run):
    lab.profile(job={"activeDeadlineSeconds": 20})
    lab.cluster.pull(images.DEBIAN)
    error = run.apply(shell(lab, "Job", LONG), fails=True).error("run_failed")
    assert "DeadlineExceeded" in error and "epoch 1" in error and "evict" not in error


@pytest.mark.parametrize("mode", ["Job", "Slurm"])
def test_an_evicted_pod_gives_its_cause_and_its_log(lab, run, mode):
    lab.profile(terminationGracePeriodSeconds=10)
    once_its_log_was_read(lab, lambda pod: evict(lab, pod))
    script = "trap 'echo saving; sleep 600' TERM; echo epoch 1; sleep 600 & wait"
    error = run.apply(shell(lab, mode, script), fails=True).error("run_failed")
    assert "EvictionByEvictionAPI" in run["status_reason"] and "epoch 1" in error and "saving" in run["logs"]


def test_a_pod_that_vanishes_between_two_polls_gives_the_log_of_the_first(lab, run):
    lab.profile()
    once_its_log_was_read(lab, lambda pod: (evict(lab, pod), lab.wait(lambda: not lab.get("pods", pod))))
    error = run.apply(shell(lab, "Job", LONG), fails=True).error("run_failed")
    assert "eviction" in run["status_reason"] and "epoch 1" in error


def test_a_pod_that_the_kubelet_evicts_gives_both_at_a_later_refresh(lab, run):
    scratch = {"volumeMounts": [{"name": "scratch", "mountPath": "/shared"}]}
    lab.profile(container=scratch, volumes=[{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}])
    run.apply(shell(lab, "Job", f"head -c 5M /dev/zero >big; {LONG}", wait=False))
    settle(lab, run)
    assert run["status"] == "Failed" and "scratch" in run["status_reason"]


def test_an_evicted_shell_has_failed(lab, run):
    lab.profile()
    run.apply(shell(lab, "Interactive", "echo epoch 1; exec sleep 600"))
    evict(lab, run["name"])
    run.refresh()
    assert (run["status"], "EvictionByEvictionAPI" in run["status_reason"]) == ("Failed", True)


@pytest.mark.parametrize(
    ("mode", "policy", "program"),
    [("Slurm", "Never", "bash"), ("Job", "Never", "/opt/train"), ("Interactive", "Always", "train")],
)
def test_a_missing_program_is_named(lab, run, mode, policy, program):
    lab.profile(images.BUSYBOX, restartPolicy=policy)
    work = {"script": "#!/bin/bash\ntrue\n"} if mode == "Slurm" else {"cmd": [program]}
    error = run.apply(lab.arguments(mode, stuck_timeout="0s", **work), fails=True).error("run_failed")
    assert repr(program) in error and "runc" not in error


def test_an_arrays_failed_element_has_its_own_index(lab, run):
    lab.profile()
    script = '#SBATCH --array=1-7:2\necho "element $SLURM_ARRAY_TASK_ID"; [ $SLURM_ARRAY_TASK_ID != 5 ]'
    error = run.apply(shell(lab, "Slurm", script), fails=True).error("run_failed")
    assert run["status_reason"].endswith(": 5") and "element 5" in error


def test_the_planned_resources_are_what_the_scheduler_counts(lab, run):
    def sized(name, cpu, memory, **more):
        sizes = {"requests": {"cpu": cpu, "memory": memory}}
        return {"name": name, "image": images.BUSYBOX, "command": ["true"], "resources": sizes} | more

    side = sized("side", "250m", "64Mi", restartPolicy="Always", command=["sleep", "600"])
    lab.profile(images.BUSYBOX, initContainers=[side, sized("stage", "3", "32Mi")], terminationGracePeriodSeconds=1)
    request = {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "2"}
    run.apply(lab.arguments("Interactive", cmd=["sleep", "600"], request=request))
    node = lab.kubectl("describe", "node", lab.get("pods", run["name"])["spec"]["nodeName"])
    row = next(line.split() for line in node.splitlines() if run["name"] in line)
    assert run["pod_resources"] == {"main": {"cpu": row[2], "memory": row[6], "gpus": 2}}


def test_an_oom_kill_on_the_second_node_fails_the_run(lab, run, limits):
    lab.profile(images.OPENSSH)
    task = f"[ $SLURM_NODEID = 0 ] || {HOG}; sleep 2".replace("'", '"')
    script = f"#SBATCH -N2 --mem=100M\nsrun bash -c '{task}'\necho finished"
    error = run.apply(shell(lab, "Slurm", script), fails=True).error("run_failed")
    assert f"{run['name']}-1-" in run["status_reason"] and "OOMKilled" in error


def test_an_evicted_second_node_is_the_cause_and_the_first_gives_the_log(lab, run):
    def evict_the_second(_):
        evict(lab, max(each["metadata"]["name"] for each in lab.list("pods")))

    lab.profile(images.OPENSSH)
    once_its_log_was_read(lab, evict_the_second)
    error = run.apply(shell(lab, "Slurm", "#SBATCH -N2\necho epoch 1; srun sleep 600"), fails=True).error("run_failed")
    assert "evict" in run["status_reason"] and "epoch 1" in error
