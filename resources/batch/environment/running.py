"""Finds the jobs that run on a compute environment. Batch itself lists jobs only by queue."""

from collections.abc import Iterator
from typing import Literal

from resources.clients.aws import Service, batch
from resources.common.aws.base import safety_check
from resources.common.aws.mapping import Json
from tfplugin import ApiError

RunsHere = Literal["yes", "no", "perhaps"]
_PERMISSIONS = "batch:DescribeJobQueues, batch:ListJobs and batch:DescribeJobs"


class RunningJobs:
    """The STARTING and RUNNING jobs of one environment. A child of an array counts as a job."""

    def __init__(self, service: Service, environment: Json, override: str = "apply force_destroy = true first") -> None:
        self._service, self._environment, self._override = service, environment, override
        self._eks: Json | None = environment.get("eksConfiguration")

    def find(self, *, certain: bool = False) -> list[Json]:
        """Search every queue, since one that has moved to another environment may have left jobs here.

        Unless `certain` is set, a job counts if Batch does not say where it runs.
        """
        question = f"whether jobs run on the compute environment {self._environment['computeEnvironmentName']}"
        with safety_check(question, _PERMISSIONS, self._override):
            queues = filter(self._could_use, batch.describe(self._service, batch.QUEUE))
            ids = dict.fromkeys(each for queue in queues for each in self._started(queue["jobQueueArn"]))
            return self._among(list(ids), ("yes",) if certain else ("yes", "perhaps"))

    def remaining(self, jobs: list[Json]) -> list[Json]:
        """Return those of these jobs that still run on the environment. That takes one call for each hundred."""
        return self._among([job["jobId"] for job in jobs], ("yes", "perhaps"))

    def _could_use(self, queue: Json) -> bool:
        kind = queue.get("jobQueueType")
        same_platform = not kind or kind.startswith("EKS" if self._eks else "ECS")
        return same_platform and queue.get("status") != "DELETED"

    def _started(self, queue: str) -> Iterator[str]:
        """Yield the ids of a queue's started jobs. An array is listed as PENDING while its children run."""
        for job in self._listed(("PENDING", *batch.STARTED), jobQueue=queue):
            if "size" not in (array := job.get("arrayProperties", {})):
                yield from [job["jobId"]] if job["status"] in batch.STARTED else []
            elif array.get("statusSummary", {}).get("PENDING") != array["size"]:
                yield from (child["jobId"] for child in self._listed(batch.STARTED, arrayJobId=job["jobId"]))

    def _listed(self, statuses: tuple[str, ...], **within: str) -> Iterator[Json]:
        try:
            for status in statuses:
                yield from self._service.each("list_jobs", "jobSummaryList", **within, jobStatus=status)
        except ApiError as error:
            if not batch.is_missing(error):
                raise

    def _among(self, ids: list[str], counted: tuple[RunsHere, ...]) -> list[Json]:
        jobs = [job for job in batch.jobs(self._service, ids) if job["status"] in batch.STARTED]
        main_nodes = {
            job["jobId"]: f"{job['jobId']}#{job['nodeProperties'].get('mainNode', 0)}"
            for job in jobs
            if "nodeProperties" in job
        }
        nodes = {node["jobId"]: node for node in batch.jobs(self._service, list(main_nodes.values()))}
        return [job for job in jobs if self._runs_here(nodes.get(main_nodes.get(job["jobId"]), job)) in counted]

    def _runs_here(self, job: Json) -> RunsHere:
        """Return whether a job runs on the environment. For a multi-node job pass its main node, which says where."""
        tasks = [job.get("container", {}), *job.get("ecsProperties", {}).get("taskProperties", [])]
        arns = [task[key] for task in tasks for key in ("taskArn", "containerInstanceArn") if task.get(key)]
        if self._eks:
            return "no" if arns else _pod_runs_on(job, self._eks, self._environment.get("uuid"))
        if job.get("eksProperties"):
            return "no"
        clusters = {parts[1] for arn in arns if len(parts := arn.split("/")) == 3}  # task/CLUSTER/ID
        if not clusters:
            return "perhaps"
        return "yes" if self._environment.get("ecsClusterArn", "").rpartition("/")[2] in clusters else "no"


def _pod_runs_on(job: Json, eks: Json, uuid: str | None) -> RunsHere:
    """Return whether a job's pod runs on this EKS environment. Only a label tells apart two in one namespace."""
    metadata = job.get("eksProperties", {}).get("podProperties", {}).get("metadata", {})
    if label := metadata.get("labels", {}).get("batch.amazonaws.com/compute-environment-uuid"):
        return "yes" if label == uuid else "no"
    attempt: Json = next((each for each in job.get("eksAttempts", []) if not each.get("stoppedAt")), {})
    namespaces = (None, eks["kubernetesNamespace"], metadata.get("namespace"))
    fits = attempt.get("eksClusterArn") in (None, eks["eksClusterArn"]) and attempt.get("podNamespace") in namespaces
    return "perhaps" if fits else "no"
