"""The muster_emrcontainers_job_run resource: a run on EMR on EKS."""

from collections.abc import Hashable
from typing import ClassVar

from resources.clients import Clients
from resources.common.aws.base import AwsModel, Region
from resources.common.aws.mapping import Json, Names, from_api, to_api
from resources.common.aws.tags import Tags
from resources.common.runs.handler import RunResource
from resources.common.runs.marks import Mark, is_markable
from resources.common.runs.model import ENDED, Phase, Run, RunStatus
from resources.emr.base import (
    RUN,
    SERVICE,
    cancel_run,
    check_id,
    check_name,
    check_release,
    check_role,
    describe,
    once_reachable,
    reason,
    translate_not_found,
)
from resources.emr.jobs import (
    OVERRIDES_DOC,
    JobDriver,
    check_overrides,
    expand_overrides,
    flatten_overrides,
    plan_overrides,
    same_overrides,
)
from resources.emr.listing import BY_CLUSTER_AND_ID, ListResource, RunFilter
from resources.emr.run_marks import ClusterMarks
from tfplugin import (
    ApiError,
    Context,
    Model,
    Plan,
    ProviderError,
    Scope,
    arg,
    between,
    block,
    config_validator,
    known,
    length,
    output,
)

_PHASES: dict[str, Phase] = {
    "CANCEL_PENDING": "stopping",
    "CANCELLED": "failed",
    "FAILED": "failed",
    "COMPLETED": "succeeded",
}
_ESSENTIAL = ("execution_role_arn", "release_label", "job_driver")


class RetryPolicy(Model):
    max_attempts: int = arg("How often the driver is tried.", validator=between(1))


class SparkRun(Run, AwsModel, in_place=("tags",)):
    """One run of a Spark or Spark SQL job in a virtual cluster.

    Give a role, a release and a driver, or else a template. Changing anything except the tags, `wait` and `timeouts`
    starts a new run. A finished run is never started again. See [Runs](../../guides/runs.md).
    """

    API_NAMES: ClassVar[Names] = dict.fromkeys(("triggers", "request_id", "interrupted", "configuration_overrides"))

    virtual_cluster_id: str = arg("The id of the virtual cluster.", validator=check_id)
    name: str | None = arg("The run's name, which need not be unique.", default=None, validator=check_name)
    execution_role_arn: str | None = arg(
        "The ARN of the IAM role that the job runs as.", default=None, validator=check_role
    )
    release_label: str | None = arg(
        "The EMR release, such as `emr-7.2.0-latest`.", default=None, validator=check_release
    )
    job_driver: JobDriver | None = block("What runs. Give one of the two drivers.", as_list=True)
    job_template_id: str | None = arg(
        "The id of a job template that supplies the job.", default=None, validator=check_id, unreadable=True
    )
    job_template_parameters: dict[str, str] | None = arg(
        "Values for the template's parameters.", default=None, validator=length(0, 100), unreadable=True
    )
    configuration_overrides: str | None = arg(
        OVERRIDES_DOC, default=None, null_means="{}", semantic_equals=same_overrides, validator=check_overrides
    )
    retry_policy_configuration: RetryPolicy | None = block("Restart a driver that fails.", as_list=True)
    state: str = output(
        "Its state: `PENDING`, `SUBMITTED`, `RUNNING`, `COMPLETED`, `FAILED`, `CANCEL_PENDING` or `CANCELLED`."
    )
    state_details: str | None = output("More about the state.")
    failure_reason: str | None = output("Why it failed, such as `USER_ERROR`.")
    created_at: str = output("When it was submitted, in RFC 3339 form.", use_state_for_unknown=True)
    finished_at: str | None = output("When it finished, in RFC 3339 form.")

    @config_validator
    def whole_job(self) -> None:
        if self.job_template_id:
            return
        if self.job_template_parameters:
            hint = "Set job_template_id, or remove the parameters."
            raise ProviderError("There is no template.", hint, code="not_applicable", at="job_template_parameters")
        for name in _ESSENTIAL:
            if not getattr(self, name):
                hint = f"Set {', '.join(_ESSENTIAL)}; or set job_template_id."
                raise ProviderError("It is missing.", hint, code="missing_argument", at=name)


class SparkRunResource(ListResource[SparkRun], RunResource[SparkRun]):
    kind = RUN
    import_id_format = "VIRTUAL_CLUSTER_ID/JOB_RUN_ID"
    identity, list_config = BY_CLUSTER_AND_ID, RunFilter
    mark_permissions = "emr-containers:DescribeVirtualCluster, TagResource and UntagResource on the virtual cluster"

    def __init__(self, api: Clients) -> None:
        super().__init__(api)
        self.region, self.tags = Region(api, SERVICE), Tags(api)

    def import_state(self, state: SparkRun, import_id: str) -> None:
        self.region.import_state(state, import_id)
        RUN.parse_import_id(state, self.import_id_format)

    def import_id(self, state: SparkRun) -> str:
        return RUN.import_id(state)

    def stored_scope(self, state: SparkRun) -> Scope:
        return self.region.stored_scope(state)

    def current_scope(self, ctx: Context[SparkRun], state: SparkRun) -> str:
        return self.region.service(ctx, state).account()

    def modify_plan(self, ctx: Context[SparkRun], plan: Plan[SparkRun]) -> None:
        self.tags.modify_plan(plan)
        self.region.modify_plan(plan)
        super().modify_plan(ctx, plan)
        if plan.old and "job_template_id" in (plan.old.unread_arguments or ()) and plan.changed("job_template_id"):
            plan.requires_replace("configuration_overrides", False)  # an import read the template's values into these
            for name in _ESSENTIAL:
                plan.requires_replace(name, not known(plan.new, name) or bool(getattr(plan.new, name)))
        plan_overrides(plan)

    def start(self, ctx: Context[SparkRun], new: SparkRun) -> None:
        service = self.region.service(ctx, new)
        request = to_api(new) | self.tags.request(new) | {"clientToken": new.request_id}
        if overrides := expand_overrides(new.configuration_overrides):
            request["configurationOverrides"] = overrides

        def unmark_unless_started(_: BaseException) -> None:
            if ctx.saved is None:
                self.unmark(ctx, new, required=False)

        with ctx.on_failure(unmark_unless_started):
            if is_markable(new.request_id):
                with self.explaining_denial():
                    ctx.retry_not_found(lambda: self.set_mark(ctx, new, marked=True))
            made = ctx.send_once(
                new,
                send=lambda: once_reachable(service, "start_job_run", **request),
                find=lambda: self._marked(ctx, new),
                unique=True,
            )
        new.id, new.arn = made["id"], made["arn"]

    def find_id(self, ctx: Context[SparkRun], state: SparkRun) -> str | None:
        return (self._marked(ctx, state) or {}).get("id")

    def search_scope(self, new: SparkRun) -> Hashable:
        return new.virtual_cluster_id

    def list_marks(self, ctx: Context[SparkRun], new: SparkRun) -> list[Mark]:
        found = self.api.get(ClusterMarks).request_ids(self.region.service(ctx, new), new.virtual_cluster_id)
        return [{"request_id": each} for each in found]

    def set_mark(self, ctx: Context[SparkRun], state: SparkRun, *, marked: bool) -> None:
        marks = self.api.get(ClusterMarks)
        change = marks.add if marked else marks.remove
        change(self.region.service(ctx, state), state.virtual_cluster_id, str(state.request_id))

    def read_status(self, ctx: Context[SparkRun], state: SparkRun) -> RunStatus:
        found = self._describe(ctx, state)
        from_api(state, found, "arn", "state", "state_details", "failure_reason", "created_at", "finished_at")
        if not self.stored_outcome(state):  # the tags of a finished run cannot be corrected
            self.tags.read_own(state, found.get("tags"))  # ignores other tags, such as a template's job_tags
        because = reason(found)
        return RunStatus(_PHASES.get(state.state, "live"), f"{state.state} ({because})" if because else state.state)

    def stored_outcome(self, state: SparkRun) -> Phase | None:
        return phase if (phase := _PHASES.get(state.state)) in ENDED else None

    def read_inputs(self, ctx: Context[SparkRun], state: SparkRun) -> None:
        found = self._describe(ctx, state)
        from_api(state, found, "name", "retry_policy_configuration", *_ESSENTIAL)
        state.configuration_overrides = flatten_overrides(found.get("configurationOverrides"))
        self.tags.read(state, found.get("tags"))

    def update_run(self, ctx: Context[SparkRun], old: SparkRun, new: SparkRun) -> None:
        try:
            with translate_not_found():
                arn = self._describe(ctx, old)["arn"]
                self.tags.update(self.region.service(ctx, old), arn, old, new, lambda: self._describe(ctx, old))
        except ApiError as error:
            if error.api_code != "ValidationException" or _PHASES.get(self._describe(ctx, old)["state"]) not in ENDED:
                raise
            summary = f"The run {self.label(old)} has finished, so EMR cannot change its tags."
            detail = "The new tags are stored in the state, and the next run gets them."
            ctx.warn(summary, detail, code="tags_not_updated", at="tags")

    def cancel(self, ctx: Context[SparkRun], state: SparkRun) -> None:
        cancel_run(self.region.service(ctx, state), **RUN.address(state))

    def _describe(self, ctx: Context[SparkRun], state: SparkRun) -> Json:
        return describe(self.region.service(ctx, state), RUN, **RUN.address(state))

    def _marked(self, ctx: Context[SparkRun], state: SparkRun) -> Json | None:
        where = to_api(state, "virtual_cluster_id", "name")
        with translate_not_found():
            runs = self.region.service(ctx, state).pages("list_job_runs", RUN.list_key, **where)
        return next((run for run in runs if run.get("clientToken") == state.request_id), None)
