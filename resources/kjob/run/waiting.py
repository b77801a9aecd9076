"""Why a live run has not started, and whether it ever will. A look costs a few small lists, whatever its size."""

import re
import time

from resources.clients.kube import CLUSTER_QUEUE, EVENT, POD, WORKLOAD, Kind, Object, condition, why
from resources.kjob.run import admission, rights, status, workloads
from resources.kjob.run.build import QUEUE_LABEL
from resources.kjob.run.model import KjobRun
from resources.kjob.run.pods import Evidence, Pods
from resources.kjob.run.status import Blockage, Status
from tfplugin import ApiError, Context, PollingError, seconds

_WHOLE_RUN, _REJECTED, _NO_WORKLOAD, _UNEXPLAINED = "whole run", "rejected", "no Workload", "unexplained"
"""Keys of the blockages that are not a container's."""
_NO_VOLUME = r'(secret|configmap|persistentvolumeclaim) "[^"]+" not found|references non-existent'


class Watch:
    """For the looks of one operation."""

    def __init__(self) -> None:
        self.crash = Evidence()
        """One that was seen while waiting: a Job deletes restarting Pods when it gives up on them."""
        self._blockages: dict[str, Blockage] = {}
        self._since: dict[str, float] = {}

    def status(self, view: Pods, run: KjobRun, root: Object) -> Status:
        """Kueue suspends what it ends, so the object itself never fails."""
        self._blockages = {}
        found = status.of(root, cancelled=run.status == "Stopping")
        if found.word not in status.PHASES and status.is_held(root):
            ended = Status("Failed", run.status_reason or "") if run.status == "Failed" else None  # its Workload may go
            listed = view.workloads(root)
            if not view.blind:
                self._check_queue(root, workloads.current(listed))
            return workloads.judge(listed) or ended or found
        if found.reason == status.NO_OPERATOR:
            self._block(_WHOLE_RUN, found.reason, "Check that the Ray operator runs and watches this namespace.")
        elif found.word == "Pending" and root["spec"].get("parallelism") == 0 and _is_as_created(root):
            self._block(_WHOLE_RUN, "its parallelism is 0, so it starts no Pod", "Set parallelism to 1 or more.")
        return found

    def _check_queue(self, root: Object, workload: Object | None) -> None:
        """For a run that is held. One that a person suspended after its start is theirs to resume."""
        if workload:
            if message := admission.rejection(workload):
                self._block(_REJECTED, message, "Change what the run asks for, or correct the queue.")
        elif queue := root["metadata"].get("labels", {}).get(QUEUE_LABEL):
            advice = "Check that Kueue runs and manages this kind, and that the template's priorityClassName exists."
            self._block(_NO_WORKLOAD, f"Kueue has made no Workload for it in the queue {queue}", advice)
        elif _is_as_created(root):
            advice = "Set localqueue, or remove `suspend` and `schedulingGates` from the template."
            self._block(_NO_WORKLOAD, "it is suspended, and is in no queue that could admit it", advice)

    def _block(self, key: str, cause: str, advice: str = "", *, final: bool = False) -> None:
        self._blockages[key] = Blockage("", "", cause, final, advice)

    def survey(self, view: Pods, run: KjobRun, root: Object, *, waiting: bool) -> str:
        """What keeps a Pod of the run from starting, if anything does."""
        held, is_job = root.get("status") or {}, root["kind"] == "Job"
        missing = is_job and status.missing_pods(root)
        if is_job and not missing and held.get("active", 0) <= held.get("ready", 0):
            return ""
        pods = self._pods(view, root, sample=True)
        if waiting and any(map(status.crash, pods)):
            self.crash = view.evidence(pods, failed=True)
        if unstarted := not (is_job and (held.get("ready") or held.get("succeeded"))):
            self._blockages |= status.blockages(pods)
        cause = status.obstacle(pods)
        pending = [it["metadata"]["name"] for it in pods if it.get("status", {}).get("phase") == "Pending"]
        if pending and (not cause or cause.endswith("ContainerCreating")) and (event := view.complaint(pending[0])):
            cause = f"Pod {pending[0]} waits: {why(event)}"  # for a volume, or for its network
        if unstarted and re.search(_NO_VOLUME, cause) and not any(map(_has_mounted, pods)):
            self._block(_WHOLE_RUN, cause, "Create it, or correct the template or the volume bundle.")
        lacks_pods = missing if is_job else not pods and status.of(root, False).word == "Pending"
        return cause or (self._refusal(view, run, root) if lacks_pods else "")

    def _refusal(self, view: Pods, run: KjobRun, root: Object) -> str:
        """Events outlast their cause, so one counts against the run only while it has never had a Pod."""
        held = root.get("status") or {}
        event = view.complaint((not run.raycluster and held.get("rayClusterName")) or run.name)
        reason, cause = event.get("reason", ""), why(event)
        refused = reason.startswith(("FailedCreate", "FailedToCreate")) and "exceeded quota" not in cause
        if any(held.get(key) for key in ("active", "succeeded", "failed")):
            return cause
        if not view.blind and (refused or reason.startswith("InvalidRay")):
            self._block(_WHOLE_RUN, cause, final=not refused)
        elif list(view.denied) == [EVENT]:
            self._block(_UNEXPLAINED, "it has no Pod")
        return cause

    def stuck(self, ctx: Context[KjobRun], view: Pods, run: KjobRun, root: Object) -> Blockage | None:
        """After `survey`: what has kept the run from starting for too long.

        A wait with no time limit does not go on without the permissions that it needs to tell.
        """
        for kind in (POD, WORKLOAD):
            if (error := view.denied.get(kind)) and rights.is_unlimited(ctx):
                error.detail = rights.advice(ctx, "list", kind)
                raise error  # the wait tries again for a few seconds, and then raises Blind
        now = time.monotonic()
        self._since = {key: self._since.get(key, now) for key in self._blockages}
        for key, each in self._blockages.items():
            if each.final or self._since[key] <= now - seconds(run.stuck_timeout):
                if confirmed := self._confirm(ctx, view, root, key):
                    return confirmed
                del self._since[key]
        return None

    def _confirm(self, ctx: Context[KjobRun], view: Pods, root: Object, key: str) -> Blockage | None:
        """Make the requests that are too costly for every poll."""
        found, meta = self._blockages[key], root["metadata"]
        if key == _REJECTED:
            try:
                cause = admission.confirmed(view.kube, meta["namespace"], found.cause)
            except ApiError as error:
                if error.status != 403:
                    raise
                _cannot_tell(ctx, found, "get", CLUSTER_QUEUE, error)
                return None
            return found._replace(cause=f"Kueue cannot admit it: {cause}") if cause else None
        if key == _UNEXPLAINED:
            _cannot_tell(ctx, found, "list", EVENT, view.denied[EVENT])
            return None
        if key == _NO_WORKLOAD and (event := view.complaint(meta["name"])):
            return found._replace(cause=f"{found.cause}: {why(event)}")
        return found if not found.pod or key in status.blockages(self._pods(view, root, sample=False)) else None

    def _pods(self, view: Pods, root: Object, *, sample: bool) -> list[Object]:
        pods = [] if root["kind"] == "RayCluster" else view.of(root, sample=sample)
        return pods + (view.of_ray_cluster(root, sample=sample) if status.of(root, False).word == "Pending" else [])


def _is_as_created(root: Object) -> bool:
    """Whether nobody has changed its spec."""
    return bool(root["metadata"].get("generation", 1) == 1) or root["kind"] == "Pod"


def _has_mounted(pod: Object) -> bool:
    """An event about a missing volume stays after the volume has come."""
    held = pod.get("status", {})
    return held.get("phase") != "Pending" or bool(condition(held, "PodReadyToStartContainers", "True"))


def _cannot_tell(ctx: Context[KjobRun], found: Blockage, verb: str, kind: Kind, error: ApiError) -> None:
    if rights.is_unlimited(ctx):
        summary = f"The run has not started ({found.cause}), and the reason could not be read: {error.api_message}"
        raise PollingError(summary, rights.advice(ctx, verb, kind))
