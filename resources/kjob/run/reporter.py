"""Reports the log and the cause of failure of a run, also if Kubernetes has deleted its Pods.

A Pod that is evicted, preempted or past its Job's deadline is deleted with its log, at times within a second. So while
an apply waits, each poll keeps the end of one Pod's log, and the last known state of the Pods that it has seen.
"""

from collections.abc import Collection
from typing import NamedTuple, TypeVar

from resources.clients.kube import Object
from resources.kjob.run import diagnosis, pods
from resources.kjob.run.diagnosis import Diagnosis, Layout
from resources.kjob.run.inspector import RunInspector
from resources.kjob.run.model import KjobRun

K = TypeVar("K")
V = TypeVar("V")

LOG_CHARACTERS = 16_000
REMEMBERED = 100
"""How many Pods, and how many logs, are kept."""


class Report(NamedTuple):
    cause: str = ""
    """Why the run failed, without any of its output."""
    log: str = ""
    hint: str = ""

    def with_output(self, output: str) -> "Report":
        """Add what a status quotes of the job's output, unless the log has it already."""
        if output.strip() in self.log:
            return self
        return self._replace(log="\n".join(filter(None, (self.log.rstrip("\n"), output)))[-LOG_CHARACTERS:])


class RunReporter:
    """Lasts for the polls of one operation."""

    def __init__(self) -> None:
        self._pods: dict[str, Object] = {}
        self._logs: dict[tuple[str, str], str] = {}
        self._current: list[Object] = []
        self._counts: list[object] = []
        self._layout: Layout | None = None
        self._logs_denied = False

    def observe(self, inspector: RunInspector, run: KjobRun, root: Object) -> None:
        """Remember what a live run's Pods show now. They are listed again only if they may have changed."""
        live = root.get("status") or {}
        terminating, active = live.get("terminating"), live.get("active")
        if not (active or terminating or live.get("jobDeploymentStatus") in ("Running", "Suspending")):
            return
        counts = [live.get(key) for key in ("active", "ready", "succeeded", "failed", "jobStatus")]
        if terminating or counts != self._counts or not self._current or (active or 0) > live.get("ready", 0):
            listed = inspector.list_pods(root, sample=not terminating)
            self._current, self._counts = [each for each in listed if pods.has_run(each)], counts
            for pod in sorted(self._current, key=lambda it: (pods.is_deleted(it), -(pods.index(it) or 0))):
                _remember(self._pods, pod["metadata"]["name"], pod)
        if self._logs_denied:
            return
        unfinished = [each for each in self._current if pods.phase(each) == "Running" or pods.is_deleted(each)]
        unfinished = unfinished or [each for each in self._current if pods.phase(each) == "Pending"]
        spec_only: Object = root | {"status": {}}  # the indexes that have already failed are of no interest here
        self._read(inspector, run, diagnosis.of_failure(unfinished, spec_only, self.layout_of(run, root)))
        self._logs_denied = inspector.logs_denied

    def success(self, inspector: RunInspector, run: KjobRun, root: Object) -> Report:
        """Report on a run that is ready, or that Kubernetes calls successful. With a `cause`, it has failed."""
        listed = inspector.list_pods(root, patient=True)
        found = diagnosis.of_success(listed, self.layout_of(run, root))
        if root["kind"] not in ("Pod", "Job") or pods.phase(root) == "Running":
            found = Diagnosis(found.pod)  # Ray repeats lost work, and knows itself whether its job has failed
        return self._read(inspector, run, found)

    def failure(self, inspector: RunInspector, run: KjobRun, root: Object, stranded: Collection[int]) -> Report:
        known = {name: _as_deleted(pod) for name, pod in self._pods.items()}
        for pod in inspector.list_pods(root):
            known[pod["metadata"]["name"]] = pod
        layout = self.layout_of(run, root)
        found = diagnosis.of_failure(
            list(known.values()), root, layout, complete=not inspector.list_failed, stranded=stranded
        )
        lost_node = diagnosis.of_ray_cluster(inspector.list_ray_cluster_pods(root))
        return self._read(inspector, run, found._replace(cause="; ".join(filter(None, (lost_node, found.cause)))))

    def layout_of(self, run: KjobRun, root: Object) -> Layout:
        self._layout = self._layout or Layout.of(run, root)
        return self._layout

    def _read(self, inspector: RunInspector, run: KjobRun, found: Diagnosis) -> Report:
        if not (pod := found.pod):
            return Report(found.cause)
        present = [each["name"] for each in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))]
        chosen = [name for name in run.stream_container or () if name in present]
        main = next((name for name in run.worker_container or () if name in present), present[0])
        tails = {name: self._tail(inspector, pod, name) for name in chosen or [found.crash.container or main]}
        if len(tails) == 1:
            log = next(iter(tails.values()))[-LOG_CHARACTERS:]
        else:
            share = max(1, LOG_CHARACTERS // len(tails) - 80)  # less the heading
            log = "\n".join(f"==> {name} <==\n{tail[-share:]}" for name, tail in tails.items())
        cause, said = found.cause, found.crash.output.strip()
        if run.mode == "Slurm" and said and f"slurmstepd: error: {said}" in log:  # muster's words, not the script's
            cause = f"{' '.join(said.split())[:1000].rstrip('.')}; {cause}"
        return Report(cause, log, _hint(run, found.crash)).with_output(found.crash.output)

    def _tail(self, inspector: RunInspector, pod: Object, container: str) -> str:
        key = pod["metadata"]["name"], container
        if text := inspector.tail(*key):
            _remember(self._logs, key, text[-LOG_CHARACTERS:])
        return self._logs.get(key, "")


def _remember(store: dict[K, V], key: K, value: V) -> None:
    store.pop(key, None)
    store[key] = value
    if len(store) > REMEMBERED:
        del store[next(iter(store))]


def _as_deleted(pod: Object) -> Object:
    return pod | {"metadata": {"deletionTimestamp": ""} | pod["metadata"]}


def _hint(run: KjobRun, crash: pods.Crash) -> str:
    if not crash.missing_program:
        return ""
    if run.mode == "Slurm" and crash.missing_program.rpartition("/")[2] == "bash":
        return "The mode Slurm needs bash. Add bash to the image, or set image to one that has it."
    if run.cmd and crash.missing_program == run.cmd[0] and " " in run.cmd[0]:
        return 'No shell reads cmd. Give each word an element of its own, or write ["sh", "-c", "..."].'
    return f"Add {crash.missing_program} to the image, or correct the command."
