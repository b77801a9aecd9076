"""Checks a new run's sbatch script for what would work differently on Kubernetes than under Slurm."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from resources.common.documents import clean
from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm import containers, directives, options, single_step, whole_node
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.commands import Command, ParsedScript
from resources.kjob.run.slurm.directives import LineError
from resources.kjob.run.slurm.known_commands import REMOTE_LAUNCHERS, REPORT_COMMANDS, is_srun_hostname, queries_own_job
from tfplugin import ProviderError

LARGE_CPUS, LARGE_GPUS = 128, 8
"""A node with more than these is rare."""
MAX_LISTED = 20

_NEVER_RUN_ARGUMENTS = ("srun", "echo", "printf", "which", "type", "command")
_OTHER_LAUNCHERS = ("aprun", "ibrun", "jsrun", "mpprun")
"""Launchers that are part of one site's Slurm, or of another scheduler."""
_GPU_MODEL = re.compile(
    r"(?<![A-Z0-9])(K80|P100|V100|T4|A10|A30|A40|A100|A5000|A6000|L4|L40|G?H200|H100|G?B200)(?![0-9])"
)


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
        self._is_shell = bool(is_shell)
        self._steps = [each for each in self._calls_of("srun") if not is_srun_hostname(each.argv)]
        opaque = self._script.opaque_lines if is_shell else text.split("\n")
        opaque += [word for each in self._commands if each.program not in _NEVER_RUN_ARGUMENTS for word in each.words]
        launcher = re.compile(rf"\b(srun|{'|'.join(REMOTE_LAUNCHERS)})\b")
        mentions = any(launcher.search(each) for each in opaque if not each.lstrip().startswith("#"))
        uses_ssh = any(re.search(r"(?i)\$\{?\w*(node|host)", " ".join(each.argv)) for each in self._calls_of("ssh"))
        self.uses_other_nodes = allocation.nodes > 1 and (bool(self._steps) or mentions or uses_ssh)
        """Whether the script starts work on other nodes. srun may also be in a variable or a here-document."""
        modules = " ".join(word for each in self._calls_of("module", "ml") for word in each.argv)
        self.loads_mpi = bool(re.search("(?i)(?<!co)mpi|mvapich", modules))
        self._captures_random = any(each.is_captured and "RANDOM" in " ".join(each.words) for each in self._commands)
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
            *self._multi_node_warnings(),
        ]

    def prove_single_step(self, pod_variables: Iterable[str] = ()) -> single_step.Proof:
        """Return whether the script can run on several nodes in an image without OpenSSH."""
        array, unchecked = self._allocation.array, self._flags.skip_script_validation
        if self._allocation.nodes > 1 and array and array.limit and not (self.uses_other_nodes or unchecked):
            # The other nodes would exit at once, and the Job would start further elements in their place.
            return single_step.Proof("The array limits how many elements run at once, and the script has no srun.")
        if not self.uses_other_nodes or unchecked:
            return single_step.Proof(uses_random_in_subshell=self._captures_random)
        if not self._is_shell:
            return single_step.Proof("It is not a shell script.")
        return single_step.prove(self._script, pod_variables)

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
                "this part needs no Slurm controller.",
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
            if each.is_captured and not queries_own_job(each.argv):
                hint = "Use the job's SLURM_ variables instead of its output."
                yield LineError(each.line, f"{each.program} {no_controller}", hint, code="needs_slurm_controller")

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
        emulated = [each for each in self._calls_of("scontrol", "scancel", *REPORT_COMMANDS) if not _is_supported(each)]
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
            detail = "srun starts the ranks through it."
            yield _warning_at(self._steps, "MPI needs mpirun in the image.", detail, code="mpirun_required")
        if found := self._calls_of(*_OTHER_LAUNCHERS):
            summary = f"{found[0].program} belongs to one site's cluster, and the image is unlikely to have it."
            yield _warning_at(found, summary, "Use srun or mpirun.", code="site_launcher")

    def _multi_node_warnings(self) -> Iterator[LintWarning]:
        nodes = self._allocation.nodes
        if nodes > 1 and not self.uses_other_nodes:
            detail = (
                "As in Slurm, only srun, mpirun and ssh use the other nodes. If a program that the script calls uses "
                "them, the image needs OpenSSH. Otherwise add srun, or set nodes = 1."
            )
            yield LintWarning(f"Only the first of {nodes} nodes runs the script.", detail, code="only_first_node")
        elif obstacle := self.prove_single_step().obstacle:
            yield LintWarning(
                f"On {nodes} nodes, this script needs OpenSSH in the image.",
                "Without the packages openssh-server and openssh-client, the run fails before any task starts. "
                f"It cannot do without them because of this: {obstacle}",
                code="needs_openssh",
            )


def features(allocation: Allocation) -> list[str]:
    """Return the features that --constraint requires. A choice such as `a|b` counts as one."""
    return [each.strip() for each in re.split("[&,]", allocation.options.get("constraint", "")) if each.strip()]


def _warning_at(commands: list[Command], summary: str, detail: str, *, code: str) -> LintWarning:
    return LintWarning(f"{_format_lines({each.line for each in commands})}: {summary}", detail, code)


def _format_lines(lines: set[int]) -> str:
    listed = ", ".join(map(str, sorted(lines)[:5])) + (" and more" if len(lines) > 5 else "")
    return f"Line{('s' if len(lines) > 1 else '')} {listed}"


def _is_supported(command: Command) -> bool:
    lists_hosts = command.program == "scontrol" and " ".join(command.argv[1:3]).lower().startswith("show host")
    return lists_hosts or queries_own_job(command.argv)
