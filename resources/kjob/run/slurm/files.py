"""Generates the files of a Slurm run's ConfigMap: the script, the shell code that runs it, and that code's settings."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping

from resources.clients.kube import Object
from resources.kjob.run import container_resources, deadline
from resources.kjob.run.flags import Flags
from resources.kjob.run.labels import QUEUE_LABEL
from resources.kjob.run.slurm import containers, known_commands, options, schedule, ssh, variables, whole_node
from resources.kjob.run.slurm.allocation import Allocation, count_gpus
from resources.kjob.run.slurm.script_lint import ScriptLint
from resources.kjob.run.values import DEFAULT_GPU, amount
from tfplugin import seconds

_SHELL_FOLDER = os.path.join(os.path.dirname(__file__), "shell")
_VISIBLE_DEVICES_VARIABLES = {DEFAULT_GPU: "CUDA_VISIBLE_DEVICES", "amd.com/gpu": "ROCR_VISIBLE_DEVICES"}


def generate(
    job: Object, worker: Object, flags: Flags, allocation: Allocation, lint: ScriptLint, job_id: int
) -> dict[str, str]:
    """Return the files by name. `job.env` has the script's variables, and `settings.sh` configures shell/*.sh."""
    name, pod = job["metadata"]["name"], job["spec"]["template"]["spec"]
    reserved = container_resources.reserved(worker["resources"])
    memory = worker["resources"].get("limits", {}).get("memory")
    kinds = whole_node.gpu_names(reserved)
    cpus, gpus = math.ceil(reserved["cpu"].value), sum(int(reserved[each].value) for each in kinds)
    partition = allocation.queues.get(job["metadata"]["labels"].get(QUEUE_LABEL))
    preamble = re.match(r"\ufeff?(?:\s*(?=#!))?", flags.script or "")
    proof = lint.prove_single_step(_pod_variables(worker))
    repeats = allocation.nodes > 1 and (lint.uses_other_nodes or flags.skip_script_validation) and not proof.obstacle
    settings = {
        **{key.replace("-", "_"): allocation.options.get(key) for key in ("input", "output", "error", "open-mode")},
        "chdir": allocation.options.get("container-workdir") or allocation.options.get("chdir"),
        "name": name,
        "first_id": job_id,
        "array": allocation.array and " ".join(map(str, allocation.array.indexes)),
        "script_arguments": shlex.join(flags.args or ()),
        "script_start": len(preamble[0].encode()) if preamble else 0,
        "job_nodes": allocation.nodes,
        "job_tasks": allocation.tasks,
        "job_cpus_per_task": variables.whole_cpus_per_task(allocation),
        "job_gpus_per_task": count_gpus(allocation.per_task) if gpus else 0,
        "job_gpus": (allocation.exclusive and min(allocation.gpus, gpus)) or gpus,
        "node_cpus": cpus,
        "node_mebibytes": memory and math.ceil(amount(str(memory)).value / 2**20),
        "node_gpus": gpus,
        "node_slots": max(cpus, allocation.most_tasks_on_node * variables.whole_cpus_per_task(allocation)),
        "gpu_models": " ".join(lint.gpu_models) if gpus else None,
        "visible": next(filter(None, map(_VISIBLE_DEVICES_VARIABLES.get, kinds)), None),
        "pod_image": worker.get("image"),
        "pod_image_names": " ".join(containers.image_aliases(worker.get("image", ""))),
        "job_container": "\n".join(
            f"{it}={allocation.options[it]}" for it in options.CONTAINER if it in allocation.options
        ),
        "container_options": " ".join(options.CONTAINER),
        "never_a_container": " ".join(options.REFUSED_CONTAINER),
        "time_limit": allocation.seconds,
        "pod_deadline": pod.get("activeDeadlineSeconds", 0),
        "signal": allocation.signal.name if allocation.signal and allocation.seconds else None,
        "signal_lead": allocation.signal and allocation.signal.seconds,
        "signal_to_script": allocation.signal and allocation.signal.to_script,
        "grace": deadline.grace_seconds(pod),
        "retries": schedule.has_retries(job),
        "port": ssh.port(pod, job_id),
        "needs_ssh": proof.obstacle,
        "repeat_without_ssh": repeats,
        "unexported_names": " ".join(proof.unexported),
        "random": "constant-random" if proof.uses_random_in_subshell else "seeded-random",
        "unchecked": flags.skip_script_validation,
        "loads_mpi": lint.loads_mpi,
        "first_node_ip": flags.first_node_ip,
        "lookup_seconds": math.ceil(seconds(flags.first_node_ip_timeout or "1m")),
        "tools": " ".join(("scontrol", "scancel", "sbatch", "salloc", "sbcast", *known_commands.REPORT_COMMANDS)),
        "squeue_fields": known_commands.SQUEUE_FIELDS,
        "mpi_launchers": " ".join(known_commands.MPI_LAUNCHERS),
        "mpi_daemons": " ".join(known_commands.MPI_DAEMONS),
        "srun_options": " ".join(f"{each.letter}:{each.name}:{each.value}" for each in options.SRUN.values()),
    }
    return {each: _read_shell_file(each) for each in sorted(os.listdir(_SHELL_FOLDER))} | {
        "script": flags.script or "",
        "settings.sh": _shell_assignments(settings),
        "job.env": _shell_assignments(variables.job_variables(allocation, name, job_id, partition, cpus, gpus)),
    }


def _pod_variables(worker: Object) -> Iterator[str]:
    """Yield the container's variables whose value may be the Pod's own, such as its address."""
    for each in worker.get("env", ()):
        if "fieldRef" in each.get("valueFrom", {}) or "$(" in each.get("value", "").replace("$$", ""):
            yield each["name"]


def _shell_assignments(values: Mapping[str, object]) -> str:
    """Format the values as shell assignments. None and False become empty strings."""
    texts = {key: "" if value is None or value is False else str(value) for key, value in values.items()}
    return "".join(f"{key}={shlex.quote(text)}\n" for key, text in texts.items())


def _read_shell_file(name: str) -> str:
    with open(os.path.join(_SHELL_FOLDER, name), encoding="utf-8") as file:
        return file.read()
