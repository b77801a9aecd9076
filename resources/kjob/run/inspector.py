"""Reads a run's Pods, logs, events and Workloads, to explain its status."""

from typing import NamedTuple

from resources.clients.kube import EVENT, POD, WORKLOAD, Kind, KindNotSupportedError, Kube, Object, describe_reason
from resources.kjob.run import status
from resources.kjob.run.model import KjobRun
from resources.kjob.run.slurm.objects import SCRIPTS
from tfplugin import ApiError, Cancelled, Operation, ProviderError, log

LOG_LINES, LOG_CHARACTERS = 100, 16_000
RETRY_SECONDS = 5
SAMPLE_SIZE = 5
"""How many pending Pods, and how many running ones, a poll reads. The others are assumed to be alike."""


class PodReport(NamedTuple):
    """Why a Pod failed, if it did, and the end of its log."""

    cause: str = ""
    log: str = ""

    def with_output(self, output: str) -> "PodReport":
        """Add what a status quotes of the job's output, unless the log has it already."""
        if output.strip() in self.log:
            return self
        return self._replace(log="\n".join(filter(None, (self.log.rstrip("\n"), output)))[-LOG_CHARACTERS:])


class RunInspector:
    """The requests of one poll. A failed request is recorded, not raised, because the run's status is known anyway."""

    def __init__(self, kube: Kube, ctx: Operation, run: KjobRun) -> None:
        self.kube, self._ctx, self._run = kube, ctx, run
        self.list_failed = False
        """Whether a list request has failed, so that an empty result proves nothing."""
        self.denied: dict[Kind, ApiError] = {}

    def list_pods(self, root: Object, *, sample: bool = False) -> list[Object]:
        """Return the run's Pods. For a RayJob these are the submitter Job's, which have the driver's output."""
        run = self._run
        if run.mode == "Interactive":
            return [root]
        head = {"ray.io/cluster": run.name, "ray.io/node-type": "head"}
        return self._select(head if run.mode == "RayCluster" else {"job-name": run.name}, sample)

    def list_ray_cluster_pods(self, root: Object, *, sample: bool = False) -> list[Object]:
        """Return the head and worker Pods of the Ray cluster that the run has created, if any."""
        created = None if self._run.raycluster else root.get("status", {}).get("rayClusterName")
        cluster = self._run.name if self._run.mode == "RayCluster" else created
        return self._select({"ray.io/cluster": cluster}, sample) if cluster else []

    def latest_warning(self, name: str) -> Object:
        """Return the latest Warning event about an object of this name, or an empty object."""
        found = self._list(EVENT, None, {"involvedObject.name": name, "type": "Warning"})
        return max(found, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "", default={})

    def workloads(self, root: Object) -> list[Object]:
        return self._list(WORKLOAD, {"kueue.x-k8s.io/job-uid": root["metadata"]["uid"]})

    def list_orphans(self) -> list[Object]:
        """Return the Pods that a Job leaves behind when someone deletes it without a propagation policy."""
        controller = {"batch.kubernetes.io/controller-uid": self._run.uid} if self._run.uid else {}
        pods = self._select({"job-name": self._run.name, **controller})
        return [pod for pod in pods if not pod["metadata"].get("ownerReferences")]

    def report(self, pods: list[Object], *, failed: bool) -> PodReport:
        """Return the cause of failure and the log of the most relevant Pod."""
        if not (pod := status.most_relevant_pod(pods, failed)):
            return PodReport()
        crashed, cause, output = (failed and status.crash(pod)) or ("", "", "")
        if failed and self._run.mode != "Interactive":  # its time limit, or an eviction
            cause = "; ".join(filter(None, (describe_reason(pod.get("status", {})), cause)))
        containers = pod["spec"]["containers"]
        workers = [each for each in containers if f"{SCRIPTS}/entrypoint.sh" in each.get("command", ())]
        present = [each["name"] for each in (*containers, *pod["spec"].get("initContainers", ()))]
        chosen = [name for name in self._run.stream_container or () if name in present]
        chosen = chosen or [crashed or (workers or containers)[0]["name"]]
        tails = {name: self.tail(pod["metadata"]["name"], name) for name in chosen}
        if len(tails) == 1:
            return PodReport(cause, tails[chosen[0]][-LOG_CHARACTERS:]).with_output(output)
        share = max(1, LOG_CHARACTERS // len(tails) - 80)  # less the heading
        joined = "\n".join(f"==> {name} <==\n{tail[-share:]}" for name, tail in tails.items())
        return PodReport(cause, joined).with_output(output)

    def tail(self, pod: str, container: str) -> str:
        try:
            return self._ctx.retry(
                lambda: self.kube.log(self._run.namespace, pod, container, lines=LOG_LINES), seconds=RETRY_SECONDS
            )
        except (ProviderError, Cancelled) as error:
            log.info("could not read the log of %s: %s", pod, error)
            return ""

    def _select(self, labels: dict[str, str], sample: bool = False) -> list[Object]:
        if not sample:
            return self._list(POD, labels)
        return [
            pod for it in ("Pending", "Running") for pod in self._list(POD, labels, {"status.phase": it}, SAMPLE_SIZE)
        ]

    def _list(
        self, kind: Kind, labels: dict[str, str] | None, fields: dict[str, str] | None = None, limit: int | None = None
    ) -> list[Object]:
        def call() -> list[Object]:
            return self.kube.list(kind, self._run.namespace, labels, fields=fields, limit=limit)

        try:
            return self._ctx.retry(call, seconds=RETRY_SECONDS)
        except KindNotSupportedError:
            return []
        except (ProviderError, Cancelled) as error:
            log.info("could not list the %s of %s: %s", kind.plural, self._run.id, error)
            self.list_failed = True
            if isinstance(error, ApiError) and error.status == 403:
                self.denied[kind] = error
            return []
