"""The generated scripts, run by a real shell. tests/slurm has those that the real Slurm judges."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.paths import CONDA_BIN, ROOT
from tests.unit.kjob_run.pods import Pod, run_job, variables
from tests.unit.kjob_run.support import CASES, LAUNCH, arguments, make

ID = LAUNCH.job_id
TRAIN = "import sys; print(sys.argv[1:])"


@pytest.fixture
def run(tmp_path):
    def run(script, index=0, **flags):
        pod = Pod(tmp_path, make(script=script, **flags), index)
        (pod.work / "train.py").write_text(TRAIN)
        return pod, pod.run()

    return run


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--exclusive",
        "-n 1 --mem=4G",
        "-n1 -N1 -uQ -c 4 --cpu-bind cores --gres=gpu:1 -K --",
        "--ntasks-per-no 1 --unbuf --time=5",
        "-vJ step --kill-on-bad-exit --mpi pmix \\\n  --export=ALL,A=1",
    ],
)
def test_srun_passes_the_program_its_options(run, options):
    _, result = run(
        f"#!/bin/bash\nsrun {options} python train.py --lr 0.1 -v 'a b'\necho done\n", cpus_per_task="4", gres="gpu"
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "['--lr', '0.1', '-v', 'a b']\ndone\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "#!/bin/bash\r\n#SBATCH -J fit\r\nsrun python train.py \\\r\n  $SLURM_JOB_NAME\r\n",
        "\ufeff#!/bin/sh\r\n\r\n#SBATCH -J fit\r\nsrun python train.py $SLURM_JOB_NAME",
        "\n\n#!/usr/bin/env python\n#SBATCH -J fit\nimport os\nsqueue = 1\nprint([os.environ['SLURM_JOB_NAME']])\n",
        "#SBATCH -J fit\nsrun python train.py $SLURM_JOB_NAME\n",
        "#!/bin/bash\nPATH=${PATH#*:}\nsrun python - <<EOF\nif 1:\n    print(['fit'])\nEOF\n",
        f"#!/bin/bash -l\n#SBATCH -J fit\nset -eu\ntimeout 60 srun {sys.executable} train.py $SLURM_JOB_NAME\n",
    ],
    ids=["crlf", "bom", "python", "no shebang", "new path and a here-document", "login shell"],
)
def test_scripts_as_users_save_them(run, script):
    pod, result = run(script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "['fit']\n", "")
    assert (pod.folder / "slurm/scripts/script").read_bytes() == script.encode()


def test_each_array_task_gets_its_index_and_an_id_of_its_own(tmp_path):
    flags = {"script": "#!/bin/bash\n#SBATCH --array 16-20:2,6,0"}
    seen = [variables(tmp_path, flags, index) for index in range(5)]
    assert [each["SLURM_ARRAY_TASK_ID"] for each in seen] == ["0", "6", "16", "18", "20"]
    assert [int(each["SLURM_JOB_ID"]) - ID for each in seen] == [0, 1, 2, 3, 4]
    assert {int(each["SLURM_ARRAY_JOB_ID"]) for each in seen} == {ID}
    assert [seen[3][f"SLURM_{key}"] for key in ("PROCID", "JOB_NODELIST")] == ["0", "p-slurm-xxxxx-3"]


def test_the_largest_array_and_the_largest_job_still_start(run):
    script = "#!/bin/bash\nsrun -N $SLURM_NNODES echo $SLURM_ARRAY_TASK_ID $SLURM_PROCID\n"
    assert run(script, 9999, array="3990001-4000000")[1].stdout == "4000000 0\n"
    script = "#!/bin/bash\nscontrol show hostnames | sed -n '$=;$p'\nsrun printenv SLURM_PROCID\n"
    assert run(script, 9998, nodes=10_000)[1].stdout == "10000\np-slurm-xxxxx-9999\n9998\n"


def test_a_later_slurms_step_has_its_own_count_of_tasks(tmp_path):
    """22.05 would warn, and start the job's four."""
    results = run_job(tmp_path, "#!/bin/bash\n#SBATCH -N2 -n4\nsrun --ntasks-per-node=1 printenv SLURM_PROCID\n")
    assert [each.stdout for each in results] == ["0\n", "1\n"]


def test_a_step_sees_every_gpu_of_a_whole_node(run):
    script = "#!/bin/bash\n#SBATCH --exclusive\nsrun printenv SLURM_GPUS_ON_NODE CUDA_VISIBLE_DEVICES\n"
    assert run(script, node_resources={"cpu": "8", "nvidia.com/gpu": "2"})[1].stdout == "2\n0,1\n"


def test_tasks_may_see_every_gpu(run):
    script = "#!/bin/bash\n#SBATCH -n2 --gpus-per-task=1 --gpu-bind=none\nsrun printenv CUDA_VISIBLE_DEVICES\n"
    assert run(script)[1].stdout == "0,1\n0,1\n"


def test_what_needs_a_controller_or_modules_does_not_stop_a_strict_script(run):
    script = """#!/bin/bash
#SBATCH -t 1-2 -J fit
set -euo pipefail
module purge; ml python; sacct -j $SLURM_JOB_ID; seff $SLURM_JOB_ID
scontrol show job $SLURM_JOB_ID | grep -o 'JobName=[a-z]*\\|TimeLimit=[^ ]*'
cd "$SLURM_SUBMIT_DIR"; sbcast -f train.py copy.py; ls
"""
    _, result = run(script)
    assert (result.returncode, result.stdout.split()) == (
        0,
        ["JobName=fit", "TimeLimit=1-02:00:00", "copy.py", "train.py"],
    )
    assert "the image has no modules" in result.stderr


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("srun sh -c 'exit 7'", 7, ""),
        ("srun -n 2 true", 1, "More processors requested"),
        ("srun -N 2 -n 2 true", 1, "more than the job's 1 node"),
        ("srun --task-prolog=p true; echo went on", 1, "not supported"),
        ("srun --gpus=1 true", 1, "more than the 0 GPU"),
        ("srun --ntask=1 true", 1, "ambiguous"),
        ("srun -n1 true : -n1 true", 1, "heterogeneous"),
        ("$(echo sbatch) x; echo went on", 1, "The job was terminated"),
        ("scancel $SLURM_JOB_ID; echo went on", 143, ""),
        ("scontrol requeue $SLURM_JOB_ID", 1, "no Slurm controller"),
        ("srun -n 'a[$(touch x)]' true", 1, "is not a count"),
        ("srun -w elsewhere true", 1, "not a node of this job"),
        ("srun -i nonesuch true", 1, "nonesuch"),
        ("srun -l", 1, "no command given"),
        ("srun --multi-prog /dev/null", 1, "no program is given for task 0"),
        ("srun no-such-program", 127, "not found"),
    ],
)
def test_failures_reach_the_container(run, line, code, message):
    _, result = run(f"#!/bin/bash\n{line}\n", output="o")
    assert (result.returncode, message in result.stdout, "went on" in result.stdout) == (code, True, False), result


def test_files(tmp_path):
    flags = arguments(CASES["redirects"]) | {"chdir": "d ir", "script": "#!/bin/bash\ncat\necho oops >&2\nexit 3\n"}
    pod = Pod(tmp_path, make(**flags))
    (folder := pod.work / "d ir").mkdir()
    (folder / f"in_{ID}").write_text("hello\n")
    (folder / "e_0").write_text("from an earlier run\n")
    result = pod.run()
    assert (result.returncode, result.stdout, result.stderr) == (3, "hello\n", "oops\n")
    written = {each.name: each.read_text() for each in folder.iterdir()}
    assert written == {f"in_{ID}": "hello\n", "j_p-slurm-xxxxx-0_0_ada_%": "hello\n", "e_0": "oops\n"}


@pytest.mark.parametrize(
    ("pattern", "array", "name"),
    [
        ("logs/o_%A_%3a_%j.txt", "5,7", f"logs/o_{ID}_007_{ID + 1}.txt"),
        ("%x-%a-%A%q%", None, f"job.sh-4294967294-{ID}%q%"),
        ("\\%j", None, "%j"),
        ("-a '$(touch x)' `touch x`;*", None, "-a '$(touch x)' `touch x`;*"),
    ],
)
def test_output_takes_both_streams(run, pattern, array, name):
    pod, result = run("#!/bin/bash\nseq 20000\necho oops >&2\n", bool(array) * 1, output=pattern, array=array)
    assert (pod.work / name).read_text() == result.stdout
    assert result.stdout.endswith("\n20000\noops\n")
    assert not (pod.work / "x").exists()


def test_a_job_name_stays_text(run):
    name = """it's "$(touch x)" `touch x` \\ é"""
    pod, result = run('#!/bin/bash\nprintf %s "$SLURM_JOB_NAME"\n', job_name=name)
    assert (result.stdout, list(pod.folder.rglob("x"))) == (name, [])


@pytest.mark.parametrize(
    ("directives", "kept"),
    [("", False), ("--open-mode=append", True), ("-N2", True), ("-N2 --open-mode=truncate", False)],
)
def test_an_old_output_file(tmp_path, directives, kept):
    pod = Pod(tmp_path, make(script=f"#!/bin/bash\n#SBATCH -o out {directives}\nsrun echo new\n"))
    (pod.work / "out").write_text("old\n")
    assert (pod.run().stdout, (pod.work / "out").read_text()) == ("new\n", "old\n" * kept + "new\n")


def test_output_none_is_no_file_and_still_logged(run):
    pod, result = run("#!/bin/bash\n#SBATCH -o none\necho x\n")
    assert (result.stdout, os.listdir(pod.work)) == ("x\n", ["train.py"])


@pytest.mark.parametrize("flags", [{"chdir": "missing"}, {"input": "missing"}])
def test_the_script_does_not_run_in_the_wrong_setting(run, flags):
    _, result = run("#!/bin/bash\necho ran\n", **flags)
    assert (result.returncode, result.stdout, "missing" in result.stderr) == (1, "", True)


SAVES = "trap 'sleep 0.3; echo saved; exit $CODE' TERM; echo up; for i in {1..1200}; do sleep 0.05; done"


@pytest.mark.parametrize(
    ("body", "tasks", "code"),
    [
        ('CODE=9; eval "$SAVES"', 1, 9),
        ('CODE=0; eval "$SAVES"', 1, 143),
        ('bash -c "$SAVES"\ntrue', 1, 143),
        ('srun bash -c "$SAVES"\ntrue', 2, 143),
        ('srun bash -c \'bash -c "$SAVES"; true\' | (trap "" TERM; cat)', 2, 143),
        ('timeout 600 srun bash -c "$SAVES" &\nwait', 2, 143),
    ],
    ids=["script", "script that exits cleanly", "program", "step", "a task's child", "step in another group"],
)
def test_whatever_runs_can_save_its_work_when_its_pod_stops(tmp_path, body, tasks, code):
    pod = Pod(tmp_path, make(script=f"#!/bin/bash\n{body}\n", output="o", ntasks=tasks))
    pod.env["SAVES"] = f"exec 2>/dev/null; {SAVES}"
    process = pod.launch()
    assert [process.stdout.readline() for _ in range(tasks)] == ["up\n"] * tasks
    process.send_signal(signal.SIGTERM)
    assert process.wait() == code
    assert [line for line in (pod.work / "o").read_text().split() if line == "saved"] == ["saved"] * tasks


@pytest.mark.parametrize(("whom", "body"), [("B:", 'eval "$HEARS"'), ("", 'srun bash -c "$HEARS"')])
@pytest.mark.parametrize("name", ["USR1", "INT"])
def test_a_signal_comes_before_the_time_limit(tmp_path, whom, body, name):
    pod = Pod(tmp_path, make(script=f"#!/bin/bash\n#SBATCH -t 1 --signal={whom}SIG{name}@57\n{body}\n"))
    pod.env["HEARS"] = f"trap 'echo heard; exit' {name}; for i in {{1..1200}}; do sleep 0.05 & wait; done"
    assert pod.run().stdout == "heard\n"


@pytest.mark.parametrize("shape", ["-N2", "-a 0-1"])
@pytest.mark.parametrize(
    ("index", "is_known", "address"), [(0, False, "192.0.2.0"), (1, True, "192.0.2.0"), (1, False, "")]
)
def test_first_node_ip(tmp_path, shape, index, is_known, address):
    script = f"#!/bin/bash\n#SBATCH {shape}\nsrun echo $SLURM_JOB_FIRST_NODE $SLURM_JOB_FIRST_NODE_IP\n"
    pod = Pod(tmp_path, make(script=script, first_node_ip=True, first_node_ip_timeout="0s"), index)
    if not is_known:
        pod.program("getent", "exit 2")
    assert pod.run().stdout.split() == ["p-slurm-xxxxx-0.p-slurm-xxxxx", *address.split()]


def test_arguments_reach_the_script_as_text(run):
    words = ["a b", "", "$(touch x) $$ `x` 'it' \"s\"", "-n", "two\nlines", "é"]
    for start in ("#!/bin/bash\n", ""):
        assert run(f'{start}python train.py "$@"', args=words)[1].stdout == f"{words}\n"


def test_the_time_limit_counts_from_the_pods_start_however_long_its_init_containers_took(tmp_path):
    pod = Pod(tmp_path, make(script="#!/bin/bash\n#SBATCH -t 10\necho $SLURM_JOB_END_TIME\n"))
    os.utime(pod.slurm / "env", (started := time.time() - 300, started))
    assert started + 590 < int(pod.run().stdout) <= started + 600


@pytest.mark.parametrize("draw", ["$RANDOM$RANDOM", "$(expr 10000 + $RANDOM % 999)", "$RANDOM | cat"])
def test_the_nodes_of_a_job_agree_on_where_to_meet(tmp_path, draw):
    script = f"""#!/bin/sh
#SBATCH -N3
nodes=($(scontrol show hostnames $SLURM_JOB_NODELIST))
head=$(srun --nodes=1 --ntasks=1 -w "${{nodes[0]}}" hostname --ip-address)
srun echo $head $(hostname -I) $SLURM_JOB_ID {draw}
"""
    [line] = {each.stdout for each in run_job(tmp_path, script)}
    assert line.split()[:3] == ["192.0.2.0", "192.0.2.0", str(ID)]


def test_an_address_is_waited_for(tmp_path):
    pod = Pod(tmp_path, make(script="#!/bin/bash\n#SBATCH -N2\nsrun echo $(srun -N1 -n1 hostname -i)\n"), 1)
    pod.program("getent", '[ -e asked ] && echo "192.0.2.9 $2"; touch asked')
    assert pod.run().stdout == "192.0.2.9\n"


@pytest.mark.parametrize(
    "body", ["$(echo s)run true", "$(echo mpi)run true", "srun python ranks.py", "srun true; srun true"]
)
def test_without_openssh_what_needs_it_ends_the_job_and_names_the_package(tmp_path, body):
    pod = Pod(tmp_path, make(script=f"#!/bin/bash\n#SBATCH -N2\n{body}\necho went on\n"))
    (pod.work / "ranks.py").write_text("from mpi4py import MPI")
    for each in ("ssh", "users"):
        (pod.slurm / each).mkdir()
    pod.program("nc", "true")
    for each in ("id", "grep", "rm", "sh", "env"):  # the image's PATH has no OpenSSH
        (pod.bin / each).symlink_to(shutil.which(each))
    looking = subprocess.run(["sh", pod.slurm / "scripts/init-ssh.sh"], env={"PATH": str(pod.bin)}, check=False)
    result = pod.run()
    assert (looking.returncode, result.returncode, result.stdout) == (0, 1, "") and "openssh-server" in result.stderr


def test_a_variable_that_differs_may_not_be_one_that_the_container_exports(tmp_path):
    pod = Pod(tmp_path, make(script="#!/bin/bash\n#SBATCH -N2\nSEED=$(date +%s)\nsrun echo ran\n"))
    assert pod.run().stdout == "ran\n"
    pod.env["SEED"] = "1"
    assert ((result := pod.run()).returncode, result.stdout) == (1, "") and "SEED" in result.stderr


def test_a_task_that_fails_on_another_node_fails_its_pod(tmp_path):
    script = "#!/bin/bash\n#SBATCH -N2\nsrun sh -c 'echo $SLURM_PROCID; exit $SLURM_PROCID' | cat\necho done\n"
    assert [(each.returncode, each.stdout) for each in run_job(tmp_path, script)] == [(0, "0\ndone\n"), (1, "1\n")]


def test_unchecked_every_node_runs_all_of_the_script(tmp_path):
    script = "#!/bin/bash\n#SBATCH -N2\nsrun echo a\nsrun echo b\necho c\n"
    assert [each.stdout for each in run_job(tmp_path, script, skip_script_validation=True)] == ["a\nb\nc\n"] * 2


def test_the_ranks_of_one_node_start_through_mpirun(tmp_path):
    script = "#!/bin/bash\n#SBATCH -n2 --gpus-per-task=1\nsrun python ranks.py\necho went on\n"
    pod = Pod(tmp_path, make(script=script))
    shown = "*map(os.environ.get, ['PMI_RANK', 'SLURM_PROCID', 'CUDA_VISIBLE_DEVICES'])"
    (pod.work / "ranks.py").write_text(f"import mpi4py, os; print({shown})")
    (pod.work / "mpi4py.py").touch()
    pod.program("python", f'exec {sys.executable} -S "$@"')
    pod.program("mpirun", 'n=$2; shift 2; for i in $(seq 0 $((n - 1))); do PMI_RANK=$i "$@"; done')
    assert pod.run().stdout == "0 0 0\n1 1 1\nwent on\n"


@pytest.mark.skipif(not (CONDA_BIN / "shellcheck").exists(), reason="run `make`, which installs shellcheck")
def test_shellcheck_passes():
    """The scripts share their variables, so those checks are off."""
    scripts = sorted((ROOT / "resources/kjob/run/slurm/shell").iterdir())
    command = [CONDA_BIN / "shellcheck", "--severity=warning", "--exclude=SC1090,SC2034,SC2154", *scripts]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_program_can_fall_back_on_its_default(run):
    _, result = run("#!/usr/bin/env python\nimport os\nprint(int(os.environ.get('SLURM_CPUS_PER_TASK', 1)))\n")
    assert result.stdout == "1\n"
