"""Reads a run's Pods, logs, events and Workloads, to explain its status."""

import re

from resources.clients.kube import EVENT, POD, WORKLOAD, Kind, KindNotSupportedError, Kube, Object
from resources.common.log_text import clean_log
from resources.kjob.run import pods
from resources.kjob.run.model import KjobRun
from tfplugin import ApiError, Cancelled, Operation, ProviderError, log

LOG_LINES = 100
RETRY_SECONDS, PATIENT_RETRY_SECONDS = 5, 30
SAMPLE_SIZE = 5
"""How many pending Pods, and how many running ones, a poll reads. The others are assumed to be alike."""
_CONTROLLER = "batch.kubernetes.io/controller-uid"
_NO_LOG = r"(unable to retrieve container logs for|failed to try resolving symlinks in path) .*\n?"
"""What the kubelet sends, as if it were the log, for a container that it has removed."""


class RunInspector:
    """The requests of one poll. A failed request is recorded, not raised, because the run's status is known anyway."""

    def __init__(self, kube: Kube, ctx: Operation, run: KjobRun) -> None:
        self.kube, self._ctx, self._run = kube, ctx, run
        self.list_failed = False
        """Whether a list request has failed, so that an empty result proves nothing."""
        self.denied: dict[Kind, ApiError] = {}
        self.logs_denied = False
        self._lists: dict[str, list[Object]] = {}

    def list_pods(self, root: Object, *, sample: bool = False, patient: bool = False) -> list[Object]:
        """Return the run's Pods. For a RayJob these are the submitter Job's, which have the driver's output.

        With `patient`, a failed request is retried for longer, because the run's result depends on it.
        """
        run = self._run
        if run.mode == "Interactive":
            return [root]
        head = {"ray.io/cluster": run.name, "ray.io/node-type": "head"}
        labels = head if run.mode == "RayCluster" else {"job-name": run.name}
        return self._list(POD, labels, seconds=PATIENT_RETRY_SECONDS) if patient else self._select(labels, sample)

    def list_pods_at(self, job: Object, index: int) -> list[Object]:
        return self._select({_CONTROLLER: job["metadata"]["uid"], pods.INDEX: str(index)})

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
        controller = {_CONTROLLER: self._run.uid} if self._run.uid else {}
        found = self._select({"job-name": self._run.name, **controller})
        return [pod for pod in found if not pod["metadata"].get("ownerReferences")]

    def tail(self, pod: str, container: str) -> str:
        """Return the end of a container's log as plain text, or "" if it cannot be read."""
        try:
            text = self._ctx.retry(
                lambda: self.kube.log(self._run.namespace, pod, container, lines=LOG_LINES), seconds=RETRY_SECONDS
            )
        except (ProviderError, Cancelled) as error:
            log.info("could not read the log of %s: %s", pod, error)
            self.logs_denied |= isinstance(error, ApiError) and error.status == 403
            return ""
        return "" if re.fullmatch(_NO_LOG, text) else clean_log(text)

    def _select(self, labels: dict[str, str], sample: bool = False) -> list[Object]:
        if not sample:
            return self._list(POD, labels)
        return [
            pod for it in ("Pending", "Running") for pod in self._list(POD, labels, {"status.phase": it}, SAMPLE_SIZE)
        ]

    def _list(
        self,
        kind: Kind,
        labels: dict[str, str] | None,
        fields: dict[str, str] | None = None,
        limit: int | None = None,
        *,
        seconds: float = RETRY_SECONDS,
    ) -> list[Object]:
        def call() -> list[Object]:
            return self.kube.list(kind, self._run.namespace, labels, fields=fields, limit=limit)

        try:
            if (key := repr((kind, labels, fields, limit))) not in self._lists:
                self._lists[key] = self._ctx.retry(call, seconds=seconds)
            return self._lists[key]
        except KindNotSupportedError:
            return []
        except (ProviderError, Cancelled) as error:
            log.info("could not list the %s of %s: %s", kind.plural, self._run.id, error)
            self.list_failed = True
            if isinstance(error, ApiError) and error.status == 403:
                self.denied[kind] = error
            return []
