"""The base class of the cluster and image resources, which plans a stack and creates it exactly once."""

import contextlib
import time
from abc import abstractmethod
from typing import Generic, TypeVar

from resources.clients import Clients
from resources.clients.pcluster import Json, Pcluster, RefusedError
from resources.common.aws.base import account_scope
from resources.parallelcluster.account import find_current_account
from resources.parallelcluster.arguments import StackModel, region_in
from resources.parallelcluster.remote import RemoteStack, creation_time
from tfplugin import (
    Context,
    NotFoundError,
    PendingRequest,
    Plan,
    ProviderError,
    Resource,
    Scope,
    UniqueIds,
    known,
    replace_command,
)

S = TypeVar("S", bound=StackModel)


class StackResource(Resource[S, Clients], Generic[S]):
    name_field: str
    document_field: str

    @abstractmethod
    def make_remote(self, api: Pcluster, model: S) -> RemoteStack: ...

    def name_conflict_hint(self) -> str:
        """Return further advice for when the name is in use."""
        return ""

    def document(self, model: S) -> str | None:
        """Return the YAML that the object is built from."""
        text: str | None = getattr(model, self.document_field)
        return text

    def display_name(self, state: S) -> str | None:
        return getattr(state, self.name_field) or state.id or None

    def stored_scope(self, state: S) -> Scope:
        return account_scope(state.account)

    def current_scope(self, ctx: Context[S], state: S) -> str | None:
        return find_current_account(
            self.remote(ctx, state).api, state.account, state.api_endpoint, self.lasting_stack(state)
        )

    def lasting_stack(self, state: S) -> str | None:
        """Return the ARN of the object's stack, if that stack exists for as long as the object does."""
        return None

    def unique_ids(self, state: S) -> UniqueIds:
        return state.ids

    def remote(self, ctx: Context[S], model: S) -> RemoteStack:
        """Return a `RemoteStack` that verifies each description against the model, then fills its outputs."""
        remote = self.make_remote(Pcluster(self.api, ctx, model.region or region_in(self.document(model))), model)

        def matches_request(found: Json, pending: PendingRequest) -> bool:
            return creation_time(found) <= pending.until and remote.was_built_from(found, self.document(model) or "")

        def verify(found: Json) -> None:
            (live := type(model)(region="")).flatten(found)
            self.verify_ownership(model, scope=live.account, ids=live.ids)
            if not (any(model.ids) or ctx.importing or ctx.verb == "create"):
                ctx.verify_pending_request(self.import_id(model), lambda pending: matches_request(found, pending))
            model.flatten(found)

        remote.verify = verify
        remote.redactor.configurations.append(self.document(model))
        return remote

    def modify_plan(self, ctx: Context[S], plan: Plan[S]) -> None:
        # An unknown region is nearly always the same one. If it is not, the CLI stops the apply,
        # and the next plan shows the replacement. "" means unset.
        if not known(plan.config, "region") or not plan.config.region:
            plan.keep_prior("region")

    def is_replacement_for(self, stored: S, new: S) -> bool:
        text = self.document(new) if known(new, self.document_field) else None
        region = (new.region if known(new, "region") else None) or region_in(text) or stored.region
        return getattr(new, self.name_field) == stored.id and region == stored.region

    def import_id(self, state: S) -> str:
        name: str = state.id or getattr(state, self.name_field)
        return f"{name}@{state.region}" if state.region else name

    def create_stack(self, ctx: Context[S], new: S, remote: RemoteStack, operation: str, request: Json) -> None:
        """Create the object and wait for it.

        The name is first checked to be free, so an object that then appears under it with the same configuration is
        this one.
        """
        remote.api.require_one_api()
        new.id, new.region, new.api_endpoint = remote.name, remote.api.region or "", remote.api.endpoint
        hint = (
            f'Choose another name, or import it with the id "{self.import_id(new)}". {self.name_conflict_hint()}'
        ).strip()
        with contextlib.suppress(NotFoundError):
            remote.describe_unverified()
            raise ProviderError(f"The {remote.title} already exists.", hint, code="already_exists")

        def find() -> Json | None:
            found = remote.describe_unverified()
            return {remote.kind: found} if remote.was_built_from(found, self.document(new) or "") else None

        request |= {"rollbackOnFailure": bool(new.rollback_on_failure)}
        sent = int(time.time())  # an AMI's time has whole seconds
        try:
            response = ctx.send_once(new, send=lambda: remote.submit(operation, request), find=find, unique=True)
        except RefusedError as refusal:
            if "already exists" in refusal.message:  # someone else's, or this one if ParallelCluster itself sent twice
                refusal.detail, refusal.code = hint, "already_exists"
            raise
        accepted = response.get(remote.kind) or {}
        new.region = accepted.get("region") or new.region
        new.cloudformation_stack_arn = accepted.get("cloudformationStackArn") or new.cloudformation_stack_arn
        remote.show_findings(response)
        try:
            found = remote.wait_created(ctx, new.cloudformation_stack_arn, sent)
            if found[remote.status_key] == "CREATE_FAILED":
                self.mark_failed(new)
        finally:
            ctx.save(new)
        if not found[remote.status_key].endswith("_COMPLETE"):
            failure = remote.failure("CREATE", found)
            if not new.rollback_on_failure:
                failure.detail = f"{failure.detail}\n\n{remote.billing_note}".strip()
            raise failure

    def mark_failed(self, new: S) -> None:
        """Record that this create's stack has failed."""

    def refresh(self, remote: RemoteStack, state: S) -> Json:
        found = remote.describe()
        state.api_endpoint = remote.api.endpoint
        if (status := found[remote.status_key]) in ("DELETE_IN_PROGRESS", "DELETE_FAILED"):
            hint = f"Destroy it again, or run {replace_command()} to finish the delete and get a new one."
            remote.ctx.warn(f"The {remote.title} is {status}.", hint, code="delete_incomplete")
        elif "CREATE_FAILED" in (found.get("cloudFormationStackStatus"), found.get("cloudformationStackStatus")):
            remote.ctx.warn(f"The {remote.title} is {status}.", remote.billing_note, code="create_failed")
        return found
