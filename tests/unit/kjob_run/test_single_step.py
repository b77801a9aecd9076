"""Which scripts can run on several nodes in an image without OpenSSH."""

import pytest

from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm import ssh
from tests.unit.kjob_run.support import make, refusal
from tests.unit.kjob_run.test_script_lint import lint, warning_codes

NEED_OPENSSH = [
    # They start work on other nodes in another way than one step.
    "time mpirun -np 8 ./a.out",
    "A=1 /opt/mpi/bin/mpiexec ./a.out",
    "srun -n1 mpirun ./a.out",
    "srun \\\n  --mpi pmi2 ./a.out",
    "for node in $(scontrol show hostnames); do ssh $node work; done",
    "srun -n1 a &\nwait",
    "( cd x; srun a ) &",
    "x=$(srun a)",
    'echo "it is `srun a`"',
    "srun a | sort",
    "while read -r x; do echo; done < <(srun a)",
    "srun a\nsrun b",
    "srun a && timeout 5m srun b",
    "for lr in 1 2; do\n  srun a $lr\ndone",
    "if true; then srun a; fi\nif true; then :; else srun b; fi",
    "if srun a; then echo; else srun b; fi",
    "case 1 in 1) srun a ;& 2) srun b ;; esac",
    "step() { srun a; }\nstep; step",
    "again() { again; }\nagain; srun a",
    "cmd='srun a'\n$cmd",
    "eval srun a",
    "srun python - <<E &\nprint(1)\nE\nwait",
    "cat <<E && mpirun a\nx\nE",
    "time for lr in 1 2; do srun a; done",
    # They would do work on every node, or too early.
    "python prepare.py\nsrun a",
    "rm -rf $OUT\nsrun a",
    "echo header >>table\nsrun a",
    "cat <<E>notes\nx\nE\nsrun a",
    "sed -i s/a/b/ f\nsrun a",
    "x=$(python -c 'print(1)')\nsrun a",
    "source ./env.sh\nsrun a",
    "trap 'rm -r work' EXIT\nsrun a",
    "srun a >log",
    "srun a 2>errors | tee log",
    "srun a\ncat part* >total",
    "srun a\n\\cp x y",
    "srun a && touch done",
    "merge() { cat part* >total; }\nmain() { srun a; merge; }\nmain",
    # A value that differs reaches the step.
    "export MASTER_ADDR=$(ip -o -4 addr show eth0 | tr -s ' /' '\\n' | grep -m1 '^192')\nsrun a",
    "A=$(ifconfig eth0 | awk '/inet /{print $2}')\nexport A\nsrun a",
    "export A\nA=$(uname -n)\nsrun a",
    "declare -x A=$(cat /etc/hostname)\nsrun a",
    "export A=$(</etc/hostname)\nsrun a",
    "export A=$(echo | cat - /etc/hosts)\nsrun a",
    "export A=$(echo | awk 'BEGIN { srand(); print rand() }')\nsrun a",
    "export A=$(/bin/hostname)\nsrun a",
    "set -a\nA=$(date)\nsrun a",
    "a=1 PORT=$$\nsrun a $PORT",
    "A=$(date +%s) srun a",
    'out=run-$(date +%s)\ncmd="train --out $out"\nsrun $cmd',
    "t=$(date +%s)\nsrun a --output=$t",
    "t=$(date +%s)\nsrun a $((t % 100))",
    "t=$(date +%s)\nname=t\nsrun a ${!name}",
    "t=$(date +%s)\ncd $t\nsrun a",
    ': "${SEED:=$(date +%s)}"\nsrun a $SEED',
    "printf -v t '%(%s)T' -1\nsrun a $t",
    "read -r host </etc/hostname\nsrun a $host",
    "for i in 1 2; do b=$a; a=$(date); done\nsrun a $b",
    "for f in $(ls); do last=$f; done\nsrun a $last",
    "srun a $SECONDS",
    'srun a "$JOB_COMPLETION_INDEX"',
    "srun a data/*",
    "date | srun a",
    "srun a <<E\n$(date)\nE",
    "srun a <<<$BASHPID",
    "f() { export A=$1; }\nf $(date +%s)\nsrun a",
    # Whether a command runs differs.
    "[ -f checkpoint ] && resume=1\nsrun a $resume",
    "if [[ -e done ]]; then exit; fi\nsrun a",
    "if nvidia-smi; then srun a; fi",
    "case $(uname -n) in a) A=1 ;; esac\nsrun a $A",
    "if false; then :; elif [ -d x ]; then :; else export A=1; fi\nsrun a",
    "(( $(nproc) > 4 )) && A=1\nsrun a $A",
    "[ -e x ] && echo $RANDOM\nsrun a $RANDOM",
    "if true; then [ -e x ]; fi && export A=1\nsrun a",
    "has() { case 1 in 1) [ -e x ] ;; esac; }\nif has; then A=1; fi\nsrun a $A",
    "nvidia-smi\nA=$?\nsrun a $A",
]


@pytest.mark.parametrize("body", NEED_OPENSSH)
def test_a_script_that_cannot_be_proved_is_accepted_and_needs_openssh(body):
    assert lint(body).prove_single_step().obstacle.startswith("Line "), lint(body).prove_single_step()
    assert "needs_openssh" in warning_codes(body)
    assert "needs_openssh" not in warning_codes(body, "-n2")


@pytest.mark.parametrize(
    "body",
    [
        "ip=$(srun -N1 -n1 -w $head hostname --ip-address)\nsrun torchrun --rdzv_id $RANDOM --rdzv_endpoint $ip:29500",
        "nodes=( $( scontrol show hostnames $SLURM_JOB_NODELIST ) )\nall=($nodes)\nsrun a ${all[0]} ${all[*]}",
        "mapfile -t nodes < <(scontrol show hostnames)\nexport A=${nodes[0]}\nsrun a",
        "export PORT=$(expr 10000 + $(echo -n $SLURM_JOBID | tail -c 4)) N=$(($SLURM_NNODES * 8))\nsrun a",
        "export A=$(hostname -I | awk '{print $1}') B=$(hostname) N=$(nvidia-smi -L | wc -l)\nsrun a",
        "export A=$(scontrol show hostnames | sed -n 1p | cut -d . -f 1)\nsrun a",
        "srun python3 -c 'import socket; print(socket.gethostname())'",
        "srun bash -c 'echo $$ $(date); a & b; wait'",
        'srun bash -c "echo \\$\\$ \\$SECONDS"',
        "srun hostname\nsrun a",
        'if [ -n "$1" ]; then date; else export A=1; fi\nsrun a',
        'if [ "$1" = x ]; then\n  srun a\nelif [[ -n $2 ]]; then\n  srun b\nelse\n  srun c\nfi',
        "case $1 in\n  a|b) srun a ;;\n  (*) srun b ;;\nesac",
        'start=$(date +%s)\necho "at $start on $(uname -n)"\nsrun a 2>&1 | tee log\necho $(($(date +%s) - start))',
        "began=$(date +%F)\nsrun -l -N 2 --output=train-$began.txt -e $began.err a",
        "set -euo pipefail\ncd /work || exit\n[ -d logs ] || mkdir logs\nsrun a &>>log || exit",
        "[ -f data ] || { echo missing >&2; exit 1; }\nsrun a <data",
        "module load cuda\nsource .venv/bin/activate\nnvidia-smi\nsrun a",
        'eval "$(conda shell.bash hook)"\nsource $(conda info --base)/etc/profile.d/conda.sh\nconda activate x\nsrun a',
        'args=(\n  lr=1 bs=2\n)\n# mpirun x &\nfor i in 1 2; do args+=($i); done\nsrun a "${args[@]}" "$@"',
        "srun python - <<'E'\nprint('$(date) $$')\nE",
        "main() { local a=$1; exec srun a $a; }\nmain 1",
        "time {\n  A=1 srun a\n}",
    ],
)
def test_a_single_step_with_the_same_values_does_without(body):
    assert lint(body).prove_single_step().obstacle == ""


def test_an_arrays_limit_holds_only_if_all_nodes_take_part():
    assert "array" in lint("python a", "-N2 -a 1-4%2").prove_single_step().obstacle
    assert lint("srun a", "-N2 -a 1-4%2").prove_single_step().obstacle == ""
    assert lint("python a", "-N2 -a 1-4%2", skip_script_validation=True).prove_single_step().obstacle == ""


def test_a_variable_of_the_pods_own_differs():
    def settings(source):
        main = {"name": "main", "image": "i", "env": [{"name": "ADDRESS", **source}]}
        template = {"spec": {"template": {"spec": {"containers": [main]}}}}
        objects = [{"kind": "JobTemplate", "metadata": {"name": "one"}, "template": template}]
        return make(script="#SBATCH -N2\nsrun a $ADDRESS", objects=objects)[1]["data"]["settings.sh"]

    assert "needs_ssh=''" in settings({"value": "fixed"})
    assert "needs_ssh='Line 2" in settings({"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})


def test_a_user_who_may_not_create_the_key_can_still_run_a_single_step():
    def without_key(body):
        flags = {"script": f"#SBATCH -N2\n{body}"}
        ssh.remove_key(objects := make(**flags), Flags(profile="p", mode="Slurm", **flags))
        return objects

    assert "secret" not in str([each for each in without_key("srun a") if each["kind"] != "ConfigMap"]).lower()
    assert "`create` on secrets" in refusal("ssh_key_denied", without_key, "mpirun a")
