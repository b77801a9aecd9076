"""What the plan of a new run refuses in its script, and what it warns of."""

import pytest

from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm import bash_grammar
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.script_lint import ScriptLint
from tests.unit.kjob_run.support import refusal


def lint(body, directives="-N2", **flags):
    run = Flags(profile="p", mode="Slurm", script=f"#!/bin/bash\n#SBATCH {directives}\n{body}\n", **flags)
    return ScriptLint(run, Allocation(run))


def warning_codes(*given, **flags):
    return [each.code for each in lint(*given, **flags).warnings]


WRONG_ON_SEVERAL_NODES = {
    "time mpirun -np 8 ./a.out": "remote_launcher",
    "A=1 /opt/mpi/bin/mpiexec ./a.out": "remote_launcher",
    "srun -n1 mpirun ./a.out": "remote_launcher",
    "srun --mpi=pmix ./a.out": "multi_node_mpi",
    "srun \\\n  --mpi pmi2 ./a.out": "multi_node_mpi",
    "for node in $(scontrol show hostnames); do ssh $node work; done": "ssh_to_node",
    "srun -n1 a &\nwait": "background_step",
    "srun a 2>&1 | tee -a log &": "background_step",
    "( cd x; srun a ) &": "background_step",
    "{ srun a; } >>log &": "background_step",
    "x=$(srun a)": "captured_step",
    'echo "it is `srun a`"': "captured_step",
    "srun a | sort >out": "captured_step",
    "while read -r x; do echo; done < <(srun a)": "captured_step",
    "srun a\nsrun b": "several_steps",
    "srun a && timeout 5m srun b": "several_steps",
    "for lr in 1 2; do\n  srun a $lr\ndone": "several_steps",
    "if x; then srun a; fi\nif y; then :; else srun b; fi": "several_steps",
    "srun a\ncat part* >total": "work_after_step",
    "srun a && cat part* >total": "work_after_step",
    "merge() { cat part* >total; }\nmain() { srun a; merge; }\nmain": "work_after_step",
    "export MASTER_ADDR=$(uname -n)\nsrun a": "value_differs_by_node",
    "rm -rf $OUT\nsrun a": "destructive_before_step",
    'out=run-$(date +%s)\ncmd="train --out $out"\nsrun $cmd': "value_differs_by_node",
    "export MASTER_PORT=$(shuf -i 20000-30000 -n1)\nsrun a": "value_differs_by_node",
    "srun a > >(tee log) b\ncat part* >total": "work_after_step",
    # Without its workarounds, the grammar misreads these.
    "srun python - <<E &\nprint(1)\nE\nwait": "background_step",
    "cat <<E>notes\nx\nE\nmpirun a": "remote_launcher",
    "cat <<E && mpirun a\nx\nE": "remote_launcher",
    "cd x\n\\\nmpirun a": "remote_launcher",
    "srun a\n\\cp x y": "work_after_step",
    "echo `date` `srun a`": "captured_step",
    "time for lr in 1 2; do srun a; done": "several_steps",
    "a=1 b=2\nfor lr in 1 2; do srun a; done": "several_steps",
    "a=1 MASTER_PORT=$$\nsrun a": "value_differs_by_node",
    'a="$(srun x)" b=2': "captured_step",
    "mpirun a ${b:$i:1} $((10#$n)) é\U0001f600 {\U0001f600}": "remote_launcher",
}


@pytest.mark.parametrize("body", WRONG_ON_SEVERAL_NODES)
def test_what_needs_another_node_is_refused(body):
    code = WRONG_ON_SEVERAL_NODES[body]
    message = refusal(code, lint, body)
    assert "on 2 nodes" in message and "skip_script_validation" in message
    assert ("MPI Operator" in message) is (code in ("remote_launcher", "multi_node_mpi"))
    assert ("cat would" in message) is ("cat part" in body) and (" rm" in message) is body.startswith("rm")
    assert warning_codes(body, "-n2") == []
    skipped = lint(body, skip_script_validation=True).warnings[0]
    assert skipped.code == code and "skip_script_validation" in skipped.detail


@pytest.mark.parametrize(
    "body",
    [
        "ip=$(srun -N1 -n1 -w $head hostname --ip-address)\nsrun torchrun --rdzv_id $RANDOM --rdzv_endpoint $ip:29500",
        "srun hostname\nsrun -l /bin/hostname -s | sort >hosts\nsrun a",
        "if x; then\n  srun a\nelif y; then\n  srun b\nelse\n  srun c\nfi",
        "case $1 in\n  a|mpirun) srun a ;;\n  (b) srun b ;;\nesac",
        "start=$(date +%s)\nsrun a 2>&1 | tee -a log\necho $(($(date +%s) - start)) $(( (a + b) / 2 )) >t; touch done",
        "rm -f /tmp/lock\nmkdir -p out-$(date +%F)\nsrun a &>>log || exit",
        "args=(\n  srun\n  mpirun\n)\n# mpirun x &\necho 'mpirun; srun b &' \"\nsrun c\"\nsrun a",
        "cat <<-'E' | grep x\n\tmpirun it's\n\tE\nsrun a",
        "srun a --b \\\n  $(cat f)",
        'if [ -z "$SLURM_JOB_ID" ]; then sbatch "$0"; exit; fi\nsrun a',
        "tidy() { rm -r work; }\ntrap tidy EXIT\nif many; then srun a; else python a; fi",
        "command -v mpirun\nsbatch=1\nsrun bash -c 'a & b; wait'",
        "sbatch() { echo; }\nfunction mpi { echo; }\nsbatch\nsrun a\nmpi",
        "srun a\nout=$top/.$name.log",
        "srun a \\\n  lr=1 bs=2\n[[ $? == 0 && -e out ]] || exit",
        "args=(\n  lr=1 bs=2\n)\ncat <<E\na=1 b=2\nE\nsrun a > >(tee -a log)",
        "time {\n  srun a\n}",
    ],
)
def test_what_is_right_on_several_nodes(body):
    assert set(warning_codes(body)) <= {"repeated_on_every_node"}


def test_a_syntax_error_is_a_warning_and_the_other_lines_are_still_checked():
    unparsed = "exec 3<>file"  # valid Bash, which the grammar lacks
    [warning] = lint(unparsed, "-n1").warnings
    assert warning.code == "script_not_parsed" and warning.summary.startswith("Line 3:")
    assert "Line 4:" in refusal("needs_slurm_controller", lint, f"{unparsed}\nsbatch next.sh", "-n1")


def test_a_command_that_may_be_misread_is_warned_of_but_not_refused():
    assert warning_codes("sbatch a 3<>file", "-n1") == ["needs_slurm_controller", "script_not_parsed"]
    assert warning_codes("srun --container=/a b 3<>file", "-n1") == ["script_not_parsed", "container_not_started"]
    refusal("needs_slurm_controller", lint, "sbatch a 3<>file\n" * 30 + "sbatch b", "-n1")
    refusal("pbs_directive", lint, "if ) '", "-n1\n#PBS -l nodes=2")


@pytest.mark.parametrize("body", ["echo 'open\nsrun a", "if x; then\nsrun a", "$(" * 200 + "srun a"])
def test_every_node_runs_a_script_whose_srun_is_in_an_unparsed_part(body):
    assert lint(body).on_every_node and "script_not_parsed" in warning_codes(body)


@pytest.mark.parametrize(("limit", "value"), [("MAX_CPU_SECONDS", 0), ("MAX_PIPELINE", 1)])
def test_a_script_that_exceeds_the_parsers_limits_is_refused(monkeypatch, limit, value):
    monkeypatch.setattr(bash_grammar, limit, value)
    body = "srun a | cat |\n  cat"
    refusal("script_too_complex", lint, body)
    assert lint(body, skip_script_validation=True).on_every_node


@pytest.mark.parametrize("body", ["x=$(squeue -h)", "true && sbatch next.sh", "if A=1 salloc; then :; fi"])
def test_commands_that_need_a_controller(body):
    assert "Line 6: s" in refusal("needs_slurm_controller", lint, f"cat <<-'E'\n\tsbatch it's\n\tE\n{body}", "-n1")


@pytest.mark.parametrize(
    ("directive", "hint"), [("-d afterok:1", "depends_on"), ("--begin=16:00", "Apply it"), ("-L ansys:2", "quota")]
)
def test_directives_that_need_a_controller(directive, hint):
    assert hint in refusal("unsupported_directive", lint, "true", directive, ignore_unknown_flags=True)
    assert warning_codes("true", directive, skip_script_validation=True) == ["unsupported_directive"]


@pytest.mark.parametrize(
    ("directives", "body", "code", "fact"),
    [
        (
            "--mail-type=END --mail-user=a -A lab -q low --requeue",
            "true",
            "ignored_directives",
            "--mail-type, --mail-user, --account, --qos",
        ),
        (
            "-n1\n  #SBATCH -n 3\n#sbatch -n 4\n##SBATCH -n 5",
            "x\n#SBATCH -n 6",
            "ignored_directives",
            "Line 7 comes after",
        ),
        ("-x n1 --contiguous", "true", "placement_ignored", "--exclude, --contiguous:"),
        ("--gres=gpu:a100:1 -C ib", "true", "missing_node_labels", "a100, ib."),
        ("-n 512", "true", "large_single_node", "512 CPUs"),
        ("-n1", "module load python", "module_not_loaded", "Line 3:"),
        ("-n1", "scontrol show job $SLURM_JOB_ID\nsacct", "limited_slurm_command", "Lines 3, 4:"),
        ("-n1", "srun --container-image=$IMAGE a", "container_not_started", "Line 3:"),
        ("-N2", "python train.py", "only_first_node", "2 nodes"),
        ("-N2", "python prepare.py\nsrun a", "repeated_on_every_node", "Line 3:"),
        ("-N2", "echo header >>table\nsrun a", "repeated_on_every_node", "Line 3:"),
        ("-N2", "srun a >log", "output_truncated", "Line 3:"),
    ],
)
def test_one_warning(directives, body, code, fact):
    [warning] = lint(body, directives).warnings
    assert warning.code == code and fact in f"{warning.summary} {warning.detail}"


def test_mpi_is_warned_of():
    assert warning_codes("module load openmpi\nsrun a", "-n2")[-1] == "mpirun_required"
    assert warning_codes("module load openmpi\nsrun a")[-1] == "multi_node_mpi"
    assert warning_codes("module load compiler\nsrun a", "-n2") == ["module_not_loaded"]


def test_a_type_that_has_labels_needs_no_warning():
    assert warning_codes("true", "--gres=gpu:A100:1", node_labels={"a100": {"gpu": "a"}}) == []
