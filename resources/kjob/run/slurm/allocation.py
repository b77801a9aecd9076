"""What a Slurm run asks for, once its arguments are laid over its script's directives."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

from resources.kjob.run import values
from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm import directives, options
from tfplugin import ProviderError

T = TypeVar("T")

_MEMORY = ("mem", "mem-per-task", "mem-per-cpu", "mem-per-gpu")
_TOPOLOGY = ("sockets-per-node", "cores-per-socket", "threads-per-core")


class Request:
    """The options as text. A fault in one is laid at its argument or its line."""

    def __init__(self, flags: Flags) -> None:
        if not flags.script:
            raise ProviderError("The mode Slurm needs a script.", "Give its text, with file(PATH).", at="script")
        self.header = directives.read(flags.script, bool(flags.ignore_unknown_flags))
        arguments = {option: getattr(flags, option.replace("-", "_")) for option in options.ARGUMENTS}
        self._arguments = {option: str(value) for option, value in arguments.items() if value}
        if flags.localqueue and self._arguments.setdefault("partition", flags.localqueue) != flags.localqueue:
            raise ProviderError("It names another queue than localqueue does.", "Remove one of them.", at="partition")
        overridden = _MEMORY if self._arguments.keys() & _MEMORY else ()  # in whichever form
        written = {name: each.value for name, each in self.header.directives.items() if name not in overridden}
        self.options = written | self._arguments

    def parse(self, option: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self.options[option]) if self.options.get(option) else None
        except ProviderError as problem:
            raise self.blame(option, problem.summary, problem.detail) from None

    def blame(self, option: str, cause: str, hint: str) -> ProviderError:
        if option in self._arguments:
            return ProviderError(cause, hint, at=option.replace("-", "_"))
        line = self.header.directives[option].line
        return self.header.garbled.get(line) or directives.at_line(line, f"--{option}: {cause}", hint)

    def first_of(self, *names: str) -> str:
        return next(name for name in (*names, *self.options) if name in self.options)


class Allocation(Request):
    """Every node is as large as the fullest. `cpus`, `devices`, `memory` and `scratch` are for one node."""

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
        self.nodes, self.named_tasks, per_node = self._counts()
        self.tasks = self.named_tasks or self.nodes * (per_node or 1)
        self.fullest = -(-self.tasks // self.nodes)
        self.pods = len(self.array.indexes) if self.array else self.nodes
        self._check_counts(per_node)
        self.devices = self._devices()
        self.cpus = self._cpus()
        self._read_sizes()
        self.memory = self.memory_for(math.ceil(self.cpus), self.gpus)
        self.exclusive = self.options.get("exclusive", "no").lower() in ("", "exclusive")
        self.all_memory = next((name for name, size in self.sizes.items() if not size), "")
        self.whole = "exclusive" if self.exclusive else self.all_memory
        """The option that asks for a whole node or for all of its memory, if one does."""
        self._check_profile(flags.profile)

    def _read_devices(self) -> None:
        cpus, each_task = self.parse("tres-per-task", _tres) or (None, {})
        self.cpus_per_task = self.parse("cpus-per-task", values.cpus) or cpus
        self.per_task = self.parse("gpus-per-task", values.gpus) or each_task
        self.per_job = self.parse("gpus", values.gpus) or {}
        self.tasks_per_gpu = self.parse("ntasks-per-gpu", values.count)
        self.topology = [*(self.parse("extra-node-info", _topology) or ()), None, None, None][:3]
        for place, name in enumerate(_TOPOLOGY):
            self.topology[place] = self.parse(name, values.count) or self.topology[place]
        per_socket = self.parse("gpus-per-socket", values.gpus) or {}
        if per_socket and not self.topology[0]:
            raise self.blame("gpus-per-socket", "It needs --sockets-per-node.", "Set that too.")
        self.per_node = {key: number * (self.topology[0] or 1) for key, number in per_socket.items()}
        self.per_node |= (self.parse("gpus-per-node", values.gpus) or {}) | (self.parse("gres", values.gres) or {})
        self.gpu_types = sorted({kind for _, kind in (*self.per_job, *self.per_node, *self.per_task) if kind})

    def _counts(self) -> tuple[int, int | None, int | None]:
        """Nodes; then tasks, and the most on a node, if anything says so. Of a range of nodes, the fewest that do."""
        low, high = self.parse("nodes", values.node_range) or (0, 0)
        if listed := self.parse("nodelist", values.host_count):
            low, high = max(low, listed), high and max(high, listed)
        tasks, per_node = self.parse("ntasks", values.count), self.parse("ntasks-per-node", values.count)
        in_job, on_node, in_task = (gpus_in(each) for each in (self.per_job, self.per_node, self.per_task))
        if in_job and on_node:
            low = self._quotient("gpus", in_job, on_node, "on a node")
            if high and low > high:
                raise self.blame("gpus", f"{in_job} GPUs do not fit on {high} node(s).", "Make the numbers agree.")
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
            tasks = tasks or self._quotient("gpus", in_job, in_task, "for a task")
        if in_task and on_node >= in_task:
            per_node = per_node or on_node // in_task
        if not tasks:
            return low or 1, None, per_node
        nodes = max(min(low, tasks), -(-tasks // (per_node or tasks)))
        return min(nodes, high or nodes), tasks, per_node

    def _quotient(self, option: str, total: int, share: int, where: str) -> int:
        if total % share:
            raise self.blame(option, f"{total} GPUs are no multiple of the {share} {where}.", "Make the numbers agree.")
        return total // share

    def _check_counts(self, per_node: int | None) -> None:
        spread, crowd = ("nodes", "nodelist", "ntasks", "gpus"), ("ntasks-per-gpu", "extra-node-info", *_TOPOLOGY)
        if per_node and self.fullest > per_node:
            cause = f"{self.tasks} tasks do not fit on {self.nodes} node(s), with at most {per_node} on each."
            raise self.blame(self.first_of("ntasks", *crowd, *spread), cause, "Make the numbers agree.")
        if self.nodes > 1 and self.array:
            cause = "An element of an array cannot span several nodes."
            raise self.blame(self.first_of(*spread), cause, "Use one node, or a run for each element with for_each.")
        if self.nodes > values.MAX_PODS:
            hint = f"The limit is {values.MAX_PODS:,}."
            raise self.blame(self.first_of(*spread), f"It makes {self.nodes:,} Pods.", hint)
        if self.fullest > values.MAX_TASKS_PER_NODE:
            option = self.first_of("ntasks-per-node", "ntasks", *crowd, "gpus", "gpus-per-task", "tres-per-task")
            hint = f"The limit is {values.MAX_TASKS_PER_NODE:,}. Use more nodes."
            raise self.blame(option, f"It puts {self.fullest:,} tasks on a node.", hint)

    def _devices(self) -> dict[str, int]:
        names = dict.fromkeys(name for name, _ in (*self.per_job, *self.per_node, *self.per_task))
        return {
            name: max(
                -(-_count(self.per_job, name) // self.nodes),
                _count(self.per_node, name),
                _count(self.per_task, name) * self.fullest,
            )
            for name in names
        }

    @property
    def gpus(self) -> int:
        return gpus_in({(name, ""): number for name, number in self.devices.items()})

    def _cpus(self) -> Fraction:
        each = self.cpus_per_task.value if self.cpus_per_task else Fraction(1)
        for_gpus = (self.parse("cpus-per-gpu", values.count) or 0) * self.gpus
        least = Fraction(max(for_gpus, self.parse("mincpus", values.count) or 0))
        return max(each * (1 if "overcommit" in self.options else self.fullest), least)

    def _read_sizes(self) -> None:
        self.sizes = {name: size for name in _MEMORY if (size := self.parse(name, values.mebibytes)) is not None}
        if len(forms := list(self.sizes)) > 1:
            raise self.blame(forms[1], f"It cannot be set together with {forms[0]}.", "Remove one of them.")
        if "mem-per-gpu" in forms and not self.devices:
            raise self.blame("mem-per-gpu", "The job asks for no GPU.", "Add --gpus, or use --mem.")

    def memory_for(self, cpus: int, gpus: int) -> int | None:
        """In MiB. None if the script names no size, or 0, which is all that a node has."""
        times = dict(zip(_MEMORY, (1, self.fullest, cpus, gpus), strict=True))
        return sum(size * times[name] for name, size in self.sizes.items()) or None

    def _check_profile(self, profile: str) -> None:
        longest = 63 - len(f"-slurm-xxxxx-{self.pods - 1}")
        if len(profile) > longest or "." in profile or not profile[:1].isalpha():
            hint = f"Use a profile whose name starts with a letter, has no dot and has at most {longest} characters."
            raise ProviderError(
                "In the mode Slurm it becomes part of host names, and does not fit.", hint, at="profile"
            )


def _count(devices: values.Devices, name: str) -> int:
    """Those of a type count towards those of any."""
    typed = sum(number for (each, kind), number in devices.items() if each == name and kind)
    return max(typed, devices.get((name, ""), 0))


def gpus_in(devices: values.Devices) -> int:
    """Other devices count only where there is no GPU: --gpus-per-task may name any resource."""
    names = {name for name, _ in devices}
    return sum(_count(devices, name) for name in {name for name in names if name.endswith(values.GPU)} or names)


def _topology(text: str) -> list[int | None]:
    """`SOCKETS[:CORES[:THREADS]]`, where `*` leaves one open."""
    return [None if part in ("*", "") else values.count(part.partition("-")[0]) for part in text.split(":")]


def _tres(text: str) -> tuple[values.Amount | None, values.Devices]:
    items = text.split(",")
    cpus = [values.cpus(item[4:]) for item in items if re.match("cpu[=:]", item)]
    others = ",".join(item for item in items if not re.match("cpu[=:]", item))
    return next(iter(cpus), None), values.gres(others) if others else {}
