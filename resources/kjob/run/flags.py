"""Declares kjobctl's flags as a model. They are the arguments that decide which objects a run creates."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, Literal

from resources.common.documents import clean
from resources.common.kube.names import valid_annotations, valid_labels
from resources.kjob.run import container_resources, values
from tfplugin import Model, ProviderError, arg, between, distinct, matches, seconds

Mode = Literal["Interactive", "Job", "RayJob", "RayCluster", "Slurm"]

REPLICAS = {"replicas": "replicas", "min_replicas": "minReplicas", "max_replicas": "maxReplicas"}
INIT_IMAGE = "busybox:1.27.2"
_IMAGE = matches(r"\S*", "an image's name, with no spaces")
SBATCH_ARGUMENTS = (
    *("array", "chdir", "cpus-per-task", "error", "gpus-per-task", "gres", "input", "job-name", "mem", "mem-per-cpu"),
    *("mem-per-gpu", "mem-per-task", "nodes", "ntasks", "ntasks-per-node", "output", "partition", "time"),
)
"""The options of sbatch that are also arguments of the run."""
_SLURM_ONLY = (
    *(option.replace("-", "_") for option in SBATCH_ARGUMENTS if option != "time"),
    *("script", "worker_container", "init_image", "first_node_ip", "first_node_ip_timeout", "ignore_unknown_flags"),
    *("node_labels", "node_resources", "skip_script_validation"),
)
MODES_BY_FLAG: dict[str, tuple[Mode, ...]] = {
    "cmd": ("Interactive", "Job", "RayJob"),
    "args": ("Interactive", "Job", "RayJob", "Slurm"),
    "request": ("Interactive", "Job"),
    "parallelism": ("Job",),
    "completions": ("Job",),
    "raycluster": ("RayJob",),
    **dict.fromkeys(REPLICAS, ("RayJob", "RayCluster")),
    **dict.fromkeys(_SLURM_ONLY, ("Slurm",)),
}
"""The modes that accept each flag. A flag that is not listed is for every mode."""


def _parsed_arg(doc: str, parse: Callable[[str], object]) -> Any:
    """Declare an optional string that is compared by its parsed value, so that respelling it starts no new run."""
    return arg(
        doc,
        default=None,
        validator=lambda text: text and parse(text),
        semantic_equals=lambda a, b: parse(a) == parse(b),
    )


def _memory_arg(doc: str) -> Any:
    return arg(doc, default=None, validator=lambda text: text and values.mebibytes(text), semantic_equals=_same_size)


def _same_size(first: str, second: str) -> bool:
    """Compare two sizes both as Slurm's and as Kubernetes quantities: a stored "4G" may stand for "4000M"."""
    with contextlib.suppress(ProviderError):
        if first[-1:].isalpha() and values.amount(first.upper()).value == values.amount(second.upper()).value:
            return True
    return values.mebibytes(first) == values.mebibytes(second)


def _validate_node_labels(by_name: dict[str, dict[str, str]]) -> None:
    for labels in by_name.values():
        valid_labels(labels)
    distinct((name.lower() for name in by_name), "name")


def _resources_arg(doc: str) -> Any:
    return arg(
        doc,
        default=None,
        validator=container_resources.parse,
        semantic_equals=lambda a, b: container_resources.parse(a) == container_resources.parse(b),
    )


def _validate_counts(groups: dict[str, int]) -> None:
    for number in groups.values():
        between(0, values.MAX_INT32)(number)


def _validate_arguments(arguments: list[str]) -> None:
    if any("\0" in each for each in arguments):
        raise ProviderError("An argument contains a NUL character.", "Remove it.", code="nul_character")


def _validate_variables(variables: dict[str, str]) -> None:
    """The errors quote no value, nor what follows an `=` in a name: either may be a secret."""
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_.-][A-Za-z0-9_.-]*", name):
            raise ProviderError(
                f"{''.join(name.partition('=')[:2])[:80]!r} is not the name of an environment variable.",
                "Use letters, digits, underscores, hyphens and dots, and do not start with a digit.",
                code="invalid_variable_name",
            )
        if "\0" in value:
            raise ProviderError(f"The value of {name} contains a NUL character.", "Remove it.", code="nul_character")


class Flags(Model):
    profile: str = arg("The application profile, in the run's namespace.", validator=values.label_name)
    mode: Mode = arg("What to launch. The profile must support it.")

    localqueue: str | None = _parsed_arg("The Kueue LocalQueue that admits the run.", values.label_name)
    priority: str | None = _parsed_arg("A Kueue WorkloadPriorityClass.", values.label_name)
    time: str | None = _parsed_arg(
        "The run's time limit, not counting time in a queue: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S` or "
        "`UNLIMITED`. In the mode Slurm it is rounded up to minutes, and is for each element of an array.",
        values.time_limit,
    )
    skip_localqueue_validation: bool = arg("Do not check that the queue exists.", default=False, local=True)
    skip_priority_validation: bool = arg("Do not check that the priority class exists.", default=False, local=True)
    pod_template_label: dict[str, str] | None = arg(
        "Labels for the run's Pods, added to the template's.", default=None, validator=valid_labels
    )
    pod_template_annotation: dict[str, str] | None = arg(
        "Annotations for the run's Pods, added to the template's.", default=None, validator=valid_annotations
    )

    image: str | None = arg(
        "Replaces the image of the container that does the work: the first, Slurm's `worker_container`, or the first "
        "of a Ray cluster's head and of each worker.",
        default=None,
        validator=_IMAGE,
    )
    env: dict[str, str] | None = arg(
        "Environment variables for the containers that `image` applies to. They override those of the template and "
        "the volume bundles, and are passed exactly as written. The state and the run's objects hold them in clear.",
        default=None,
        validator=_validate_variables,
    )
    cmd: list[str] | None = arg(
        "Interactive, Job: replaces the first container's `command`; the template's `args` stay. "
        "RayJob: the entrypoint.",
        default=None,
    )
    args: list[str] | None = arg(
        "Interactive, Job: replaces the first container's `args`. RayJob: arguments added to the entrypoint. Slurm: "
        "the script's arguments, as in `sbatch job.sh ARG`. Each is passed exactly as written.",
        default=None,
        validator=_validate_arguments,
    )
    request: dict[str, str] | None = _resources_arg(
        "Interactive, Job: replaces the first container's resource requests, as in "
        '`{ cpu = "500m", "nvidia.com/gpu" = "2" }`. For a device or huge pages it sets the limit too. Any other '
        "limit in the template is raised if it is below the request."
    )
    parallelism: int | None = arg(
        "Job: how many Pods run at once.", default=None, validator=between(0, values.MAX_INT32)
    )
    completions: int | None = arg(
        "Job: how many Pods must succeed.", default=None, validator=between(0, values.MAX_INT32)
    )

    replicas: dict[str, int] | None = arg(
        "Ray modes: the number of workers, by group name.", default=None, validator=_validate_counts
    )
    min_replicas: dict[str, int] | None = arg(
        "Ray modes: the minimum number of workers, by group name.", default=None, validator=_validate_counts
    )
    max_replicas: dict[str, int] | None = arg(
        "Ray modes: the maximum number of workers, by group name.", default=None, validator=_validate_counts
    )
    raycluster: str | None = _parsed_arg("RayJob: an existing RayCluster to run on.", values.label_name)

    script: str | None = arg(
        "Slurm: the text of an sbatch script, of up to 512 KiB. An argument overrides the directive of its name.",
        default=None,
        validator=values.check_script,
        semantic_equals=lambda a, b: clean(a).lstrip("\n").rstrip() == clean(b).lstrip("\n").rstrip(),
    )
    array: str | None = _parsed_arg(
        "Slurm: up to 10,000 indexes, such as `0,6,16-32` or `1-9:2`. All run at once, or N at a time with `%N`.",
        values.array,
    )
    nodes: int | None = arg(
        "Slurm: the number of Pods, for each element of an array.", default=None, validator=between(1, values.MAX_PODS)
    )
    ntasks: int | None = arg("Slurm: the number of tasks that srun starts.", default=None, validator=between(1))
    ntasks_per_node: int | None = arg(
        "Slurm: the number of tasks in each Pod. With `ntasks`, it is a maximum.",
        default=None,
        validator=between(1, values.MAX_TASKS_PER_NODE),
    )
    cpus_per_task: str | None = _parsed_arg("Slurm: each task's CPUs, such as `4` or `500m`. Default: 1.", values.cpus)
    gpus_per_task: str | None = _parsed_arg(
        "Slurm: each task's GPUs, as `COUNT`, `TYPE:COUNT` or with a Kubernetes resource, as `amd.com/gpu:COUNT`.",
        values.gpus,
    )
    gres: str | None = _parsed_arg(
        "Slurm: each node's devices, such as `gpu:2`, `gpu:a100:2` or `gpu:1,example.com/fpga:1`; or `none`.",
        values.gres,
    )
    node_labels: dict[str, dict[str, str]] | None = arg(
        "Slurm: for a GPU type or a feature of `--constraint`, the labels of the nodes that have it, as in "
        '`{ a100 = { "nvidia.com/gpu.product" = "NVIDIA-A100-SXM4-80GB" } }`.',
        default=None,
        validator=_validate_node_labels,
    )
    node_resources: dict[str, str] | None = _resources_arg(
        "Slurm: what one node can give a Pod, for a script with `--exclusive` or `--mem=0`, as in "
        '`{ cpu = "94", memory = "1000Gi", "nvidia.com/gpu" = "8" }`. Default: the template\'s requests.'
    )
    mem: str | None = _memory_arg("Slurm: each node's memory. Units are binary, and a bare number is MiB.")
    mem_per_task: str | None = _memory_arg("Slurm: memory for each task.")
    mem_per_cpu: str | None = _memory_arg("Slurm: memory for each CPU.")
    mem_per_gpu: str | None = _memory_arg("Slurm: memory for each GPU.")
    input: str | None = _parsed_arg("Slurm: a file name pattern for standard input.", values.one_line)
    output: str | None = _parsed_arg("Slurm: a file name pattern for a copy of the output.", values.one_line)
    error: str | None = _parsed_arg(
        "Slurm: a file name pattern for a copy of standard error. Default: `output`.", values.one_line
    )
    chdir: str | None = _parsed_arg("Slurm: the script's working directory.", values.one_line)
    job_name: str | None = _parsed_arg("Slurm: the value of `SLURM_JOB_NAME` and of `%x`.", values.one_line)
    partition: str | None = _parsed_arg(
        "Slurm: the local queue, in lower case and with `-` for `_`. With a list, the first queue that exists is used.",
        lambda text: list(values.queues(text)),
    )
    worker_container: list[str] | None = arg(
        "Slurm: the one container of the template that runs the script. Default: the first.", default=None
    )
    init_image: str | None = arg(
        f"Slurm: the image of the init container, which needs a POSIX shell, as busybox has. Default: `{INIT_IMAGE}`.",
        default=None,
        null_means=INIT_IMAGE,
        validator=_IMAGE,
    )
    first_node_ip: bool | None = arg("Slurm: set `SLURM_JOB_FIRST_NODE_IP`.", default=None, null_means=False)
    first_node_ip_timeout: str | None = arg(
        "Slurm: how long a Pod waits for the first node's address. Default: `1m`.",
        default=None,
        null_means="1m",
        validator=seconds,
        semantic_equals=lambda a, b: seconds(a) == seconds(b),
    )
    ignore_unknown_flags: bool | None = arg(
        "Slurm: warn about a directive that sbatch does not have either, instead of refusing it.",
        default=None,
        local=True,
    )
    skip_script_validation: bool | None = arg(
        "Slurm: run a script that would be refused because it may give a wrong result on Kubernetes. In an image "
        "without OpenSSH, every node then runs all of it.",
        default=None,
        local=True,
    )


def is_set(flags: Flags, name: str) -> bool:
    """Return whether the flag is set. Zero counts as set, but false and empty values do not."""
    value = getattr(flags, name)
    return bool(value) or type(value) is int


def check_mode(flags: Flags) -> None:
    for name, modes in MODES_BY_FLAG.items():
        if flags.mode not in modes and is_set(flags, name):
            raise ProviderError(
                f"The mode {flags.mode} does not take {name}.",
                f"Remove it. It is only for {', '.join(modes)}.",
                code="flag_not_in_mode",
                at=name,
            )
    for name in ("localqueue", "image", *REPLICAS):
        if flags.raycluster and is_set(flags, name):
            hint = "The existing cluster has its own queue, image and workers. Remove one of the two."
            raise ProviderError(
                "It cannot be set together with raycluster.", hint, code="conflicting_arguments", at=name
            )
