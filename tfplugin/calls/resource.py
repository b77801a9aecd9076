"""Carries out the RPCs of a managed resource: import, read, plan and apply."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfplugin.base.errors import NotFoundError, PollingError, ProviderError, UnknownValueError
from tfplugin.base.logs import log
from tfplugin.base.mode import Mode, cli_flag, in_destroy_command
from tfplugin.base.values import UNSET, Object, has_unknown, map_unknowns, without_unknowns
from tfplugin.calls.call import Response, configured_timeouts
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.killed_create import noting_create
from tfplugin.calls.ownership import OwnershipCall
from tfplugin.handlers.context import Context
from tfplugin.planning import compare
from tfplugin.planning.computed_blocks import dump_managed
from tfplugin.planning.plan import UNREAD, Plan
from tfplugin.planning.write_only import point_at_given_form
from tfplugin.schema.model import dump, empty
from tfplugin.schema.nested import from_aliases, to_aliases, with_defaults

ROLLBACK_SECONDS = 600
_DESTROY_VALIDATED = "replacement reviewed"
"""A key in the private state. A replacement is planned twice, and `validate_destroy` is called only once."""


class ResourceCall(OwnershipCall):
    def import_state(self, wanted: str | Mapping[str, str | None]) -> Response:
        """Start an import, by an import id or by an identity. The CLI then calls `read`."""
        ctx, state = self.context("import", {}), self.load(empty(self.shape))
        ctx.importing = True

        def run() -> Object:
            if self.handler.import_id_format is None:
                raise ProviderError(f"{self.type_name} cannot be imported.", code="import_unsupported")
            if not (import_id := _trimmed(wanted if isinstance(wanted, str) else self._id_from_identity(ctx, wanted))):
                hint = f"Use {self.handler.import_id_format}."
                raise ProviderError("The import id is empty.", hint, code="invalid_import_id")
            self.handler.import_state(state, import_id)
            return dump(state)

        return self.run(ctx, run)

    def read(self, prior: Object, private_state: bytes) -> Response:
        ctx, state = self._context_of_stored("read", prior, private_state), self.load(prior)

        def attempt() -> None:
            nonlocal state
            state = self.load(prior)
            self.handler.read(ctx, state)

        def run() -> Object | None:
            try:
                ctx.remote_gone = not self.call_unless_gone(ctx, prior, attempt)
            except UnknownValueError as unknown:
                _skip_read(ctx, str(unknown))
                return prior
            if ctx.remote_gone and (ctx.importing or not self.handler.keep_when_gone):
                if self._forget_loaded(prior):
                    self.history.found_gone[type(self.handler)].append(prior)
                return None
            fresh = without_unknowns(dump_managed(state, importing=ctx.importing))
            fresh = to_aliases(self.shape, with_defaults(self.shape, fresh))
            if ctx.importing and UNREAD in fresh:
                fresh[UNREAD] = sorted({*(fresh[UNREAD] or ()), *self.handler.unread_arguments(fresh)})
            ctx.importing, ctx.pending_request = False, ctx.pending_request if ctx.remote_gone else None
            return compare.keep_spelling(self.shape, fresh, prior)

        return self.run(ctx, run, prior)

    def plan(self, prior: Object | None, config: Object | None, private_state: bytes) -> Response:
        """Plan a create if `prior` is None, a destroy if `config` is None, and otherwise an update or a replacement."""
        ctx, replace_attributes = self.context("plan", prior or {}, private_state), []
        ctx.configured_timeouts = configured_timeouts(config)
        if prior is not None:
            ctx.private = {}

        def run() -> Object | None:
            if config is None:
                with contextlib.suppress(UnknownValueError):
                    self.handler.validate_destroy(ctx, self.load(prior or {}))
                return None
            plan: Plan[Any] = Plan(self.shape, prior, config, ctx.private)
            with contextlib.suppress(UnknownValueError):
                self.handler.modify_plan(ctx, plan)
            plan.finalize()
            planned = dump(plan.new)
            replace_attributes.extend(plan.replace_attributes)
            if prior is None:
                plan.replaced = self._find_replaced(plan.new, self.history.loaded)
                plan.recreates = self._find_replaced(plan.new, self.history.found_gone) is not None
            elif replace_attributes:
                plan.replaced = plan.old
            if plan.replaced is not None and _DESTROY_VALIDATED not in ctx.private:
                ctx.replacing, ctx.private[_DESTROY_VALIDATED] = True, "yes"
                with _validating():
                    self.handler.validate_destroy(ctx, plan.replaced)
            with _validating():
                self.handler.validate_plan(ctx, plan)
            return planned

        return self._about(config, self.run(ctx, run, prior))._replace(requires_replace=replace_attributes)

    def apply(
        self, prior: Object | None, planned: Object | None, config: Object | None, private_state: bytes
    ) -> Response:
        if planned is None:
            return Response() if prior is None else self._delete(prior, private_state)
        config = config or empty(self.shape)
        if prior is None:
            return self._about(config, self._create(planned, config))
        return self._about(config, self._update(prior, planned, config, private_state))

    def _create(self, planned: Object, config: Object) -> Response:
        ctx, new = self.context("create", planned), self.load(map_unknowns(planned, UNSET))
        ctx.config, ctx.configured_timeouts = self.load(from_aliases(self.shape, config)), configured_timeouts(config)
        ctx.consistency_timeout = lambda: self.handler.consistency_timeout(new)

        def create() -> None:
            with noting_create(ctx, self.type_name, self.handler.non_unique_name(new)):
                self.handler.create(ctx, new)

        state, failure = guard(lambda: self._write(ctx, planned, new, create))
        ctx.created_at = time.time()
        if state:
            self.history.record_write(self.shape, None, state)
            self.record_created(state)
        elif ctx.saved:
            state = to_aliases(self.shape, without_unknowns(ctx.saved))
        # Pulumi's bridge drops the state of a failed create. After PollingError the object may be fine, and stays.
        dropped = Mode.pulumi and failure and not isinstance(failure, PollingError)
        if state and (dropped or ctx.cli_disconnected) and self._rollback(ctx, state, None) and failure:
            return self.respond(ctx, None, failure, state, "What it had created was deleted.")
        consequence = self._explain_partial_state(state) if failure and state else ""
        return self.respond(ctx, state, failure, state, consequence)

    def _update(self, prior: Object, planned: Object, config: Object, private_state: bytes) -> Response:
        ctx = self._context_of_stored("update", {**prior, "timeouts": planned.get("timeouts")}, private_state)
        ctx.private, ctx.configured_timeouts = {}, configured_timeouts(config)
        if not compare.needs_update(self.shape, prior, planned):
            return self.respond(ctx, planned, None, prior)
        new = self.load(map_unknowns(planned, UNSET))
        ctx.config = self.load(compare.apply_ignore_changes(self.shape, from_aliases(self.shape, config), planned))

        def update() -> None:
            if self.call_unless_gone(ctx, prior, lambda: self.handler.update(ctx, self.load(prior), new)):
                return
            if not self.handler.keep_when_gone:
                hint = "Apply with a refresh, which will create it again."
                raise ProviderError("The object no longer exists.", hint, code="deleted_before_update")
            for name, value in dump(new).items():
                if has_unknown(value):
                    setattr(new, name, getattr(self.load(prior), name))

        state, failure = guard(lambda: self._write(ctx, planned, new, update))
        if state:
            self.history.record_write(self.shape, prior, state)
        state = state or compare.fill_unknowns(self.shape, ctx.saved or prior, prior)
        if ctx.cli_disconnected:
            self._rollback(ctx, state, prior)
        return self.respond(ctx, state, failure, prior)

    def _delete(self, prior: Object, private_state: bytes) -> Response:
        ctx = self._context_of_stored("delete", prior, private_state)

        def delete() -> None:
            ctx.check_cancelled()
            ctx.created_at = ctx.created_at or self.handler.creation_time(self.load(prior))
            if not self.is_superseded(prior):
                self.call_unless_gone(ctx, prior, lambda: self.handler.delete(ctx, self.load(prior)))

        def finish_if_half_deleted() -> None:
            """Once an object reads as gone, no later apply would delete its remaining parts."""
            try:
                self.handler.read(ctx, self.load(prior))
            except NotFoundError:
                delete()

        failure = guard(delete).failure
        if failure and ctx.cli_disconnected:
            with ctx.cleanup(ROLLBACK_SECONDS):
                guard(finish_if_half_deleted)
        ctx.private = {}
        if not failure:
            self._forget_loaded(prior)
        state = compare.fill_unknowns(self.shape, ctx.saved or prior, prior) if failure else None
        return self.respond(ctx, state, failure, prior)

    def _write(self, ctx: Context[Any], planned: Object, new: Any, write: Callable[[], None]) -> Object:
        """Run a create or an update, and return the new state: the plan, with its unknown values filled in."""
        ctx.check_cancelled()
        write()
        ctx.save(new)
        result = to_aliases(self.shape, dump_managed(new))
        if Mode.strict and (changed := compare.inconsistent_with_plan(self.shape, planned, result)):
            raise AssertionError(f"the handler changed {', '.join(changed)}, which the plan had fixed")
        if has_unknown(result):
            ctx.retry_not_found(lambda: self.handler.read(ctx, new))
            result = to_aliases(self.shape, dump_managed(new))
        result = compare.fill_unknowns(self.shape, planned, result)
        ctx.save(self.load(result))  # fails on a value that cannot be encoded, while an earlier state is still saved
        return result

    def _rollback(self, ctx: Context[Any], state: Object, prior: Object | None) -> bool:
        log.info("the result of this %s of %s cannot be stored", ctx.verb, self.type_name)
        with ctx.cleanup(ROLLBACK_SECONDS):
            undone, failure = guard(lambda: self.handler.rollback(ctx, self.load(state), prior and self.load(prior)))
        if failure:
            ctx.warn(f"The {ctx.verb} could not be undone: {diagnose(failure).summary}", code="rollback_failed")
        return bool(undone)

    def _explain_partial_state(self, state: Object) -> str:
        """Say what becomes of the object of a failed create, under the CLI that is running."""
        if not Mode.pulumi and self.handler.keep_when_gone:  # a run's own error says what the next apply does
            return "It is in the state as tainted."
        if not Mode.pulumi:
            return "It is in the state as tainted, so the next apply replaces it. To keep it instead, `untaint` it."
        import_id = self.import_id(state)
        if import_id and self.handler.import_id_format:
            return f'Pulumi does not record it: import it with the id "{import_id}", or delete it by hand.'
        return f"Pulumi does not record it: delete {import_id or 'it'} by hand."

    def _context_of_stored(self, verb: str, prior: Object, private_state: bytes) -> Context[Any]:
        ctx = self.context(verb, prior, private_state)
        ctx.consistency_timeout = lambda: self.handler.consistency_timeout(self.load(prior))
        return ctx

    def _about(self, config: Object | None, response: Response) -> Response:
        """Point each diagnostic about a secret at the form, stored or write-only, that the configuration uses."""
        if not (config and response.diagnostics):
            return response
        return response._replace(diagnostics=point_at_given_form(self.shape, config, response.diagnostics))

    def _id_from_identity(self, ctx: Context[Any], identity: Mapping[str, str | None]) -> str | None:
        given = {name: text for name, value in identity.items() if (text := _trimmed(value))}
        if missing := [name for name in getattr(self.handler.identity, "required", ()) if name not in given]:
            raise ProviderError(f"The identity has no {missing[0]}.", "Give it a value.", code="invalid_identity")
        return self.handler.import_id_from_identity(ctx, given)

    def _find_replaced(self, new: Any, candidates: dict[type, list[Object]]) -> Any:
        for stored in list(candidates[type(self.handler)]):
            with contextlib.suppress(UnknownValueError):
                if self.handler.is_replacement_for(old := self.load(stored), new):
                    return old
        return None

    def _forget_loaded(self, prior: Object) -> bool:
        """Stop treating an object that is gone as one that a create could replace. Return whether it was one."""
        loaded = self.history.loaded[type(self.handler)]
        was_loaded = prior in loaded
        while prior in loaded:
            loaded.remove(prior)
        return was_loaded


@contextlib.contextmanager
def _validating() -> Iterator[None]:
    """Run a hook that validates a plan, and ignore its refusal during `terraform destroy`.

    That command starts with a normal plan, which the CLI discards. Refusing that one would block the destroy.
    """
    try:
        yield
    except UnknownValueError:
        pass
    except ProviderError:
        if not in_destroy_command():
            raise


def _skip_read(ctx: Context[Any], setting: str) -> None:
    cause = f"the provider's setting {setting} is not known until the apply."
    if ctx.importing:
        hint = f"Apply what it depends on first, with {cli_flag('target')}."
        raise ProviderError(f"The import cannot read the object: {cause}", hint, code="unknown_provider_setting")
    detail = "This plan does not show changes that were made outside the configuration."
    ctx.warn(f"The refresh was skipped: {cause}", detail, code="refresh_skipped")


def _trimmed(text: str | None) -> str:
    return (text or "").strip().removeprefix("\ufeff")
