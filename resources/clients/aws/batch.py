"""Looking up AWS Batch objects, with the describe calls of a refresh shared."""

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
"""In a job's order, so that a listing of each in turn misses none that moves on meanwhile."""
STARTED = ("STARTING", "RUNNING")
NAMED_JOBS = 10


class Kind(NamedTuple):
    noun: str
    describe: str
    asks: str
    answers: str
    arn: str
    name: str
    listing: Json | None = None
    """What makes `describe` list every live object, if it can."""


ENVIRONMENT = Kind(
    "compute environment",
    "describe_compute_environments",
    "computeEnvironments",
    "computeEnvironments",
    "computeEnvironmentArn",
    "computeEnvironmentName",
    {},
)
QUEUE = Kind("job queue", "describe_job_queues", "jobQueues", "jobQueues", "jobQueueArn", "jobQueueName", {})
DEFINITION = Kind(
    "job definition",
    "describe_job_definitions",
    "jobDefinitions",
    "jobDefinitions",
    "jobDefinitionArn",
    "jobDefinitionName",
    {"status": "ACTIVE"},
)
POLICY = Kind("scheduling policy", "describe_scheduling_policies", "arns", "schedulingPolicies", "arn", "name")
JOB = Kind("job", "describe_jobs", "jobs", "jobs", "jobArn", "jobId")


def describe(service: Service, kind: Kind, **parameters: Any) -> list[Json]:
    return service.pages(kind.describe, kind.answers, **parameters)


def find(service: Service, kind: Kind, key: str) -> Json:
    """The live object with this name or ARN, from a call of its own."""
    return _live(kind, key, _named(service, kind, [key]).get(key))


def jobs(service: Service, ids: list[str]) -> list[Json]:
    """Describe those of these jobs that Batch still knows."""
    chunks = (ids[start : start + MAX_KEYS] for start in range(0, len(ids), MAX_KEYS))
    return [job for chunk in chunks for job in describe(service, JOB, jobs=chunk)]


def name_jobs(found: Iterable[Json]) -> str:
    """The first few jobs by name and id, for a message. It reads no more of `found` than that takes."""
    first = list(itertools.islice(found, NAMED_JOBS + 1))
    names = ", ".join(f"{job['jobName']} ({job['jobId']})" for job in first[:NAMED_JOBS])
    return names + (" and more" if len(first) > NAMED_JOBS else "")


def live_jobs(service: Service, queue: str) -> Iterator[Json]:
    """Summaries of those that have not ended, and that nobody has asked to."""
    for status in LIVE:
        for page in service.each_page("list_jobs", jobQueue=queue, jobStatus=status):
            yield from (job for job in page["jobSummaryList"] if not is_ending(job))


def is_ending(job: Json) -> bool:
    return bool(job.get("isTerminated") or job.get("isCancelled"))


def is_missing(error: ApiError) -> bool:
    return error.api_code == "ClientException" and says(error, "does not exist", "not found")


def says(error: ApiError, *phrases: str) -> bool:
    """Batch has one code for every refusal, and tells them apart by their text."""
    return any(phrase in error.api_message.lower() for phrase in phrases)


class Readers:
    """The provider's shared reads. Get it with `clients.get(Readers)`."""

    def __init__(self, clients: Clients) -> None:
        self._readers: dict[tuple[str, str], _Reader] = {}

    def find(self, service: Service, kind: Kind, key: str) -> Json:
        """Like `find`, but for a kind with a listing the answer may be LISTING_SECONDS old."""
        return _live(kind, key, self._reader(service, kind).get(service, key))

    def offer(self, service: Service, kind: Kind, item: Json) -> None:
        """Let what a query has just seen answer the next read of it."""
        self._reader(service, kind).hold([item])

    def _reader(self, service: Service, kind: Kind) -> "_Reader":
        return self._readers.setdefault((service.region, kind.noun), _Reader(kind))


class _Round:
    """The reads that one describe call answers."""

    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.outcome: dict[str, Json] | ProviderError | None = None


class _Reader:
    """No read waits on a timer. Those that arrive during a call share the next one.

    The host asks for about ten objects at a time and does not say which come next. So once a
    refresh has proved large, pages of the account's listing are read ahead. They are rationed,
    since the account may hold far more than the configuration does. Only a call by name can
    declare an object gone.
    """

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._next = _Round()
        self._ahead: dict[str, tuple[float, Json]] = {}
        self._listing = kind.listing
        self._reads = self._calls = self._pages = 0

    def get(self, service: Service, key: str) -> Json | None:
        with self._lock:
            if found := self._take(key):
                return found
            self._reads += 1
            if len(self._next.keys) == MAX_KEYS:
                self._next = _Round()
            mine = self._next
            mine.keys.add(key)
        with service.ctx.locked(self._turn, f"Batch to describe the {self._kind.noun} {key}"):
            if mine.outcome is None:
                mine.outcome = self._run(service, mine)
        if not isinstance(mine.outcome, ProviderError):
            return mine.outcome.get(key)
        if isinstance(mine.outcome, RetryableError) or len(mine.keys) == 1:
            raise mine.outcome
        return _named(service, self._kind, [key]).get(key)  # the refusal may be of another's key

    def hold(self, items: Iterable[Json]) -> None:
        expires = time.monotonic() + LISTING_SECONDS
        with self._lock:
            for key, item in _index(self._kind, items).items():
                self._ahead[key] = expires, item

    def _run(self, service: Service, reads: _Round) -> dict[str, Json] | ProviderError:
        self._read_ahead(service)
        with self._lock:
            if self._next is reads:
                self._next = _Round()
            found = {key: item for key in reads.keys if (item := self._take(key))}
        if not (missing := sorted(reads.keys - found.keys())):
            return found
        self._calls += 1
        try:
            return found | _named(service, self._kind, missing)
        except ProviderError as problem:
            return problem

    def _read_ahead(self, service: Service) -> None:
        if self._listing is None or self._reads < LIST_AFTER_READS or self._calls < self._pages * CALLS_PER_PAGE:
            return
        self._pages += 1
        try:
            answer = service.once(self._kind.describe, **self._listing)
        except ProviderError as problem:
            log.info("not reading ahead: %s", problem.summary)
            self._listing = None
            return
        more = answer.get("nextToken") and self._pages < MAX_PAGES
        self._listing = self._listing | {"nextToken": answer["nextToken"]} if more else None
        self.hold(answer.get(self._kind.answers, []))

    def _take(self, key: str) -> Json | None:
        expires, item = self._ahead.pop(key, (0.0, None))
        return item if time.monotonic() < expires else None


def _named(service: Service, kind: Kind, keys: list[str]) -> dict[str, Json]:
    return _index(kind, describe(service, kind, **{kind.asks: keys}))


def _index(kind: Kind, items: Iterable[Json]) -> dict[str, Json]:
    """By ARN and by name. One that is DELETED may be a stale view of an earlier one of that name."""
    found: dict[str, Json] = {}
    for item in items:
        if item.get("status") != "DELETED":
            name = f"{item[kind.name]}:{item['revision']}" if kind is DEFINITION else item[kind.name]
            found[name] = found[item.get(kind.arn) or name] = item
    return found


def _live(kind: Kind, key: str, item: Json | None) -> Json:
    if item is None:
        raise NotFoundError(f"The {kind.noun} {key} does not exist.", "Check its name, the region and the account.")
    if item.get("status") == "INACTIVE":
        raise GoneError(f"The {kind.noun} {key} is deregistered.")
    return item
