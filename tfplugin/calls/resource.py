"""A resource's life: import, read, plan, create, update and delete."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfplugin.base.errors import (
    GoneError,
    IdentityMismatchError,
    NotFoundError,
    PollingError,
    ProviderError,
    UnknownValueError,
)
from tfplugin.base.logs import log
from tfplugin.base.mode import Mode, in_destroy_command
from tfplugin.base.values import UNSET, Object, has_unknown, map_unknowns, without_unknowns
from tfplugin.calls.call import Answer, Call, chosen_timeouts
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.killed import noting_create
from tfplugin.handlers.context import Context
from tfplugin.handlers.kinds import Resource, UniqueIds, tell_apart
from tfplugin.planning import compare
from tfplugin.planning.plan import UNREAD, Plan
from tfplugin.schema.model import dump, empty
from tfplugin.schema.nested import from_aliases, to_aliases, with_defaults

ABANDON_SECONDS = 600
_REVIEWED = "replacement reviewed"


class ResourceCall(Call):
    handler: Resource[Any, Any]

    def locate(self, wanted: str | Mapping[str, str | None]) -> Answer:
        """By an import id, or by an identity."""
        ctx, state = self.context("import", {}), self.load(empty(self.shape))
        ctx.importing = True

        def locate() -> Object:
            if self.handler.import_id_format is None:
                raise ProviderError(f"{self.type_name} cannot be imported.")
            if not (clean := _trimmed(wanted if isinstance(wanted, str) else self._import_id(ctx, wanted))):
                raise ProviderError("The import id is empty.", f"Use {self.handler.import_id_format}.")
            self.handler.import_state(state, clean)
            return dump(state)

        return self.run(ctx, locate)

    def read(self, prior: Object, kept: bytes) -> Answer:
        ctx, state = self._context("read", prior, kept), self.load(prior)

        def look() -> None:
            nonlocal state
            state = self.load(prior)
            self.handler.read(ctx, state)

        def read() -> Object | None:
            try:
                ctx.remote_gone = not self._exists(ctx, prior, look)
            except UnknownValueError as unknown:
                self._skip(ctx, str(unknown))
                return prior
            if ctx.remote_gone and (ctx.importing or not self.handler.keep_when_gone):
                if self._forget(prior):
                    self.memory.vanished[type(self.handler)].append(prior)
                return None
            fresh = to_aliases(self.shape, with_defaults(self.shape, without_unknowns(dump(state))))
            if ctx.importing and UNREAD in fresh:
                fresh[UNREAD] = sorted({*(fresh[UNREAD] or ()), *self.handler.unread_arguments(fresh)})
            ctx.importing, ctx.pending_request = False, ctx.pending_request if ctx.remote_gone else None
            return compare.keep_spelling(self.shape, fresh, prior)

        return self.run(ctx, read, prior)

    def plan(self, prior: Object | None, config: Object | None, kept: bytes) -> Answer:
        ctx, replacing = self.context("plan", prior or {}, kept), []
        ctx.configured_timeouts = chosen_timeouts(config)
        if prior is not None:
            ctx.private = {}

        def change() -> Object | None:
            if config is None:
                with contextlib.suppress(UnknownValueError):
                    self.handler.validate_destroy(ctx, self.load(prior or {}))
                return None
            plan: Plan[Any] = Plan(self.shape, prior, config, ctx.private)
            with contextlib.suppress(UnknownValueError):
                self.handler.modify_plan(ctx, plan)
            plan.finalize()
            planned = dump(plan.new)
            replacing.extend(plan.replace_attributes)
            if prior is None:
                plan.replaced = self._displaced(plan.new, self.memory.stored)
                plan.recreates = self._displaced(plan.new, self.memory.vanished) is not None
            elif replacing:
                plan.replaced = plan.old
            if plan.replaced is not None and _REVIEWED not in ctx.private:  # a replacement is planned twice
                ctx.replacing, ctx.private[_REVIEWED] = True, "yes"
                with _reviewing():
                    self.handler.validate_destroy(ctx, plan.replaced)
            with _reviewing():
                self.handler.validate_plan(ctx, plan)
            return planned

        return self.run(ctx, change, prior)._replace(replace=replacing)

    def apply(self, prior: Object | None, planned: Object | None, config: Object | None, kept: bytes) -> Answer:
        if planned is None:
            return Answer() if prior is None else self._delete(prior, kept)
        config = config or empty(self.shape)
        return self._create(planned, config) if prior is None else self._update(prior, planned, config, kept)

    def name(self, state: Object) -> str | None:
        if not isinstance(state.get("id"), str) or not state["id"]:
            return None
        return guard(lambda: self.handler.import_id(self.load(without_unknowns(state)))).value

    def _import_id(self, ctx: Context[Any], identity: Mapping[str, str | None]) -> str | None:
        given = {name: clean for name, value in identity.items() if (clean := _trimmed(value))}
        if missing := [name for name in getattr(self.handler.identity, "required", ()) if name not in given]:
            raise ProviderError(f"The identity has no {missing[0]}.", "Give it a value.")
        return self.handler.import_id_from_identity(ctx, given)

    def _create(self, planned: Object, config: Object) -> Answer:
        ctx, new = self.context("create", planned), self.load(map_unknowns(planned, UNSET))
        ctx.config, ctx.consistency_timeout = (
            self.load(from_aliases(self.shape, config)),
            lambda: self.handler.consistency_timeout(new),
        )
        ctx.configured_timeouts = chosen_timeouts(config)

        def create() -> None:
            with noting_create(ctx, self.type_name, self.handler.non_unique_name(new)):
                self.handler.create(ctx, new)

        state, failure = guard(lambda: self._write(ctx, planned, new, create))
        ctx.created_at = time.time()
        if state:
            self.memory.wrote(self.shape, None, state)
            self.memory.made[self._key(state)] = self._marks(state)
        elif ctx.saved:
            state = to_aliases(self.shape, without_unknowns(ctx.saved))
        dropped = (
            Mode.pulumi and failure and not isinstance(failure, PollingError)
        )  # as its bridge does with this state
        if state and (dropped or self.link.gone) and self._abandon(ctx, state, None) and failure:
            return self.answer(ctx, None, failure, state, " What it had made was removed.")
        return self.answer(ctx, state, failure, state, self._leftover(state) if failure and state else "")

    def _update(self, prior: Object, planned: Object, config: Object, kept: bytes) -> Answer:
        ctx = self._context("update", {**prior, "timeouts": planned.get("timeouts")}, kept)
        ctx.private, ctx.configured_timeouts = {}, chosen_timeouts(config)
        if not compare.needs_update(self.shape, prior, planned):
            return self.answer(ctx, planned, None, prior)
        new = self.load(map_unknowns(planned, UNSET))
        ctx.config = self.load(compare.as_planned(self.shape, from_aliases(self.shape, config), planned))

        def update() -> None:
            if not self._exists(ctx, prior, lambda: self.handler.update(ctx, self.load(prior), new)):
                if not self.handler.keep_when_gone:
                    raise ProviderError("The object no longer exists.", "Apply with a refresh, to make it anew.")
                for name, value in dump(new).items():
                    if has_unknown(value):
                        setattr(new, name, getattr(self.load(prior), name))

        state, failure = guard(lambda: self._write(ctx, planned, new, update))
        if state:
            self.memory.wrote(self.shape, prior, state)
        state = state or compare.fill_unknowns(self.shape, ctx.saved or prior, prior)
        if self.link.gone:
            self._abandon(ctx, state, prior)
        return self.answer(ctx, state, failure, prior)

    def _delete(self, prior: Object, kept: bytes) -> Answer:
        ctx = self._context("delete", prior, kept)

        def delete() -> None:
            ctx.check_cancelled()
            if not self._is_superseded(prior):
                self._exists(ctx, prior, lambda: self.handler.delete(ctx, self.load(prior)))

        def finish() -> None:
            """No later apply comes back for the parts of an object that reads as gone."""
            try:
                self.handler.read(ctx, self.load(prior))
            except NotFoundError:
                delete()

        failure = guard(delete).failure
        if failure and self.link.gone:
            with ctx.cleanup(ABANDON_SECONDS):
                guard(finish)
        ctx.private = {}
        if not failure:
            self._forget(prior)
        state = compare.fill_unknowns(self.shape, ctx.saved or prior, prior) if failure else None
        return self.answer(ctx, state, failure, prior)

    def _forget(self, prior: Object) -> bool:
        """No create replaces an object that has gone. False if none would have."""
        stored = self.memory.stored[type(self.handler)]
        held = prior in stored
        while prior in stored:
            stored.remove(prior)
        return held

    def _displaced(self, new: Any, among: dict[type, list[Object]]) -> Any:
        for stored in list(among[type(self.handler)]):
            with contextlib.suppress(UnknownValueError):
                if self.handler.is_replacement_for(old := self.load(stored), new):
                    return old
        return None

    def _context(self, verb: str, prior: Object, kept: bytes) -> Context[Any]:
        ctx = self.context(verb, prior, kept)
        ctx.consistency_timeout = lambda: self.handler.consistency_timeout(self.load(prior))
        return ctx

    def _write(self, ctx: Context[Any], planned: Object, new: Any, write: Callable[[], None]) -> Object:
        ctx.check_cancelled()
        write()
        ctx.save(new)
        result = to_aliases(self.shape, dump(new))
        if Mode.strict and (broken := compare.broken_promises(self.shape, planned, result)):
            raise AssertionError(f"the handler changed {', '.join(broken)}, which the plan had fixed")
        if has_unknown(result):
            ctx.retry_not_found(lambda: self.handler.read(ctx, new))
            result = to_aliases(self.shape, dump(new))
        result = compare.fill_unknowns(self.shape, planned, result)
        ctx.save(self.load(result))  # refuses what cannot be encoded, while there is a state to fall back on
        return result

    def _exists(self, ctx: Context[Any], prior: Object, call: Callable[[], object]) -> bool:
        """Run a call that may raise NotFound. False only if that holds where the object lives, and is no stale read."""
        placed = ctx.remote_gone and ctx.verb == "read"

        def look() -> None:
            nonlocal placed
            try:
                call()
            except NotFoundError as error:
                if not placed and not isinstance(error, GoneError):
                    placed = True
                    self._check_place(ctx, prior)
                raise

        try:
            ctx.retry_not_found(look)
        except IdentityMismatchError as namesake:
            if self._key(prior) not in self.memory.made:
                ctx.warn(namesake.summary, namesake.detail)
        except NotFoundError as error:
            if not (isinstance(error, GoneError) or ctx.importing or ctx.remote_gone or ctx.pending_request):
                self._require_known_place(ctx, prior)
        else:
            return True
        return False

    def _require_known_place(self, ctx: Context[Any], prior: Object) -> None:
        """An object that is missing from an unknown account or cluster may still exist in another."""
        if not (home := self.handler.stored_scope(state := self.load(prior))) or home.name:
            return
        name = self.name(prior) or "The object"
        if self.handler.is_short_lived(state):
            detail = f"Its state does not say which {home.kind} it is in. If that is another, import it there."
            ctx.warn(f"{name} was not found, and counts as gone.", detail)
            return
        raise ProviderError(
            f"{name} was not found, and its state does not say which {home.kind} it is in.",
            f"It stays in the state, since it may exist in another {home.kind}. Apply once with the credentials of "
            "the right one, which is then recorded. If you know that it is gone, remove it from the state "
            "(`terraform state rm`, `pulumi state delete`). The next apply then creates it, if it is still configured.",
        )

    def _check_place(self, ctx: Context[Any], prior: Object) -> None:
        state = self.load(prior)
        if (home := self.handler.stored_scope(state)) and home.name:
            try:
                self.handler.verify_ownership(state, place=self.handler.current_scope(ctx, state))
            except NotFoundError as error:
                raise ProviderError(
                    f"Cannot tell which {home.kind} the credentials are for: {error.summary}"
                ) from error

    def _is_superseded(self, prior: Object) -> bool:
        """Whether this apply has made the object's replacement first, and nothing tells the two apart.

        That create found the name free, so whatever has it now is the new one.
        """
        if not (made := self.memory.made.get(self._key(prior))):
            return False
        place, ids = self._marks(prior)
        return not tell_apart((place,), (made[0],)) and not tell_apart(ids, made[1])

    def _key(self, state: Object) -> tuple[type, str | None]:
        return type(self.handler), self.name(state)

    def _marks(self, state: Object) -> tuple[str | None, UniqueIds]:
        home = self.handler.stored_scope(model := self.load(state))
        return home.name if home else None, self.handler.unique_ids(model)

    def _skip(self, ctx: Context[Any], setting: str) -> None:
        cause = f"the provider's setting {setting} is not known until the apply."
        if ctx.importing:
            raise ProviderError(
                f"The import cannot read the object: {cause}", "Apply what it depends on first, with -target."
            )
        ctx.warn(f"The refresh was skipped: {cause}", "A change that was made outside does not show in this plan.")

    def _abandon(self, ctx: Context[Any], state: Object, prior: Object | None) -> bool:
        log.info("nobody can record this %s of %s", ctx.verb, self.type_name)
        with ctx.cleanup(ABANDON_SECONDS):
            undone, failure = guard(lambda: self.handler.rollback(ctx, self.load(state), prior and self.load(prior)))
        if failure:
            ctx.warn(f"What the {ctx.verb} made could not be removed: {diagnose(failure).summary}")
        return bool(undone)

    def _leftover(self, state: Object) -> str:
        name = self.name(state)
        advice = (
            f" {f'The object {name}' if name else 'The object'} is left. Terraform and OpenTofu keep it in the state "
            "as tainted, and the next apply replaces it; `untaint` it to keep it. Pulumi does not record it: "
        )
        if name and self.handler.import_id_format:
            return f'{advice}import it with the id "{name}", or delete it by hand.'
        return f"{advice}delete it by hand."


@contextlib.contextmanager
def _reviewing() -> Iterator[None]:
    """A destroy starts with a normal plan, which the host discards. A refusal of that must not block the destroy."""
    try:
        yield
    except UnknownValueError:
        pass
    except ProviderError:
        if not in_destroy_command():
            raise


def _trimmed(text: str | None) -> str:
    return (text or "").strip().removeprefix("\ufeff")
