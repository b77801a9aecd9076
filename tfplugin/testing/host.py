"""Simulates the CLI's commands (plan, apply, import, query and so on) for one object at a time."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from tfplugin.base import codec, secrets
from tfplugin.base.errors import Diagnostic, Path, show_path
from tfplugin.base.mode import Mode
from tfplugin.base.values import Object, has_unknown
from tfplugin.calls.call import Response
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.list_resource import QueryResult
from tfplugin.calls.resource import ResourceCall
from tfplugin.calls.session import Session
from tfplugin.calls.state import as_configuration, identity_of
from tfplugin.handlers.action import action_shape
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.provider import Provider
from tfplugin.planning.validate import validate
from tfplugin.schema.nested import register_sensitive, with_blocks
from tfplugin.schema.shape import Shape, shape_of
from tfplugin.testing import rules


def shorten_waits(time_scale: float = 0.05) -> None:
    """Shorten the framework's pauses and grace periods, and fail on a handler's mistakes, for the whole process."""
    Mode.strict, Mode.time_scale = True, time_scale


class Outcome:
    """What one command reported. `action` is create, update, replace, delete, invoke, or None."""

    def __init__(self) -> None:
        self.action: str | None = None
        self.values: Object = {}
        """The planned values, or those that a data source returned."""
        self.diagnostics: list[Diagnostic] = []
        self.results: list[QueryResult] = []
        """What a query found."""
        self.progress: list[str] = []
        """What an action reported."""

    @property
    def errors(self) -> str:
        return self._text(error=True)

    @property
    def warnings(self) -> str:
        return self._text(error=False)

    @property
    def paths(self) -> list[str]:
        """The attributes that the diagnostics point at."""
        return [show_path(each.path) for each in self.diagnostics if each.path]

    @property
    def error_codes(self) -> list[str]:
        return [each.code for each in self.diagnostics if each.error]

    @property
    def warning_codes(self) -> list[str]:
        return [each.code for each in self.diagnostics if not each.error]

    def error(self, code: str, at: str | None = None) -> str:
        """Assert that there is an error with this code, at this attribute if one is given. Return its text."""
        return self._require(code, at, error=True)

    def warning(self, code: str, at: str | None = None) -> str:
        """The same as `error`, for a warning."""
        return self._require(code, at, error=False)

    def __repr__(self) -> str:
        lines = (f"[{each.code} at {show_path(each.path)}] {each.summary} {each.detail}" for each in self.diagnostics)
        return "\n".join((str(self.action), *lines))

    def _require(self, code: str, at: str | None, *, error: bool) -> str:
        coded = (each for each in self.diagnostics if (each.code, each.error) == (code, error))
        matching = [each for each in coded if at in (None, show_path(each.path))]
        assert matching, f"expected {code} at {at}, got: {self}"
        return "\n".join(f"{each.summary}\n{each.detail}" for each in matching)

    def _text(self, *, error: bool) -> str:
        return "\n".join(f"{each.summary}\n{each.detail}" for each in self.diagnostics if each.error == error)


class _Failed(Exception):
    """Ends a command, as an error does."""


class Host:
    """Values are given as in a `.tf.json` file, and any of them may be UNKNOWN.

    A command asserts that it succeeds; with `fails=True`, that it does not; with `fails=None`, neither.
    """

    def __init__(self, provider: Provider, **settings: Any) -> None:
        self.provider, self.settings = provider, settings
        self.session = Session(provider)
        self.outcome = Outcome()
        self._alive, self._shared = True, False

    def manage(self, type_name: str) -> "Instance":
        return Instance(self, type_name)

    def read_data_source(self, type_name: str, config: Object, *, fails: bool | None = False) -> Outcome:
        with self.command(fails) as outcome:
            shape = handler_shape(self.session.data_source_type(type_name))
            result = self.session.read_data_source(type_name, self.checked(shape, config), Connection())
            outcome.values = self.accept(shape, result).state or {}
        return outcome

    def query(
        self,
        type_name: str,
        config: Object | None = None,
        *,
        limit: int = 100,
        whole: bool = False,
        fails: bool | None = False,
    ) -> Outcome:
        """Run a query. `whole` is the list block's `include_resource`."""

        def emit(item: QueryResult | Diagnostic) -> None:
            assert len(outcome.results) < limit, "the CLI reads nothing after the last result that it wants"
            if isinstance(item, Diagnostic):
                self.report([item])
            else:
                outcome.results.append(item._replace(state=rules.as_sent(call.shape, item.state)))

        with self.command(fails) as outcome:
            filters = self.session.list_config(type_name)
            checked = self.checked(filters, config or {})
            with self.session.list_resource(type_name, Connection()) as call:
                self.report(call.query(filters, checked, emit, limit=limit, include_resource=whole).diagnostics)
        return outcome

    def invoke(
        self, type_name: str, config: Object, *, planned_as: Object | None = None, fails: bool | None = False
    ) -> Outcome:
        """Plan an action and invoke it. Only `planned_as`, if there is one, is validated and planned."""
        with self.command(fails) as outcome:
            shape = handler_shape(action := self.session.action_type(type_name))
            assert config.keys() <= action_shape(action).attributes.keys(), "the action has no such argument"
            first = self.checked(shape, planned_as or config)
            with self.session.action(type_name, Connection()) as call:
                self.report(call.plan(first).diagnostics)
            self.launch()
            outcome.action = "invoke"
            with self.session.action(type_name, Connection()) as call:
                result = call.invoke(self.sent(shape, config), lambda text: outcome.progress.append(secrets.mask(text)))
                self.accept(shape, result)
        return outcome

    def stop(self) -> None:
        """Press Ctrl-C. Any thread may call this."""
        self.session.stop()

    def die(self) -> None:
        """Act as a killed CLI, which stores nothing more. Any thread may call this."""
        self._alive = False
        self.session.disconnect()

    @contextlib.contextmanager
    def one_process(self) -> Iterator[None]:
        """Send the commands inside this block to one provider process, as for the resources of one apply."""
        self.launch()
        self._shared = True
        try:
            yield
        finally:
            self._shared = False

    @contextlib.contextmanager
    def command(self, fails: bool | None) -> Iterator[Outcome]:
        self.outcome = outcome = Outcome()
        with contextlib.suppress(_Failed):
            self.launch()
            yield outcome
        assert "This is a fault in the provider" not in outcome.errors + outcome.warnings, outcome
        assert fails is None or bool(outcome.errors) == fails, outcome

    def launch(self) -> None:
        if not self._shared:
            self.session, self._alive = Session(self.provider), True
            self.session.configure(self.checked(shape_of(self.provider.config), self.settings))

    def sent(self, shape: Shape, values: Object) -> Object:
        config = with_blocks(shape, rules.as_sent(shape, values))
        register_sensitive(shape, config)
        return config

    def checked(self, shape: Shape, values: Object) -> Object:
        self.report(validate(shape, config := self.sent(shape, values)))
        return config

    def receive(self, shape: Shape, result: Response) -> Response:
        if not self._alive:
            self.report([Diagnostic("cli_died", "The CLI has died.")])
        register_sensitive(shape, result.state)
        assert not any((result.state or {}).get(name) for name in shape.write_only), "a write-only value came back"
        return result._replace(state=rules.as_sent(shape, result.state))

    def accept(self, shape: Shape, result: Response) -> Response:
        result = self.receive(shape, result)
        self.report(result.diagnostics)
        return result

    def report(self, found: Iterable[Diagnostic]) -> None:
        masked = [each._replace(summary=secrets.mask(each.summary), detail=secrets.mask(each.detail)) for each in found]
        self.outcome.diagnostics += [each for each in masked if each not in self.outcome.diagnostics]
        if any(each.error for each in masked):
            raise _Failed


class Instance:
    """One resource's entry in the state."""

    def __init__(self, host: Host, type_name: str) -> None:
        self.host, self.type_name = host, type_name
        self._handler = host.session.resource_type(type_name)
        self._shape = handler_shape(self._handler)
        self.state: Object | None = None
        self.private, self.tainted = b"", False

    def __getitem__(self, name: str) -> Any:
        assert self.state is not None, f"no {self.type_name} is in the state"
        return self.state[name]

    def open(self, attributes: Object, version: int = 0, *, fails: bool | None = False) -> Outcome:
        """Load these attributes as the state, in the form that a state file has them."""
        with self.host.command(fails) as outcome:
            self.state, self.private = self._upgrade(json.dumps(attributes), version), b""
        return outcome

    @property
    def identity(self) -> Object | None:
        return identity_of(self._handler, self.state)

    def import_(self, wanted: str | Mapping[str, str | None], *, fails: bool | None = False) -> Outcome:
        """Import the object, by an import id or by an identity."""
        with self.host.command(fails) as outcome:
            located = self._call(lambda call: call.import_state(wanted))
            found = self._call(lambda call: call.read(located.state or {}, located.private))
            if found.state is None:
                self.host.report([Diagnostic("import_not_found", "Cannot import a non-existent remote object.")])
            self.state, self.private, self.tainted = found.state, found.private, False
        return outcome

    def generated(self) -> Object:
        """Return the configuration that `-generate-config-out` would write."""
        return as_configuration(self._handler, self.state or {})

    def refresh(self, *, fails: bool | None = False) -> Outcome:
        with self.host.command(fails) as outcome:
            self._refresh(True)
        return outcome

    def plan(
        self,
        config: Object | None,
        *,
        refresh: bool = True,
        ignore: Collection[str] = (),
        replace: bool = False,
        fails: bool | None = False,
    ) -> Outcome:
        """Plan, and store nothing. `ignore` is `ignore_changes`."""
        before = self.state, self.private, self.tainted
        with self.host.command(fails) as outcome:
            self._refresh(refresh)
            self._plan(config, ignore, replace)
        self.state, self.private, self.tainted = before
        return outcome

    def apply(
        self,
        config: Object | None,
        *,
        planned_as: Object | None = None,
        refresh: bool = True,
        ignore: Collection[str] = (),
        replace: bool = False,
        create_first: bool = False,
        fails: bool | None = False,
    ) -> Outcome:
        """Plan and apply. `planned_as` is the configuration at plan time, when parts of it may be unknown."""
        with self.host.command(fails) as outcome:
            self._refresh(refresh)
            first = self._plan(planned_as or config, ignore, replace)
            self.host.launch()
            self._refresh(False)
            old = self.state
            if outcome.action == "delete" or (outcome.action == "replace" and not create_first):
                self._apply(None, None, first.private)
            if outcome.action and config is not None:
                self._carry_out(first, self.host.checked(self._shape, config), ignore)
            if outcome.action == "replace" and create_first:
                self._call(lambda call: call.apply(old, None, None, b""))
        return outcome

    def destroy(self, *, refresh: bool = True, fails: bool | None = False) -> Outcome:
        return self.apply(None, refresh=refresh, fails=fails)

    def _refresh(self, read: bool) -> None:
        if self.state is not None:
            self.state = stored = self._upgrade(
                codec.to_json(self._shape.cty, self.state), self._handler.schema_version
            )
            if read:
                found = self._call(lambda call: call.read(stored, self.private))
                assert not has_unknown(found.state), "a read gave an unknown value"
                self.state, self.private, self.tainted = found.state, found.private, self.tainted and bool(found.state)

    def _plan(self, values: Object | None, ignore: Collection[str], replace: bool) -> Response:
        outcome, prior = self.host.outcome, None if self.tainted else self.state
        if values is None:
            outcome.action = "delete" if self.state else None
            return self._call(lambda call: call.plan(self.state, None, self.private)) if self.state else Response()
        config = self.host.checked(self._shape, values)
        result = self._propose(prior, config, ignore, self.private if prior else b"")
        planned = result.state or {}
        if prior and (replace or any(planned[name] != prior[name] for name in result.requires_replace)):
            prior, result = None, self._propose(None, config, (), result.private)
        if prior:
            outcome.action = "update" if planned != prior else None
        else:
            outcome.action = "replace" if self.state else "create"
        outcome.values = result.state or {}
        return result

    def _propose(self, prior: Object | None, config: Object, ignore: Collection[str], kept: bytes) -> Response:
        config = config | ({name: prior[name] for name in ignore} if prior else {})
        result = self._call(lambda call: call.plan(prior, config, kept))
        _require_none(rules.invalid_plan(self._shape, prior, config, result.state or {}), "an invalid plan")
        return result

    def _carry_out(self, first: Response, config: Object, ignore: Collection[str]) -> None:
        prior = self.state if self.host.outcome.action == "update" else None
        final = self._propose(prior, config, ignore, self.private if prior else b"")
        _require_none(rules.inconsistencies(self._shape, first.state, final.state), "an inconsistent final plan")
        changed = [name for name in final.requires_replace if prior and prior[name] != (final.state or {})[name]]
        assert not changed, f"an update became a replacement, for {changed}"
        if final.state != prior:
            self._apply(final.state, config, final.private, creating=prior is None)

    def _apply(self, planned: Object | None, config: Object | None, kept: bytes, *, creating: bool = False) -> None:
        prior = None if creating else self.state
        with self.host.session.resource(self.type_name, Connection()) as call:
            result = self.host.receive(self._shape, call.apply(prior, planned, config, kept))
        failed = any(each.error for each in result.diagnostics)
        assert not has_unknown(result.state), "an apply gave an unknown value"
        if not failed:
            _require_none(rules.inconsistencies(self._shape, planned, result.state), "an inconsistent result")
        if result.state is not None or not failed:  # otherwise the CLI keeps what it had
            self.tainted = result.state is not None and (failed if creating else self.tainted)
            self.state, self.private = result.state, result.private
        self.host.report(result.diagnostics)

    def _call(self, make: Callable[[ResourceCall], Response]) -> Response:
        with self.host.session.resource(self.type_name, Connection()) as call:
            return self.host.accept(self._shape, make(call))

    def _upgrade(self, text: str, version: int) -> Object:
        upgraded, failure = guard(lambda: self.host.session.upgrade(self.type_name, text.encode(), version))
        return self.host.accept(self._shape, Response(upgraded, [diagnose(failure)] if failure else [])).state or {}


def _require_none(paths: Iterable[Path], what: str) -> None:
    found = [show_path(each) for each in paths]
    assert not found, f"the provider gave {what}, at {', '.join(found)}"
