"""The muster_batch_job resource: a run on AWS Batch."""

import time
from collections.abc import Hashable, Iterator, Mapping
from typing import ClassVar, Literal

from resources.batch import dependencies, listing, properties
from resources.batch.attempts import AttemptTimeout, Retries
from resources.batch.base import NAME, same_object
from resources.batch.consumables import Consumables
from resources.batch.outcome import failure_details, main_container
from resources.batch.properties import document
from resources.batch.stuck import Stuck, StuckWatch
from resources.clients import Clients
from resources.clients.aws import batch
from resources.common.aws.base import AwsModel, Region, account_of, best_effort, is_denied
from resources.common.aws.mapping import Json, Names, from_api, to_api
from resources.common.aws.tags import MAX_TAGS, Tags
from resources.common.runs.handler import RunResource, starts
from resources.common.runs.marks import Mark, is_markable
from resources.common.runs.model import Phase, Run, RunStatus
from tfplugin import (
    ApiError,
    Context,
    ListResult,
    Model,
    NotFoundError,
    Operation,
    Plan,
    ProviderError,
    Scope,
    arg,
    at_most_one,
    between,
    block,
    config_validator,
    known,
    output,
    seconds,
)

_OUTCOMES: dict[str | None, Phase] = {"SUCCEEDED": "succeeded", "FAILED": "failed"}
REQUEST_TAG = "muster:request-id"
UNRECORDED = " unrecorded"
"""The job's mark. It is appended to the request id's tag, so it needs no second tag and no batch:UntagResource."""
OVERRIDES = {
    "container_overrides": "ContainerOverrides",
    "ecs_properties_override": "EcsPropertiesOverride",
    "eks_properties_override": "EksPropertiesOverride",
    "node_overrides": "NodeOverrides",
}


class Dependency(Model):
    job_id: str | None = arg("The id of a job that must succeed first.", default=None)
    type: Literal["N_TO_N", "SEQUENTIAL"] | None = arg(
        "For arrays. `N_TO_N`: each child waits for the child of `job_id` with its index. "
        "`SEQUENTIAL`, without `job_id`: this job's children run one after another.",
        default=None,
    )

    @config_validator
    def names_a_job(self) -> None:
        if not self.job_id and self.type != "SEQUENTIAL":
            hint = 'Set it, or set type = "SEQUENTIAL".'
            raise ProviderError("It is missing.", hint, code="missing_argument", at="job_id")


class Job(Run, AwsModel, in_place=("tags",), docs={"id": "The id that Batch gave the job."}):
    """Submits a job to a queue and, by default, waits until it succeeds.

    Changing any argument except `tags`, `wait` and `stuck_timeout` submits a new job. A finished job is never submitted
    again, even after Batch has dropped its record. Destroying the resource terminates the job if it has not finished.
    """

    API_NAMES: ClassVar[Names] = {
        "name": "jobName",
        "arn": "jobArn",
        "dependency": "dependsOn",
        "scheduling_priority": "schedulingPriorityOverride",
        "array_size": None,
        "triggers": None,
    }

    name: str = arg("The job's name, which need not be unique.", validator=NAME)
    job_queue: str = arg("The queue's ARN or name.", semantic_equals=same_object)
    job_definition: str = arg(
        "The job definition: an ARN, `NAME:REVISION`, or a name for its latest revision. With a definition's `arn`, "
        "each new revision submits a new job; with its `arn_prefix`, none does.",
        semantic_equals=same_object,
    )
    array_size: int | None = arg("Runs this many copies, as an array job.", default=None, validator=between(2, 10000))
    # Batch shows the unreadable arguments only merged with the definition's values.
    parameters: dict[str, str] | None = arg(
        "Values for the `Ref::NAME` placeholders of the command.", default=None, unreadable=True
    )
    container_overrides: str | None = document(
        "The command, environment or resources: `ContainerOverrides`, as JSON.", unreadable=True
    )
    ecs_properties_override: str | None = document(
        "For a definition with `ecs_properties`: `EcsPropertiesOverride`, as JSON.", unreadable=True
    )
    eks_properties_override: str | None = document(
        "For a definition with `eks_properties`: `EksPropertiesOverride`, as JSON.", unreadable=True
    )
    node_overrides: str | None = document("For a multi-node job: `NodeOverrides`, as JSON.", unreadable=True)
    share_identifier: str | None = arg("The job's share. A fair-share queue needs it; others refuse it.", default=None)
    scheduling_priority: int | None = arg(
        "Orders the jobs of one share, highest first. Default: the definition's.",
        default=None,
        validator=between(0, 9999),
        unreadable=True,
    )
    propagate_tags: bool | None = arg(
        "Copy the tags of the definition and the job to the ECS task. Default: as the definition says.",
        default=None,
        unreadable=True,
    )
    stuck_timeout: str = arg(
        "With `wait`, the job is terminated if Batch cannot start it, or a job that it depends on, for this long. That "
        "is the case when Batch reports `MISCONFIGURATION` or `ACTION_REQUIRED`, or when every compute environment of "
        "the queue is disabled or invalid. Time spent waiting for capacity does not count.",
        default="10m",
        validator=seconds,
        local=True,
    )
    dependency: list[Dependency] = block("What the job waits for.", max_items=20)
    retry_strategy: Retries | None = block(
        "When to try a failed job again. Default: the definition's.", as_list=True, unreadable=True
    )
    timeout: AttemptTimeout | None = block(
        "How long Batch lets the job run. Default: the definition's.", as_list=True, unreadable=True
    )
    consumable_resource_properties_override: Consumables | None = block(
        "Consumable resources, such as licences, that the job uses. Default: the definition's.",
        as_list=True,
        unreadable=True,
    )
    status: str | None = output("The job's status, from `SUBMITTED` to `SUCCEEDED` or `FAILED`.")
    status_reason: str | None = output("Why it has that status.")
    exit_code: int | None = output("The container's exit code. Null for an array or a multi-node job.")
    log_stream_name: str | None = output("The container's stream in CloudWatch Logs.")
    created_at: str | None = output("When it was submitted, in RFC 3339 form.", use_state_for_unknown=True)
    started_at: str | None = output("When it started to run.")
    stopped_at: str | None = output("When it finished.")

    @config_validator
    def one_override(self) -> None:
        at_most_one(self, *OVERRIDES)

    @config_validator
    def arrays_only(self) -> None:
        if self.array_size is None and any(each.type for each in self.dependency):
            hint = "Remove it, or set array_size."
            raise ProviderError("Only an array job takes a type.", hint, code="not_applicable", at="dependency")


class JobResource(RunResource[Job]):
    import_id_format = "JOB_ID or ARN"
    identity, list_config = listing.BY_ARN, listing.JobFilter
    mark_permissions = "batch:ListJobs, batch:DescribeJobs and batch:TagResource"

    def __init__(self, api: Clients) -> None:
        super().__init__(api)
        self.region, self.tags = Region(api, "batch"), Tags(api)
        self._watch = StuckWatch()

    def import_state(self, state: Job, import_id: str) -> None:
        self.region.import_state(state, import_id)
        state.id = state.id.rpartition("/")[2]

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str:
        return identity["arn"]

    def list_resources(self, ctx: Operation, where: listing.JobFilter) -> Iterator[ListResult]:
        service = self.region.service(ctx, where)
        return listing.results(self.api, service, batch.JOB, where, listing.jobs(service, where))

    def stored_scope(self, state: Job) -> Scope:
        return self.region.stored_scope(state)

    def current_scope(self, ctx: Context[Job], state: Job) -> str:
        return self.region.service(ctx, state).account()

    def modify_plan(self, ctx: Context[Job], plan: Plan[Job]) -> None:
        self.tags.modify_plan(plan)
        self.region.modify_plan(plan)
        super().modify_plan(ctx, plan)
        properties.validate_documents(ctx, plan, OVERRIDES)
        old, new = plan.old, plan.new
        imported = old and not old.request_id and known(new, "job_definition")  # Batch shows the revision that ran
        if old and imported and same_object(old.job_definition.rpartition(":")[0], new.job_definition):
            plan.keep_prior("job_definition")
        if len(new.tags_all or {}) >= MAX_TAGS and plan.changed("tags_all"):
            hint = f"Give at most {MAX_TAGS - 1}: the provider adds one, {REQUEST_TAG}."
            raise ProviderError("There are too many tags, with default_tags.", hint, code="too_many_tags", at="tags")

    def validate_plan(self, ctx: Context[Job], plan: Plan[Job]) -> None:
        super().validate_plan(ctx, plan)
        failed = None
        with best_effort("read the job's dependencies"):
            failed = self._failed_dependency(ctx, plan.new) if starts(plan) else None
        if failed:
            raise failed

    def start(self, ctx: Context[Job], new: Job) -> None:
        service = self.region.service(ctx, new)
        if failed := self._failed_dependency(ctx, new):
            raise failed
        request = to_api(new, skip=OVERRIDES) | properties.documents(new, OVERRIDES)
        request["tags"] = self.tags.request(new).get("tags", {}) | _request_tag(new, is_markable(new.request_id))
        if new.array_size:
            request["arrayProperties"] = {"size": new.array_size}
        made = ctx.send_once(
            new, send=lambda: service.once("submit_job", **request), find=lambda: self._marked(ctx, new)
        )
        new.id, new.arn = made["jobId"], made.get("jobArn", new.arn)

    def find_id(self, ctx: Context[Job], state: Job) -> str | None:
        return (self._marked(ctx, state) or {}).get("jobId")

    def search_scope(self, new: Job) -> Hashable:
        return new.region, new.job_queue, new.name

    def list_marks(self, ctx: Context[Job], new: Job) -> list[Mark]:
        return [
            {"request_id": tag.removesuffix(UNRECORDED), "id": job["jobId"], "arn": job.get("jobArn")}
            for job in self._same_name(ctx, new, skip="FAILED")
            if (tag := job.get("tags", {}).get(REQUEST_TAG, "")).endswith(UNRECORDED)
        ]

    def set_mark(self, ctx: Context[Job], state: Job, *, marked: bool) -> None:
        def tag() -> None:
            arn = state.arn or self._describe(ctx, state)["jobArn"]
            try:
                self.region.service(ctx, state).call("tag_resource", resourceArn=arn, tags=_request_tag(state, marked))
            except ApiError as error:
                if batch.message_contains(error, "does not exist", "not found"):
                    raise NotFoundError(error.summary) from error
                raise

        if state.id:
            ctx.retry_not_found(tag)

    def stored_outcome(self, state: Job) -> Phase | None:
        return _OUTCOMES.get(state.status)

    def time_limit(self, state: Job) -> int | None:
        attempts = (state.retry_strategy and state.retry_strategy.attempts) or 1
        return (state.timeout.attempt_duration_seconds or 0) * attempts if state.timeout else None

    def read_inputs(self, ctx: Context[Job], state: Job) -> None:
        job = self._describe(ctx, state)
        from_api(state, job, "name", "job_queue", "job_definition", "share_identifier", "dependency")
        state.array_size = job.get("arrayProperties", {}).get("size")
        self.tags.read(state, {key: value for key, value in job.get("tags", {}).items() if key != REQUEST_TAG})

    def read_status(self, ctx: Context[Job], state: Job) -> RunStatus:
        job = self._describe(ctx, state)
        container = main_container(job)
        from_api(state, job, "arn", "status", "status_reason")
        from_api(state, container, "exit_code", "log_stream_name")
        state.created_at, state.started_at = _time(job.get("createdAt")), _time(job.get("startedAt"))
        state.stopped_at = _time(job.get("stoppedAt"))
        self.tags.read_own(state, job.get("tags"))  # a job also gets tags from its definition and from Batch
        if job["status"] == "SUCCEEDED":
            return RunStatus("succeeded")
        waiting = state.wait and (ctx.is_creating or ctx.verb == "update")
        if job["status"] == "FAILED":
            if waiting and (cause := dependencies.explain_failure(self.region.service(ctx, state), job)):
                return RunStatus("failed", cause.summary, cause.detail)
            return RunStatus("failed", job.get("statusReason", ""), failure_details(job, container))
        if _will_never_run(job):
            return RunStatus("failed", job.get("statusReason", ""))
        phase: Literal["stopping", "live"] = "stopping" if batch.is_stopping(job) else "live"
        if waiting and phase == "live":
            stuck = self._watch.overdue(self.region.service(ctx, state), job, seconds(state.stuck_timeout))
            if stuck:
                return self._terminate_stuck(ctx, state, stuck)
        return RunStatus(phase, ": ".join(filter(None, (job["status"], job.get("statusReason")))))

    def cancel(self, ctx: Context[Job], state: Job) -> None:
        reason = "Terminated by the muster provider."
        self.region.service(ctx, state).call("terminate_job", jobId=state.id, reason=reason)

    def update_run(self, ctx: Context[Job], old: Job, new: Job) -> None:
        arn = self._describe(ctx, old)["jobArn"]
        self.tags.update(self.region.service(ctx, old), arn, old, new, lambda: self._describe(ctx, old))

    def _failed_dependency(self, ctx: Context[Job], new: Job) -> ProviderError | None:
        ids = [each.job_id for each in new.dependency if known(each, "job_id") and each.job_id]
        return dependencies.failed_dependency(self.region.service(ctx, new), new.name, ids) if ids else None

    def _terminate_stuck(self, ctx: Context[Job], state: Job, stuck: Stuck) -> RunStatus:
        """Terminate a job that cannot start. Batch would keep it for ever, and it would block the jobs behind it."""
        subject = "it"
        if stuck.job["jobId"] != state.id:
            subject = f"it depends on the job {batch.format_jobs([stuck.job])}, which"
        fate = f"It was terminated after {state.stuck_timeout}."
        try:
            self.cancel(ctx, state)
        except ApiError as error:
            if not is_denied(error):
                raise
            fate = f"It is still in its queue, since it could not be terminated: {error.summary}"
        advice = "Correct the job's resources or the queue's compute environments, or raise stuck_timeout."
        return RunStatus("failed", f"{subject} cannot start: {stuck.reason}", f"{fate} {advice}")

    def _describe(self, ctx: Context[Job], state: Job) -> Json:
        job = self.api.get(batch.BatchReadCache).find(self.region.service(ctx, state), batch.JOB, state.id)
        self.verify_ownership(state, scope=account_of(job.get("jobArn")))
        return job

    def _marked(self, ctx: Context[Job], state: Job) -> Json | None:
        for job in self._same_name(ctx, state):
            if job.get("tags", {}).get(REQUEST_TAG, "").removesuffix(UNRECORDED) == state.request_id:
                return job
        return None

    def _same_name(self, ctx: Context[Job], state: Job, skip: str = "") -> Iterator[Json]:
        """Yield the queue's jobs of this name, newest first, except those in the status `skip`."""
        service = self.region.service(ctx, state)
        query = {"jobQueue": state.job_queue, "filters": [{"name": "JOB_NAME", "values": [state.name]}]}
        try:
            for page in service.each_page("list_jobs", **query, maxResults=batch.MAX_KEYS):
                ids = [each["jobId"] for each in page["jobSummaryList"] if each.get("status") != skip]
                yield from batch.describe(service, batch.JOB, jobs=ids) if ids else ()
        except ApiError as error:
            if not batch.message_contains(error, "does not exist", "not found"):
                raise


def _request_tag(job: Job, marked: bool) -> dict[str, str]:
    return {REQUEST_TAG: f"{job.request_id}{UNRECORDED if marked else ''}"}


def _will_never_run(job: Json) -> bool:
    """Return whether the job was terminated while it waited for other jobs. It stays PENDING until they finish."""
    children = job.get("arrayProperties", {}).get("statusSummary", {})
    waiting = job["status"] == "PENDING" and bool(dependencies.ids_of(job))
    return waiting and batch.is_stopping(job) and not (children.get("STARTING") or children.get("RUNNING"))


def _time(milliseconds: int | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(milliseconds // 1000)) if milliseconds else None
