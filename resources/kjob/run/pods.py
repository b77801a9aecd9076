"""A run's Pods, logs, events and Workloads. Failed requests are recorded, not raised: the outcome is known anyway."""

from typing import NamedTuple

from resources.clients.kube import EVENT, POD, WORKLOAD, Kind, Kube, NoSuchKind, Object, why
from resources.kjob.run import status
from resources.kjob.run.model import KjobRun
from resources.kjob.run.slurm.objects import SCRIPTS
from tfplugin import ApiError, Cancelled, Operation, ProviderError, log

LOG_LINES, LOG_CHARACTERS = 100, 16_000
RETRY_SECONDS = 5
SAMPLE = 5
"""Of the Pods that are pending, and of those that are running. The rest are alike."""


class Evidence(NamedTuple):
    cause: str = ""
    log: str = ""

    def with_output(self, output: str) -> "Evidence":
        """Add what a status quotes of the job's output, unless the log has it already."""
        if output.strip() in self.log:
            return self
        return self._replace(log="\n".join(filter(None, (self.log.rstrip("\n"), output)))[-LOG_CHARACTERS:])


class Pods:
    def __init__(self, kube: Kube, ctx: Operation, run: KjobRun) -> None:
        self.kube, self._ctx, self._run = kube, ctx, run
        self.blind = False
        """A list has failed, so an empty one proves nothing."""
        self.denied: dict[Kind, ApiError] = {}

    def of(self, root: Object, *, sample: bool = False) -> list[Object]:
        """For a RayJob, those of the Job that submits it, which carry the driver's output."""
        run = self._run
        if run.mode == "Interactive":
            return [root]
        head = {"ray.io/cluster": run.name, "ray.io/node-type": "head"}
        return self._select(head if run.mode == "RayCluster" else {"job-name": run.name}, sample)

    def of_ray_cluster(self, root: Object, *, sample: bool = False) -> list[Object]:
        """The head and workers of the cluster that the run has made, if it has."""
        made = None if self._run.raycluster else root.get("status", {}).get("rayClusterName")
        cluster = self._run.name if self._run.mode == "RayCluster" else made
        return self._select({"ray.io/cluster": cluster}, sample) if cluster else []

    def complaint(self, name: str) -> Object:
        """The latest warning about an object of this name. Otherwise empty."""
        found = self._list(EVENT, None, {"involvedObject.name": name, "type": "Warning"})
        return max(found, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "", default={})

    def workloads(self, root: Object) -> list[Object]:
        return self._list(WORKLOAD, {"kueue.x-k8s.io/job-uid": root["metadata"]["uid"]})

    def orphans(self) -> list[Object]:
        """What a Job leaves when someone deletes it without a propagation policy."""
        made_by = {"batch.kubernetes.io/controller-uid": self._run.uid} if self._run.uid else {}
        pods = self._select({"job-name": self._run.name, **made_by})
        return [pod for pod in pods if not pod["metadata"].get("ownerReferences")]

    def evidence(self, pods: list[Object], *, failed: bool) -> Evidence:
        if not (pod := status.witness(pods, failed)):
            return Evidence()
        crashed, cause, output = (failed and status.crash(pod)) or ("", "", "")
        if failed and self._run.mode != "Interactive":  # its time limit, or an eviction
            cause = "; ".join(filter(None, (why(pod.get("status", {})), cause)))
        containers = pod["spec"]["containers"]
        workers = [each for each in containers if f"{SCRIPTS}/entrypoint.sh" in each.get("command", ())]
        present = [each["name"] for each in (*containers, *pod["spec"].get("initContainers", ()))]
        chosen = [name for name in self._run.stream_container or () if name in present]
        chosen = chosen or [crashed or (workers or containers)[0]["name"]]
        tails = {name: self.tail(pod["metadata"]["name"], name) for name in chosen}
        if len(tails) == 1:
            return Evidence(cause, tails[chosen[0]][-LOG_CHARACTERS:]).with_output(output)
        share = max(1, LOG_CHARACTERS // len(tails) - 80)  # less the heading
        joined = "\n".join(f"==> {name} <==\n{tail[-share:]}" for name, tail in tails.items())
        return Evidence(cause, joined).with_output(output)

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
        return [pod for it in ("Pending", "Running") for pod in self._list(POD, labels, {"status.phase": it}, SAMPLE)]

    def _list(
        self, kind: Kind, labels: dict[str, str] | None, fields: dict[str, str] | None = None, limit: int | None = None
    ) -> list[Object]:
        def call() -> list[Object]:
            return self.kube.list(kind, self._run.namespace, labels, fields=fields, limit=limit)

        try:
            return self._ctx.retry(call, seconds=RETRY_SECONDS)
        except NoSuchKind:
            return []
        except (ProviderError, Cancelled) as error:
            log.info("could not list the %s of %s: %s", kind.plural, self._run.id, error)
            self.blind = True
            if isinstance(error, ApiError) and error.status == 403:
                self.denied[kind] = error
            return []
