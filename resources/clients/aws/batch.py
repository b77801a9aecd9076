"""Finds AWS Batch objects. During a refresh, concurrent reads share their describe calls."""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from resources.clients import Clients
from resources.clients.aws import Service
from tfplugin import ApiError, GoneError, NotFoundError, ProviderError, RetryableError, log

Json = dict[str, Any]

MAX_KEYS = 100
LIST_AFTER_READS, CALLS_PER_PAGE, MAX_PAGES = 10, 2, 20
LISTING_SECONDS = 30
LIVE = ("SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING")
"""In the order of a job's life, so that listing each in turn misses no job that advances meanwhile."""
STARTED = ("STARTING", "RUNNING")
NAMED_JOBS = 10


class BatchObjectType(NamedTuple):
    """A type of Batch object, and the keys of its describe call."""

    noun: str
    describe: str
    request_key: str
    response_key: str
    arn: str
    name: str
    listing: Json | None = None
    """The parameters with which `describe` lists every live object, or None if it cannot."""


ENVIRONMENT = BatchObjectType(
    "compute environment",
    "describe_compute_environments",
    "computeEnvironments",
    "computeEnvironments",
    "computeEnvironmentArn",
    "computeEnvironmentName",
    {},
)
QUEUE = BatchObjectType("job queue", "describe_job_queues", "jobQueues", "jobQueues", "jobQueueArn", "jobQueueName", {})
DEFINITION = BatchObjectType(
    "job definition",
    "describe_job_definitions",
    "jobDefinitions",
    "jobDefinitions",
    "jobDefinitionArn",
    "jobDefinitionName",
    {"status": "ACTIVE"},
)
POLICY = BatchObjectType(
    "scheduling policy", "describe_scheduling_policies", "arns", "schedulingPolicies", "arn", "name"
)
JOB = BatchObjectType("job", "describe_jobs", "jobs", "jobs", "jobArn", "jobId")


def describe(service: Service, kind: BatchObjectType, **parameters: Any) -> list[Json]:
    return service.pages(kind.describe, kind.response_key, **parameters)


def find(service: Service, kind: BatchObjectType, key: str) -> Json:
    """Return the live object with this name or ARN, from a call that no other read shares."""
    return _require_live(kind, key, _describe_by_key(service, kind, [key]).get(key))


def jobs(service: Service, ids: list[str]) -> list[Json]:
    """Describe these jobs. Those that Batch no longer knows are left out."""
    chunks = (ids[start : start + MAX_KEYS] for start in range(0, len(ids), MAX_KEYS))
    return [job for chunk in chunks for job in describe(service, JOB, jobs=chunk)]


def format_jobs(found: Iterable[Json]) -> str:
    """Return the names and ids of the first few jobs, for a message. It consumes no more of `found` than that."""
    first = list(itertools.islice(found, NAMED_JOBS + 1))
    names = ", ".join(f"{job['jobName']} ({job['jobId']})" for job in first[:NAMED_JOBS])
    return names + (" and more" if len(first) > NAMED_JOBS else "")


def live_jobs(service: Service, queue: str) -> Iterator[Json]:
    """Yield the summaries of a queue's jobs that are not finished, and are not being cancelled or terminated."""
    for status in LIVE:
        for page in service.each_page("list_jobs", jobQueue=queue, jobStatus=status):
            yield from (job for job in page["jobSummaryList"] if not is_stopping(job))


def is_stopping(job: Json) -> bool:
    return bool(job.get("isTerminated") or job.get("isCancelled"))


def is_missing(error: ApiError) -> bool:
    return error.api_code == "ClientException" and message_contains(error, "does not exist", "not found")


def message_contains(error: ApiError, *phrases: str) -> bool:
    """Return whether the error's message has any of these phrases. Batch uses one error code for every client error."""
    return any(phrase in error.api_message.lower() for phrase in phrases)


class BatchReadCache:
    """Batches and caches the provider's reads. Get it with `clients.get(BatchReadCache)`."""

    def __init__(self, clients: Clients) -> None:
        self._readers: dict[tuple[str, str], _Reader] = {}

    def find(self, service: Service, kind: BatchObjectType, key: str) -> Json:
        """Like the module's `find`, but if the type has a listing, the result may be LISTING_SECONDS old."""
        return _require_live(kind, key, self._reader(service, kind).get(service, key))

    def cache(self, service: Service, kind: BatchObjectType, item: Json) -> None:
        """Cache an object that a query has just listed, for the next read of it."""
        self._reader(service, kind).cache([item])

    def _reader(self, service: Service, kind: BatchObjectType) -> "_Reader":
        return self._readers.setdefault((service.region, kind.noun), _Reader(kind))


class _SharedCall:
    """The reads that share one describe call."""

    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.outcome: dict[str, Json] | ProviderError | None = None


class _Reader:
    """Batches the reads of one type in one region. Reads that arrive during a call share the next; there is no timer.

    The CLI asks for about ten objects at a time, and does not say which come next. So once a refresh has proved large,
    pages of the account's listing are prefetched. Their number is limited, because the account may have far more
    objects than the configuration. Only a call by name can show that an object is gone.
    """

    def __init__(self, kind: BatchObjectType) -> None:
        self._kind = kind
        self._lock, self._call_lock = threading.Lock(), threading.Lock()
        self._next = _SharedCall()
        self._cache: dict[str, tuple[float, Json]] = {}
        self._listing = kind.listing
        self._reads = self._calls = self._pages = 0

    def get(self, service: Service, key: str) -> Json | None:
        with self._lock:
            if found := self._take(key):
                return found
            self._reads += 1
            if len(self._next.keys) == MAX_KEYS:
                self._next = _SharedCall()
            shared = self._next
            shared.keys.add(key)
        with service.ctx.locked(self._call_lock, f"Batch to describe the {self._kind.noun} {key}"):
            if shared.outcome is None:
                shared.outcome = self._run(service, shared)
        if not isinstance(shared.outcome, ProviderError):
            return shared.outcome.get(key)
        if isinstance(shared.outcome, RetryableError) or len(shared.keys) == 1:
            raise shared.outcome
        return _describe_by_key(service, self._kind, [key]).get(key)  # another read's key may have caused the error

    def cache(self, items: Iterable[Json]) -> None:
        expires = time.monotonic() + LISTING_SECONDS
        with self._lock:
            for key, item in _index(self._kind, items).items():
                self._cache[key] = expires, item

    def _run(self, service: Service, reads: _SharedCall) -> dict[str, Json] | ProviderError:
        self._prefetch(service)
        with self._lock:
            if self._next is reads:
                self._next = _SharedCall()
            found = {key: item for key in reads.keys if (item := self._take(key))}
        if not (missing := sorted(reads.keys - found.keys())):
            return found
        self._calls += 1
        try:
            return found | _describe_by_key(service, self._kind, missing)
        except ProviderError as error:
            return error

    def _prefetch(self, service: Service) -> None:
        if self._listing is None or self._reads < LIST_AFTER_READS or self._calls < self._pages * CALLS_PER_PAGE:
            return
        self._pages += 1
        try:
            response = service.once(self._kind.describe, **self._listing)
        except ProviderError as error:
            log.info("not reading ahead: %s", error.summary)
            self._listing = None
            return
        more = response.get("nextToken") and self._pages < MAX_PAGES
        self._listing = self._listing | {"nextToken": response["nextToken"]} if more else None
        self.cache(response.get(self._kind.response_key, []))

    def _take(self, key: str) -> Json | None:
        expires, item = self._cache.pop(key, (0.0, None))
        return item if time.monotonic() < expires else None


def _describe_by_key(service: Service, kind: BatchObjectType, keys: list[str]) -> dict[str, Json]:
    return _index(kind, describe(service, kind, **{kind.request_key: keys}))


def _index(kind: BatchObjectType, items: Iterable[Json]) -> dict[str, Json]:
    """Index objects by ARN and by name. Skip DELETED ones, which may be a stale view of an earlier object."""
    found: dict[str, Json] = {}
    for item in items:
        if item.get("status") != "DELETED":
            name = f"{item[kind.name]}:{item['revision']}" if kind is DEFINITION else item[kind.name]
            found[name] = found[item.get(kind.arn) or name] = item
    return found


def _require_live(kind: BatchObjectType, key: str, item: Json | None) -> Json:
    if item is None:
        raise NotFoundError(f"The {kind.noun} {key} does not exist.", "Check its name, the region and the account.")
    if item.get("status") == "INACTIVE":
        raise GoneError(f"The {kind.noun} {key} is deregistered.")
    return item
