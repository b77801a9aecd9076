"""Decides what a handler's NotFoundError means: a deleted object, eventual consistency, or the wrong credentials."""

from collections.abc import Callable
from typing import Any

from tfplugin.base.errors import GoneError, IdentityMismatchError, NotFoundError, ProviderError
from tfplugin.base.mode import remove_from_state_command
from tfplugin.base.values import Object, without_unknowns
from tfplugin.calls.call import Call
from tfplugin.calls.guard import guard
from tfplugin.handlers.context import Context
from tfplugin.handlers.resource import Resource, UniqueIds, ids_differ


class OwnershipCall(Call):
    """The part of a resource's RPCs that keeps an object in the state until it is certainly gone."""

    handler: Resource[Any, Any]

    def import_id(self, state: Object) -> str | None:
        if not isinstance(state.get("id"), str) or not state["id"]:
            return None
        return guard(lambda: self.handler.import_id(self.load(without_unknowns(state)))).value

    def display_name(self, state: Object) -> str | None:
        return guard(lambda: self.handler.display_name(self.load(without_unknowns(state)))).value if state else None

    def call_unless_gone(self, ctx: Context[Any], prior: Object, call: Callable[[], object]) -> bool:
        """Run a handler's method. Return False if it shows, in the object's own scope, that the object is gone."""
        # An earlier read has already found it gone in its own scope, so a refresh need not check the scope again.
        scope_checked = ctx.remote_gone and ctx.verb == "read"

        def attempt() -> None:
            nonlocal scope_checked
            try:
                call()
            except NotFoundError as error:
                if not scope_checked and not isinstance(error, GoneError):
                    scope_checked = True
                    self._check_scope(ctx, prior)
                raise

        try:
            ctx.retry_not_found(attempt)
        except IdentityMismatchError as mismatch:
            # If this apply has created the object that now has the name, that is the expected replacement.
            if self._key(prior) not in self.history.created:
                ctx.warn(mismatch.summary, mismatch.detail, code=mismatch.code)
        except NotFoundError as error:
            if not (isinstance(error, GoneError) or ctx.importing or ctx.remote_gone or ctx.pending_request):
                self._require_stored_scope(ctx, prior)
        else:
            return True
        return False

    def record_created(self, state: Object) -> None:
        self.history.created[self._key(state)] = self._scope_and_ids(state)

    def is_superseded(self, prior: Object) -> bool:
        """Return whether this apply has already created a replacement that cannot be told from the old object.

        That create found the name free, so the object that has it now is the new one, and must not be deleted.
        """
        if not (created := self.history.created.get(self._key(prior))):
            return False
        scope, ids = self._scope_and_ids(prior)
        return not ids_differ((scope,), (created[0],)) and not ids_differ(ids, created[1])

    def _check_scope(self, ctx: Context[Any], prior: Object) -> None:
        state = self.load(prior)
        if (scope := self.handler.stored_scope(state)) and scope.name:
            try:
                self.handler.verify_ownership(state, scope=self.handler.current_scope(ctx, state))
            except NotFoundError as error:
                summary = f"Cannot tell which {scope.kind} the credentials are for: {error.summary}"
                raise ProviderError(summary, code="current_scope_unknown") from error

    def _require_stored_scope(self, ctx: Context[Any], prior: Object) -> None:
        """Refuse to drop an object whose state records no scope: it may exist in another account or cluster."""
        scope = self.handler.stored_scope(state := self.load(prior))
        if scope is None or scope.name:  # the type has no scopes, or the state records one
            return
        name = self.import_id(prior) or "The object"
        if self.handler.is_short_lived(state):
            ctx.warn(
                f"{name} was not found, and is treated as deleted.",
                f"Its state does not say which {scope.kind} it is in. If it is in another one, import it from there.",
                code="assumed_deleted",
            )
            return
        raise ProviderError(
            f"{name} was not found, and its state does not say which {scope.kind} it is in.",
            f"It stays in the state, since it may exist in another {scope.kind}. Apply once with the credentials of "
            "the right one, which is then recorded. If you know that it is gone, remove it from the state with "
            f"`{remove_from_state_command()}`. The next apply then creates it, if it is still configured.",
            code="stored_scope_unknown",
        )

    def _key(self, state: Object) -> tuple[type, str | None]:
        return type(self.handler), self.import_id(state)

    def _scope_and_ids(self, state: Object) -> tuple[str | None, UniqueIds]:
        scope = self.handler.stored_scope(model := self.load(state))
        return scope.name if scope else None, self.handler.unique_ids(model)
