"""muster_batch_job_definition."""

import contextlib
import json
from collections.abc import Iterator

from resources.batch import listing, properties
from resources.batch.base import BatchResource
from resources.batch.definition import revisions
from resources.batch.definition.model import DOCUMENTS, PLAIN, REVISED, Definition
from resources.batch.definition.pod import Pod, forget_defaults, newly_root
from resources.clients.aws import Service, batch
from resources.common.aws.base import account_of, account_scope, best_effort
from resources.common.aws.consistency import wait_until_created, wait_until_deleted
from resources.common.aws.mapping import Json, camel, from_api, to_api
from resources.common.dropped_settings import warn_of_dropped
from tfplugin import (
    ApiError,
    Context,
    GoneError,
    NotFoundError,
    Plan,
    ProviderError,
    Scope,
    UnconfirmedRequestError,
    UnknownValueError,
    clone,
    known,
    make_unknown,
    under_pulumi,
)

SUCCEEDS = "muster:succeeds"
"""Marks a revision that took the place of the one in the state when no host was left to record that."""


class DefinitionResource(BatchResource[Definition]):
    kind = batch.DEFINITION
    moves_from = ("aws_batch_job_definition",)
    import_id_format = "ARN or NAME:REVISION"
    list_config = listing.DefinitionFilter

    def everything(self, service: Service, where: listing.DefinitionFilter) -> Iterator[Json]:
        return listing.definitions(service, where)

    def import_state(self, state: Definition, import_id: str) -> None:
        super().import_state(state, import_id)
        if not _names_revision(state.id) and not under_pulumi():
            raise ProviderError(f"{state.id[:200]!r} names no revision.", "Add it, as in etl:3.")

    def import_id(self, state: Definition) -> str:
        return self.key(state)

    def key(self, state: Definition) -> str:
        return state.arn or state.id

    def non_unique_name(self, new: Definition) -> str:
        return new.name

    def stored_scope(self, state: Definition) -> Scope:
        return account_scope(account_of(self.key(state) or state.superseded_arn))

    def modify_plan(self, ctx: Context[Definition], plan: Plan[Definition]) -> None:
        super().modify_plan(ctx, plan)
        plan.new.superseded_arn = None
        properties.review_documents(ctx, plan, DOCUMENTS)
        if plan.old is None:
            return
        with contextlib.suppress(UnknownValueError):
            if (pod := _pod(plan.new)) and (written := _pod(plan.config)):
                forget_defaults(pod, written)
                self._recover_root(ctx, plan.old, pod)
        revised = False
        for name in REVISED if plan.changed(*REVISED) else ():
            if known(plan.config, name) and revisions.of_model(plan.old, name) == revisions.of_model(plan.new, name):
                plan.keep_prior(name)
            else:
                revised = True
        if revised and not self._is_registered(ctx, plan.old, plan):
            make_unknown(plan.new, "id", "arn", "revision")
            if under_pulumi():
                plan.new.id = plan.old.arn_prefix

    def validate_plan(self, ctx: Context[Definition], plan: Plan[Definition]) -> None:
        """Of a revision that someone else registered, neither the state nor the configuration need have all."""
        if plan.old and not ctx.created_at and (plan.replace_attributes or not known(plan.new, "arn")):
            with best_effort("read the revision"):
                lost = revisions.dropped(self.refresh(ctx, plan.old), plan.new)
                warn_of_dropped(ctx, f"The revision that follows {plan.old.name}:{plan.old.revision}", lost)

    def create(self, ctx: Context[Definition], new: Definition) -> None:
        self._register(ctx, None, new)

    def read(self, ctx: Context[Definition], state: Definition) -> None:
        """A revision never changes, so what the state holds of it stays. That spares comparing Batch's spelling."""
        found = self._revision(ctx, state)
        undone = found["jobDefinitionArn"] == state.superseded_arn
        if undone or (not state.arn and not state.deregister_on_new_revision):
            state.superseded_arn = None
        hollow = not any(getattr(state, name) for name in (*DOCUMENTS, "eks_properties"))  # imported, or moved so
        if undone or hollow or (state.arn and state.arn != found["jobDefinitionArn"]):
            from_api(state, found, "name", *PLAIN)
            for name in DOCUMENTS:
                document = found.get(camel(name))
                setattr(state, name, json.dumps(document, separators=(",", ":"), sort_keys=True) if document else None)
        if state.scheduling_priority is None:
            state.scheduling_priority = found.get("schedulingPriority") or None
        _identify(state, found)
        self.tags.read(state, found.get("tags"))

    def update(self, ctx: Context[Definition], old: Definition, new: Definition) -> None:
        if not old.arn:
            raise ProviderError("The last update got no answer, so its outcome is unknown.", "Apply with a refresh.")
        self.find(ctx, old)
        if old.superseded_arn:
            self._deregister(ctx, old, old.superseded_arn)
        if new.arn:  # the plan alone decides on a revision
            self.retag(ctx, old, new)
            return
        self._register(ctx, old, new)
        if new.deregister_on_new_revision:
            new.superseded_arn = old.arn
            ctx.save(new)
            self._deregister(ctx, old, old.arn)
            new.superseded_arn = None

    def delete(self, ctx: Context[Definition], old: Definition) -> None:
        if old.arn:
            with contextlib.suppress(GoneError):
                self.find(ctx, old)
        else:
            self.read(ctx, old)
        for arn in filter(None, (old.superseded_arn, old.arn)):
            self._deregister(ctx, old, arn)

    def rollback(self, ctx: Context[Definition], made: Definition, old: Definition | None) -> bool:
        """Jobs must not be left with no revision: once the old one has gone the new one stays, for the next read."""
        if not made.arn or (old and made.arn == old.arn):
            return False
        try:
            if old:
                self.find(ctx, old)
        except GoneError:
            self.service(ctx, made).call("tag_resource", resourceArn=made.arn, tags={SUCCEEDS: old and old.arn})
            return False
        self._deregister(ctx, made, made.arn)
        return True

    def _is_registered(self, ctx: Context[Definition], old: Definition, plan: Plan[Definition]) -> bool:
        """Whether the configuration only catches up with a revision that someone else registered."""
        if ctx.created_at or not old.arn or not known(plan.config, *REVISED):
            return False
        with contextlib.suppress(UnknownValueError, NotFoundError):
            return revisions.of_answer(self.refresh(ctx, old)) == revisions.of_model(plan.new, *REVISED)
        return False

    def _recover_root(self, ctx: Context[Definition], old: Definition, wanted: Pod) -> None:
        """hashicorp/aws sends the id 0 whether or not it is configured, so a moved state leaves it out."""
        if (held := _pod(old)) and (gaps := newly_root(held, wanted)):
            live = clone(held)
            from_api(live, self.refresh(ctx, old)["eksProperties"]["podProperties"])
            for security, name in set(gaps) & set(newly_root(held, live)):
                setattr(security, name, 0)

    def _revision(self, ctx: Context[Definition], state: Definition) -> Json:
        key = self.key(state)
        if not key:  # a register call was never answered: what it made, or else the revision before it
            if found := self._registered(ctx, state):
                return found
            if state.superseded_arn:
                return batch.find(self.service(ctx, state), self.kind, state.superseded_arn)
            raise NotFoundError(f"The job definition {state.name} was never registered.")
        if not _names_revision(key):  # Pulumi's id
            state.name = key.rpartition("/")[2]
            if not (active := self._active(ctx, state)):
                raise NotFoundError(f"The job definition {state.name} has no active revision.")
            return self.own(ctx, state, active[-1])
        try:
            return self.refresh(ctx, state)
        except GoneError:
            active = self._active(ctx, state) if state.arn else []
            if successor := next((each for each in active if each.get("tags", {}).get(SUCCEEDS) == state.arn), None):
                return successor
            raise

    def _register(self, ctx: Context[Definition], old: Definition | None, new: Definition) -> None:
        """Batch takes no token, so after an unanswered call look for a new revision with this content."""
        request = to_api(new, "name", *PLAIN, written=ctx.config) | properties.documents(new, DOCUMENTS)
        request |= self.tags.request(new, old)
        pending = clone(new)
        pending.id = pending.arn = ""
        pending.superseded_arn, pending.tags_all = old.arn if old else None, request.get("tags", {})
        pending.revision = 1 + max((each["revision"] for each in self._active(ctx, new)), default=0)
        service = self.service(ctx, new)
        try:
            made = ctx.send_once(
                pending,
                send=lambda: service.once("register_job_definition", **request),
                find=lambda: self._registered(ctx, pending),
            )
        except UnconfirmedRequestError as error:
            if error.absent:  # content is too weak a proof to be taken for whatever is registered later
                ctx.discard_saved()
            else:
                error.detail += (
                    f" Revision {pending.revision} or a later one may be registered. The next refresh looks for it. "
                    f'Under Pulumi, look yourself: its import id would be "{new.name}:{pending.revision}".'
                )
            raise
        _identify(new, made)
        if new.revision > 1:  # a job that names the definition could get the revision before it
            wait_until_created(ctx, lambda: self.describe(ctx, new))

    def _active(self, ctx: Context[Definition], state: Definition) -> list[Json]:
        """Oldest first."""
        found = batch.describe(self.service(ctx, state), self.kind, jobDefinitionName=state.name, status="ACTIVE")
        return sorted(found, key=lambda each: each["revision"])

    def _registered(self, ctx: Context[Definition], pending: Definition) -> Json | None:
        wanted = revisions.of_model(pending, *REVISED)
        for each in self._active(ctx, pending):
            alike = revisions.of_answer(each) == wanted
            same_tags = self.tags.visible(each.get("tags")) == self.tags.visible(pending.tags_all)
            if each["revision"] >= pending.revision and alike and same_tags:
                self.verify_ownership(pending, scope=account_of(each["jobDefinitionArn"]))
                return each
        return None

    def _deregister(self, ctx: Context[Definition], state: Definition, arn: str) -> None:
        service = self.service(ctx, state)
        try:
            service.call("deregister_job_definition", jobDefinition=arn)
        except ApiError as error:
            try:
                batch.find(service, self.kind, arn)
            except NotFoundError:
                return
            except ApiError:
                pass
            raise ProviderError(error.summary, f"The revision {arn} is still active. {error.detail}".strip()) from error
        wait_until_deleted(ctx, lambda: batch.find(service, self.kind, arn))


def _names_revision(key: str) -> bool:
    return ":" in key and key.rpartition(":")[2].isdecimal()


def _identify(state: Definition, found: Json) -> None:
    state.arn, state.revision = found["jobDefinitionArn"], found["revision"]
    state.arn_prefix = state.arn.rpartition(":")[0]
    state.id = state.arn_prefix if under_pulumi() else state.arn


def _pod(state: Definition) -> Pod | None:
    return state.eks_properties.pod_properties if state.eks_properties else None
