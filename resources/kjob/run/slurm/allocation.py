"""Computes the nodes, tasks, CPUs, GPUs and memory that a Slurm run requests, from its directives and arguments."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

from resources.kjob.run import values
from resources.kjob.run.flags import SBATCH_ARGUMENTS, Flags
from resources.kjob.run.slurm import directives
from tfplugin import ProviderError

T = TypeVar("T")

_MEMORY = ("mem", "mem-per-task", "mem-per-cpu", "mem-per-gpu")
_TOPOLOGY = ("sockets-per-node", "cores-per-socket", "threads-per-core")


class SbatchOptions:
    """The sbatch options of a run, as text. An argument overrides the directive of the same name."""

    def __init__(self, flags: Flags) -> None:
        if not flags.script:
            raise ProviderError(
                "The mode Slurm needs a script.", "Give its text, with file(PATH).", code="missing_script", at="script"
            )
        self.header = directives.read(flags.script, bool(flags.ignore_unknown_flags))
        arguments = {option: getattr(flags, option.replace("-", "_")) for option in SBATCH_ARGUMENTS}
        self._arguments = {option: str(value) for option, value in arguments.items() if value}
        if flags.localqueue and self._arguments.setdefault("partition", flags.localqueue) != flags.localqueue:
            raise ProviderError(
                "partition and localqueue name different queues.",
                "Remove one of them.",
                code="conflicting_arguments",
                at="partition",
            )
        overridden = _MEMORY if self._arguments.keys() & _MEMORY else ()  # any memory argument overrides them all
        written = {name: each.value for name, each in self.header.directives.items() if name not in overridden}
        self.options = written | self._arguments

    def parse(self, option: str, parse: Callable[[str], T]) -> T | None:
        """Return the option's parsed value, or None if it is not set."""
        try:
            return parse(self.options[option]) if self.options.get(option) else None
        except ProviderError as error:
            raise self.option_error(option, error.summary, error.detail, code=error.code) from None

    def option_error(self, option: str, cause: str, hint: str, *, code: str) -> ProviderError:
        """Return an error that points at the argument, or at the script's line, that set the option."""
        if option in self._arguments:
            return ProviderError(cause, hint, code=code, at=option.replace("-", "_"))
        line = self.header.directives[option].line
        return self.header.lookalike_errors.get(line) or directives.LineError(
            line, f"--{option}: {cause}", hint, code=code
        )

    def first_set(self, *names: str) -> str:
        """Return the first of these options that is set, or else any option that is."""
        return next(name for name in (*names, *self.options) if name in self.options)


class Allocation(SbatchOptions):
    """The resources that Slurm would allocate to the job.

    `cpus`, `devices`, `memory` and `scratch` are for one node. Every node is sized for `most_tasks_on_node`.
    """

    def __init__(self, flags: Flags) -> None:
        super().__init__(flags)
        self.queues = self.parse("partition", values.queues) or {}
        self.seconds = -(-(self.parse("time", values.time_limit) or 0) // 60) * 60
        self.array = self.parse("array", values.array)
        self.signal = self.parse("signal", values.signal)
        self.scratch = self.parse("tmp", values.mebibytes)
        for name in ("input", "output", "error", "chdir", "job-name"):
            self.parse(name, values.one_line)

        self._read_devices()
        self.nodes, self.explicit_tasks, per_node = self._compute_counts()
        self.tasks = self.explicit_tasks or self.nodes * (per_node or 1)
        self.most_tasks_on_node = -(-self.tasks // self.nodes)
        self.elements = len(self.array.indexes) if self.array else 1
        self.pods = self.elements * self.nodes
        self._check_counts(per_node)
        self.devices = self._compute_devices()
        self.cpus = self._compute_cpus()
        self._read_memory_sizes()
        self.memory = self.memory_for(math.ceil(self.cpus), self.gpus)
        self.exclusive = self.options.get("exclusive", "no").lower() in ("", "exclusive")
        self.all_memory = next((name for name, size in self.memory_sizes.items() if not size), "")
        self.whole_node_option = "exclusive" if self.exclusive else self.all_memory
        """The option that asks for a whole node or for all of its memory, if one does."""
        self._check_profile(flags.profile)

    def _read_devices(self) -> None:
        cpus, each_task = self.parse("tres-per-task", _parse_tres) or (None, {})
        self.cpus_per_task = self.parse("cpus-per-task", values.cpus) or cpus
        self.per_task = self.parse("gpus-per-task", values.gpus) or each_task
        self.per_job = self.parse("gpus", values.gpus) or {}
        self.tasks_per_gpu = self.parse("ntasks-per-gpu", values.count)
        self.topology = [*(self.parse("extra-node-info", _parse_topology) or ()), None, None, None][:3]
        for index, name in enumerate(_TOPOLOGY):
            self.topology[index] = self.parse(name, values.count) or self.topology[index]
        per_socket = self.parse("gpus-per-socket", values.gpus) or {}
        if per_socket and not self.topology[0]:
            hint = "Add --sockets-per-node, or use --gpus-per-node."
            raise self.option_error(
                "gpus-per-socket", "The number of sockets is not known.", hint, code="missing_option"
            )
        self.per_node = {key: number * (self.topology[0] or 1) for key, number in per_socket.items()}
        self.per_node |= (self.parse("gpus-per-node", values.gpus) or {}) | (self.parse("gres", values.gres) or {})
        self.gpu_types = sorted({kind for _, kind in (*self.per_job, *self.per_node, *self.per_task) if kind})

    def _compute_counts(self) -> tuple[int, int | None, int | None]:
        """Return the number of nodes, of tasks, and of tasks on a node. The last two are None if nothing sets them.

        With a range such as `--nodes=2-4`, this uses the smallest count that fits the tasks.
        """
        low, high = self.parse("nodes", values.node_range) or (0, 0)
        if (listed := self.parse("nodelist", values.host_count)) and not low:
            low = listed  # since Slurm 23.02, a longer list than --nodes is a choice of nodes
        tasks, per_node = self.parse("ntasks", values.count), self.parse("ntasks-per-node", values.count)
        in_job, on_node, in_task = (count_gpus(each) for each in (self.per_job, self.per_node, self.per_task))
        if in_job and on_node:
            low = self._divide_gpus("gpus", in_job, on_node, "on a node")
            if high and low > high:
                raise self.option_error(
                    "gpus",
                    f"{in_job} GPUs do not fit on {high} node(s).",
                    "Make the numbers agree.",
                    code="inconsistent_counts",
                )
            high = low
        if not tasks and high in (0, low):
            if per_node:
                tasks = (low or 1) * per_node
            elif any(self.topology) and (low or "extra-node-info" in self.options):
                tasks = (low or 1) * math.prod(filter(None, self.topology))
        if self.tasks_per_gpu and (in_job or on_node):
            tasks = self.tasks_per_gpu * (in_job or on_node * (low or 1))
        elif self.tasks_per_gpu:
            tasks = tasks or (low or 1) * self.tasks_per_gpu
            self.per_job = {(values.GPU, ""): -(-tasks // self.tasks_per_gpu)}
        elif in_task and in_job:
            tasks = tasks or self._divide_gpus("gpus", in_job, in_task, "for a task")
        if in_task and on_node >= in_task:
            per_node = per_node or on_node // in_task
        if not tasks:
            is_explicit = per_node and "ntasks-per-node" in self.options
            return low or 1, (per_node or 1) * (low or 1) if is_explicit else None, per_node
        nodes = max(min(low, tasks), -(-tasks // (per_node or tasks)))
        return min(nodes, high or nodes), tasks, per_node

    def _divide_gpus(self, option: str, total: int, share: int, where: str) -> int:
        if total % share:
            raise self.option_error(
                option,
                f"{total} GPUs is not a multiple of the {share} {where}.",
                "Make the numbers agree.",
                code="inconsistent_counts",
            )
        return total // share

    def _check_counts(self, per_node: int | None) -> None:
        node_options, task_options = (
            ("nodes", "nodelist", "ntasks", "gpus"),
            ("ntasks-per-gpu", "extra-node-info", *_TOPOLOGY),
        )
        if per_node and self.most_tasks_on_node > per_node:
            cause = f"{self.tasks} tasks do not fit on {self.nodes} node(s), with at most {per_node} on each."
            raise self.option_error(
                self.first_set("ntasks", *task_options, *node_options),
                cause,
                "Make the numbers agree.",
                code="inconsistent_counts",
            )
        if self.pods > values.MAX_PODS:
            hint = f"The limit is {values.MAX_PODS:,}."
            raise self.option_error(
                self.first_set(*node_options), f"The run would have {self.pods:,} Pods.", hint, code="too_many_pods"
            )
        if self.most_tasks_on_node > values.MAX_TASKS_PER_NODE:
            option = self.first_set(
                "ntasks-per-node", "ntasks", *task_options, "gpus", "gpus-per-task", "tres-per-task"
            )
            hint = f"The limit is {values.MAX_TASKS_PER_NODE:,}. Use more nodes."
            raise self.option_error(
                option, f"One node would have {self.most_tasks_on_node:,} tasks.", hint, code="too_many_tasks"
            )

    def _compute_devices(self) -> dict[str, int]:
        names = dict.fromkeys(name for name, _ in (*self.per_job, *self.per_node, *self.per_task))
        return {
            name: max(
                -(-_count_devices(self.per_job, name) // self.nodes),
                _count_devices(self.per_node, name),
                _count_devices(self.per_task, name) * self.most_tasks_on_node,
            )
            for name in names
        }

    @property
    def gpus(self) -> int:
        return count_gpus({(name, ""): number for name, number in self.devices.items()})

    def _compute_cpus(self) -> Fraction:
        each = self.cpus_per_task.value if self.cpus_per_task else Fraction(1)
        for_gpus = (self.parse("cpus-per-gpu", values.count) or 0) * self.gpus
        least = Fraction(max(for_gpus, self.parse("mincpus", values.count) or 0))
        return max(each * (1 if "overcommit" in self.options else self.most_tasks_on_node), least)

    def _read_memory_sizes(self) -> None:
        self.memory_sizes = {name: size for name in _MEMORY if (size := self.parse(name, values.mebibytes)) is not None}
        if len(forms := list(self.memory_sizes)) > 1:
            raise self.option_error(
                forms[1],
                f"It cannot be set together with {forms[0]}.",
                "Remove one of them.",
                code="conflicting_arguments",
            )
        if "mem-per-gpu" in forms and not self.devices:
            raise self.option_error(
                "mem-per-gpu", "The job asks for no GPU.", "Add --gpus, or use --mem.", code="missing_option"
            )

    def memory_for(self, cpus: int, gpus: int) -> int | None:
        """Return a node's memory in MiB. It is None if no size is set, or if the size is 0, which means all memory."""
        times = dict(zip(_MEMORY, (1, self.most_tasks_on_node, cpus, gpus), strict=True))
        return sum(size * times[name] for name, size in self.memory_sizes.items()) or None

    def _check_profile(self, profile: str) -> None:
        longest = 63 - len(f"-slurm-xxxxx-{self.pods - 1}")
        if len(profile) > longest or "." in profile or not profile[:1].isalpha():
            hint = f"Use a profile whose name starts with a letter, has no dot and has at most {longest} characters."
            cause = f"The profile's name {profile} cannot be part of a Slurm node's host name."
            raise ProviderError(cause, hint, code="invalid_profile_name", at="profile")


def _count_devices(devices: values.Devices, name: str) -> int:
    """Return the number of devices of this name. Those of a given type count towards a request for any type."""
    typed = sum(number for (each, kind), number in devices.items() if each == name and kind)
    return max(typed, devices.get((name, ""), 0))


def count_gpus(devices: values.Devices) -> int:
    """Return the number of GPUs. If there is none, count the other devices: --gpus-per-task may name any resource."""
    names = {name for name, _ in devices}
    return sum(_count_devices(devices, name) for name in {name for name in names if name.endswith(values.GPU)} or names)


def _parse_topology(text: str) -> list[int | None]:
    """Parse `SOCKETS[:CORES[:THREADS]]`, where `*` leaves a number unset."""
    return [None if part in ("*", "") else values.count(part.partition("-")[0]) for part in text.split(":")]


def _parse_tres(text: str) -> tuple[values.Quantity | None, values.Devices]:
    """Parse --tres-per-task into CPUs and devices."""
    items = text.split(",")
    cpus = [values.cpus(item[4:]) for item in items if re.match("cpu[=:]", item)]
    others = ",".join(item for item in items if not re.match("cpu[=:]", item))
    return next(iter(cpus), None), values.gres(others) if others else {}
