"""From a script's directives and a template to the Job. tests/slurm checks the totals."""

import pytest

from resources.kjob.run import labels, values
from resources.kjob.run.slurm.schedule import MIN_PARALLELISM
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
        ("-N1 -w box[1-3]", 1, 1),
        ("-N3 -w box3", 3, 3),
        ("-N1 -w box[1-3] -a 0-4", 5, 5),
        ("-N 4,2-8:2", 2, 2),
        ("-N 2-9:2 -n 100 --ntasks-per-node=20", 5, 5),
        ("-a 1-5 -N2 -n3", 10, 2),
        ("-a 1-5 -N2 -p q", 10, 10),
        ("-a 1-5%2 -N3 -p q", 15, 6),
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
    assert "gpu with both" in refusal(
        "conflicting_node_labels", sbatch, "--gres=gpu:a100:1,gpu:v100:1", node_labels=labels
    )


@pytest.mark.parametrize(
    ("line", "template", "expected"),
    [
        ("-N2", {}, (0, None, "Never")),
        ("-N2", {"backoffLimit": 3}, (6, None, "OnFailure")),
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
    assert int(wide["metadata"]["labels"][labels.TIME_LABEL]) >= 100 * 600
    assert sbatch("-a 1-5 -N3 -p q")["metadata"]["annotations"][MIN_PARALLELISM] == "3"
    for each in (nodes, sbatch("-t 9:01")):  # Kueue's limit must not come first
        assert int(each["metadata"]["labels"][labels.TIME_LABEL]) > pod_of(each)["activeDeadlineSeconds"] >= 600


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
    assert job["metadata"]["labels"] == {labels.PROFILE_LABEL: "p", labels.MODE_LABEL: "Slurm", labels.QUEUE_LABEL: "q"}
    assert pod_of(job)["containers"][0]["resources"]["limits"] == {"memory": "1Gi", GPU: "2"}


def test_the_script_runs_in_one_container():
    def commands(**flags):
        containers = pod_of(make(script="true", profile="two", ntasks=2, **flags)[0])["containers"]
        return {each["name"]: "command" in each for each in containers}

    assert commands() == {"main": True, "side": False}
    assert commands(worker_container=["side"]) == {"main": False, "side": True}
    refusal("several_worker_containers", commands, worker_container=["main", "side"])


@pytest.mark.parametrize(
    ("line", "code", "fact"),
    [
        ("--array=0-10000", "array_too_large", "10,000"),
        ("--array=0-999999999", "array_too_large", "10,000"),
        ("--array=5000000", "array_index_too_large", "4,000,000"),
        ("--array=1-5%x", "invalid_count", "--array: 'x'"),
        ("--array=1-5:0", "invalid_range", "1-5:0"),
        ("-a 1-5001 -N2", "too_many_pods", "10,002"),
        ("-N2 -n8 --ntasks-per-node=2", "inconsistent_counts", "--ntasks: 8 tasks do not fit on 2 node(s)"),
        ("-G3 --gpus-per-node=2", "inconsistent_counts", "3 GPUs"),
        ("-n 999999", "too_many_tasks", "10,000"),
        ("-N 999999", "too_many_pods", "10,000"),
        ("--mem=lots", "invalid_size", "lots"),
        ("--mem=1G --mem-per-cpu=1G", "conflicting_arguments", "with mem"),
        ("--mem-per-gpu=1G", "missing_option", "--gpus"),
        ("--gpus-per-task=a100:two", "invalid_gres", "nvidia.com/gpu:2"),
        ("--gres=gpu:1,nvme:100", "site_specific_gres", "'nvme'"),
        ("--signal=LOUD", "invalid_signal", "LOUD"),
        ("--ntask=2", "ambiguous_directive", "--ntasks or"),
        ("--Time=2", "unknown_directive", '"--time"'),
        ("hetjob", "heterogeneous_job", ""),
        ("--job-name=a b", "invalid_directive", "'b'"),
        ("--job-name='a", "invalid_directive", "quote"),
        ("--time", "invalid_directive", "--time=VALUE"),
        ("-p $QUEUE", "invalid_name", "localqueue"),
    ],
)
def test_bad_directive(line, code, fact):
    message = refusal(code, sbatch, line)
    assert message.startswith("Line 2: ") and fact in message


@pytest.mark.parametrize(
    ("line", "code"),
    [
        *((line, "unknown_directive") for line in ("--memory=4G", "-J x\n#SLURM -N 2")),
        *((line, "ambiguous_directive") for line in ("--gpu=1", "--ntask=2")),
        ("--gres=nvme:1", "site_specific_gres"),
    ],
)
def test_no_flag_drops_a_directive_that_asks_for_resources(line, code):
    assert "Line " in refusal(code, sbatch, line, ignore_unknown_flags=True, skip_script_validation=True)


def test_bad_arguments():
    refusal("missing_script", make)
    refusal("conflicting_arguments", sbatch, localqueue="a", partition="b")
    assert ": main" in refusal("unknown_container", sbatch, worker_container=["nope"])
    assert "49 characters" in refusal("invalid_profile_name", sbatch, profile="p" * 50)
    assert "48 characters" in refusal("invalid_profile_name", sbatch, "-N 11", profile="p" * 49)
    refusal("empty_script", values.check_script, " \n")
    refusal("script_encoding", values.check_script, "a\0")
    refusal("script_line_ends", values.check_script, "a\rb")
    refusal("script_too_large", values.check_script, "#" * 2**20)
    assert 'file("fit.sh")' in refusal("script_is_path", values.check_script, "fit.sh")
