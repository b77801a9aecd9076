"""The base class of Batch's resources, apart from jobs: finding an object by name, waiting for it, and deleting it."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from resources.batch import listing
from resources.batch.stale_reads import STALE_SECONDS, SentUpdate
from resources.clients.aws import Service, batch
from resources.common.aws.base import AwsResource, T, account_of, best_effort, is_denied
from resources.common.aws.consistency import wait_for_write
from resources.common.aws.mapping import Json
from resources.common.kube.names import dns_label
from tfplugin import (
    ApiError,
    Cancelled,
    Context,
    ListResult,
    NotFoundError,
    Operation,
    OperationTimeoutError,
    Plan,
    ProviderError,
    UniqueIds,
    clone,
    differs,
    matches,
    under_pulumi,
)

DELETING_SECONDS = 120
"""For how long a refresh waits for a delete that is in progress."""

NAME = matches(r"[\w-]{1,128}", "up to 128 letters, digits, hyphens and underscores")


def check_namespace(name: str) -> None:
    dns_label(name)
    if name == "default" or name.startswith("kube-"):
        hint = "Use a namespace other than default and kube-*."
        raise ProviderError(f"Batch does not run pods in {name}.", hint, code="reserved_namespace")


def same_object(a: str, b: str) -> bool:
    """Return whether two strings name the same object. One may be its name, and the other its ARN."""
    name, arn = sorted((a, b), key=len)
    return a == b or (arn.startswith("arn:") and not name.startswith("arn:") and arn.endswith(f"/{name.lstrip('/')}"))


class BatchResource(AwsResource[T]):
    service_name = "batch"
    kind: ClassVar[batch.BatchObjectType]
    identity = listing.BY_ARN
    list_config: ClassVar[Any] = listing.StateFilter

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str:
        return identity["arn"]

    def list_resources(self, ctx: Operation, where: Any) -> Iterator[ListResult]:
        service = self.service(ctx, where)
        return listing.results(self.api, service, self.kind, where, self.list_objects(service, where))

    def list_objects(self, service: Service, where: Any) -> Iterable[Json]:
        """Yield the objects for a query. `list_resources` then filters them by name and tags."""
        return listing.by_state(service, self.kind, where)

    def key(self, state: T) -> str:
        """Return the ARN or the name to pass to Batch."""
        return state.id or str(getattr(state, "name") or "")  # noqa: B009

    def unique_ids_of(self, found: Json) -> UniqueIds:
        """Return the `unique_ids` of an object that Batch has described. Most have none: an ARN is only a name."""
        return ()

    def is_generated(self, state: T) -> bool:
        """Return whether the provider generated the name. Such a name is unique, and so proves ownership."""
        return False

    def describe(self, ctx: Context[T], state: T) -> Json:
        """Return the object that has this name, without checking that it is the one in the state."""
        return batch.find(self.service(ctx, state), self.kind, self.key(state))

    def find(self, ctx: Context[T], state: T) -> Json:
        """Return the object, or raise NotFoundError if it is gone or another object has its name."""
        return self.verify_found(ctx, state, self.describe(ctx, state))

    def find_batched(self, ctx: Context[T], state: T) -> Json:
        """Do what `find` does, in one request together with other resources' reads."""
        found = self.api.get(batch.BatchReadCache).find(self.service(ctx, state), self.kind, self.key(state))
        return self.verify_found(ctx, state, found)

    def verify_found(self, ctx: Context[T], state: T, found: Json) -> Json:
        self.verify_ownership(state, scope=account_of(found[self.kind.arn]), ids=self.unique_ids_of(found))
        if not (state.arn or ctx.importing or self.is_generated(state)):
            ctx.verify_pending_request(found[self.kind.arn], lambda _: False)  # Batch keeps no token or creation time
        return found

    def find_after_delete(self, ctx: Context[T], state: T) -> Json:
        """Do what `find_batched` does, but wait for a delete that is in progress, as after an interrupted destroy.

        Such an object cannot be updated, and cannot be dropped from the state either, since its delete may still fail.
        """

        def poll() -> Json | None:
            found = self.find(ctx, state)
            return None if found.get("status") == "DELETING" else found

        if (found := self.find_batched(ctx, state)).get("status") == "DELETING":
            with contextlib.suppress(OperationTimeoutError):
                return ctx.wait_until(f"{self._title(state)} to be deleted", poll, seconds=DELETING_SECONDS)
            detail = "It cannot be changed. Once it is gone, an apply creates it again."
            ctx.warn(self._describe_status(found), detail, code="being_deleted")
        return found

    def require_free_name(self, ctx: Context[T], plan: Plan[T]) -> None:
        """Refuse a replacement whose new name is taken, before it destroys the old object. For `validate_plan`."""
        if not (plan.old and plan.replace_attributes):
            return
        wanted, found = clone(plan.config), None
        with best_effort("check the new name"):
            self.service(ctx, wanted)
            if self.key(wanted) and differs(plan.old, wanted, "name", "region"):
                found = self.describe(ctx, wanted)
        if found and found.get("status") != "DELETING":
            raise self._name_taken_error(self.key(wanted), found[self.kind.arn])

    def create_named(self, ctx: Context[T], new: T, operation: str, request: Json) -> str:
        """Create the object exactly once, and return its ARN.

        Batch has no idempotency token. So after a lost response, an object counts as this request's if its name was
        free before and it has the requested settings and tags.
        """
        name, request = self.key(new), request | self.tags.request(new)

        def free() -> bool | None:
            try:
                found = self.describe(ctx, new)
            except NotFoundError:
                return True
            if found.get("status") != "DELETING":
                raise self._name_taken_error(name, found[self.kind.arn])
            return None

        def find() -> Json | None:
            found = self.describe(ctx, new)
            same_tags = self.tags.visible(found.get("tags")) == self.tags.visible(request.get("tags"))
            return found if same_tags and _agrees(request, found) else None

        if not free():
            ctx.wait_until(f"the earlier {self.kind.noun} {name} to be deleted", free)
        try:
            made = ctx.send_once(
                new, send=lambda: self.service(ctx, new).once(operation, **request), find=find, unique=True
            )
        except ApiError as error:
            if batch.message_contains(error, "already exists"):
                raise self._name_taken_error(name, name) from error
            raise
        return str(made[self.kind.arn])

    def wait_stable(self, ctx: Context[T], state: T, update: SentUpdate | None = None) -> Json:
        """Wait until the object is VALID or INVALID and, if an `update` was sent, shows it. Return the object."""
        is_consistent = ctx.grace_period(STALE_SECONDS)

        def poll() -> Json | None:
            found = ctx.retry_not_found(lambda: self.find(ctx, state))
            if update and not update.shows_in(found):
                return None
            if ctx.is_creating and found.get("status") == "DELETING" and not is_consistent():
                return None  # a stale read of an earlier object with this name
            return None if found.get("status") in ("CREATING", "UPDATING") else found

        return ctx.wait_until(self._title(state), poll)

    def update_and_wait(self, ctx: Context[T], state: T, operation: str, request: Json) -> Json:
        """Wait until the object is stable, send an update, and wait until it is stable again."""
        before = self.wait_stable(ctx, state)
        self.call_until_accepted(ctx, state, operation, request)
        return self.wait_stable(ctx, state, SentUpdate(ctx, self._title(state), request, before))

    def update_tags(self, ctx: Context[T], old: T, new: T) -> None:
        self.tags.update(self.service(ctx, old), old.arn, old, new, lambda: self.find(ctx, old))

    def call_until_accepted(self, ctx: Context[T], state: T, operation: str, request: Json, *retry_on: str) -> None:
        """Send an idempotent call. Retry while Batch is busy with the object, or its error has one of these phrases."""
        ctx.retry(
            lambda: self.service(ctx, state).call(operation, **request),
            on=ApiError,
            when=lambda error: batch.message_contains(error, "being modified", *retry_on),
            seconds=math.inf,
        )

    def require_valid(self, found: Json) -> None:
        if found.get("status", "VALID") != "VALID":
            raise ProviderError(self._describe_status(found), code="unexpected_status")

    def warn_if_invalid(self, ctx: Context[T], found: Json) -> None:
        if found.get("status") == "INVALID":
            ctx.warn(self._describe_status(found), "Batch starts no jobs on it in that status.", code="invalid_status")

    def send_delete(self, ctx: Context[T], state: T, operation: str, request: Json, *retry_on: str) -> None:
        """Send a delete call. An error is ignored if an earlier attempt, whose response was lost, has succeeded."""
        try:
            self.call_until_accepted(ctx, state, operation, request, *retry_on)
        except ApiError:
            try:
                if self.find(ctx, state).get("status") == "DELETING":
                    return
            except NotFoundError:
                return
            raise

    @contextlib.contextmanager
    def disabled(self, ctx: Context[T], state: T, found: Json, operation: str, address: Json) -> Iterator[None]:
        """Disable the object, as Batch requires before a delete. Enable it again if the block fails."""
        enabled = found.get("state") != "DISABLED"
        if enabled:
            self.update_and_wait(ctx, state, operation, address | {"state": "DISABLED"})
        try:
            yield
        except (ProviderError, Cancelled):
            if enabled:
                with ctx.cleanup(), contextlib.suppress(ProviderError):
                    self.service(ctx, state).once(operation, **address, state="ENABLED")
                    wait_for_write(ctx, lambda: self.find(ctx, state), lambda it: not it or it["state"] == "ENABLED")
            raise

    def wait_deleted(self, ctx: Context[T], state: T) -> None:
        is_consistent, deleting = ctx.grace_period(STALE_SECONDS), False

        def poll() -> None:
            nonlocal deleting
            found = self.find(ctx, state)
            deleting = deleting or found.get("status") == "DELETING"
            if found.get("status") == "INVALID" and (deleting or is_consistent()):
                hint = "Batch could not delete it. Correct that, and destroy it again."
                raise ProviderError(self._describe_status(found), hint, code="delete_failed")

        ctx.wait_until_gone(self._title(state), poll)

    def queues_using(self, ctx: Context[T], state: T, uses: Callable[[Json], bool]) -> list[Json]:
        """Return the queues that use the object, or [] if listing is denied: Batch itself then refuses the delete."""
        try:
            queues = batch.describe(self.service(ctx, state), batch.QUEUE)
        except ApiError as error:
            if not is_denied(error):
                raise
            return []
        return [queue for queue in queues if queue.get("status") != "DELETED" and uses(queue)]

    def require_unused(self, ctx: Context[T], state: T, name: str, uses: Callable[[Json], bool], hint: str) -> None:
        """Wait for queues that are being updated or deleted to stop using the object. Fail if any other uses it."""
        is_consistent = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))

        def poll() -> bool | None:
            queues = self.queues_using(ctx, state, uses)
            stable = [queue["jobQueueName"] for queue in queues if queue.get("status") not in ("UPDATING", "DELETING")]
            if stable and is_consistent():
                summary = f"The {self.kind.noun} {name} is in use by these job queues: {', '.join(sorted(stable))}."
                raise ProviderError(summary, f"It was not changed. {hint}", code="in_use")
            return None if queues else True

        ctx.wait_until(f"job queues to stop using the {self.kind.noun} {name}", poll)

    def _title(self, state: T) -> str:
        return f"the {self.kind.noun} {self.key(state)}"

    def _describe_status(self, found: Json) -> str:
        reason = found.get("statusReason") or "no reason given"
        return f"The {self.kind.noun} {found[self.kind.name]} is {found['status']}: {reason}"

    def _name_taken_error(self, name: str, import_id: str) -> ProviderError:
        create_first = "Pulumi's default order" if under_pulumi() else "create_before_destroy"
        hint = (
            f'Choose another name, or import it with the id "{import_id}". A replacement that is created before the '
            f"old object is destroyed ({create_first}) needs a new name."
        )
        return ProviderError(f"A {self.kind.noun} named {name} already exists.", hint, code="already_exists", at="name")


def _agrees(request: Any, found: Any) -> bool:
    """Return whether the integers that both have are equal. Batch normalizes other values, and scales desired vCPUs."""
    if isinstance(request, dict) and isinstance(found, dict):
        return all(_agrees(request[key], found[key]) for key in request.keys() & found.keys() - {"desiredvCpus"})
    return not isinstance(request, int) or not request or request == found
