"""Why a live run has not started, and whether it ever will. A look costs a few small lists, whatever its size."""

import time

from resources.clients.kube import Object, why
from resources.kjob.run import status, workloads
from resources.kjob.run.model import KjobRun
from resources.kjob.run.pods import Evidence, Pods
from resources.kjob.run.status import Blockage, Status
from tfplugin import seconds

_REFUSED = "refused"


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
            return workloads.judge(view.workloads(root)) or ended or found
        return found

    def survey(self, view: Pods, run: KjobRun, root: Object, *, waiting: bool) -> str:
        """What keeps a Pod of the run from starting, if anything does."""
        held, is_job = root.get("status") or {}, root["kind"] == "Job"
        missing = is_job and status.missing_pods(root)
        if is_job and not missing and held.get("active", 0) <= held.get("ready", 0):
            return ""
        pods = self._pods(view, root, sample=True)
        if waiting and any(map(status.crash, pods)):
            self.crash = view.evidence(pods, failed=True)
        if not (is_job and (held.get("ready") or held.get("succeeded"))):
            self._blockages = status.blockages(pods)
        cause = status.obstacle(pods)
        pending = [it["metadata"]["name"] for it in pods if it.get("status", {}).get("phase") == "Pending"]
        if pending and (not cause or cause.endswith("ContainerCreating")) and (event := view.complaint(pending[0])):
            return f"Pod {pending[0]} waits: {why(event)}"  # for a volume, or for its network
        lacks_pods = missing if is_job else not pods and status.of(root, False).word == "Pending"
        return cause or (self._refusal(view, run, root) if lacks_pods else "")

    def _refusal(self, view: Pods, run: KjobRun, root: Object) -> str:
        """Events outlast their cause, so one counts against the run only while it has never had a Pod."""
        held = root.get("status") or {}
        event = view.complaint((not run.raycluster and held.get("rayClusterName")) or run.name)
        reason, cause = event.get("reason", ""), why(event)
        refused = reason.startswith(("FailedCreate", "FailedToCreate")) and "exceeded quota" not in cause
        untried = not (view.blind or any(held.get(key) for key in ("active", "succeeded", "failed")))
        if untried and (refused or reason.startswith("InvalidRay")):
            self._blockages[_REFUSED] = Blockage("", "", cause, final=not refused)
        return cause

    def stuck(self, view: Pods, run: KjobRun, root: Object) -> Blockage | None:
        """After `survey`: what has kept the run from starting for too long. Only then are all its Pods listed."""
        now = time.monotonic()
        self._since = {key: self._since.get(key, now) for key in self._blockages}
        for key, each in self._blockages.items():
            if each.final or self._since[key] <= now - seconds(run.stuck_timeout):
                if key == _REFUSED or key in status.blockages(self._pods(view, root, sample=False)):
                    return each
                del self._since[key]
        return None

    def _pods(self, view: Pods, root: Object, *, sample: bool) -> list[Object]:
        pods = [] if root["kind"] == "RayCluster" else view.of(root, sample=sample)
        return pods + (view.of_ray_cluster(root, sample=sample) if status.of(root, False).word == "Pending" else [])
