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
def test_a_script_whose_srun_is_in_an_unparsed_part_needs_openssh(body):
    assert {"script_not_parsed", "needs_openssh"} <= set(warning_codes(body))


@pytest.mark.parametrize(("limit", "value"), [("MAX_CPU_SECONDS", 0), ("MAX_PIPELINE", 1)])
def test_a_script_that_exceeds_the_parsers_limits_is_refused(monkeypatch, limit, value):
    monkeypatch.setattr(bash_grammar, limit, value)
    body = "srun a | cat |\n  cat"
    refusal("script_too_complex", lint, body)
    assert lint(body, skip_script_validation=True).uses_other_nodes


@pytest.mark.parametrize(
    "body",
    [
        "x=$(squeue -h)",
        "x=$(squeue -h -j $SLURM_JOB_ID -o %P)",
        "x=$(squeue -j $SLURM_JOB_ID -o %L)",
        "true && sbatch next.sh",
        "if A=1 salloc; then :; fi",
    ],
)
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
        ("-N2", "python prepare.py\nsrun a", "needs_openssh", "Line 3: python"),
        ("-n2", "ibrun ./a.out", "site_launcher", "ibrun"),
    ],
)
def test_one_warning(directives, body, code, fact):
    [warning] = lint(body, directives).warnings
    assert warning.code == code and fact in f"{warning.summary} {warning.detail}"


def test_mpi_is_warned_of():
    assert warning_codes("module load openmpi\nsrun a", "-n2")[-1] == "mpirun_required"
    assert warning_codes("module load openmpi\nsrun a")[-1] == "mpirun_required"
    assert warning_codes("module load compiler\nsrun a", "-n2") == ["module_not_loaded"]


def test_a_type_that_has_labels_needs_no_warning():
    assert warning_codes("true", "--gres=gpu:A100:1", node_labels={"a100": {"gpu": "a"}}) == []
