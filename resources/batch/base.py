"""The steps that Batch's handlers share: finding an object by its name, waiting, and deleting in order."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from resources.batch import listing
from resources.batch.staleness import STALE_SECONDS, Update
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
)

DELETING_SECONDS = 120
"""For how long a refresh waits to learn the outcome of a delete that is under way."""

NAME = matches(r"[\w-]{1,128}", "up to 128 letters, digits, hyphens and underscores")


def check_namespace(name: str) -> None:
    dns_label(name)
    if name == "default" or name.startswith("kube-"):
        raise ProviderError(f"Batch runs no pods in {name}.", "Use a namespace other than default and kube-*.")


def same_object(a: str, b: str) -> bool:
    """Whether one is the name and the other the ARN, which Batch answers with."""
    name, arn = sorted((a, b), key=len)
    return a == b or (arn.startswith("arn:") and not name.startswith("arn:") and arn.endswith(f"/{name.lstrip('/')}"))


class BatchResource(AwsResource[T]):
    service_name = "batch"
    kind: ClassVar[batch.Kind]
    identity = listing.BY_ARN
    list_config: ClassVar[Any] = listing.SwitchedFilter

    def import_id_from_identity(self, ctx: Operation, identity: Mapping[str, str]) -> str:
        return identity["arn"]

    def list_resources(self, ctx: Operation, where: Any) -> Iterator[ListResult]:
        service = self.service(ctx, where)
        return listing.results(self.api, service, self.kind, where, self.everything(service, where))

    def everything(self, service: Service, where: Any) -> Iterable[Json]:
        """For `listing`, which goes on to filter by name and tags."""
        return listing.switched(service, self.kind, where)

    def key(self, state: T) -> str:
        """The ARN or the name by which Batch is asked."""
        return state.id or str(getattr(state, "name") or "")  # noqa: B009

    def ids_of(self, found: Json) -> UniqueIds:
        """The counterpart of `ids`. For most kinds Batch gives none: an ARN is only a name."""
        return ()

    def is_generated(self, state: T) -> bool:
        """Whether the provider made up the name, which then proves whose the object is."""
        return False

    def describe(self, ctx: Context[T], state: T) -> Json:
        """Whatever has the object's name."""
        return batch.find(self.service(ctx, state), self.kind, self.key(state))

    def find(self, ctx: Context[T], state: T) -> Json:
        return self.own(ctx, state, self.describe(ctx, state))

    def refresh(self, ctx: Context[T], state: T) -> Json:
        """Like `find`, in a call that other reads share."""
        found = self.api.get(batch.Readers).find(self.service(ctx, state), self.kind, self.key(state))
        return self.own(ctx, state, found)

    def own(self, ctx: Context[T], state: T, found: Json) -> Json:
        self.verify_ownership(state, scope=account_of(found[self.kind.arn]), ids=self.ids_of(found))
        if not (state.arn or ctx.importing or self.is_generated(state)):
            ctx.verify_pending_request(found[self.kind.arn], lambda _: False)  # Batch keeps neither a token nor a time
        return found

    def refresh_past_delete(self, ctx: Context[T], state: T) -> Json:
        """An interrupted destroy leaves an object that can be neither updated nor given up: its delete may yet fail."""

        def look() -> Json | None:
            found = self.find(ctx, state)
            return None if found.get("status") == "DELETING" else found

        if (found := self.refresh(ctx, state)).get("status") == "DELETING":
            with contextlib.suppress(OperationTimeoutError):
                return ctx.wait_until(f"{self._title(state)} to go", look, seconds=DELETING_SECONDS)
            ctx.warn(self._condition(found), "It cannot be changed. Once it has gone, an apply makes it anew.")
        return found

    def require_free_name(self, ctx: Context[T], plan: Plan[T]) -> None:
        """In `review`: a replacement must not destroy the old object only to find its new name taken."""
        if not (plan.old and plan.replace_attributes):
            return
        wanted, found = clone(plan.config), None
        with best_effort("look for the new name"):
            self.service(ctx, wanted)
            if self.key(wanted) and differs(plan.old, wanted, "name", "region"):
                found = self.describe(ctx, wanted)
        if found and found.get("status") != "DELETING":
            raise self._taken(self.key(wanted), found[self.kind.arn])

    def create_named(self, ctx: Context[T], new: T, operation: str, request: Json) -> str:
        """Gives the ARN. Batch takes no token: ours is what appears now, as it was asked for, under a free name."""
        name, request = self.key(new), request | self.tags.request(new)

        def free() -> bool | None:
            try:
                found = self.describe(ctx, new)
            except NotFoundError:
                return True
            if found.get("status") != "DELETING":
                raise self._taken(name, found[self.kind.arn])
            return None

        def find() -> Json | None:
            found = self.describe(ctx, new)
            same_tags = self.tags.visible(found.get("tags")) == self.tags.visible(request.get("tags"))
            return found if same_tags and _agrees(request, found) else None

        if not free():
            ctx.wait_until(f"the earlier {self.kind.noun} {name} to go", free)
        try:
            made = ctx.send_once(
                new, send=lambda: self.service(ctx, new).once(operation, **request), find=find, unique=True
            )
        except ApiError as error:
            if batch.says(error, "already exists"):
                raise self._taken(name, name) from error
            raise
        return str(made[self.kind.arn])

    def settle(self, ctx: Context[T], state: T, update: Update | None = None) -> Json:
        """Wait until the object is VALID or INVALID, in a description that shows the update."""
        caught_up = ctx.grace_period(STALE_SECONDS)

        def look() -> Json | None:
            found = ctx.retry_not_found(lambda: self.find(ctx, state))
            if update and not update.shows_in(found):
                return None
            if ctx.is_creating and found.get("status") == "DELETING" and not caught_up():  # an earlier one of this name
                return None
            return None if found.get("status") in ("CREATING", "UPDATING") else found

        return ctx.wait_until(self._title(state), look)

    def change(self, ctx: Context[T], state: T, operation: str, request: Json) -> Json:
        """Update the object once it is at rest, and wait until it is at rest again."""
        before = self.settle(ctx, state)
        self.insist(ctx, state, operation, request)
        return self.settle(ctx, state, Update(ctx, self._title(state), request, before))

    def retag(self, ctx: Context[T], old: T, new: T) -> None:
        self.tags.update(self.service(ctx, old), old.arn, old, new, lambda: self.find(ctx, old))

    def insist(self, ctx: Context[T], state: T, operation: str, request: Json, *lagging: str) -> None:
        """Send a repeatable call, again while Batch is busy with the object or gives one of these refusals."""
        ctx.retry(
            lambda: self.service(ctx, state).call(operation, **request),
            on=ApiError,
            when=lambda error: batch.says(error, "being modified", *lagging),
            seconds=math.inf,
        )

    def require_valid(self, found: Json) -> None:
        if found.get("status", "VALID") != "VALID":
            raise ProviderError(self._condition(found))

    def warn_if_invalid(self, ctx: Context[T], found: Json) -> None:
        if found.get("status") == "INVALID":
            ctx.warn(self._condition(found), "Batch starts no jobs on it in that status.")

    def remove(self, ctx: Context[T], state: T, operation: str, request: Json, *lagging: str) -> None:
        """Send a delete call. A refusal is none if an earlier, unanswered try has done the work."""
        try:
            self.insist(ctx, state, operation, request, *lagging)
        except ApiError:
            try:
                if self.find(ctx, state).get("status") == "DELETING":
                    return
            except NotFoundError:
                return
            raise

    @contextlib.contextmanager
    def disabled(self, ctx: Context[T], state: T, found: Json, operation: str, address: Json) -> Iterator[None]:
        """Batch deletes only what is disabled. If the delete then fails, the object has work to go on with."""
        enabled = found.get("state") != "DISABLED"
        if enabled:
            self.change(ctx, state, operation, address | {"state": "DISABLED"})
        try:
            yield
        except (ProviderError, Cancelled):
            if enabled:
                with ctx.cleanup(), contextlib.suppress(ProviderError):
                    self.service(ctx, state).once(operation, **address, state="ENABLED")
                    wait_for_write(ctx, lambda: self.find(ctx, state), lambda it: not it or it["state"] == "ENABLED")
            raise

    def await_removal(self, ctx: Context[T], state: T) -> None:
        caught_up, deleting = ctx.grace_period(STALE_SECONDS), False

        def look() -> None:
            nonlocal deleting
            found = self.find(ctx, state)
            deleting = deleting or found.get("status") == "DELETING"
            if found.get("status") == "INVALID" and (deleting or caught_up()):
                raise ProviderError(
                    self._condition(found), "Batch could not delete it. Correct that, and destroy it again."
                )

        ctx.wait_until_gone(self._title(state), look)

    def queues_using(self, ctx: Context[T], state: T, uses: Callable[[Json], bool]) -> list[Json]:
        """None of them, if the caller may not list queues: Batch itself refuses to delete what a queue uses."""
        try:
            queues = batch.describe(self.service(ctx, state), batch.QUEUE)
        except ApiError as error:
            if not is_denied(error):
                raise
            return []
        return [queue for queue in queues if queue.get("status") != "DELETED" and uses(queue)]

    def require_unused(self, ctx: Context[T], state: T, name: str, uses: Callable[[Json], bool], hint: str) -> None:
        """Wait for queues that are letting go of the object, and name those that are not."""
        caught_up = ctx.grace_period(min(STALE_SECONDS, ctx.remaining / 4))

        def look() -> bool | None:
            queues = self.queues_using(ctx, state, uses)
            firm = [queue["jobQueueName"] for queue in queues if queue.get("status") not in ("UPDATING", "DELETING")]
            if firm and caught_up():
                summary = f"The {self.kind.noun} {name} is in use by these job queues: {', '.join(sorted(firm))}."
                raise ProviderError(summary, f"It was left as it is. {hint}")
            return None if queues else True

        ctx.wait_until(f"job queues to let go of the {self.kind.noun} {name}", look)

    def _title(self, state: T) -> str:
        return f"the {self.kind.noun} {self.key(state)}"

    def _condition(self, found: Json) -> str:
        reason = found.get("statusReason") or "no reason given"
        return f"The {self.kind.noun} {found[self.kind.name]} is {found['status']}: {reason}"

    def _taken(self, name: str, import_id: str) -> ProviderError:
        hint = (
            f'Choose another name, or import it with the id "{import_id}". A replacement that is made before the '
            "old one is destroyed (create_before_destroy, or Pulumi's default) needs a new name."
        )
        return ProviderError(f"A {self.kind.noun} named {name} already exists.", hint, at="name")


def _agrees(request: Any, found: Any) -> bool:
    """In the whole numbers that both have. Batch respells the rest, and scales the desired vCPUs by itself."""
    if isinstance(request, dict) and isinstance(found, dict):
        return all(_agrees(request[key], found[key]) for key in request.keys() & found.keys() - {"desiredvCpus"})
    return not isinstance(request, int) or not request or request == found
