"""Lists the options of sbatch and srun, as of Slurm 22.05 to 26.05, and how muster treats each."""

from collections.abc import Iterator
from typing import NamedTuple

from resources.kjob.run.flags import SBATCH_ARGUMENTS


class Option(NamedTuple):
    name: str
    letter: str
    value: str
    """`=` if the option takes a value, `?` if it takes one only when that is attached, and otherwise empty."""


def _parse_table(text: str) -> dict[str, Option]:
    """Parse a table of options, in which each word is `[LETTER:]NAME[=|?]`."""
    found = {}
    for word in text.split():
        letter, _, rest = word.rpartition(":")
        name = rest.rstrip("=?")
        found[name] = Option(name, letter, rest[len(name) :])
    return found


_SBATCH_AND_SRUN = """
A:account= acctg-freq= bb= bbf= b:begin= D:chdir= cluster= cluster-constraint= M:clusters= comment= C:constraint=
container= context= contiguous S:core-spec= cores-per-socket= cpu-freq= cpus-per-gpu= c:cpus-per-task= deadline=
delay-boot= d:dependency= m:distribution= e:error= x:exclude= exclusive? export= B:extra-node-info= gid= gpu-bind=
gpu-freq= G:gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= h:help hint= H:hold i:input=
J:job-name= L:licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network=
nice? k:no-kill? F:nodefile= w:nodelist= N:nodes= n:ntasks= ntasks-per-core= ntasks-per-gpu= ntasks-per-node=
ntasks-per-socket= ntasks-per-tres= open-mode= o:output= O:overcommit s:oversubscribe p:partition= power= prefer=
priority= profile= propagate? q:qos= Q:quiet reboot reservation= signal= sockets-per-node= spread-job switches=
tasks-per-node= test-only thread-spec= threads-per-core= t:time= time-min= tmp= uid= usage use-min-nodes v:verbose
V:version wckey=
"""
_AFTER_22_05 = """
consolidate-segments container-id= container-type= extra= mem-update=
oom-kill-step? resources= resv-ports? segment= spread-segments stepmgr tres-bind= tres-per-task=
"""
_PYXIS = """
container-image= container-mounts= container-name= container-workdir= container-env= container-save=
container-mount-home container-remap-root container-writable container-readonly container-entrypoint
no-container-mount-home no-container-remap-root no-container-entrypoint container-entrypoint-log
"""
SBATCH = _parse_table(
    f"""{_SBATCH_AND_SRUN} a:array= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep=
    no-requeue parsable requeue? W:wait wait-all-nodes= wrap="""
)
"""The options of sbatch that may be shortened to a unique prefix."""
_FULL_NAME_ONLY = _parse_table(f"{_AFTER_22_05} {_PYXIS} mem-per-task= workdir=")
"""Options of later releases, of pyxis and of kjob. They take no prefix, so that those of sbatch 22.05 stay unique."""
SRUN = _parse_table(
    f"""{_SBATCH_AND_SRUN} {_AFTER_22_05} {_PYXIS} accel-bind= async bcast? bcast-exclude= compress?
    cpu-bind= cpu_bind= X:disable-status epilog= exact external-launcher? het-group= ignore-signals= image=
    I:immediate? interactive jobid= K:kill-on-bad-exit? l:label mem_bind= mpi= msg-timeout= multi-prog Z:no-allocate
    overlap? parsable E:preserve-env prolog= pty? quit-on-interrupt r:relative= send-libs? slurmd-debug= task-epilog=
    task-prolog= T:threads= treewidth= u:unbuffered W:wait= wait-for-children whole x11?"""
)
REFUSED_CONTAINER = ("container", "container-id", "container-type", "container-save", "container-entrypoint", "image")
CONTAINER = tuple(dict.fromkeys((*REFUSED_CONTAINER, *_parse_table(_PYXIS))))
"""The container options of Slurm, Shifter and pyxis. Those not always refused must describe the Pod's own container."""
SYNONYMS = {"tasks-per-node": "ntasks-per-node", "ntasks-per-tres": "ntasks-per-gpu", "workdir": "chdir"}

HONOURED = (
    *SBATCH_ARGUMENTS,
    *("constraint", "cpus-per-gpu", "distribution", "export", "gpu-bind", "gpus", "gpus-per-node", "gpus-per-socket"),
    *("mincpus", "ntasks-per-gpu", "open-mode", "overcommit", "signal", "tmp", "tres-per-task"),
    *("exclusive", "ignore-pbs", "tres-bind"),
)
PLACEMENT = (
    *("batch", "cluster", "cluster-constraint", "clusters", "contiguous", "core-spec", "cores-per-socket", "exclude"),
    *("extra-node-info", "nodelist", "ntasks-per-core", "ntasks-per-socket", "prefer", "reservation"),
    *("segment", "sockets-per-node", "spread-job", "switches", "thread-spec", "threads-per-core"),
)
"""Options that choose nodes, which is left to the template. Some of them also set the number of tasks or nodes."""

_NO_JOB = "With this option, sbatch does not run the script.", "Remove it."
_USER = "The script always runs as the container's user.", "Set runAsUser or runAsGroup in the template."
_BUFFER = "Burst buffers are not supported.", "Give the profile a volume."
_USE_QUOTA = "Make the template request a resource that Kueue has a quota for."
REFUSED = {
    "bb": _BUFFER,
    "bbf": _BUFFER,
    "begin": ("A start time is not supported: a run starts when it is applied.", "Apply it at that time."),
    "dependency": (
        "Waiting for another Slurm job needs a Slurm controller, and none runs on Kubernetes.",
        "Make the other job a muster_kjob_run too, and list it in depends_on.",
    ),
    "export-file": ("muster cannot read this file.", "Set the variables in the template or a volume bundle."),
    "gid": _USER,
    "hold": ("A held job could never be released without scontrol.", "Use a local queue whose stop_policy is Hold."),
    "licenses": ("Kubernetes does not track Slurm licenses.", _USE_QUOTA),
    "nodefile": ("muster cannot read this file, so the number of nodes is not known.", "Set nodes."),
    "resources": ("Kubernetes does not track Slurm's hierarchical resources.", _USE_QUOTA),
    "uid": _USER,
    **dict.fromkeys(("help", "test-only", "usage", "version", "wrap"), _NO_JOB),
}
"""The cause and the hint for each refused option. An option that is in none of these lists has no effect."""


def matching(word: str, table: dict[str, Option]) -> list[Option]:
    """Return the options that `-X` or `--NAME` may stand for."""
    if not word.startswith("--"):
        return [each for each in table.values() if each.letter == word[1:]]
    if exact := table.get(word[2:]) or _FULL_NAME_ONLY.get(word[2:]):
        return [exact]
    return [each for each in table.values() if each.name.startswith(word[2:])]


def read_srun(words: list[str]) -> Iterator[tuple[str, str, int]]:
    """Yield each of srun's options with its value and the index of the word that has the value.

    It stops at the first word that is not an option, such as the program.
    """
    rest = enumerate(words)
    for index, word in rest:
        if not word.startswith("-") or word == "--":
            return
        given, attached, value = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        if len(found := matching(given, SRUN)) == 1:
            takes_next = found[0].value == "=" and not attached
            position, text = next(rest, (index, "")) if takes_next else (index, value)
            yield found[0].name, text, position
