"""The state of one provider process: its configuration, and the RPCs that are in progress."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfplugin.base.errors import Diagnostic, ProviderError, UnknownValueError
from tfplugin.base.logs import log
from tfplugin.base.mode import Mode
from tfplugin.base.values import Object
from tfplugin.calls import state
from tfplugin.calls.call import Response
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.handler import handler_shape
from tfplugin.handlers.history import History
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.handlers.resource import Resource
from tfplugin.planning.validate import refuse_write_only, validate
from tfplugin.schema.model import load
from tfplugin.schema.nested import with_defaults
from tfplugin.schema.shape import Shape, shape_of

if TYPE_CHECKING:  # imported on first use: of a plan's three launches, two need none of these
    from tfplugin.calls.action import ActionCall
    from tfplugin.calls.list_resource import ListCall
    from tfplugin.calls.resource import ResourceCall


class Session:
    """Finds the handler for each RPC, and cancels the RPCs in progress when the CLI stops or dies."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._api: Any = None
        self._history = History()
        self._connections: set[Connection] = set()
        self._changed = threading.Condition()
        self._stopped = self._disconnected = False
        self.signalled = False
        """Whether this process has had a signal. The CLI usually has too, and sends StopProvider a moment later."""

    def configure(self, config: Object) -> None:
        """Start a command with this provider configuration. Under --debug, one process serves many commands."""
        model = self.provider.config
        self._api = self.provider.connect(load(model, with_defaults(shape_of(model), config)))
        self._history, self._stopped = History(), False

    def stop(self) -> None:
        """Cancel every RPC, as for Ctrl-C. Each one still sends its response."""
        with self._changed:
            self._stopped = True
            for connection in self._connections:
                connection.cancelled.set()

    def disconnect(self) -> bool:
        """Tell every RPC that the CLI is gone. Return whether any is in progress."""
        with self._changed:
            self._disconnected = True
            for connection in self._connections:
                connection.disconnect()
            return bool(self._connections)

    def wait_for_calls(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._connections)

    def resource_type(self, type_name: str) -> type[Any]:
        return _find(self.provider.resources, type_name)

    def data_source_type(self, type_name: str) -> type[Any]:
        return _find(self.provider.data_sources, type_name)

    def action_type(self, type_name: str) -> type[Any]:
        return _find(self.provider.actions, type_name)

    def list_config(self, type_name: str) -> Shape:
        if (model := self.resource_type(type_name).list_config) is None:
            raise ProviderError(f"{type_name} cannot be listed.", code="list_unsupported")
        return shape_of(model)

    def validate(self, type_name: str, config: Object, *, supports_write_only: bool) -> list[Diagnostic]:
        shape = handler_shape(handler := self.resource_type(type_name))
        refused = [] if supports_write_only else refuse_write_only(shape, config, planning=self._api is not None)
        found = refused or validate(shape, config)
        if Mode.pulumi and self._api is not None and not any(each.error for each in found):
            with contextlib.suppress(UnknownValueError):
                handler(self._api).on_config_validated(load(shape.python, config))
        return found

    def upgrade(self, type_name: str, data: bytes, version: int) -> Object:
        handler = self.resource_type(type_name)
        upgraded = state.upgrade(handler, data, version)
        if self._api is not None:
            handler(self._api).on_state_loaded(load(handler_shape(handler).python, upgraded))
            if handler.is_replacement_for is not Resource.is_replacement_for:
                self._history.loaded[handler].append(upgraded)
        return upgraded

    @contextlib.contextmanager
    def resource(self, type_name: str, connection: Connection) -> Iterator["ResourceCall"]:
        from tfplugin.calls.resource import ResourceCall

        with self._serving(connection):
            yield ResourceCall(type_name, self.resource_type(type_name), self._api, connection, self._history)

    @contextlib.contextmanager
    def list_resource(self, type_name: str, connection: Connection) -> Iterator["ListCall"]:
        from tfplugin.calls.list_resource import ListCall

        with self._serving(connection):
            yield ListCall(type_name, self.resource_type(type_name), self._api, connection, self._history)

    @contextlib.contextmanager
    def action(self, type_name: str, connection: Connection) -> Iterator["ActionCall"]:
        from tfplugin.calls.action import ActionCall

        with self._serving(connection):
            yield ActionCall(type_name, self.action_type(type_name), self._api, connection, self._history)

    def read_data_source(self, type_name: str, config: Object, connection: Connection) -> Response:
        from tfplugin.calls.data_source import DataSourceCall

        with self._serving(connection):
            handler = self.data_source_type(type_name)
            return DataSourceCall(type_name, handler, self._api, connection, self._history).read(config)

    @contextlib.contextmanager
    def _serving(self, connection: Connection) -> Iterator[None]:
        if self._api is None:
            raise ProviderError("The provider has not been configured.", code="provider_not_configured")
        with self._changed:
            self._connections.add(connection)
            if self._disconnected:
                connection.disconnect()
            elif self._stopped:
                connection.cancelled.set()
        try:
            yield
        finally:
            with self._changed:
                self._connections.remove(connection)
                self._changed.notify_all()
            if connection.disconnected:
                log.info("a call has ended after the CLI disconnected")


def _find(table: Mapping[str, str], type_name: str) -> type[Any]:
    if type_name not in table:
        supported = f"It supports: {', '.join(sorted(table))}."
        raise ProviderError(f"This provider does not support {type_name}.", supported, code="unsupported_type")
    handler: type[Any] = resolve(table[type_name])
    return handler
