"""The handler of muster_batch_job_definition. An update registers a new revision, and deregisters the old one."""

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
"""The tag of a revision that replaced the one in the state after the CLI had died. The next read finds it by this."""


class DefinitionResource(BatchResource[Definition]):
    kind = batch.DEFINITION
    moves_from = ("aws_batch_job_definition",)
    import_id_format = "ARN or NAME:REVISION"
    list_config = listing.DefinitionFilter

    def list_objects(self, service: Service, where: listing.DefinitionFilter) -> Iterator[Json]:
        return listing.definitions(service, where)

    def import_state(self, state: Definition, import_id: str) -> None:
        super().import_state(state, import_id)
        if not _names_revision(state.id) and not under_pulumi():
            summary = f"{state.id[:200]!r} has no revision."
            raise ProviderError(summary, "Add one, as in etl:3.", code="invalid_import_id")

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
        properties.validate_documents(ctx, plan, DOCUMENTS)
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
        """Warn about settings that the next revision will lose, if someone else registered the current one."""
        if plan.old and not ctx.created_at and (plan.replace_attributes or not known(plan.new, "arn")):
            with best_effort("read the revision"):
                lost = revisions.dropped(self.find_batched(ctx, plan.old), plan.new)
                warn_of_dropped(ctx, f"The revision that follows {plan.old.name}:{plan.old.revision}", lost)

    def create(self, ctx: Context[Definition], new: Definition) -> None:
        self._register(ctx, None, new)

    def read(self, ctx: Context[Definition], state: Definition) -> None:
        """Read the revision. It never changes, so the stored arguments stay and need not be compared with Batch's."""
        found = self._revision(ctx, state)
        undone = found["jobDefinitionArn"] == state.superseded_arn
        if undone or (not state.arn and not state.deregister_on_new_revision):
            state.superseded_arn = None
        is_empty = not any(getattr(state, name) for name in (*DOCUMENTS, "eks_properties"))  # as after an import
        if undone or is_empty or (state.arn and state.arn != found["jobDefinitionArn"]):
            from_api(state, found, "name", *PLAIN)
            for name in DOCUMENTS:
                document = found.get(camel(name))
                setattr(state, name, json.dumps(document, separators=(",", ":"), sort_keys=True) if document else None)
        if state.scheduling_priority is None:
            state.scheduling_priority = found.get("schedulingPriority") or None
        _set_ids(state, found)
        self.tags.read(state, found.get("tags"))

    def update(self, ctx: Context[Definition], old: Definition, new: Definition) -> None:
        if not old.arn:
            summary = "The last update got no response, so its outcome is unknown."
            raise ProviderError(summary, "Apply with a refresh.", code="request_unconfirmed")
        self.find(ctx, old)
        if old.superseded_arn:
            self._deregister(ctx, old, old.superseded_arn)
        if new.arn:  # the plan has decided that no new revision is needed
            self.update_tags(ctx, old, new)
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
        """Deregister the new revision, unless the old one is gone already. Then tag it for the next read to find."""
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
        """Return whether the configuration only catches up with a revision that someone else has registered."""
        if ctx.created_at or not old.arn or not known(plan.config, *REVISED):
            return False
        with contextlib.suppress(UnknownValueError, NotFoundError):
            return revisions.of_response(self.find_batched(ctx, old)) == revisions.of_model(plan.new, *REVISED)
        return False

    def _recover_root(self, ctx: Context[Definition], old: Definition, wanted: Pod) -> None:
        """Restore a user or group id of 0 that a moved state lacks: hashicorp/aws stores 0 for an unset one too."""
        if (stored := _pod(old)) and (gaps := newly_root(stored, wanted)):
            live = clone(stored)
            from_api(live, self.find_batched(ctx, old)["eksProperties"]["podProperties"])
            for security, name in set(gaps) & set(newly_root(stored, live)):
                setattr(security, name, 0)

    def _revision(self, ctx: Context[Definition], state: Definition) -> Json:
        key = self.key(state)
        if not key:  # a register call got no response: find what it registered, or else the revision before it
            if found := self._registered(ctx, state):
                return found
            if state.superseded_arn:
                return batch.find(self.service(ctx, state), self.kind, state.superseded_arn)
            raise NotFoundError(f"The job definition {state.name} was never registered.")
        if not _names_revision(key):  # Pulumi's id
            state.name = key.rpartition("/")[2]
            if not (active := self._active(ctx, state)):
                raise NotFoundError(f"The job definition {state.name} has no active revision.")
            return self.verify_found(ctx, state, active[-1])
        try:
            return self.find_batched(ctx, state)
        except GoneError:
            active = self._active(ctx, state) if state.arn else []
            if successor := next((each for each in active if each.get("tags", {}).get(SUCCEEDS) == state.arn), None):
                return successor
            raise

    def _register(self, ctx: Context[Definition], old: Definition | None, new: Definition) -> None:
        """Register a revision. Batch has no idempotency token, so after a lost response it is found by its content."""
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
            if error.absent:  # otherwise a revision with this content that someone registers later would be adopted
                ctx.discard_saved()
            else:
                error.detail += f" Revision {pending.revision} or a later one may be registered. "
                by_hand = f'Check for it: its import id would be "{new.name}:{pending.revision}".'
                error.detail += by_hand if under_pulumi() else "The next refresh looks for it."
            raise
        _set_ids(new, made)
        if new.revision > 1:  # until Batch shows it, a job that names the definition would get the revision before
            wait_until_created(ctx, lambda: self.describe(ctx, new))

    def _active(self, ctx: Context[Definition], state: Definition) -> list[Json]:
        """Return the definition's active revisions, oldest first."""
        found = batch.describe(self.service(ctx, state), self.kind, jobDefinitionName=state.name, status="ACTIVE")
        return sorted(found, key=lambda each: each["revision"])

    def _registered(self, ctx: Context[Definition], pending: Definition) -> Json | None:
        wanted = revisions.of_model(pending, *REVISED)
        for each in self._active(ctx, pending):
            alike = revisions.of_response(each) == wanted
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
            detail = f"The revision {arn} is still active. {error.detail}".strip()
            raise ProviderError(error.summary, detail, code="deregister_failed") from error
        wait_until_deleted(ctx, lambda: batch.find(service, self.kind, arn))


def _names_revision(key: str) -> bool:
    return ":" in key and key.rpartition(":")[2].isdecimal()


def _set_ids(state: Definition, found: Json) -> None:
    state.arn, state.revision = found["jobDefinitionArn"], found["revision"]
    state.arn_prefix = state.arn.rpartition(":")[0]
    state.id = state.arn_prefix if under_pulumi() else state.arn


def _pod(state: Definition) -> Pod | None:
    return state.eks_properties.pod_properties if state.eks_properties else None
