"""From a script's directives and a template to the Job. tests/slurm judges the totals."""

import pytest

from resources.kjob.run import build
from resources.kjob.run.slurm import directives
from resources.kjob.run.slurm.objects import MIN_PARALLELISM
from tests.unit.kjob_run.support import make, refusal


def sbatch(*lines, container=None, pod=None, job=None, **flags):
    main = {"name": "main", "image": "i"} | (container or {})
    spec = {"template": {"spec": {"restartPolicy": "OnFailure", "containers": [main]} | (pod or {})}} | (job or {})
    template = {"kind": "JobTemplate", "metadata": {"name": "one"}, "template": {"spec": spec}}
    text = "\n".join(["#!/bin/bash", *(f"#SBATCH {each}" for each in lines), "echo hi", ""])
    return make(script=text, objects=[template], **flags)[0]


def pod_of(job):
    return job["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("line", "pods", "at_once"),
    [
        ("-n 4", 1, 1),
        ("-N2 -n3", 2, 2),
        ("-n5 --ntasks-per-node=2", 3, 3),
        ("--nodes=2-4 # or more", 2, 2),
        ("-N 1-4 -n 8 --ntasks-per-node=2", 4, 4),
        ("-N4 -n2", 2, 2),
        ("-w gpu[01-02,05],big", 4, 4),
        ("--gpus=8 --gpus-per-node=4", 2, 2),
        ("-N1 -n2 -a 0-9999%7", 10_000, 7),
        ("-a 1-3,2-4", 4, 4),
        ("-a 1-2%9", 2, 2),
    ],
)
def test_a_pod_has_one_container_for_its_node(line, pods, at_once):
    job = sbatch(line)
    assert (job["spec"]["completions"], job["spec"]["parallelism"], len(pod_of(job)["containers"])) == (
        pods,
        at_once,
        1,
    )


GPU, AMD = "nvidia.com/gpu", "amd.com/gpu"


@pytest.mark.parametrize(
    ("line", "template", "requests", "limits"),
    [
        ("", {"requests": {"cpu": 4, "memory": "1Gi"}}, {"cpu": "1", "memory": "1Gi"}, {}),
        ("--exclusive --mem=0", {"requests": {"cpu": 64, "memory": "1Ti"}}, {"cpu": "64", "memory": "1Ti"}, {}),
        ("--mem=8G", {"limits": {GPU: 1}}, {"cpu": "1", "memory": "8Gi"}, {"memory": "8Gi", GPU: 1}),
        ("-c 8", {"limits": {"cpu": "2"}}, {"cpu": "8"}, {"cpu": "8"}),
        ("-c 2", {"limits": {"cpu": "8"}}, {"cpu": "2"}, {"cpu": "8"}),
        ("-c 500m -n3 --mem-per-task=1.5gb", {}, {"cpu": "1500m", "memory": "4608Mi"}, {"memory": "4608Mi"}),
        ("-G 2", {"requests": {GPU: 1}, "limits": {GPU: 1}}, {"cpu": "1", GPU: "2"}, {GPU: "2"}),
        ("--gres=gpu:mi250:2", {"limits": {AMD: 1}}, {"cpu": "1"}, {AMD: "2"}),
        (f"-n2 --gpus-per-task={AMD}:2", {}, {"cpu": "2"}, {AMD: "4"}),
        ("--gres=gpu,example.com/fpga:2 --cpus-per-gpu=6", {}, {"cpu": "6"}, {GPU: "1", "example.com/fpga": "2"}),
        ("-n2 --tres-per-task=cpu=3,gres/gpu:1", {}, {"cpu": "6"}, {GPU: "2"}),
        ("--gpus-per-socket=2 --sockets-per-node=2 -n1", {}, {"cpu": "1"}, {GPU: "4"}),
        ("--tmp=20G", {}, {"cpu": "1", "ephemeral-storage": "20Gi"}, {}),
    ],
)
def test_the_script_is_laid_over_the_template(line, template, requests, limits):
    resources = pod_of(sbatch(line, container={"resources": template}))["containers"][0]["resources"]
    assert (resources["requests"], resources.get("limits", {})) == (requests, limits)


def test_types_and_features_choose_nodes():
    labels = {"A100": {"gpu": "a100"}, "v100": {"gpu": "v100"}, "ib": {"net": "fast"}}
    job = sbatch("--gres=gpu:a100:1 -C ib", pod={"nodeSelector": {"pool": "ml", "gpu": "t4"}}, node_labels=labels)
    assert pod_of(job)["nodeSelector"] == {"pool": "ml", "gpu": "a100", "net": "fast"}
    assert "No node has gpu with both" in refusal(sbatch, "--gres=gpu:a100:1,gpu:v100:1", node_labels=labels)


@pytest.mark.parametrize(
    ("line", "template", "expected"),
    [
        ("-N2", {}, (0, None, "Never")),
        ("-N2", {"backoffLimit": 3}, (3, None, "OnFailure")),
        ("-a 1-5", {"backoffLimit": 3}, (None, 0, "Never")),
        ("-a 1-5", {"backoffLimitPerIndex": 2}, (None, 2, "Never")),
    ],
)
def test_nothing_is_tried_again_unless_the_template_says_so(line, template, expected):
    job = sbatch(line, job=template)
    limits = [job["spec"].get(key) for key in ("backoffLimit", "backoffLimitPerIndex")]
    assert (*limits, pod_of(job)["restartPolicy"]) == expected


def test_kueue_may_admit_part_of_an_array_and_gives_it_time_for_every_round():
    wide, narrow, nodes = sbatch("-a 1-100 -t 9:01"), sbatch("-a 1-3%1"), sbatch("-N2 -t 9:01")
    assert [each["metadata"]["annotations"].get(MIN_PARALLELISM) for each in (wide, narrow, nodes)] == ["1", None, None]
    assert int(wide["metadata"]["labels"][build.TIME_LABEL]) >= 100 * 600
    assert nodes["metadata"]["labels"][build.TIME_LABEL] == "600"


@pytest.mark.parametrize(
    ("pod", "container", "user"), [({}, {}, None), ({"runAsNonRoot": True}, {}, 65534), ({}, {"runAsUser": 7}, 7)]
)
def test_the_init_container_is_as_restricted_as_the_worker(pod, container, user):
    security = container | {"allowPrivilegeEscalation": False}
    job = sbatch("-c2 --mem=1G -G1", container={"securityContext": security}, pod={"securityContext": pod})
    init = pod_of(job)["initContainers"][-1]
    assert init["resources"] == {"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    assert init["securityContext"] == security | ({"runAsUser": user} if user else {})


def test_an_argument_overrides_a_directive():
    lines = "-p $QUEUE", "-t 5", "--mem=9G", "-a x", "--gres=nvme:100,gpu:1"
    job = sbatch(*lines, localqueue="q", time="0", mem_per_task="1Gi", array="1-2", gres="gpu:2")
    assert job["metadata"]["labels"] == {build.PROFILE_LABEL: "p", build.MODE_LABEL: "Slurm", build.QUEUE_LABEL: "q"}
    assert pod_of(job)["containers"][0]["resources"]["limits"] == {"memory": "1Gi", GPU: "2"}


def test_the_script_runs_in_one_container():
    def commands(**flags):
        containers = pod_of(make(script="true", profile="two", ntasks=2, **flags)[0])["containers"]
        return {each["name"]: "command" in each for each in containers}

    assert commands() == {"main": True, "side": False}
    assert commands(worker_container=["side"]) == {"main": False, "side": True}
    assert "Name one container" in refusal(commands, worker_container=["main", "side"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--array=0-10000", "Line 2: --array: The array has too many tasks. The limit is 10,000."),
        ("--array=0-999999999", "The limit is 10,000"),
        ("--array=5000000", "The limit is 4,000,000"),
        ("--array=1-5%x", "not a count"),
        ("--array=1-5:0", "holds no index"),
        ("-a 1-2 -N2", "cannot span several nodes"),
        ("-a1-3 --ntasks-per-node=1 --ntasks-per-gpu=2 --gres=gpu:2", "cannot span several nodes"),
        ("-N2 -n8 --ntasks-per-node=2", "Line 2: --ntasks: 8 tasks do not fit on 2 node(s)"),
        ("-G3 --gpus-per-node=2", "no multiple"),
        ("-n 999999", "The limit is 10,000"),
        ("-N 999999", "The limit is 10,000"),
        ("--mem=lots", "not a size"),
        ("--mem=1G --mem-per-cpu=1G", "together with mem"),
        ("--mem-per-gpu=1G", "asks for no GPU"),
        ("--gpus-per-task=a100:two", "nvidia.com/gpu:2"),
        ("--gres=gpu:1,nvme:100", "cannot know 'nvme'"),
        ("--signal=LOUD", "not a signal"),
        ("--ntask=2", "could be --ntasks or"),
        ("--Time=2", 'Did you mean "--time"'),
        ("hetjob", "every node of a run is alike"),
        ("--job-name=a b", "'b' is not an option"),
        ("--job-name='a", "quotation is not closed"),
        ("--time", "--time has no value"),
        ("-p $QUEUE", "Set localqueue"),
    ],
)
def test_bad_directive(line, message):
    assert message in refusal(sbatch, line)


@pytest.mark.parametrize("line", ["--gpu=1", "--memory=4G", "--gres=nvme:1", "--ntask=2", "-J x\n#SLURM -N 2"])
def test_no_flag_drops_a_directive_that_asks_for_resources(line):
    assert "Line " in refusal(sbatch, line, ignore_unknown_flags=True, skip_script_validation=True)


def test_bad_arguments():
    assert "needs a script" in refusal(make)
    assert "another queue" in refusal(sbatch, localqueue="a", partition="b")
    assert "Use one of: main" in refusal(sbatch, worker_container=["nope"])
    assert "at most 49 characters" in refusal(sbatch, profile="p" * 50)
    assert "at most 48 characters" in refusal(sbatch, "-N 11", profile="p" * 49)
    texts = {" \n": "empty", "a\0": "NUL", "a\rb": "carriage", "fit.sh": "file(", "#" * 2**20: "limit"}
    for bad, message in texts.items():
        assert message in refusal(directives.check_text, bad)
