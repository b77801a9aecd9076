"""What a new run's script would get wrong here, which is refused, and what deserves a warning."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from resources.common.documents import clean
from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm import containers, directives, node, options
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.commands import Command, Scan
from resources.kjob.run.slurm.directives import at_line
from tfplugin import ProviderError

LARGE_CPUS, LARGE_GPUS = 128, 8
"""More than most nodes have."""
MAX_LISTED = 20
MAX_CALLS = 5

MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "mpirun_rsh", "mpiexec_mpt", "orterun", "prterun")
_REMOTE = (*MPI_LAUNCHERS, "aprun", "charmrun", "clush", "horovodrun", "ibrun", "mpprun", "pdsh", "sgather")
REPORTS = ("sacct", "seff", "sinfo", "sprio", "squeue", "sshare", "sstat")
_HARMLESS = """
. : [ [[ activate basename bc break cd conda continue date dcgmi declare deactivate dirname echo exit export expr false
for hostname kill let local ls mkdir ml module nproc nvidia-smi popd printenv printf pushd pwd read readonly realpath
return scontrol seq set shift shopt sleep source srun test touch trap true type ulimit umask unset wait which whoami
""".split()  # noqa: SIM905
"""Safe to repeat on every node, and needs no task to have ended."""
_ONLY_NAME_IT = ("srun", "echo", "printf", "which", "type", "command")
_FILTERS = ("awk", "cat", "cut", "grep", "head", "sed", "sort", "tail", "tee", "tr", "ts", "uniq", "wc")
_BY_CHANCE = re.compile(
    r"\b(shuf|uuidgen|openssl rand|random\.|uuid\.|get(sock|host)name|getfqdn)|/dev/u?random|\$\$"
    r"|^(date .*%[sSNMT]|mktemp (?!.*/tmp).*(-p|XXX)|uname -n|\S*/hostname)"
)
_GPU_MODEL = re.compile(
    r"(?<![A-Z0-9])(K80|P100|V100|T4|A10|A30|A40|A100|A5000|A6000|L4|L40|G?H200|H100|G?B200)(?![0-9])"
)
_ONE_NODE = "Or set nodes = 1, where it works."


class Notice(NamedTuple):
    summary: str
    detail: str


class Verdict:
    """Making one raises the first refusal, unless `skip_script_validation` turns that into a notice."""

    def __init__(self, flags: Flags, asked: Allocation) -> None:
        self._flags, self._asked, text = flags, asked, clean(flags.script or "").lstrip()
        is_shell = not text.startswith("#!") or re.match(r"#![^\n]*\b(ba|da|a|k|z)?sh\b", text)
        scan = Scan(clean(flags.script or "") if is_shell else "")
        self._functions, self._commands = scan.functions, scan.commands
        self._steps = [each for each in self._named("srun") if not _only_names_hosts(each)]
        self._before, self._after = self._around_the_step()
        self._fed = {each.piped_to for each in self._commands}
        unseen = scan.documents if is_shell else text.split("\n")
        unseen += [word for each in self._commands if each.program not in _ONLY_NAME_IT for word in each.words]
        hidden = any(re.search(r"\bsrun\b", each) for each in unseen if not each.lstrip().startswith("#"))
        self.on_every_node = asked.nodes > 1 and (bool(self._steps) or hidden)
        """srun may also hide in a variable, a here-document or another language."""
        modules = " ".join(word for each in self._named("module", "ml") for word in each.argv)
        self.loads_mpi = bool(re.search("(?i)(?<!co)mpi|mvapich", modules))
        self.draws_in_subshell = any(each.captured and "RANDOM" in " ".join(each.words) for each in self._commands)
        labelled = {name.lower() for name in flags.node_labels or ()}
        self._unlabelled = [each for each in (*asked.gpu_types, *features(asked)) if each.lower() not in labelled]
        named = (each.upper() for each in self._unlabelled if "|" not in each)
        self.gpu_models = [model for each in named for model in _GPU_MODEL.findall(each)]
        """Nothing selects a node for these, so the job checks the one that it gets."""

        for problem in asked.header.garbled.values():
            raise problem
        node.from_argument(flags, asked)
        self.containers = containers.certain_uses(asked.header, self._commands, clean(flags.script or "").split("\n"))
        containers.check(self.containers)
        for word, line in asked.header.unknown.items():
            if directives.asks_for_resources(word):
                raise directives.unknown(word, line)
        if len(flags.worker_container or ()) > 1:
            raise ProviderError("The script runs once on a node.", "Name one container.", at="worker_container")
        self.notices: list[Notice] = []
        for refusal in itertools.islice(self._refusals(), MAX_LISTED):
            if not flags.skip_script_validation:
                refusal.detail += " To run the script as it is all the same, set skip_script_validation = true."
                raise refusal
            self.notices.append(Notice(refusal.summary, "skip_script_validation lets the script run all the same."))
        self.notices += [*self._about_directives(), *self._about_commands()]

    def _named(self, *programs: str) -> list[Command]:
        return [each for each in self._commands if each.program in programs and each.program not in self._functions]

    def _refusals(self) -> Iterator[ProviderError]:
        for name, directive in self._asked.header.directives.items():
            if name in options.REFUSED and directive.value.lower() not in ("now", "none"):
                yield self._asked.blame(name, *options.REFUSED[name])
        if not self._asked.exclusive and self._asked.options.get("exclusive", "oversubscribe") != "oversubscribe":
            cause = "Kubernetes cannot share a node among some jobs and keep the others off it."
            yield self._asked.blame("exclusive", cause, "Write --exclusive to take the whole node, or remove it.")
        for line, word in self._asked.header.foreign.items():
            if word in ("#BB", "#DW"):
                yield at_line(line, f"{word} asks for a burst buffer.", "Give the profile a volume.")
            elif "ignore-pbs" not in self._asked.options:
                cause = f"sbatch would take resources from this {word} line, which is not read here."
                yield at_line(line, cause, "Write it as #SBATCH, or add #SBATCH --ignore-pbs.")
        asks_if_submitted = any(re.search(r"-z \$\{?SLURM_JOB", " ".join(each.words)) for each in self._commands)
        for each in self._named("sbatch", "salloc"):
            if not (asks_if_submitted and re.search(r"\$\{?(0|BASH_SOURCE)", " ".join(each.argv))):
                hint = "Make each further job a run of its own, with depends_on."
                yield at_line(each.line, f"{each.program} needs a Slurm controller, and none runs.", hint)
        for each in self._named(*REPORTS):
            if each.captured:
                hint = "Use the job's SLURM_ variables."
                yield at_line(each.line, f"{each.program} has no Slurm controller to get an answer from.", hint)
        if self._asked.nodes > 1:
            yield from self._on_several_nodes()

    def _on_several_nodes(self) -> Iterator[ProviderError]:
        lead, mpi = f"on {self._asked.nodes} nodes,", f"Use Kubeflow's MPI Operator. {_ONE_NODE}"
        for each in self._commands:
            inside = [word for word in each.argv if each.program == "srun" and word.rpartition("/")[2] in MPI_LAUNCHERS]
            if each.program in _REMOTE or inside:
                yield at_line(each.line, f"{lead} {[*inside, each.program][0]} cannot reach the others.", mpi)
            elif each.program == "ssh" and re.search(r"(?i)\$\{?\w*(node|host)", " ".join(each.argv)):
                yield at_line(each.line, f"{lead} ssh cannot reach the others.", "Start the work with one srun.")
        split = f"Make each step a run of its own, with depends_on. {_ONE_NODE}"
        for index, step in enumerate(self._steps[:MAX_LISTED]):
            if re.search(r"--mpi[= ]pmi", " ".join(step.argv)):
                yield at_line(step.line, f"{lead} srun cannot give MPI ranks a common world.", mpi)
            elif step.in_background:
                yield at_line(step.line, f"{lead} a step cannot run in the background.", split)
            elif step.captured or (step.piped_to and step.piped_to.program not in ("tee", "cat", "ts")):
                hint = "Each node would get only its own tasks' output. Let the tasks write files."
                yield at_line(step.line, f"{lead} a step's output cannot be collected.", f"{hint} {_ONE_NODE}")
            elif step.in_loop or any(not step.excludes(other) for other in self._steps[:index]):
                yield at_line(step.line, f"{lead} a step cannot wait for the one before it.", split)
        for each in self._before:
            if each.program in ("rm", "mv") and not all(re.match(r"-|/tmp/|/dev/shm/", it) for it in each.argv[1:]):
                cause = f"{lead} each runs this {each.program}, perhaps after another has begun its work."
                yield at_line(each.line, cause, "Move it to a run of its own, and name that in depends_on.")
        for each in filter(self._does_work, self._after):
            cause = f"{lead} {each.program[:80]} would not wait for the tasks of the other nodes."
            yield at_line(each.line, cause, f"Move it to a run of its own, with depends_on. {_ONE_NODE}")
        if found := self._left_to_chance():
            cause = f"{lead} each runs this line, and would get a value of its own."
            yield at_line(found.line, cause, "Derive the value from $SLURM_JOB_ID or $RANDOM, which they agree on.")

    def _around_the_step(self) -> tuple[list[Command], list[Command]]:
        """What every node runs, and what only the first does. A function runs where it is last called."""
        last_calls = {each.program: index for index, each in enumerate(self._commands)}
        positions = {}
        for index, each in enumerate(self._commands):
            position, inner = [index], each
            while inner.function in last_calls and len(position) < MAX_CALLS:
                position.insert(0, last_calls[inner.function])
                inner = self._commands[position[0]]
            if not inner.function:
                positions[each] = position
        if not (steps := [each for each in self._steps if each in positions]):
            return [], []
        last = max(steps, key=positions.__getitem__)
        after = {each for each in positions if positions[each] > positions[last] and not each.excludes(last)}
        return [each for each in positions if each not in after], [each for each in positions if each in after]

    def _does_work(self, command: Command) -> bool:
        idle = command.program in ("", *_HARMLESS, *REPORTS) or command.program in self._functions
        return not idle and not (command in self._fed and command.program in _FILTERS)

    def _left_to_chance(self) -> Command | None:
        """A command whose result differs between nodes, and reaches the step, or says where to meet."""
        sources: dict[str, Command] = {}
        for each in self._commands:
            parts = [" ".join(it.words) for it in (each, *each.inner)]
            used = [sources[name] for name in re.findall(r"\$\{?(\w+)", " ".join(parts)) if name in sources]
            if source := next(iter(used), each if any(map(_BY_CHANCE.search, parts)) else None):
                if each in self._steps[:MAX_LISTED] or any(
                    re.search("(?i)(port|addr)$", name) for name in each.assigned
                ):
                    return source if self.on_every_node else None
                sources |= dict.fromkeys(each.assigned, source)
        return None

    def _about_directives(self) -> Iterator[Notice]:
        asked = self._asked
        known = (*options.HONOURED, *options.PLACEMENT, *options.REFUSED, *options.CONTAINER)
        idle = [f"--{name}" for name in asked.options if name not in known] + list(asked.header.unknown)
        lines = [f"{', '.join(idle[:MAX_LISTED])}: nothing here reads these."] * bool(idle) + asked.header.passed_over
        if lines:
            yield Notice("Some #SBATCH directives have no effect.", "\n".join(lines[:MAX_LISTED]))
        if placing := [f"--{name}" for name in asked.options if name in options.PLACEMENT]:
            hint = "Select nodes there, with nodeSelector or affinity."
            yield Notice(f"{', '.join(placing)}: placement is left to the template.", hint)
        if self._unlabelled:
            names = ", ".join(each[:80] for each in self._unlabelled[:MAX_LISTED])
            hint = "Give their labels in node_labels." + " On another GPU model, the job fails." * bool(self.gpu_models)
            yield Notice(f"The job may get any node or GPU, not only {names}.", hint)
        if "nodes" not in asked.options and (asked.cpus > LARGE_CPUS or asked.gpus > LARGE_GPUS):
            summary = f"One node must have {float(asked.cpus):g} CPUs and {asked.gpus} GPUs, or the run never starts."
            yield Notice(summary, "Slurm would spread the job as it must. To do so here, set nodes.")

    def _about_commands(self) -> Iterator[Notice]:
        if found := self._named("module", "ml"):
            yield _at(found, "module loads nothing, unless the image has modules.", "Put the software in the image.")
        stand_ins = [each for each in self._named("scontrol", "scancel", *REPORTS) if not _lists_hosts(each)]
        if stand_ins:
            detail = "scontrol shows a few facts of this job, and scancel ends it. Neither can do more."
            yield _at(stand_ins, "no Slurm controller runs, so there is little to report.", detail)
        judged = any(each.option == "container-image" and "$" not in each.value for each in self.containers)
        if not judged and (found := [it for it in self._commands if any(map(containers.MENTION.search, it.words))]):
            detail = "The job fails if a step asks for another image than the template's. Put the image there."
            yield _at(found, "srun starts no container.", detail)
        if self._steps and self.loads_mpi and self._asked.tasks > 1:
            if self._asked.nodes == 1:
                yield _at(self._steps, "MPI needs mpirun in the image.", "srun starts the ranks through it.")
            else:
                yield _at(self._steps, "srun fails if its program uses MPI.", f"Use the MPI Operator. {_ONE_NODE}")
        if self._asked.nodes == 1:
            return
        if not self.on_every_node:
            detail = "As in Slurm, only srun uses the others, and the script has none. They end at once."
            yield Notice(f"Only the first of {self._asked.nodes} nodes runs the script.", detail)
        working = (it for it in self._before if self._does_work(it) or (it.output and it.program != "srun"))
        if found := [each for each in working if not each.captured]:
            yield _at(found, "every node runs what comes before the step.", "It must be safe to repeat, and at once.")
        if found := [each for each in self._steps if _empties_a_file(each)]:
            yield _at(found, "each node empties this file as it starts.", "Append to it, or use srun's --output.")


def features(asked: Allocation) -> list[str]:
    """Those of --constraint that must all hold. A choice such as `a|b` counts as one."""
    return [each.strip() for each in re.split("[&,]", asked.options.get("constraint", "")) if each.strip()]


def _at(commands: list[Command], summary: str, detail: str) -> Notice:
    lines = sorted({each.line for each in commands})
    listed = ", ".join(map(str, lines[:5])) + " and more" * (len(lines) > 5)
    return Notice(f"Line{'s' * (len(lines) > 1)} {listed}: {summary}", detail)


def _only_names_hosts(step: Command) -> bool:
    """srun answers this without reaching a node."""
    to_a_file = any(re.match("-o|--out", word) for word in step.argv)
    return not to_a_file and bool(re.search(r" (/\S*/)?hostname( -[\w-]+)*$", " ".join(step.argv)[-200:]))


def _lists_hosts(command: Command) -> bool:
    return command.program == "scontrol" and " ".join(command.argv[1:3]).lower().startswith("show host")


def _empties_a_file(step: Command) -> bool:
    tee = step.piped_to.argv if step.piped_to and step.piped_to.program == "tee" else ["-a"]
    return bool(step.output and not step.appends) or not {"-a", "--append"} & set(tee)
