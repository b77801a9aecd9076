"""Detects a job that Batch can never start. A job that waits for capacity, or for its turn, is not stuck."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from resources.batch import dependencies
from resources.clients.aws import Service, batch
from resources.common.aws.base import best_effort, is_denied
from resources.common.aws.mapping import Json
from tfplugin import ApiError

CHECK_SECONDS = 60
"""The longest time between two checks, each of which takes a few calls."""
_BLOCKING_REASONS = ("MISCONFIGURATION", "ACTION_REQUIRED")
"""The prefixes of a statusReason that someone must act on. CAPACITY and UNDETERMINED may pass by themselves."""


class Stuck(NamedTuple):
    job: Json
    """The job that cannot start: the one that is waited for, or one that it depends on."""
    reason: str


class StuckWatch:
    """Measures for how long one job has been stuck, across the polls of one operation."""

    def __init__(self) -> None:
        self._checked: float | None = None
        self._since: float | None = None

    def overdue(self, service: Service, job: Json, limit: float) -> Stuck | None:
        """Return the cause once every check for `limit` seconds has found one. The first poll checks nothing."""
        now = time.monotonic()
        if self._checked is None:
            self._checked = now
            return None
        if now - self._checked < min(CHECK_SECONDS, limit / 4):
            return None
        self._checked = now
        stuck = _find_stuck(service, job)
        self._since = (self._since or now) if stuck else None
        return stuck if self._since and now - self._since >= limit else None


def _find_stuck(service: Service, job: Json) -> Stuck | None:
    queues: dict[str, str] = {}

    def reason(each: Json) -> str:
        if not _awaits_placement(each):
            return ""
        if found := _blocking_reason([each]) or _blocking_reason(_runnable_children(service, each)):
            return found
        if (queue := each["jobQueue"]) not in queues:
            queues[queue] = _why_queue_is_blocked(service, queue)
        return queues[queue]

    if found := reason(job):
        return Stuck(job, found)
    if _may_await_dependencies(job):
        for each in dependencies.upstream(service, dependencies.ids_of(job), _may_await_dependencies):
            if found := reason(each):
                return Stuck(each, found)
    return None


def _children(job: Json) -> dict[str, int]:
    """Return how many children of an array job have each status."""
    return dict(job.get("arrayProperties", {}).get("statusSummary", {}))


def _is_working(job: Json) -> bool:
    return any(_children(job).get(status) for status in batch.STARTED)


def _may_await_dependencies(job: Json) -> bool:
    """Return whether the job may be waiting for its dependencies. An array is also PENDING while its children run."""
    return job["status"] == "PENDING" and not _is_working(job)


def _awaits_placement(job: Json) -> bool:
    return job["status"] in ("SUBMITTED", "RUNNABLE") or (
        _may_await_dependencies(job) and bool(_children(job).get("RUNNABLE"))
    )


def _blocking_reason(jobs: Iterable[Json]) -> str:
    reasons = (job.get("statusReason", "") for job in jobs)
    return next((reason for reason in reasons if reason.startswith(_BLOCKING_REASONS)), "")


def _runnable_children(service: Service, job: Json) -> list[Json]:
    """Return an array's RUNNABLE children. Batch gives a reason only to the one at the head of the queue."""
    if not _children(job).get("RUNNABLE"):
        return []
    try:
        return service.pages("list_jobs", "jobSummaryList", arrayJobId=job["jobId"], jobStatus="RUNNABLE")
    except ApiError as error:
        if not is_denied(error):
            raise
    ids = [f"{job['jobId']}:{index}" for index in range(job["arrayProperties"]["size"])]
    return [child for child in batch.jobs(service, ids) if child["status"] == "RUNNABLE"]


def _why_queue_is_blocked(service: Service, arn: str) -> str:
    """Return why the queue can start no job, or "". A disabled queue still starts the jobs that are in it."""
    with best_effort("read the job's queue and its compute environments"):
        queue = batch.find(service, batch.QUEUE, arn)
        if queue.get("status") == "INVALID":
            return f"The job queue {queue['jobQueueName']} is {_unusable(queue)}"
        arns = [entry["computeEnvironment"] for entry in queue.get("computeEnvironmentOrder", [])]
        environments = batch.describe(service, batch.ENVIRONMENT, computeEnvironments=arns) if arns else []
        if environments and all(map(_unusable, environments)):
            causes = "; ".join(f"{each['computeEnvironmentName']} is {_unusable(each)}" for each in environments)
            return f"No compute environment of the job queue {queue['jobQueueName']} can start jobs: {causes}"
    return ""


def _unusable(found: Json) -> str:
    if found.get("status") == "INVALID":
        return f"INVALID ({found.get('statusReason') or 'no reason given'})"
    return "DISABLED" if found.get("state") == "DISABLED" else ""
