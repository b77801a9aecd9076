"""What clusters and images share: planning one, and starting it exactly once."""

import contextlib
import time
from abc import abstractmethod
from typing import Generic, TypeVar

from resources.clients import Clients
from resources.clients.pcluster import Json, Pcluster, Refused
from resources.common.aws.base import account_scope
from resources.parallelcluster.account import account_here
from resources.parallelcluster.arguments import Stack, region_in
from resources.parallelcluster.remote import Remote, creation_time
from tfplugin import Context, NotFoundError, PendingRequest, Plan, ProviderError, Resource, Scope, UniqueIds, known

S = TypeVar("S", bound=Stack)


class StackResource(Resource[S, Clients], Generic[S]):
    name_field: str
    document_field: str
    name_advice = ""
    """More to say when a name is taken."""

    @abstractmethod
    def address(self, api: Pcluster, model: S) -> Remote: ...

    def document(self, model: S) -> str | None:
        """The YAML that the object is built from."""
        text: str | None = getattr(model, self.document_field)
        return text

    def stored_scope(self, state: S) -> Scope:
        return account_scope(state.account)

    def current_scope(self, ctx: Context[S], state: S) -> str | None:
        return account_here(self.remote(ctx, state).api, state.account, state.api_endpoint, self.lasting_stack(state))

    def lasting_stack(self, state: S) -> str | None:
        """The ARN of a stack that lives as long as the object does."""
        return None

    def unique_ids(self, state: S) -> UniqueIds:
        return state.ids

    def remote(self, ctx: Context[S], model: S) -> Remote:
        """Each description that it gets is checked against the model, and then fills the model's outputs."""
        remote = self.address(Pcluster(self.api, ctx, model.region or region_in(self.document(model))), model)

        def could_be_ours(found: Json, doubt: PendingRequest) -> bool:
            return creation_time(found) <= doubt.until and remote.was_built_from(found, self.document(model) or "")

        def claim(found: Json) -> None:
            (theirs := type(model)(region="")).take(found)
            self.verify_ownership(model, scope=theirs.account, ids=theirs.ids)
            if not (any(model.ids) or ctx.importing or ctx.verb == "create"):
                ctx.verify_pending_request(self.import_id(model), lambda doubt: could_be_ours(found, doubt))
            model.take(found)

        remote.claim = claim
        remote.discretion.texts.append(self.document(model))
        return remote

    def modify_plan(self, ctx: Context[S], plan: Plan[S]) -> None:
        # An unknown region is nearly always the same one. If it is not, the host stops the apply,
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

    def build(self, ctx: Context[S], new: S, remote: Remote, operation: str, request: Json) -> None:
        """The name is seen to be free first: what appears under it now, from the same document, is ours."""
        remote.api.require_one_api()
        new.id, new.region, new.api_endpoint = remote.name, remote.api.region or "", remote.api.endpoint
        hint = f'Choose another name, or import it with the id "{self.import_id(new)}".{self.name_advice}'
        with contextlib.suppress(NotFoundError):
            remote.peek()
            raise ProviderError(f"The {remote.title} already exists.", hint)

        def find() -> Json | None:
            found = remote.peek()
            return {remote.kind: found} if remote.was_built_from(found, self.document(new) or "") else None

        request |= {"rollbackOnFailure": bool(new.rollback_on_failure)}
        sent = int(time.time())  # an AMI's time has whole seconds
        try:
            answer = ctx.send_once(new, send=lambda: remote.submit(operation, request), find=find, unique=True)
        except Refused as refusal:
            if "already exists" in refusal.message:  # a rival's, or ours if ParallelCluster itself sent twice
                refusal.detail = hint
            raise
        accepted = answer.get(remote.kind) or {}
        new.region = accepted.get("region") or new.region
        new.cloudformation_stack_arn = accepted.get("cloudformationStackArn") or new.cloudformation_stack_arn
        remote.show_findings(answer)
        try:
            found = remote.created(ctx, new.cloudformation_stack_arn, sent)
            if found[remote.status_key] == "CREATE_FAILED":
                self.mark_failed(new)
        finally:
            ctx.save(new)
        if not found[remote.status_key].endswith("_COMPLETE"):
            failure = remote.failure("CREATE", found)
            if not new.rollback_on_failure:
                failure.detail = f"{failure.detail}\n\n{remote.still_bills}".strip()
            raise failure

    def mark_failed(self, new: S) -> None:
        """This create has seen its stack fail."""

    def refresh(self, remote: Remote, state: S) -> Json:
        found = remote.describe()
        state.api_endpoint = remote.api.endpoint
        if (status := found[remote.status_key]) in ("DELETE_IN_PROGRESS", "DELETE_FAILED"):
            hint = "Destroy it again, or apply with -replace to finish the delete and get a new one."
            remote.ctx.warn(f"The {remote.title} is {status}.", hint)
        elif "CREATE_FAILED" in (found.get("cloudFormationStackStatus"), found.get("cloudformationStackStatus")):
            remote.ctx.warn(f"The {remote.title} is {status}.", remote.still_bills)
        return found
