"""Finds out why a run has not started, and whether it is stuck. A poll makes a few small lists, whatever its size."""

import re
import time

from resources.clients.kube import CLUSTER_QUEUE, EVENT, POD, WORKLOAD, Kind, Object, describe_reason, find_condition
from resources.kjob.run import admission, permissions, status, workloads
from resources.kjob.run.inspector import RunInspector
from resources.kjob.run.labels import QUEUE_LABEL
from resources.kjob.run.model import KjobRun
from resources.kjob.run.status import Blocker, Status
from tfplugin import ApiError, Context, PollingError, seconds

_WHOLE_RUN, _REJECTED, _NO_WORKLOAD, _UNEXPLAINED = "whole run", "rejected", "no Workload", "unexplained"
"""Keys of the blockages that are not a container's."""
_NO_VOLUME = r'(secret|configmap|persistentvolumeclaim) "[^"]+" not found|references non-existent'


class RunMonitor:
    """Remembers, across the polls of one operation, what has kept the run from starting and for how long."""

    def __init__(self) -> None:
        self._blockers: dict[str, Blocker] = {}
        self._since: dict[str, float] = {}

    def status(self, inspector: RunInspector, run: KjobRun, root: Object) -> Status:
        """Return the run's status, and begin a new poll.

        Kueue terminates a run by suspending it, so only the Workload of a suspended run shows whether it has failed.
        """
        self._blockers = {}
        found = status.from_root(root, cancelled=run.status == "Stopping")
        if found.name not in status.PHASES and status.is_suspended(root):
            failed = (
                Status("Failed", run.status_reason or "") if run.status == "Failed" else None
            )  # its Workload may be gone
            listed = inspector.workloads(root)
            if not inspector.list_failed:
                self._check_queue(root, workloads.current(listed))
            return workloads.run_status(listed) or failed or found
        if found.reason == status.NO_OPERATOR:
            self._add_blocker(_WHOLE_RUN, found.reason, "Check that the Ray operator runs and watches this namespace.")
        elif found.name == "Pending" and root["spec"].get("parallelism") == 0 and _is_unmodified(root):
            self._add_blocker(_WHOLE_RUN, "its parallelism is 0, so it starts no Pod", "Set parallelism to 1 or more.")
        return found

    def _check_queue(self, root: Object, workload: Object | None) -> None:
        """Record why a suspended run cannot be admitted. A run that someone suspended after its start is not stuck."""
        if workload:
            if message := admission.permanent_rejection(workload):
                self._add_blocker(_REJECTED, message, "Change what the run asks for, or correct the queue.")
        elif queue := root["metadata"].get("labels", {}).get(QUEUE_LABEL):
            hint = "Check that Kueue runs and manages this kind, and that the template's priorityClassName exists."
            self._add_blocker(_NO_WORKLOAD, f"Kueue has created no Workload for it in the queue {queue}", hint)
        elif _is_unmodified(root):
            hint = "Set localqueue, or remove `suspend` and `schedulingGates` from the template."
            self._add_blocker(_NO_WORKLOAD, "it is suspended, and is in no queue that could admit it", hint)

    def _add_blocker(self, key: str, cause: str, hint: str = "", *, final: bool = False) -> None:
        self._blockers[key] = Blocker("", "", cause, final, hint)

    def find_pending_reason(self, inspector: RunInspector, run: KjobRun, root: Object) -> str:
        """Return what keeps a Pod of the run from starting, if anything does."""
        live_status, is_job = root.get("status") or {}, root["kind"] == "Job"
        missing = is_job and status.is_missing_pods(root)
        if is_job and not missing and live_status.get("active", 0) <= live_status.get("ready", 0):
            return ""
        pods = self._pods(inspector, root, sample=True)
        if unstarted := not (is_job and (live_status.get("ready") or live_status.get("succeeded"))):
            self._blockers |= status.find_blockers(pods)
        cause = status.describe_pending(pods)
        pending = [it["metadata"]["name"] for it in pods if it.get("status", {}).get("phase") == "Pending"]
        if (
            pending
            and (not cause or cause.endswith("ContainerCreating"))
            and (event := inspector.latest_warning(pending[0]))
        ):
            cause = f"Pod {pending[0]} is waiting: {describe_reason(event)}"  # for a volume, or for its network
        if unstarted and re.search(_NO_VOLUME, cause) and not any(map(_has_mounted, pods)):
            self._add_blocker(_WHOLE_RUN, cause, "Create it, or correct the template or the volume bundle.")
        lacks_pods = missing if is_job else not pods and status.from_root(root, False).name == "Pending"
        return cause or (self._explain_missing_pods(inspector, run, root) if lacks_pods else "")

    def _explain_missing_pods(self, inspector: RunInspector, run: KjobRun, root: Object) -> str:
        """Return the latest warning event of a run that lacks Pods.

        Events outlast their cause, so one counts as a blocker only if the run has never had a Pod.
        """
        live_status = root.get("status") or {}
        event = inspector.latest_warning((not run.raycluster and live_status.get("rayClusterName")) or run.name)
        reason, cause = event.get("reason", ""), describe_reason(event)
        refused = reason.startswith(("FailedCreate", "FailedToCreate")) and "exceeded quota" not in cause
        if any(live_status.get(key) for key in ("active", "succeeded", "failed")):
            return cause
        if not inspector.list_failed and (refused or reason.startswith("InvalidRay")):
            self._add_blocker(_WHOLE_RUN, cause, final=not refused)
        elif list(inspector.denied) == [EVENT]:
            self._add_blocker(_UNEXPLAINED, "it has no Pod")
        return cause

    def find_stuck(self, ctx: Context[KjobRun], inspector: RunInspector, run: KjobRun, root: Object) -> Blocker | None:
        """Return a blocker that is permanent or has outlasted `stuck_timeout`. Call `find_pending_reason` first.

        If the wait has no timeout and the permissions to detect a blocker are missing, this raises an error.
        """
        for kind in (POD, WORKLOAD):
            if (error := inspector.denied.get(kind)) and permissions.wait_is_unlimited(ctx):
                error.detail = permissions.hint(ctx, "list", kind)
                raise error  # the wait retries for a few seconds, and then raises PollingError
        now = time.monotonic()
        self._since = {key: self._since.get(key, now) for key in self._blockers}
        for key, each in self._blockers.items():
            if each.permanent or self._since[key] <= now - seconds(run.stuck_timeout):
                if confirmed := self._confirm(ctx, inspector, root, key):
                    return confirmed
                del self._since[key]
        return None

    def _confirm(self, ctx: Context[KjobRun], inspector: RunInspector, root: Object, key: str) -> Blocker | None:
        """Confirm a blocker with requests that are too costly for every poll. Return None if it has cleared."""
        found, meta = self._blockers[key], root["metadata"]
        if key == _REJECTED:
            try:
                cause = admission.confirm_rejection(inspector.kube, meta["namespace"], found.cause)
            except ApiError as error:
                if error.status != 403:
                    raise
                _raise_if_wait_is_unlimited(ctx, found, "get", CLUSTER_QUEUE, error)
                return None
            return found._replace(cause=f"Kueue cannot admit it: {cause}") if cause else None
        if key == _UNEXPLAINED:
            _raise_if_wait_is_unlimited(ctx, found, "list", EVENT, inspector.denied[EVENT])
            return None
        if key == _NO_WORKLOAD and (event := inspector.latest_warning(meta["name"])):
            return found._replace(cause=f"{found.cause}: {describe_reason(event)}")
        return (
            found if not found.pod or key in status.find_blockers(self._pods(inspector, root, sample=False)) else None
        )

    def _pods(self, inspector: RunInspector, root: Object, *, sample: bool) -> list[Object]:
        pods = [] if root["kind"] == "RayCluster" else inspector.list_pods(root, sample=sample)
        return pods + (
            inspector.list_ray_cluster_pods(root, sample=sample)
            if status.from_root(root, False).name == "Pending"
            else []
        )


def _is_unmodified(root: Object) -> bool:
    """Return whether nobody has changed its spec."""
    return bool(root["metadata"].get("generation", 1) == 1) or root["kind"] == "Pod"


def _has_mounted(pod: Object) -> bool:
    """Return whether the Pod's volumes are mounted. An event about a missing volume outlasts its cause."""
    live_status = pod.get("status", {})
    return live_status.get("phase") != "Pending" or bool(
        find_condition(live_status, "PodReadyToStartContainers", "True")
    )


def _raise_if_wait_is_unlimited(ctx: Context[KjobRun], found: Blocker, verb: str, kind: Kind, error: ApiError) -> None:
    if permissions.wait_is_unlimited(ctx):
        summary = f"The run has not started ({found.cause}), and the reason could not be read: {error.api_message}"
        raise PollingError(summary, permissions.hint(ctx, verb, kind), code="watch_denied")
