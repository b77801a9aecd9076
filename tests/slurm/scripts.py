"""Harmless scripts that must leave the same files under the real Slurm and in Pods.

Slurm's nodes have 8 CPUs and 4 GPUs here. It may spread tasks and GPUs unevenly where a script allows that, so these
do not.
"""

import re

NODE = {"cpu": "8", "memory": "4000000Mi", "nvidia.com/gpu": "4"}


def show(*names):
    return "echo " + " ".join(f"{name}=${{SLURM_{name}-unset}}" for name in names)


JOB = show(
    *("NTASKS", "NPROCS", "NNODES", "JOB_NUM_NODES", "NTASKS_PER_NODE", "TASKS_PER_NODE", "CPUS_PER_TASK"),
    *("CPUS_ON_NODE", "JOB_CPUS_PER_NODE", "GPUS", "GPUS_ON_NODE", "GPUS_PER_TASK", "GPUS_PER_NODE", "CPUS_PER_GPU"),
    *("MEM_PER_NODE", "MEM_PER_GPU", "PROCID", "LOCALID", "NODEID", "STEP_ID", "JOB_NAME"),
)
TASK = show(
    *("PROCID", "LOCALID", "NODEID", "NTASKS", "NNODES", "GTIDS", "STEP_ID", "STEP_NUM_TASKS", "STEP_NUM_NODES"),
    *("STEP_TASKS_PER_NODE", "JOB_NUM_NODES"),
)
PLACE = "on=$SLURMD_NODENAME of=$(scontrol show hostnames $SLURM_STEP_NODELIST) gpus=${CUDA_VISIBLE_DEVICES-}"
EACH = f"sh -c '{TASK} {PLACE} >>tasks'"
ELEMENT = show("ARRAY_TASK_ID", "ARRAY_TASK_COUNT", "ARRAY_TASK_MIN", "ARRAY_TASK_MAX", "ARRAY_TASK_STEP", "NNODES")


def job(directives, *steps):
    return "\n".join([f"#SBATCH {directives}", f"{JOB} >job", *(f"srun {each} {EACH}" for each in steps or [""])])


SCRIPTS = {
    "nothing asked": job("-t 5"),
    "tasks": job("-n 3 --mem=1G"),
    "tasks and CPUs": job("-n2 -c3 --mem-per-cpu=2G"),
    "two nodes": job("-N2"),
    "tasks on each node": job("-N2 --ntasks-per-node=2 -c2"),
    "nodes from tasks": job("-n6 --tasks=2"),
    "GPUs shared by tasks": job("-n2 --gres=gpu:2"),
    "GPUs of a task": job("-N2 --ntasks-per-node=2 --gpus-per-task=2"),
    "GPUs of a node": job("-N2 --gpus-per-node=3 --mem-per-gpu=2g"),
    "CPUs of a GPU": job("--gpus=2 --cpus-per-gpu=3"),
    "tasks of a GPU": job("-N2 --ntasks-per-gpu=2 --gpus-per-node=2"),
    "least CPUs": job("--mincpus=4"),
    "a whole node": f"""#SBATCH --exclusive
        {JOB} $SLURM_JOB_GPUS $CUDA_VISIBLE_DEVICES >job
        srun -n8 --gres=gpu:4 {EACH}; srun -n9 true; echo too many $? >out""",
    "whole nodes, and fewer GPUs for the step": job("--exclusive -N2 --gres=gpu:1 -c2"),
    "a whole node, and a GPU for each task": job("--exclusive --mem=0 -n2 --gpus-per-task=1"),
    "all of a node's memory": job("--mem=0"),
    "too much memory for a step": """#SBATCH -n2 --mem=1G
        for size in --mem=1G --mem=1025 --mem-per-cpu=512M --mem-per-cpu=1g; do
            srun $size true; echo $size $? >>out
        done""",
    "masks of GPUs": job("-n2 --gres=gpu:4 --gpu-bind=mask_gpu:0x3,0xc"),
    "overcommit": job("-n4 -O"),
    "cores": job("-N1 --cores-per-socket=4"),
    "smaller steps": job("-n4", "-n1", "--ntasks 3", "-N1", "-c2 -n2"),
    "a step's GPUs": job("-n2 --gres=gpu:4", "-n1 --gres=gpu:1", "--gpus-per-task=2 -n2", "-n2 --gpu-bind=map_gpu:3,1"),
    "a task for each node": job("-N2 --ntasks-per-node=2", "--ntasks-per-node=1 -n2"),
    "nodes and tasks of a step": job("-N3 --ntasks-per-node=2", "-N2 -n2"),
    "nodes of a step": job("-N3", "-N2"),
    "tasks of a step": job("-N2 --ntasks-per-node=2", "-n2"),
    "one task of a step": job("-N2 --ntasks-per-node=2", "-n1"),
    "an uneven step": job("-N2 --ntasks-per-node=2", "-n3"),
    "a named node": job("-N2", "-N1 -n1 -w $(scontrol show hostnames | tail -n 1)"),
    "a relative node": job("-N2", "-N1 -n1 -r1"),
    "an excluded node": job("-N2", "-N1 -n1 -x $(scontrol show hostnames | head -n 1)"),
    "tasks of a step's GPUs": job("-c2 --gres=gpu:2", "--ntasks-per-gpu=1 --gpus=2 -c1"),
    "only host names": "#SBATCH -N2\nsrun hostname >>hosts\nsh -c 'echo row >>table' # with no srun\necho srun >>table",
    "a folder": "#SBATCH -N2\nset -e\nmkdir results\nsrun sh -c 'echo row >>table'",
    "functions and BASH_ENV": """#SBATCH -n2
        task() { echo mine $V; }; count() { task; }; export -f task count
        echo 'V=${V}x' >rc; export BASH_ENV=$PWD/rc V=v; srun bash -c count >out""",
    "input that one task leaves": """#SBATCH -n2
        seq 50000 >in; work='[ $SLURM_PROCID = 0 ] && wc -l >out; until [ -s out ]; do sleep 0.05; done'
        srun sh -c "$work" <in; rm in""",
    "cyclic": job("-N2 --ntasks-per-node=2", "-m cyclic"),
    "no srun": "#SBATCH -N2 -n4\necho row >>table",
    "what follows the step": "#SBATCH -N2\nsrun true\necho row >>table",
    "an exit trap": "#SBATCH -N2\ntrap 'echo row >>table' EXIT\nsrun true",
    "the first node": """#SBATCH -N2
        export A=$(hostname) B=$HOSTNAME C=$SLURMD_NODENAME D=$(srun -N1 -n1 hostname) E=$SLURM_NODEID
        srun sh -c 'echo $A $B $C $D $E $(hostname) >>names'""",
    "a host file": "#SBATCH -N2 --ntasks-per-node=2\nsrun hostname -s | sort | uniq -c >hosts",
    "steps in turn": "#SBATCH -n3\nsrun sh -c 'sleep 0.$SLURM_PROCID; echo x >>parts'\nsrun -n1 cp parts total",
    "steps at once": """#SBATCH -n2 --mem-per-cpu=100
        srun -n1 --exact sh -c 'touch a; until [ -e b ]; do sleep 0.05; done' &
        srun -n1 --exact sh -c 'touch b; until [ -e a ]; do sleep 0.05; done' &
        wait""",
    "surplus steps": """#SBATCH -n1
        for i in 1 2 3; do srun --exact sh -c 'mkdir lock && sleep 0.3 && rmdir lock && echo alone >>out' & done
        wait""",
    "a GPU for each step": """#SBATCH -n2 --gres=gpu:2 --mem-per-cpu=100
        work='echo $CUDA_VISIBLE_DEVICES >>gpus; until [ $(wc -l <gpus) = 2 ]; do sleep 0.05; done'
        for i in 1 2; do srun -n1 --exact --gres=gpu:1 sh -c "$work" & done
        wait""",
    "overlap": """
        srun --overlap sh -c 'touch a; until [ -e b ]; do sleep 0.05; done' &
        until [ -e a ]; do sleep 0.05; done
        srun --overlap touch b; wait""",
    "statuses": """#SBATCH -n3
        srun sh -c 'exit $((SLURM_PROCID * 4 % 7))'; echo highest $? >>out
        srun -n1 sh -c 'kill -TERM $$'; echo signal $? >>out
        srun -n4 true; echo too many $? >>out
        srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 50 && touch survived' || echo killed >>out""",
    "files of steps": """#SBATCH -n2 -J job.sh
        srun -o %J.out echo one; srun -o s%s-%3t-%n-%x-%%.txt -e err%t sh -c 'echo two; echo oops >&2'
        echo old >again; srun -o again echo new; srun --open-mode=append -o again echo more
        srun -o none echo hidden >shown""",
    "input": """#SBATCH -n2
        echo piped | srun cat >a
        srun cat <a >b; srun -i a cat >c; srun -i 1 cat <a >d; srun -i none cat <a >e""",
    "labels": "#SBATCH -n2\nsrun -ul echo hi >out",
    "export and chdir": """#SBATCH --export=ALL,A=b
        export nodes=mine input=also file=mine tasks=too name=this
        mkdir in; srun --export=ALL,C=d -D in sh -c 'echo $A $C ${PWD##*/} $nodes $input $file $tasks $name >../out'""",
    "several programs": """#SBATCH -n4
        printf "# ranks\\n0 echo first\\n1,3 echo 'a  b' %%t %%o\\n2 echo last\\n" >conf
        srun --multi-prog conf >out""",
    "an array": f"""#SBATCH -a 3-9:3%2 -c2
        {ELEMENT} $(scontrol show hostnames | wc -l) >>out
        srun -o %3a.txt echo hi""",
    "one step": f"""#SBATCH -N2 --ntasks-per-node=2 --gpus-per-task=1
        export FIRST=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
        began=$(date +%s); echo "began at $began"
        srun sh -c '{TASK} {PLACE} first=$FIRST' >>tasks""",
    "commands before a step run once": "#SBATCH -N3\necho row >>table\nmkdir once\nsrun sh -c 'echo task >>table'",
    "steps on nodes wait for each other": """#SBATCH -N2
        stamp=$(date +%N)
        for round in 1 2; do srun sh -c "sleep 0.\\$((SLURM_PROCID * 5)); echo $round $stamp >>log"; done
        echo $(cut -d' ' -f1 log) $(cut -d' ' -f2 log | sort -u | wc -l) >out; rm log""",
    "a step for each node": """#SBATCH -N3 --mem-per-cpu=100
        work='echo $SLURMD_NODENAME $SLURM_NODEID >>nodes; until [ $(wc -l <nodes) = 3 ]; do sleep 0.05; done'
        for i in 1 2 3; do srun -N1 -n1 --exclusive sh -c "$work" & done
        wait""",
    "more steps than nodes": """#SBATCH -N2 --mem-per-cpu=100
        for i in 1 2 3 4 5; do
            srun -N1 -n1 --exact sh -c 'N=$SLURMD_NODENAME; mkdir $N && sleep 0.3 && rmdir $N && echo alone >>out' &
        done
        wait""",
    "a server and its clients": """#SBATCH -N3 --mem-per-cpu=100
        nodes=($(scontrol show hostnames))
        srun -N1 -n1 -w ${nodes[1]} sh -c 'hostname >server; until [ -e stop ]; do sleep 0.05; done' &
        until [ -s server ]; do sleep 0.05; done
        srun -N2 -n2 -x ${nodes[1]} sh -c 'echo $(hostname) $SLURM_NODEID $(cat server)' >clients
        touch stop; wait""",
    "the environment reaches other nodes": """#SBATCH -N2
        task() { echo "$1 $SLURM_NODEID ${PWD##*/} $(umask) $(ulimit -Sn) [$A] [$B] [$name] [${HOME-unset}]"; }
        export -f task; export A="it's  \\$(date) \\"x\\"" B=$'two\\nlines' name=mine; unset HOME
        mkdir in; cd in; umask 027; ulimit -Sn 200
        srun bash -c 'task "$@"' - 'a  b;*' >../out""",
    "input reaches other nodes": """#SBATCH -N2 --ntasks-per-node=2
        seq 100000 >in
        srun cksum <in >a; cat in | srun cksum >b; srun -i in wc -l >c; echo one | srun -l -i 3 cat >d
        srun -N1 -n1 -r1 cat <in | cksum >e; yes | srun head -n 1 >f; rm in""",
    "lines of several nodes stay whole": """#SBATCH -N2 --ntasks-per-node=2
        srun sh -c 'printf "task $SLURM_PROCID "; sleep 0.5; echo says something' >out
        srun -N1 -n1 -r1 printf 'no newline' | wc -c >bytes
        srun sh -c 'echo out; echo err >&2' >a 2>b""",
    "statuses of other nodes": """#SBATCH -N2
        srun sh -c 'exit $((SLURM_PROCID * 7))'; echo highest $? >>out
        srun -N1 -n1 -r1 sh -c 'kill -TERM $$'; echo signal $? >>out
        srun -K sh -c '[ $SLURM_PROCID = 1 ] && exit 3; sleep 50 && touch survived' || echo killed >>out
        srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 50 && touch survived' || echo killed >>out""",
    "signals reach other nodes": """#SBATCH -N2
        srun bash -c 'trap "echo heard $SLURM_PROCID >>out; exit" USR1; echo >>up
            while :; do sleep 0.05 & wait; done' &
        until [ "$(cat up | wc -l)" = 2 ]; do sleep 0.05; done
        kill -USR1 $!; wait""",
    "files of steps on nodes": """#SBATCH -N2 --ntasks-per-node=2
        echo old >both; srun -l -o both -e errors sh -c 'echo new; echo oops >&2'
        srun -o node%n -e task%t sh -c 'echo $SLURM_PROCID; echo $SLURM_LOCALID >&2'""",
    "a listed node is one of the step's": job(
        "-N3", *(f"{each} -w $(scontrol show hostnames | tail -n 1)" for each in ("", "-N2", "-n2"))
    ),
    "a range of nodes for a step": job("-N3", "-N2-4", "-N1-2"),
    "a step that fills its nodes": job("-N2 -c4", "-c2"),
    "the job in the queue": """#SBATCH -t 1-2:03
        echo "$(squeue -h -j $SLURM_JOB_ID -o '%l|%D|%.9T|%3j|%5D|')" >out
        echo $(squeue --noheader --job=$SLURM_JOBID --format=%L | cut -c1-4) >>out
        echo $(squeue -h -o '%M %e %S' -j $SLURM_JOB_ID | tr 0-9 x) >>out""",
    "a short job in the queue": "#SBATCH -t 9\necho $(squeue -h -j $SLURM_JOB_ID -o %l) >out",
    "a long job in the queue": "#SBATCH -t 90\necho $(squeue -h -j $SLURM_JOB_ID -o %l) >out",
    "a step in a called script": "#SBATCH -N2\nprintf 's%s hostname\\n' run >inner.sh\nsh inner.sh >out; srun true",
    "an array of two nodes": f"""#SBATCH -a 2,5 -N2 -n3
        {ELEMENT} >>out
        srun sh -c 'echo $SLURM_ARRAY_TASK_ID $SLURM_PROCID $SLURM_NODEID $SLURM_LOCALID >>tasks'""",
}
SCRIPTS = {name: f"#!/bin/bash\n{text}\n" for name, text in SCRIPTS.items()}
ON_SEVERAL_NODES = [name for name, text in SCRIPTS.items() if re.search(r"#SBATCH .*(-N[23]|--tasks=2)", text)]
WITHOUT_OPENSSH = ("one step", "no srun", "a folder", "only host names", "the first node", "a host file")
"""Those of them that also work in an image without OpenSSH."""


def files(folder, job_id):
    """What a job has left, in any order of lines, and without its own names for itself and its nodes."""

    def plain(text):
        text = re.sub(r"p-slurm-\w{5}-(\d)", r"n\1", text)
        return re.sub(rf"^{job_id}(?=\.\d)", "ID", text)

    found = (each for each in sorted(folder.iterdir()) if each.is_file())
    return {plain(each.name): sorted(plain(each.read_text()).splitlines()) for each in found}
