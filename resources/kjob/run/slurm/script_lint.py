"""Checks a new run's sbatch script for what would work differently on Kubernetes than under Slurm."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from resources.common.documents import clean
from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm import containers, directives, options, whole_node
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.commands import Command, ParsedScript
from resources.kjob.run.slurm.directives import LineError
from tfplugin import ProviderError

LARGE_CPUS, LARGE_GPUS = 128, 8
"""A node with more than these is rare."""
MAX_LISTED = 20
MAX_CALL_DEPTH = 5

MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "mpirun_rsh", "mpiexec_mpt", "orterun", "prterun")
_REMOTE_LAUNCHERS = (*MPI_LAUNCHERS, "aprun", "charmrun", "clush", "horovodrun", "ibrun", "mpprun", "pdsh", "sgather")
REPORT_COMMANDS = ("sacct", "seff", "sinfo", "sprio", "squeue", "sshare", "sstat")
_HARMLESS = """
. : [ [[ activate basename bc break cd conda continue date dcgmi declare deactivate dirname echo exit export expr false
for hostname kill let local ls mkdir ml module nproc nvidia-smi popd printenv printf pushd pwd read readonly realpath
return scontrol seq set shift shopt sleep source srun test touch trap true type ulimit umask unset wait which whoami
""".split()  # noqa: SIM905
"""Programs that are safe to repeat on every node, and that do not need the tasks to have finished."""
_NEVER_RUN_ARGUMENTS = ("srun", "echo", "printf", "which", "type", "command")
_FILTERS = ("awk", "cat", "cut", "grep", "head", "sed", "sort", "tail", "tee", "tr", "ts", "uniq", "wc")
_NODE_DEPENDENT = re.compile(
    r"\b(shuf|uuidgen|openssl rand|random\.|uuid\.|get(sock|host)name|getfqdn)|/dev/u?random|\$\$"
    r"|^(date .*%[sSNMT]|mktemp (?!.*/tmp).*(-p|XXX)|uname -n|\S*/hostname)"
)
_GPU_MODEL = re.compile(
    r"(?<![A-Z0-9])(K80|P100|V100|T4|A10|A30|A40|A100|A5000|A6000|L4|L40|G?H200|H100|G?B200)(?![0-9])"
)
_ONE_NODE = "Or set nodes = 1."


class LintWarning(NamedTuple):
    summary: str
    detail: str
    code: str


class ScriptLint:
    """The result of checking a script: its `warnings`, and the facts that the generated shell scripts need.

    The constructor raises the first error. `skip_script_validation` turns most errors into warnings.
    """

    def __init__(self, flags: Flags, allocation: Allocation) -> None:
        self._flags, self._allocation, text = flags, allocation, clean(flags.script or "")
        is_shell = not text.lstrip().startswith("#!") or re.match(r"\s*+#![^\n]*\b(ba|da|a|k|z)?sh\b", text)
        self._script = ParsedScript(text if is_shell else "")
        self._functions, self._commands = self._script.functions, self._script.commands
        self._steps = [each for each in self._calls_of("srun") if not _is_srun_hostname(each)]
        self._before, self._after = self._split_at_last_step()
        self._pipe_targets = {each.piped_to for each in self._commands}
        opaque = self._script.opaque_lines if is_shell else text.split("\n")
        opaque += [word for each in self._commands if each.program not in _NEVER_RUN_ARGUMENTS for word in each.words]
        mentions_srun = any(re.search(r"\bsrun\b", each) for each in opaque if not each.lstrip().startswith("#"))
        self.on_every_node = allocation.nodes > 1 and (bool(self._steps) or mentions_srun)
        """Whether every node must run the script. srun may also be in a variable, a here-document or other language."""
        modules = " ".join(word for each in self._calls_of("module", "ml") for word in each.argv)
        self.loads_mpi = bool(re.search("(?i)(?<!co)mpi|mvapich", modules))
        self.uses_random_in_subshell = any(
            each.is_captured and "RANDOM" in " ".join(each.words) for each in self._commands
        )
        labelled = {name.lower() for name in flags.node_labels or ()}
        self._unlabelled = [
            each for each in (*allocation.gpu_types, *features(allocation)) if each.lower() not in labelled
        ]
        named = (each.upper() for each in self._unlabelled if "|" not in each)
        self.gpu_models = [model for each in named for model in _GPU_MODEL.findall(each)]
        """Requested GPU models that no node selector ensures. The job checks for them when it starts."""
        self.containers = containers.find_container_options(allocation.header, self._commands, text.split("\n"))

        self._raise_unskippable_errors()
        self.warnings = [
            *self._raise_or_skip_errors(),
            *self._parse_warnings(),
            *self._directive_warnings(),
            *self._command_warnings(),
        ]

    def _raise_unskippable_errors(self) -> None:
        for error in self._allocation.header.lookalike_errors.values():
            raise error
        whole_node.from_argument(self._flags, self._allocation)
        containers.check(self.containers)
        for word, line in self._allocation.header.unknown.items():
            if directives.asks_for_resources(word):
                raise directives.unknown_directive_error(word, line)
        if len(self._flags.worker_container or ()) > 1:
            cause = "The script runs in only one container of each Pod."
            raise ProviderError(cause, "Name one container.", code="several_worker_containers", at="worker_container")

    def _raise_or_skip_errors(self) -> Iterator[LintWarning]:
        """Raise the first error that is certain and not skipped. Yield the others as warnings."""
        listed = 0
        errors = itertools.chain(
            ((error, False) for error in self._whole_script_errors()),
            ((error, error.line in self._script.unparsed_lines) for error in self._command_errors()),
        )
        for error, may_be_misread in errors:
            if self._flags.skip_script_validation:
                detail = "The script runs anyway, because skip_script_validation is set."
            elif may_be_misread:
                detail = f"{error.detail} This is only a warning, because muster may have misread the line."
            else:
                error.detail += " To run the script unchanged anyway, set skip_script_validation = true."
                raise error
            if (listed := listed + 1) <= MAX_LISTED:
                yield LintWarning(error.summary, detail, code=error.code)

    def _parse_warnings(self) -> Iterator[LintWarning]:
        """Warn of syntax errors. They are not refused, because the grammar also rejects some valid Bash."""
        if lines := self._script.unparsed_lines:
            yield LintWarning(
                f"{_format_lines(lines)}: muster could not parse this part of the script, so it is not fully checked.",
                "Check the syntax with `bash -n`. If it is valid, the script runs as written: make sure yourself that "
                "this part needs no Slurm controller and, on several nodes, no other node.",
                code="script_not_parsed",
            )

    def _calls_of(self, *programs: str) -> list[Command]:
        return [each for each in self._commands if each.program in programs and each.program not in self._functions]

    def _whole_script_errors(self) -> Iterator[ProviderError]:
        """Yield the errors that do not depend on how a command was parsed."""
        for name, directive in self._allocation.header.directives.items():
            if name in options.REFUSED and directive.value.lower() not in ("now", "none"):
                yield self._allocation.option_error(name, *options.REFUSED[name], code="unsupported_directive")
        if (
            not self._allocation.exclusive
            and self._allocation.options.get("exclusive", "oversubscribe") != "oversubscribe"
        ):
            cause = "Kubernetes cannot share a node among some jobs and keep the others off it."
            hint = "Write --exclusive to take the whole node, or remove it."
            yield self._allocation.option_error("exclusive", cause, hint, code="unsupported_directive")
        for line, word in self._allocation.header.other_syntax.items():
            if word in ("#BB", "#DW"):
                cause = f"{word} asks for a burst buffer, which is not supported."
                yield LineError(line, cause, "Give the profile a volume.", code="unsupported_directive")
            elif "ignore-pbs" not in self._allocation.options:
                cause = f"sbatch would take resources from this {word} line, but muster does not read it."
                yield LineError(line, cause, "Write it as #SBATCH, or add #SBATCH --ignore-pbs.", code="pbs_directive")
        if self._script.is_too_complex:
            hint = "Check its syntax with `bash -n`, or move most of it to a file in the image or on a volume."
            yield ProviderError("The script is too complex to check.", hint, code="script_too_complex", at="script")

    def _command_errors(self) -> Iterator[LineError]:
        # A script may submit itself when it is not yet in a job. That branch never runs in a Pod.
        asks_if_submitted = any(re.search(r"-z \$\{?SLURM_JOB", " ".join(each.words)) for each in self._commands)
        no_controller = "needs a Slurm controller, and none runs on Kubernetes."
        for each in self._calls_of("sbatch", "salloc"):
            if not (asks_if_submitted and re.search(r"\$\{?(0|BASH_SOURCE)", " ".join(each.argv))):
                hint = "Make each further job a separate run, with depends_on."
                yield LineError(each.line, f"{each.program} {no_controller}", hint, code="needs_slurm_controller")
        for each in self._calls_of(*REPORT_COMMANDS):
            if each.is_captured:
                hint = "Use the job's SLURM_ variables instead of its output."
                yield LineError(each.line, f"{each.program} {no_controller}", hint, code="needs_slurm_controller")
        if self._allocation.nodes > 1:
            yield from self._multi_node_errors()

    def _multi_node_errors(self) -> Iterator[LineError]:
        lead, mpi = f"on {self._allocation.nodes} nodes,", f"Use Kubeflow's MPI Operator. {_ONE_NODE}"
        for each in self._commands:
            inside = [word for word in each.argv if each.program == "srun" and word.rpartition("/")[2] in MPI_LAUNCHERS]
            if each.program in _REMOTE_LAUNCHERS or inside:
                cause = f"{lead} {[*inside, each.program][0]} cannot start processes on the other nodes."
                yield LineError(each.line, cause, mpi, code="remote_launcher")
            elif each.program == "ssh" and re.search(r"(?i)\$\{?\w*(node|host)", " ".join(each.argv)):
                cause = f"{lead} ssh cannot reach the other nodes."
                yield LineError(each.line, cause, "Start the work with one srun.", code="ssh_to_node")
        split = f"Make each step a separate run, with depends_on. {_ONE_NODE}"
        for index, step in enumerate(self._steps[:MAX_LISTED]):
            if re.search(r"--mpi[= ]pmi", " ".join(step.argv)):
                yield LineError(
                    step.line,
                    f"{lead} srun cannot start an MPI program: the ranks could not connect to each other.",
                    mpi,
                    code="multi_node_mpi",
                )
            elif step.in_background:
                yield LineError(step.line, f"{lead} srun cannot run in the background.", split, code="background_step")
            elif step.is_captured or (step.piped_to and step.piped_to.program not in ("tee", "cat", "ts")):
                hint = "Each node would get only its own tasks' output. Let the tasks write files."
                yield LineError(
                    step.line,
                    f"{lead} the script cannot capture srun's output.",
                    f"{hint} {_ONE_NODE}",
                    code="captured_step",
                )
            elif step.is_inside("loop") or any(not step.excludes(other) for other in self._steps[:index]):
                yield LineError(
                    step.line,
                    f"{lead} srun can run only once: a second step would not wait for the first.",
                    split,
                    code="several_steps",
                )
        for each in self._before:
            if each.program in ("rm", "mv") and not all(re.match(r"-|/tmp/|/dev/shm/", it) for it in each.argv[1:]):
                cause = f"{lead} every node runs this {each.program}, perhaps after another node has started its tasks."
                yield LineError(
                    each.line,
                    cause,
                    "Move it to a separate run, and list that in depends_on.",
                    code="destructive_before_step",
                )
        for each in filter(self._does_work, self._after):
            cause = f"{lead} {each.program[:80]} would not wait for the tasks of the other nodes."
            yield LineError(
                each.line, cause, f"Move it to a separate run, with depends_on. {_ONE_NODE}", code="work_after_step"
            )
        if found := self._find_node_dependent_value():
            cause = f"{lead} every node runs this line, and each would get a different value."
            yield LineError(
                found.line,
                cause,
                "Derive the value from $SLURM_JOB_ID or $RANDOM, which are the same on all nodes.",
                code="value_differs_by_node",
            )

    def _split_at_last_step(self) -> tuple[list[Command], list[Command]]:
        """Return the commands up to the last srun, which every node runs, and those after it, which only the first
        does.

        A function's commands count as running where the function is last called.
        """
        last_calls = {each.program: index for index, each in enumerate(self._commands)}
        positions = {}
        for index, each in enumerate(self._commands):
            position, inner = [index], each
            while inner.function in last_calls and len(position) < MAX_CALL_DEPTH:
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
        idle = command.program in ("", *_HARMLESS, *REPORT_COMMANDS) or command.program in self._functions
        return not idle and not (command in self._pipe_targets and command.program in _FILTERS)

    def _find_node_dependent_value(self) -> Command | None:
        """Return a command whose result differs between nodes, and reaches srun or a variable for a port or address."""
        sources: dict[str, Command] = {}
        for each in self._commands:
            parts = [" ".join(it.words) for it in (each, *each.substituted)]
            used = [sources[name] for name in re.findall(r"\$\{?(\w+)", " ".join(parts)) if name in sources]
            if source := next(iter(used), each if any(map(_NODE_DEPENDENT.search, parts)) else None):
                if each in self._steps[:MAX_LISTED] or any(
                    re.search("(?i)(port|addr)$", name) for name in each.assigned_variables
                ):
                    return source if self.on_every_node else None
                sources |= dict.fromkeys(each.assigned_variables, source)
        return None

    def _directive_warnings(self) -> Iterator[LintWarning]:
        allocation = self._allocation
        known = (*options.HONOURED, *options.PLACEMENT, *options.REFUSED, *options.CONTAINER)
        idle = [f"--{name}" for name in allocation.options if name not in known] + list(allocation.header.unknown)
        lines = (
            [f"Ignored on Kubernetes: {', '.join(idle[:MAX_LISTED])}."] if idle else []
        ) + allocation.header.ignored_lines
        if lines:
            yield LintWarning(
                "Some #SBATCH directives have no effect.", "\n".join(lines[:MAX_LISTED]), code="ignored_directives"
            )
        if placing := [f"--{name}" for name in allocation.options if name in options.PLACEMENT]:
            hint = "Select nodes in the template, with nodeSelector or affinity."
            yield LintWarning(
                f"{', '.join(placing)}: placement options do not select nodes on Kubernetes.",
                hint,
                code="placement_ignored",
            )
        if self._unlabelled:
            names = ", ".join(each[:80] for each in self._unlabelled[:MAX_LISTED])
            hint = "Give their labels in node_labels." + (
                " On another GPU model, the job fails." if self.gpu_models else ""
            )
            yield LintWarning(f"The job may get any node or GPU, not only {names}.", hint, code="missing_node_labels")
        if "nodes" not in allocation.options and (allocation.cpus > LARGE_CPUS or allocation.gpus > LARGE_GPUS):
            summary = (
                f"One node must have {float(allocation.cpus):g} CPUs and {allocation.gpus} "
                "GPUs, or the run never starts."
            )
            yield LintWarning(
                summary,
                "Unlike Slurm, muster does not spread the job over several nodes by itself. Set nodes.",
                code="large_single_node",
            )

    def _command_warnings(self) -> Iterator[LintWarning]:
        if found := self._calls_of("module", "ml"):
            yield _warning_at(
                found,
                "module loads nothing, unless the image has modules.",
                "Put the software in the image.",
                code="module_not_loaded",
            )
        emulated = [each for each in self._calls_of("scontrol", "scancel", *REPORT_COMMANDS) if not _lists_hosts(each)]
        if emulated:
            detail = (
                "scontrol can only show this job, and scancel can only cancel it. The other commands print nothing."
            )
            yield _warning_at(
                emulated,
                "no Slurm controller runs, so this command does less than under Slurm.",
                detail,
                code="limited_slurm_command",
            )
        image_is_checked = any(each.option == "container-image" and "$" not in each.value for each in self.containers)
        if not image_is_checked and (
            found := [it for it in self._commands if any(map(containers.MENTION.search, it.words))]
        ):
            detail = (
                "The job fails if a step asks for an image other than the template's. Put the image in the template."
            )
            yield _warning_at(found, "srun starts no container.", detail, code="container_not_started")
        if self._steps and self.loads_mpi and self._allocation.tasks > 1:
            if self._allocation.nodes == 1:
                yield _warning_at(
                    self._steps,
                    "MPI needs mpirun in the image.",
                    "srun starts the ranks through it.",
                    code="mpirun_required",
                )
            else:
                yield _warning_at(
                    self._steps,
                    "on several nodes, srun fails if its program uses MPI.",
                    f"Use the MPI Operator. {_ONE_NODE}",
                    code="multi_node_mpi",
                )
        if self._allocation.nodes == 1:
            return
        if not self.on_every_node:
            detail = (
                "As in Slurm, only srun uses the other nodes, and the script has no srun. Add it, or set nodes = 1."
            )
            yield LintWarning(
                f"Only the first of {self._allocation.nodes} nodes runs the script.", detail, code="only_first_node"
            )
        working = (it for it in self._before if self._does_work(it) or (it.output_file and it.program != "srun"))
        if found := [each for each in working if not each.is_captured]:
            yield _warning_at(
                found,
                "every node runs the commands before srun.",
                "Make sure that they are safe to run on all nodes at the same time.",
                code="repeated_on_every_node",
            )
        if found := [each for each in self._steps if _truncates_file(each)]:
            yield _warning_at(
                found,
                "each node empties this file as it starts.",
                "Append to it, or use srun's --output.",
                code="output_truncated",
            )


def features(allocation: Allocation) -> list[str]:
    """Return the features that --constraint requires. A choice such as `a|b` counts as one."""
    return [each.strip() for each in re.split("[&,]", allocation.options.get("constraint", "")) if each.strip()]


def _warning_at(commands: list[Command], summary: str, detail: str, *, code: str) -> LintWarning:
    return LintWarning(f"{_format_lines({each.line for each in commands})}: {summary}", detail, code)


def _format_lines(lines: set[int]) -> str:
    listed = ", ".join(map(str, sorted(lines)[:5])) + (" and more" if len(lines) > 5 else "")
    return f"Line{('s' if len(lines) > 1 else '')} {listed}"


def _is_srun_hostname(step: Command) -> bool:
    """Return whether this is `srun hostname`, which shell/srun.sh handles without reaching another node."""
    to_a_file = any(re.match("-o|--out", word) for word in step.argv)
    return not to_a_file and bool(re.search(r" (/\S*/)?hostname( -[\w-]+)*$", " ".join(step.argv)[-200:]))


def _lists_hosts(command: Command) -> bool:
    return command.program == "scontrol" and " ".join(command.argv[1:3]).lower().startswith("show host")


def _truncates_file(step: Command) -> bool:
    tee = step.piped_to.argv if step.piped_to and step.piped_to.program == "tee" else ["-a"]
    return bool(step.output_file and not step.appends) or not {"-a", "--append"} & set(tee)
