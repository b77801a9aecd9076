"""Computes the SLURM_* environment variables that are the same in every Pod of a job."""

import itertools
import re

from resources.kjob.run.slurm.allocation import Allocation, count_gpus

SCRIPT_NAME = "job.sh"
"""What kjobctl shows as the script's path."""

_COPIED_OPTIONS = {
    "account": "JOB_ACCOUNT",
    "constraint": "JOB_CONSTRAINTS",
    "cpus-per-gpu": "CPUS_PER_GPU",
    "distribution": "DISTRIBUTION",
    "gpu-bind": "GPU_BIND",
    "gpus": "GPUS",
    "gpus-per-node": "GPUS_PER_NODE",
    "gpus-per-socket": "GPUS_PER_SOCKET",
    "gpus-per-task": "GPUS_PER_TASK",
    "ntasks-per-core": "NTASKS_PER_CORE",
    "ntasks-per-gpu": "NTASKS_PER_GPU",
    "ntasks-per-node": "NTASKS_PER_NODE",
    "ntasks-per-socket": "NTASKS_PER_SOCKET",
    "qos": "JOB_QOS",
    "threads-per-core": "THREADS_PER_CORE",
    "tres-bind": "TRES_BIND",
}


def job_variables(
    allocation: Allocation, name: str, job_id: int, partition: str | None, cpus: int, gpus: int
) -> dict[str, object]:
    """Return the variables.

    `cpus` and `gpus` are those of one node. As in Slurm, an option that is not set has none.
    """
    nodes, each_task = allocation.nodes, whole_cpus_per_task(allocation)
    slots = _tasks_per_node(allocation.tasks, nodes)
    if not allocation.explicit_tasks and "ntasks-per-node" not in allocation.options:
        slots = [max(1, cpus // each_task)] * nodes
    found: dict[str, object] = {
        variable: allocation.options.get(option) for option, variable in _COPIED_OPTIONS.items()
    }
    tres = {"cpu": allocation.cpus_per_task and each_task, "gres/gpu": count_gpus(allocation.per_task)}
    found |= {
        "JOB_NAME": allocation.options.get("job-name") or SCRIPT_NAME,
        "JOB_PARTITION": partition,
        "NTASKS": allocation.explicit_tasks,
        "NPROCS": allocation.explicit_tasks,
        "TASKS_PER_NODE": _compress_repeats(slots),
        "JOB_NUM_NODES": nodes,
        "NNODES": nodes,
        "JOB_FIRST_NODE": f"{name}-0.{name}",
        "CPUS_PER_TASK": allocation.cpus_per_task and each_task,
        "TRES_PER_TASK": ",".join(f"{name}={number}" for name, number in tres.items() if number),
        "CPUS_ON_NODE": cpus,
        "JOB_CPUS_PER_NODE": _compress_repeats([cpus] * nodes),
        "GPUS_ON_NODE": gpus or None,
        "JOB_GPUS": ",".join(map(str, range(gpus))),
        "MEM_PER_CPU": allocation.memory_sizes.get("mem-per-cpu") or None,
        "MEM_PER_GPU": allocation.memory_sizes.get("mem-per-gpu") or None,
        "MEM_PER_NODE": allocation.memory_sizes.get(
            "mem", allocation.memory if "mem-per-task" in allocation.memory_sizes else None
        )
        or None,
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS"), 0),
    }
    if array := allocation.array:
        found |= {
            "ARRAY_JOB_ID": job_id,
            "ARRAY_TASK_COUNT": len(array.indexes),
            "ARRAY_TASK_MIN": array.indexes[0],
            "ARRAY_TASK_MAX": array.indexes[-1],
            "ARRAY_TASK_STEP": array.step,
        }
    exported = (
        re.fullmatch(r"([A-Za-z_]\w*)=(.*)", it, re.ASCII) for it in allocation.options.get("export", "").split(",")
    )
    own = {f"SLURM_{key}": value for key, value in found.items() if value not in (None, "")}
    return {each[1]: each[2] for each in exported if each} | own


def whole_cpus_per_task(allocation: Allocation) -> int:
    return -(-allocation.cpus_per_task.value // 1) if allocation.cpus_per_task else 1


def _tasks_per_node(tasks: int, nodes: int) -> list[int]:
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def _compress_repeats(numbers: list[int]) -> str:
    """Format the numbers as Slurm does, with repeats counted: `4(x2),3`."""
    runs = ((number, len(list(same))) for number, same in itertools.groupby(numbers))
    return ",".join(f"{number}(x{length})" if length > 1 else str(number) for number, length in runs)
