"""Says what common commands do, as far as that matters when every node runs the same script."""

import re
from collections.abc import Iterator

from resources.kjob.run.slurm import options

MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "mpirun_rsh", "mpiexec_mpt", "orterun", "prterun")
MPI_DAEMONS = ("orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy")
REMOTE_LAUNCHERS = (*MPI_LAUNCHERS, "charmrun", "clush", "horovodrun", "pdsh")
"""Programs that reach the other nodes through ssh."""
REPORT_COMMANDS = ("sacct", "seff", "sinfo", "sprio", "squeue", "sshare", "sstat")
SQUEUE_FIELDS = "ADejLlMNST"
"""The fields of squeue's --format that shell/tools.sh prints."""

DECLARES = ("declare", "export", "local", "readonly", "typeset")
CHANGES_SHELL = "break cd continue exit popd pushd return set shift shopt ulimit umask unset".split()  # noqa: SIM905

_SAME = ": basename dirname echo expr false printf pwd seq sleep true wait whoami".split()  # noqa: SIM905
"""Programs that change nothing, and whose output and status follow from their arguments."""
_READS = """
date df du free getent id ifconfig ip ls lscpu nproc nvidia-smi printenv readlink realpath shuf type uname uptime
uuidgen which
""".split()  # noqa: SIM905
"""Programs that change nothing, but whose output may be the node's own."""
_FILTERS = {"awk": 1, "grep": 1, "sed": 1, "tr": 2} | dict.fromkeys(
    ("bc", "cat", "cut", "head", "paste", "rev", "sort", "tail", "uniq", "wc"), 0
)
"""The number of operands that each takes before the names of files."""
_IMPURE_FILTER = re.compile(
    r"awk\b.*(rand|system|getline|ENVIRON|PROCINFO|time|[|>]| -f)|sort\b.*( -\w*[Ro]|--(ra|o))"
    r"|grep\b.*( -\w*[frR]|--[fr])|sed\b.*( -\w*[if]|--[if]|(^|[ ;/\d$])g?[erRwW]( |;|$))"
)
_LOADS_SOFTWARE = re.compile(
    r"(module|ml) .*|(conda|mamba|micromamba) ((de)?activate|info|list).*|deactivate|spack (load|env activate) .*"
    r"|(source|\.) (\S*/|\$\(conda info --base\)\S*/)?"
    r"((de)?activate|(conda|mamba|modules|lmod|spack/setup-env)\.sh)( \S+)?"
    r"|eval \$\((\S*/)?(conda|mamba|micromamba) shell[. ][\w =-]*\)"
)


def loads_software(words: list[str]) -> bool:
    """Return whether this loads a module or activates a Python environment."""
    text = " ".join(words)[:2000]
    return bool(_LOADS_SOFTWARE.fullmatch(text)) and not re.search(r"`|\$\((?!\S*(conda|mamba) (info|shell))", text)


def prints_the_same(argv: list[str], *, input_differs: bool) -> bool | None:
    """Return whether the command prints the same on each node, or None if it may change something."""
    program, text = argv[0].rpartition("/")[2], " ".join(argv)[:2000]
    if program in _FILTERS:
        values = (index + 1 for index, word in enumerate(argv) if re.fullmatch("-[cdfFkmntv]", word))
        with_value = set(values) if program in ("awk", "cut", "head", "tail", "paste") else set()
        operands = [word for index, word in enumerate(argv) if index and index not in with_value and word[:1] != "-"]
        if _IMPURE_FILTER.search(text) or (program == "uniq" and operands):
            return None
        return not input_differs and len(operands) <= _FILTERS[program]
    if program in ("test", "["):
        return not tests_a_file(argv)
    if program == "printf":
        return None if "-v" in argv else ")T" not in text
    if program == "scontrol":
        return True if argv[1:2] == ["show"] else None
    if program in ("srun", "hostname", "exit"):  # muster's hostname prints the first node's name or address
        return program != "hostname" or argv[0] == program
    if re.match(r"getent a?hosts(v[46])? \S+$", text):
        return "localhost" not in text
    if program in _READS or program in REPORT_COMMANDS or text.startswith("command -v "):
        return None if re.match(r"shuf .*(-o|--out)|ip .*\b(add|del|set|exec)\b", text) else False
    return True if program in _SAME else None


def tests_a_file(words: list[str]) -> bool:
    return any(re.fullmatch(r"-([a-hkprsuwxGLNOS]|nt|ot|ef)", each) for each in words)


def counts_gpus(substitution: str) -> bool:
    """Return whether this counts the Pod's GPUs, of which every Pod has equally many."""
    listing = r"(-L|--list-gpus|--query-gpu=\w+ --format=csv,noheader)"
    return bool(re.fullmatch(rf"(\$\(|`) *nvidia-smi {listing} *\| *wc -l *[)`]", substitution))


def copies_lines(text: str) -> bool:
    """Return whether this command only passes on the lines of a step, perhaps also to a file."""
    return bool(re.fullmatch(r"(cat|ts|tee)( [^`(<>]*)?", text))


def is_srun_hostname(argv: list[str]) -> bool:
    """Return whether this is `srun hostname`, which shell/srun.sh can handle without reaching another node."""
    to_a_file = any(re.match("-o|--out", word) for word in argv)
    return not to_a_file and bool(re.search(r" (/\S*/)?hostname( -[\w-]+)*$", " ".join(argv)[-200:]))


def queries_own_job(argv: list[str]) -> bool:
    """Return whether this is an squeue that shell/tools.sh can answer: some fields of this job, with no header."""
    job = r"(-j |--jobs?[ =])\$\{?SLURM_JOB_?ID\}?"
    fields = rf"(-o |--format[ =])(%\.?\d{{0,3}}[{SQUEUE_FIELDS}][ ,|]?)+"
    rest, count = re.subn(rf" (-h|--noheader|{job}|{fields})(?= |$)", "", " ".join(argv)[:500])
    return (rest, count) == ("squeue", 3)


def starts_mpi(argv: list[str]) -> bool:
    has_launcher = any(word.rpartition("/")[2] in MPI_LAUNCHERS for word in argv)
    return has_launcher or bool(re.search(r"--mpi[= ]pmi", " ".join(argv)))


def log_arguments(argv: list[str]) -> Iterator[int]:
    """Yield the indexes of srun's arguments that name the step's log files, which reach no task."""
    for option, _, index in options.read_srun(argv[1:]):
        if option in ("output", "error"):
            yield index + 1
