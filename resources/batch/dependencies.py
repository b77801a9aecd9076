"""Follows a job's dependencies, to name the job that made the others fail."""

import math
from collections.abc import Callable, Iterable, Iterator

from resources.batch.outcome import failure_details, main_container
from resources.clients.aws import Service, batch
from resources.common.aws.base import best_effort
from resources.common.aws.mapping import Json
from tfplugin import ProviderError, replace_command


def ids_of(job: Json) -> list[str]:
    """Return the ids of the jobs that this one depends on."""
    return [each["jobId"] for each in job.get("dependsOn", []) if each.get("jobId")]


def upstream(service: Service, ids: Iterable[str], follow: Callable[[Json], bool]) -> Iterator[Json]:
    """Yield these jobs, and the dependencies of each job that `follow` accepts. Each level costs one call."""
    seen: set[str] = set()
    while level := sorted(set(ids) - seen):
        seen.update(level)
        jobs = batch.jobs(service, level)
        yield from jobs
        ids = [each for job in jobs if follow(job) for each in ids_of(job)]


def failed_dependency(service: Service, name: str, ids: Iterable[str]) -> ProviderError | None:
    """Return an error for the job `name` if a job that it depends on, at any depth, has failed."""
    failed = {job["jobId"]: job for job in upstream(service, ids, _may_be_due_to_dependency) if _has_failed(job)}
    causes = [job for job in failed.values() if not failed.keys() & ids_of(job)]
    if not causes:
        return None
    first, *others = sorted(causes, key=lambda job: job.get("stoppedAt") or math.inf)
    reason = first.get("statusReason", "no reason given").rstrip(".")
    lines = [failure_details(first, main_container(first))]
    if others:
        lines.append(f"These dependencies failed too: {batch.format_jobs(others)}.")
    lines.append(
        f"Fix the cause, then run {first['jobName']} again: use {replace_command()} on the "
        "muster_batch_job that submitted it. The jobs that refer to its id are then submitted again too. If it "
        "was submitted elsewhere, submit it again there and update `job_id`."
    )
    summary = f"{name} depends on the job {batch.format_jobs([first])}, which failed: {reason}."
    return ProviderError(summary, "\n\n".join(filter(None, lines)), code="dependency_failed", at="dependency")


def explain_failure(service: Service, job: Json) -> ProviderError | None:
    """Return an error that names the failed dependency. Batch itself says only "Dependent Job failed"."""
    with best_effort("read the job's dependencies"):
        if _may_be_due_to_dependency(job):
            return failed_dependency(service, job["jobName"], ids_of(job))
    return None


def _has_failed(job: Json) -> bool:
    """Return whether the job has failed, or was terminated: it then stays PENDING until its dependencies finish."""
    return bool(job["status"] == "FAILED" or (job["status"] == "PENDING" and batch.is_stopping(job)))


def _may_be_due_to_dependency(job: Json) -> bool:
    """Return whether a dependency may have caused the failure: the job never started, or it is an array.

    With N_TO_N, some of an array's children can run although a dependency has failed.
    """
    return _has_failed(job) and ("size" in job.get("arrayProperties", {}) or not job.get("startedAt"))
