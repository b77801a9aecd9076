"""The base class of EMR on EKS resources, and the API calls that they share."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from resources.clients.aws import Service
from resources.common.aws.base import AwsModel, AwsResource, T
from resources.common.aws.mapping import Json
from tfplugin import (
    ApiError,
    Context,
    GoneError,
    NotFoundError,
    Operation,
    PendingRequest,
    ProviderError,
    RetryableError,
    UnconfirmedRequestError,
    matches,
    under_pulumi,
)

SERVICE = "emr-containers"
CLOCK_SKEW = 300
LIVE_RUN = ["PENDING", "SUBMITTED", "RUNNING"]
DELETED_STATES = ("TERMINATING", "TERMINATED")
TERMINATED_WITH_ERRORS = "TERMINATED_WITH_ERRORS"
ARRESTED = "ARRESTED"
STALE_SECONDS = 10
"""For how long EMR may show an object as it was before a change."""
UNREACHABLE_SECONDS = 300
"""For how long EMR may be unable to reach an EKS cluster that has just become active, or is being updated."""
_UNREACHABLE = re.compile(r"not reachable|unreachable|being updated|(?<!virtual )cluster \S+ is not (in )?active", re.I)

check_name = matches(r"[\w./#-]{1,64}", "1 to 64 letters, digits and . _ / # -")
check_id = matches(r"[0-9a-z]{1,64}", "an id of lower-case letters and digits, not a name or an ARN")
check_release = matches(r"[\w./-]{1,64}", "a release label such as emr-7.2.0-latest")
check_role = matches(r"arn:aws[\w-]*:iam::(\d{12})?:role/\S+", "the ARN of an IAM role")


class ObjectType(NamedTuple):
    """One type of EMR object, and how the API names it."""

    noun: str
    """The part of its operations' names, as in `describe_job_run`."""
    describe_key: str
    """The key of the object in a Describe response."""
    list_key: str
    """The key of the objects in a List response."""
    path: str
    """The end of its ARN. The placeholders are the model's fields that identify it."""

    @property
    def words(self) -> str:
        return self.noun.replace("_", " ")

    def address(self, state: AwsModel) -> dict[str, str]:
        """Return the parameters that name the object in a call."""
        return {"id": state.id, **self.within(state)}

    def within(self, state: AwsModel) -> dict[str, str]:
        return {"virtualClusterId": getattr(state, "virtual_cluster_id")} if self._nested else {}  # noqa: B009

    def parse_import_id(self, state: AwsModel, import_id_format: str | None) -> None:
        """Split the import id that `state.id` holds into the fields that identify the object."""
        fields = ("virtual_cluster_id", "id") if self._nested else ("id",)
        groups = {name: f"(?P<{name}>[0-9a-z]{{1,64}})" for name in fields}
        arn = f"arn:[^:]+:{SERVICE}:[^:]+:[^:]+:{self.path.format(**groups)}"
        found = re.fullmatch(arn, state.id) or re.fullmatch("/".join(groups.values()), state.id)
        if not found:
            hint = f"Use {import_id_format}, or the ARN."
            raise ProviderError(f"{state.id[:200]!r} does not name a {self.words}.", hint, code="invalid_import_id")
        for name, value in found.groupdict().items():
            setattr(state, name, value)

    def import_id(self, state: AwsModel) -> str:
        return "/".join(reversed(self.address(state).values())) + (f"@{state.region}" if state.region else "")

    @property
    def _nested(self) -> bool:
        return "virtual_cluster_id" in self.path


CLUSTER = ObjectType("virtual_cluster", "virtualCluster", "virtualClusters", "/virtualclusters/{id}")
TEMPLATE = ObjectType("job_template", "jobTemplate", "templates", "/jobtemplates/{id}")
ENDPOINT = ObjectType(
    "managed_endpoint", "endpoint", "endpoints", "/virtualclusters/{virtual_cluster_id}/endpoints/{id}"
)
RUN = ObjectType("job_run", "jobRun", "jobRuns", "/virtualclusters/{virtual_cluster_id}/jobruns/{id}")


@contextlib.contextmanager
def translate_not_found() -> Iterator[None]:
    """Raise NotFoundError for a missing object. Some calls report that as a ValidationException."""
    try:
        yield
    except ApiError as error:
        denied = re.search(r"does ?n.t exist|not found", error.api_message, re.IGNORECASE)
        if error.api_code == "ResourceNotFoundException" or (error.api_code == "ValidationException" and denied):
            raise NotFoundError(error.summary) from error
        raise


def describe(service: Service, kind: ObjectType, **ids: str) -> Json:
    with translate_not_found():
        found: Json = service.call(f"describe_{kind.noun}", **ids)[kind.describe_key]
        return found


def once_reachable(service: Service, operation: str, **parameters: Any) -> Json:
    """Do `Service.once`, and retry while EMR cannot reach the EKS cluster. EKS has no status to wait for."""

    def unreachable(error: ApiError) -> bool:
        return not isinstance(error, RetryableError) and bool(_UNREACHABLE.search(error.api_message))

    try:
        return service.ctx.retry(
            lambda: service.once(operation, **parameters), on=ApiError, when=unreachable, seconds=UNREACHABLE_SECONDS
        )
    except ApiError as error:
        if unreachable(error):
            error.code = "eks_unreachable"
            error.detail = "Check that the EKS cluster is ACTIVE and has no update in progress, and try again."
        raise


def require_not_deleted(cluster: Json) -> Json:
    if cluster["state"] in DELETED_STATES:
        raise GoneError(f"The virtual cluster {cluster['id']} is {cluster['state']}.")
    return cluster


def reason(found: Json) -> str:
    return ": ".join(found[key] for key in ("failureReason", "stateDetails") if found.get(key))


def cancel_run(service: Service, **ids: str) -> None:
    try:
        with translate_not_found():
            service.ctx.retry(lambda: once_reachable(service, "cancel_job_run", **ids))
    except ApiError as error:
        if "not in a cancellable state" not in error.api_message:
            raise


def terminate(ctx: Operation, service: Service, kind: ObjectType, **ids: str) -> None:
    """Delete a virtual cluster or an endpoint, and wait until it is gone. May raise NotFoundError."""
    title, before = f"{kind.words} {ids['id']}", ""

    def ask() -> None:
        nonlocal before
        state = describe(service, kind, **ids)["state"]
        before = before or state
        if state not in DELETED_STATES:
            with translate_not_found():
                once_reachable(service, f"delete_{kind.noun}", **ids)

    def ended() -> Json | None:
        try:
            found = describe(service, kind, **ids)
        except NotFoundError:
            return {"state": "TERMINATED"}
        if found["state"] == before != "TERMINATED" and not is_consistent():  # this may be a stale read
            return None
        return found if found["state"] in ("TERMINATED", TERMINATED_WITH_ERRORS, ARRESTED) else None

    ctx.retry(ask)
    is_consistent = ctx.grace_period(STALE_SECONDS)
    found = ctx.wait_until(f"the {title} to be deleted", ended)
    if found["state"] == ARRESTED:
        raise ProviderError(
            f"EMR could not delete the {title}, which is {ARRESTED}: {reason(found) or 'it lacks permissions'}",
            "Restore EMR's access to the namespace, and destroy it again.",
            code="delete_failed",
        )
    if found["state"] == TERMINATED_WITH_ERRORS:
        summary = f"The {title} was terminated with errors: {reason(found) or 'no reason given'}"
        advice = "Check the EKS namespace and the load balancers for anything that it left."
        if before != TERMINATED_WITH_ERRORS:
            detail = f"{advice} Then destroy it again, which removes it from the state."
            raise ProviderError(summary, detail, code="terminated_with_errors")
        ctx.warn(summary, advice, code="terminated_with_errors")


class EmrResource(AwsResource[T]):
    service_name = SERVICE
    kind: ClassVar[ObjectType]

    def describe(self, ctx: Context[T], state: T) -> Json:
        state.id = state.id or self._find_unconfirmed(ctx, state)
        return describe(self.service(ctx, state), self.kind, **self.kind.address(state))

    def send_create(self, ctx: Context[T], new: T, request: Json) -> None:
        """Create the object and save its id. Every attempt has the same token, so they all create one object."""
        service = self.service(ctx, new)
        request = request | self.tags.request(new) | {"clientToken": ctx.idempotency_token}
        try:
            made = ctx.send_once(new, send=lambda: once_reachable(service, f"create_{self.kind.noun}", **request))
        except UnconfirmedRequestError as error:
            command = f"aws {SERVICE} list-{self.kind.noun.replace('_', '-')}s"
            by_hand = f" Check with `{command}`, and import it as {self.import_id_format}."
            error.detail += by_hand if under_pulumi() else " The next refresh looks for it."
            raise
        new.id, new.arn = made["id"], made["arn"]
        ctx.save(new)

    def update(self, ctx: Context[T], old: T, new: T) -> None:
        self.describe(ctx, old)
        self.tags.update(self.service(ctx, old), old.arn, old, new, lambda: self.describe(ctx, old))

    def non_unique_name(self, new: T) -> str | None:
        """EMR refuses a second virtual cluster in one namespace."""
        return None if self.kind is CLUSTER else getattr(new, "name")  # noqa: B009

    def rollback(self, ctx: Context[T], made: T, old: T | None) -> bool:
        """Delete the object of a create. Its name need not be unique, so the next apply would create a second one."""
        if old is None:
            ctx.retry_not_found(lambda: self.delete(ctx, made))
        return old is None

    def import_state(self, state: T, import_id: str) -> None:
        super().import_state(state, import_id)
        self.kind.parse_import_id(state, self.import_id_format)

    def import_id(self, state: T) -> str:
        return self.kind.import_id(state)

    def _find_unconfirmed(self, ctx: Context[T], state: T) -> str:
        """Return the id of the object whose create got no response. Listings show no token, so the time decides."""
        name, pending = getattr(state, "name"), ctx.pending_request  # noqa: B009
        with translate_not_found():
            listed = self.service(ctx, state).pages(
                f"list_{self.kind.noun}s", self.kind.list_key, **self.kind.within(state)
            )
        live = [each for each in listed if each.get("name") == name and each.get("state") not in DELETED_STATES]
        near = [each for each in live if not pending or each["createdAt"].timestamp() > pending.since - CLOCK_SKEW]
        if not near:
            raise NotFoundError(f"The {self.kind.words} {name} was never created.")

        def created_by(request: PendingRequest) -> list[Json]:
            return [each for each in near if int(request.since) <= each["createdAt"].timestamp() <= request.until]

        found = next(iter(created_by(pending) if pending else ()), near[-1])
        ctx.verify_pending_request(found["arn"], lambda request: len(created_by(request)) == 1)
        return str(found["id"])
