"""Implements `terraform query` for Batch: the filters, and the listing of each type, a page at a time."""

from collections.abc import Iterable, Iterator
from typing import Literal

from resources.clients import Clients
from resources.clients.aws import Service, batch
from resources.common.aws.base import RegionFilter
from resources.common.aws.mapping import Json
from tfplugin import ApiError, IdentitySchema, ListResult, arg

BY_ARN = IdentitySchema("arn")
"""The same resource identity as in hashicorp/aws."""
_SUFFIXES = {batch.DEFINITION.noun: ":{revision}", batch.JOB.noun: " ({status})"}
"""What is added to the display name of a type whose names are not unique."""


class StateFilter(RegionFilter):
    """The results leave out objects that are being deleted."""

    state: Literal["ENABLED", "DISABLED"] | None = arg("List only objects in this state.", default=None)
    status: Literal["CREATING", "UPDATING", "VALID", "INVALID"] | None = arg("List only this status.", default=None)


class DefinitionFilter(RegionFilter):
    """One result for each name: its newest active revision."""

    all_revisions: bool = arg("List every active revision instead.", default=False)


class PolicyFilter(RegionFilter):
    """Lists every scheduling policy of the region."""


class JobFilter(RegionFilter):
    """Lists the jobs that Batch still has a record of, queue by queue. An array or a multi-node job is one result."""

    job_queue: str | None = arg("List only this queue, by its name or ARN.", default=None)
    status: Literal["SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING", "SUCCEEDED", "FAILED"] | None = arg(
        "List only this status.", default=None
    )


def results(
    api: Clients, service: Service, kind: batch.BatchObjectType, where: RegionFilter, found: Iterable[Json]
) -> Iterator[ListResult]:
    """Filter objects by name and tags, and cache each so that reading it needs no second request."""
    for each in found:
        name = each["jobName" if kind is batch.JOB else kind.name]
        if where.matches_name(name) and where.matches_tags(each.get("tags")):
            api.get(batch.BatchReadCache).cache(service, kind, each)
            yield ListResult({"arn": each[kind.arn]}, name + _SUFFIXES.get(kind.noun, "").format_map(each))


def by_state(service: Service, kind: batch.BatchObjectType, where: StateFilter) -> Iterator[Json]:
    """Yield compute environments or job queues."""
    for each in _described(service, kind):
        wanted = where.state in (None, each.get("state")) and where.status in (None, each.get("status"))
        if wanted and each.get("status") not in ("DELETING", "DELETED"):
            yield each


def definitions(service: Service, where: DefinitionFilter) -> Iterator[Json]:
    """Yield the newest active revision of each definition, or all of them.

    Batch lists revisions in no order. So that results need not wait for the last page, one extra call for each page
    asks which of its revisions have a successor. Only those are held back.
    """
    if where.all_revisions:
        yield from _described(service, batch.DEFINITION, status="ACTIVE")
        return
    newest: dict[str, int] = {}
    waiting: dict[str, Json] = {}
    for page in service.each_page(batch.DEFINITION.describe, status="ACTIVE", maxResults=batch.MAX_KEYS):
        fresh = set()
        for each in page.get("jobDefinitions", []):
            if where.matches_name(name := each["jobDefinitionName"]) and each["revision"] > newest.get(name, 0):
                newest[name], waiting[name] = each["revision"], each
                fresh.add(name)
        if fresh and page.get("nextToken"):
            successors = [f"{name}:{newest[name] + 1}" for name in sorted(fresh)]
            followed = batch.describe(service, batch.DEFINITION, jobDefinitions=successors)
            for name in sorted(fresh - {each["jobDefinitionName"] for each in followed}):
                yield waiting.pop(name)
    yield from (waiting[name] for name in sorted(waiting))


def policies(service: Service, where: PolicyFilter) -> Iterator[Json]:
    for page in service.each_page("list_scheduling_policies", maxResults=batch.MAX_KEYS):
        listed = (each["arn"] for each in page.get("schedulingPolicies", []))
        if arns := [arn for arn in listed if where.matches_name(arn.rpartition("/")[2])]:
            yield from batch.describe(service, batch.POLICY, arns=arns)


def jobs(service: Service, where: JobFilter) -> Iterator[Json]:
    if named := (where.job_queue or "").strip():
        yield from _jobs_in(service, named, where)
        return
    for queue in _described(service, batch.QUEUE):
        try:
            if queue.get("status") != "DELETED":
                yield from _jobs_in(service, queue["jobQueueArn"], where)
        except ApiError as error:
            if not batch.message_contains(error, "does not exist", "not found"):
                raise


def _jobs_in(service: Service, queue: str, where: JobFilter) -> Iterator[Json]:
    for status in [where.status] if where.status else (*batch.LIVE, "SUCCEEDED", "FAILED"):
        for page in service.each_page("list_jobs", jobQueue=queue, jobStatus=status, maxResults=batch.MAX_KEYS):
            if ids := [each["jobId"] for each in page["jobSummaryList"] if where.matches_name(each["jobName"])]:
                yield from batch.describe(service, batch.JOB, jobs=ids)


def _described(service: Service, kind: batch.BatchObjectType, **parameters: str) -> Iterator[Json]:
    return service.each(kind.describe, kind.response_key, **parameters)
