"""Keeps the delete or the update of a compute environment from terminating its jobs."""

import contextlib

from resources.batch.environment.model import Environment, UpdatePolicy
from resources.batch.environment.running import RunningJobs
from resources.batch.stale_reads import STALE_SECONDS
from resources.clients.aws import Service, batch
from resources.common.aws.base import CheckDeniedError, best_effort
from resources.common.aws.mapping import Json
from tfplugin import Operation, OperationTimeoutError, ProviderError, differs

SET_A_POLICY = "add an update_policy block, which says how long running jobs may continue"
UPDATE_ADVICE = (
    f"The update replaces the instances, and Batch would terminate the jobs that still run after "
    f"{UpdatePolicy().job_execution_timeout_minutes} minutes. Apply when the environment is idle, or {SET_A_POLICY}."
)


def wait_for_jobs(service: Service, environment: Json) -> None:
    """Wait until a disabled environment has no jobs. On a timeout, the error names them."""
    name, running = environment["computeEnvironmentName"], RunningJobs(service, environment)
    jobs: list[Json] | None = None

    def idle() -> bool | None:
        """After the first poll, a new job counts only if it says that it runs here: this environment is disabled."""
        nonlocal jobs
        jobs = running.find() if jobs is None else running.remaining(jobs) or running.find(certain=True)
        if jobs:
            service.ctx.progress(f"Waiting for the jobs of the compute environment {name}: {batch.format_jobs(jobs)}.")
        return None if jobs else True

    try:
        service.ctx.wait_until(f"the jobs of the compute environment {name}", idle)
    except OperationTimeoutError as late:
        if not jobs:
            raise
        raise ProviderError(
            f"The compute environment {name} still runs these jobs: {batch.format_jobs(jobs)}.",
            "It was not deleted, and the jobs continue. Try again once they have finished or you have terminated them. "
            "To wait longer, raise `delete` in `timeouts`. To have them terminated, apply force_destroy = true first.",
            code="has_jobs",
        ) from late


def terminate_jobs(service: Service, environment: Json) -> None:
    """Terminate the jobs, for force_destroy. A Fargate environment that is deleted with a job in it turns INVALID."""
    running = RunningJobs(service, environment)
    with contextlib.suppress(CheckDeniedError), best_effort("terminate the environment's jobs"):
        for job in (jobs := running.find(certain=True)):
            service.call("terminate_job", jobId=job["jobId"], reason="Its compute environment is being deleted.")
        service.ctx.wait_until("the terminated jobs to stop", lambda: not running.remaining(jobs) or None)


def protects_jobs(new: Environment, written: Environment) -> bool:
    """Return whether an infrastructure update must leave jobs alone, because no policy or force_destroy allows more.

    `new` must have the update policy that Batch has.
    """
    has_custom_policy = new.update_policy and differs(new.update_policy, UpdatePolicy())
    return not (written.update_policy or has_custom_policy or new.force_destroy)


def require_idle(ctx: Operation, running: RunningJobs, name: str) -> None:
    """Fail an infrastructure update if jobs are running. Disabling the environment to drain it would stall queues."""
    is_consistent = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))
    jobs = running.find()

    def idle() -> bool | None:
        left = running.remaining(jobs)
        if left and is_consistent():
            summary = f"The compute environment {name} was not updated, since it runs these jobs: "
            raise ProviderError(
                f"{summary}{batch.format_jobs(left)}.", UPDATE_ADVICE, code="has_jobs", at="update_policy"
            )
        return None if left else True

    ctx.wait_until(f"the jobs of the compute environment {name}", idle)
