"""A script gets all that it asks for, or fails: in the plan, before its Job is made, or else in its Pod."""

import pytest

from resources.kjob.run.slurm import containers
from tests.unit.kjob_run.pods import Pod
from tests.unit.kjob_run.support import make, refusal
from tests.unit.kjob_run.test_script_lint import warning_codes
from tests.unit.kjob_run.test_slurm_objects import AMD, GPU, pod_of, sbatch

EFA, IMAGE = "vpc.amazonaws.com/efa", "nvcr.io/nvidia/pytorch:24.01"
NODE = {"cpu": "95500m", "memory": "1000Gi", GPU: "8", EFA: "4"}


def template(**container):
    spec = {"template": {"spec": {"containers": [{"name": "main", "image": IMAGE, **container}]}}}
    return [{"kind": "JobTemplate", "metadata": {"name": "one"}, "template": {"spec": spec}}]


def granted(job):
    resources = pod_of(job)["containers"][0]["resources"]
    return resources.get("limits", {}) | resources["requests"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--exclusive", NODE),
        ("--exclusiv -N2 --gres=gpu:1 -c96 --mem=0", NODE),
        ("--exclusive --mem=4G", NODE | {"memory": "4Gi"}),
        ("--exclusive --mem-per-cpu=1G", NODE | {"memory": "96Gi"}),
        ("--exclusive -G1 --mem-per-gpu=2G", NODE | {"memory": "16Gi"}),
    ],
)
def test_a_whole_node_comes_from_the_argument_or_the_template(line, expected):
    small = {"resources": {"limits": {"cpu": "1", "memory": "1Gi", GPU: 1}}}
    assert granted(sbatch(line, container=small, node_resources=NODE)) == expected
    assert granted(sbatch(line, container={"resources": {"limits": NODE}})) == expected


def test_the_node_chooses_the_make_of_gpu():
    assert granted(sbatch("--exclusive -G2", node_resources={"cpu": "8", AMD: "4"})) == {"cpu": "8", AMD: "4"}


@pytest.mark.parametrize("line", ["--mem=0", "--mem-per-cpu=0", "--mem=0G"])
def test_all_of_a_nodes_memory_is_not_its_cpus(line):
    assert granted(sbatch(line, node_resources=NODE)) == {"cpu": "1", "memory": "1000Gi"}
    assert granted(sbatch("-c2", node_resources=NODE)) == {"cpu": "2"}


@pytest.mark.parametrize(
    ("line", "requests", "cause"),
    [
        ("--exclusive", {}, "requests no cpu"),
        ("--exclusive", {"cpu": "500m", "memory": "1Gi"}, "only 500m CPU"),
        ("--exclusive -c16", {"cpu": "4"}, "needs cpu = 16 on each node"),
        ("--exclusive --gpus-per-node=8", {"cpu": "96"}, "needs gpu = 8 on each node"),
        ("--exclusive\nsrun torchrun fit.py", {"cpu": "4"}, "no GPU, although the script uses torchrun"),
        ("--mem=0", {"cpu": "96"}, "requests no memory"),
        ("--mem=0", {"cpu": "1", "memory": "1Gi"}, "only 1 CPU"),
    ],
)
def test_a_template_that_is_no_node_is_refused(line, requests, cause):
    message = refusal(
        "whole_node_unavailable",
        sbatch,
        line,
        container={"resources": {"requests": requests}},
        skip_script_validation=True,
    )
    assert message.startswith("Line 2: --") and cause in message and "node_resources" in message


@pytest.mark.parametrize(
    ("directives", "code", "fact"),
    [
        ("--exclusive -G9", "whole_node_unavailable", "gpu = 9 on each node, while node_resources has 8"),
        ("--exclusive --mem=1T", "whole_node_unavailable", "memory = 1Ti"),
        ("--exclusive=user", "unsupported_directive", "Write --exclusive"),
        ("--exclusive=mcs", "unsupported_directive", "Write --exclusive"),
        ("--uid=7", "unsupported_directive", "runAsUser"),
        ("-t5\n#PBS -l nodes=2:ppn=8", "pbs_directive", "Line 3: "),
        ("-t5\n#BSUB -n 8", "pbs_directive", "#BSUB"),
        ("-t5\n#DW jobdw capacity=1TB", "unsupported_directive", "burst buffer"),
        ("--image=docker:ubuntu", "container_unsupported", "--image"),
        ("--container=/bundle", "container_unsupported", "--container "),
        ("--container-image=/fsx/a.sqsh", "container_unsupported", "/fsx/a.sqsh"),
    ],
)
def test_a_directive_that_cannot_be_kept_fails_the_plan(directives, code, fact):
    assert fact in refusal(code, warning_codes, "true", directives, node_resources=NODE, ignore_unknown_flags=True)


def test_pbs_lines_may_be_ignored():
    assert warning_codes("true", "--ignore-pbs\n#PBS -l nodes=2") == warning_codes("true", "-n1\n#PBS -N name") == []


@pytest.mark.parametrize("where", ["pod", "job"])
def test_a_template_may_not_cut_the_time_short(where):
    assert "600" in refusal("time_exceeds_template", sbatch, "-t 11", **{where: {"activeDeadlineSeconds": 600}})
    assert sbatch("-t 10", **{where: {"activeDeadlineSeconds": 600}})


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("#SBATCH\xa0--array=0-9", "no-break space (U+00A0)"),
        ("\xa0#SBATCH --mem=4G", "no-break space"),
        ("#SBATCH --mem=4G\u202f--time=5", "narrow no-break space"),
        ("#SBATCH --exclusive\u3000", "ideographic space"),
        ("#\u200bSBATCH --mem=4G", "zero width space"),
        ("\ufeff#SBATCH --mem=4G", "zero width no-break space"),
        ("#SBATCH --mem=4G\u200e", "left-to-right mark"),
        ("\u200b\n#SBATCH --mem=4G", "zero width space"),
        ("#SBATCH \u2013mem=4G", "en dash"),
        ("#SBATCH\u2014mem=4G", "em dash"),
        ("#SBATCH -\u2212mem=4G", "minus sign"),
        ("#SBATCH --array=0\u20139", "en dash"),
        ("#SBATCH -J \u201cfit\u201d", "left double quotation mark"),
        ("\uff03SBATCH --mem=4G", "fullwidth number sign"),
    ],
)
@pytest.mark.parametrize("lenient", [False, True])
def test_a_character_that_only_looks_plain_is_named(line, name, lenient):
    message = refusal(
        "lookalike_character",
        warning_codes,
        "true",
        f"-n1\n{line}",
        ignore_unknown_flags=lenient,
        skip_script_validation=lenient,
    )
    assert message.startswith(f"Line 3: the character {name}")


def test_such_characters_are_text_in_quotes_comments_and_commands():
    directives = "-J résumé -o 'a\u2013b' # it\u2019s\xa0fine\n# a\xa0note\n##SBATCH\xa0-n9"
    assert warning_codes("echo \u201ca\xa0b\u201d", directives) == []


@pytest.mark.parametrize(
    "body",
    [
        "srun -N1 --container-image /fsx/a.sqsh true",
        'box=(--container-image /fsx/a.sqsh)\nsrun "${box[@]}" true',
        'IMAGE=/fsx/a.sqsh\ndeclare -a ARGS=(\n  -l\n  --container-image $IMAGE\n)\nsrun "${ARGS[@]}" true',
        'export BOX="--container-image=./a.sqsh -l"\nsrun $BOX true',
        "srun --container=/bundle true",
        "srun --image=docker:ubuntu shifter true",
        "srun --container-save a.sqsh true",
    ],
)
def test_a_container_that_a_step_is_sure_to_ask_for_fails_the_plan(body):
    refusal("container_unsupported", warning_codes, body, "-n1", skip_script_validation=True)


@pytest.mark.parametrize(
    "body",
    [
        'if [ -n "$BOX" ]; then box=(--container-image /a.sqsh); fi\nsrun "${box[@]}" echo ran',
        '[ -n "$BOX" ] && box=--container-image=/a.sqsh\nsrun $box echo ran',
        "box=--container-image=/a.sqsh\nbox=\nsrun $box echo ran",
        "srun sh -c 'echo ran' --image /a.sqsh --container x",
        "srun --container-image=nvcr.io#nvidia/pytorch:24.01 --container-name=a true\nsrun --container-name=a echo ran",
        "mkdir in; echo ran >in/f\nsrun --container-mounts=$PWD:$PWD:ro,/tmp --container-workdir=in cat f",
        f"#SBATCH --container-image=docker://{IMAGE} --container-mounts=/tmp --no-container-mount-home\necho ran",
        "export SRUN_CONTAINER_IMAGE=mine PYXIS_CONTAINER_ENTRYPOINT=0\nsrun echo ran",
    ],
)
def test_a_container_that_is_not_used_or_is_the_pods_own_is_no_obstacle(tmp_path, body):
    result = Pod(tmp_path, make(script=f"#!/bin/bash\n{body}\n", objects=template())).run()
    assert (result.returncode, result.stdout) == (0, "ran\n"), result


@pytest.mark.parametrize("line", ["#SBATCH --container-image=ubuntu", "srun --container-image ubuntu true"])
def test_another_image_than_the_templates_is_refused_before_the_job_is_made(line):
    message = refusal("container_image_mismatch", make, script=line, objects=template())
    assert "ubuntu" in message and IMAGE in message


def test_images_of_docker_hub_have_many_names():
    assert {"ubuntu:latest", "docker://ubuntu", "docker.io#library/ubuntu"} < set(containers.image_aliases("ubuntu"))
    assert (
        "python:3.13" in (names := containers.image_aliases("docker.io/library/python:3.13")) and "python" not in names
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (': "${IMAGE:=$PWD/a.sqsh}"; box=(--container-image $IMAGE); srun "${box[@]}" true', "but this Pod runs"),
        ("PYXIS_CONTAINER_IMAGE=ubuntu srun true", "names ubuntu"),
        ("SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image=ubuntu srun true", "names ubuntu"),
        ("SLURM_CONTAINER=/bundle srun true", "--container needs"),
        ("srun $(echo --image=ubuntu) true", "--image needs"),
        ("srun --container-name=other true", "no step of this job has created"),
        ("srun --container-mounts=/tmp:/data --container-mounts=/tmp true", "asks for /tmp:/data"),
        ("#SBATCH --container-mounts=/no/such/volume", "asks for /no/such/volume"),
        ("srun --environment=pytorch true", "--environment is not an option"),
        ("srun --test-only true", "--test-only is not supported"),
        ("SLURM_TASK_PROLOG=setup srun true", "--task-prolog is not supported"),
        ("#SBATCH -N2\nsrun -m plane=2 true", "plane is not supported"),
    ],
)
def test_what_only_the_pod_can_see_ends_the_job(tmp_path, body, message):
    result = Pod(tmp_path, make(script=f"#!/bin/bash\n{body}\necho went on\n")).run()
    assert (result.returncode, result.stdout, message in result.stderr) == (1, "", True), result


@pytest.mark.parametrize(
    ("wish", "model", "labels", "runs"),
    [
        ("--gres=gpu:a100:1", "NVIDIA A100-SXM4-80GB", None, True),
        ("--gres=gpu:a100_80gb:1", "Tesla T4", None, False),
        ("-G1 -C a10", "NVIDIA A100-SXM4-80GB", None, False),
        ("--gres=gpu:a100:1", "NVIDIA H100 PCIe", {"a100": {}}, True),
        ("--gres=gpu:large:1", "Tesla T4", None, True),
    ],
)
def test_a_gpu_model_that_nothing_selects_is_checked_on_the_node(tmp_path, wish, model, labels, runs):
    pod = Pod(tmp_path, make(script=f"#!/bin/bash\n#SBATCH {wish}\necho ran\n", node_labels=labels))
    pod.program("nvidia-smi", f"echo 'GPU 0: {model} (UUID: GPU-1)'")
    result = pod.run()
    assert (result.returncode, result.stdout, model in result.stderr) == (
        (0, "ran\n", False) if runs else (1, "", True)
    )


@pytest.mark.parametrize(("options", "guarded"), [("-n2", True), ("-n1", False), ("-n2 --mpi=none", False)])
def test_an_mpi_library_that_srun_cannot_see_gets_settings_that_stop_it(tmp_path, options, guarded):
    script = f"#!/bin/bash\n#SBATCH -n2\nexport OMPI_MCA_pml=ob1\nsrun {options} sh -c 'echo $PMI_FD $OMPI_MCA_pml'\n"
    [seen] = set(Pod(tmp_path, make(script=script)).run().stdout.splitlines())
    assert seen == ("9999 mpi-needs-srun--mpi=pmix" if guarded else "ob1")
