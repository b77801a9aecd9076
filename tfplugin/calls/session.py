"""One provider process, as its host sees it."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfplugin.base.errors import Diagnostic, ProviderError, UnknownValueError
from tfplugin.base.logs import log
from tfplugin.base.mode import Mode
from tfplugin.base.values import Object
from tfplugin.calls import state
from tfplugin.calls.call import Answer
from tfplugin.handlers.context import Link
from tfplugin.handlers.kinds import Resource, handler_shape
from tfplugin.handlers.memory import Memory
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.planning.validate import refuse_write_only, validate
from tfplugin.schema.model import load
from tfplugin.schema.nested import with_defaults
from tfplugin.schema.shape import Shape, shape_of

if TYPE_CHECKING:  # a launch loads only the kinds of call that it serves, and two in three serve none
    from tfplugin.calls.action import ActionCall
    from tfplugin.calls.listing import ListCall
    from tfplugin.calls.resource import ResourceCall


class Session:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._api: Any = None
        self._memory = Memory()
        self._links: set[Link] = set()
        self._changed = threading.Condition()
        self._stopped = self._dropped = False
        self.signalled = False
        """This process has had a signal, and so, as a rule, has the host. Its StopProvider comes a moment later."""

    def configure(self, config: Object) -> None:
        """Under --debug one process serves many commands, and each starts here."""
        model = self.provider.config
        self._api = self.provider.connect(load(model, with_defaults(shape_of(model), config)))
        self._memory, self._stopped = Memory(), False

    def stop(self) -> None:
        """Ctrl-C: each call ends as soon as it can, and answers."""
        with self._changed:
            self._stopped = True
            for link in self._links:
                link.stop.set()

    def drop(self) -> bool:
        """The host is gone. True if a call is under way."""
        with self._changed:
            self._dropped = True
            for link in self._links:
                link.drop()
            return bool(self._links)

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._links)

    def resource_type(self, type_name: str) -> type[Any]:
        return _find(self.provider.resources, type_name)

    def lookup_type(self, type_name: str) -> type[Any]:
        return _find(self.provider.data_sources, type_name)

    def action_type(self, type_name: str) -> type[Any]:
        return _find(self.provider.actions, type_name)

    def filters(self, type_name: str) -> Shape:
        if (model := self.resource_type(type_name).list_config) is None:
            raise ProviderError(f"{type_name} cannot be listed.")
        return shape_of(model)

    def validate(self, type_name: str, config: Object, *, knows_write_only: bool) -> list[Diagnostic]:
        shape = handler_shape(handler := self.resource_type(type_name))
        refused = [] if knows_write_only else refuse_write_only(shape, config, planning=self._api is not None)
        found = refused or validate(shape, config)
        if Mode.pulumi and self._api is not None and not any(each.error for each in found):
            with contextlib.suppress(UnknownValueError):
                handler(self._api).on_config_validated(load(shape.python, config))
        return found

    def upgrade(self, type_name: str, data: bytes, version: int) -> Object:
        handler = self.resource_type(type_name)
        opened = state.upgrade(handler, data, version)
        if self._api is not None:
            handler(self._api).on_state_loaded(load(handler_shape(handler).python, opened))
            if handler.is_replacement_for is not Resource.is_replacement_for:
                self._memory.stored[handler].append(opened)
        return opened

    @contextlib.contextmanager
    def resource(self, type_name: str, link: Link) -> Iterator["ResourceCall"]:
        from tfplugin.calls.resource import ResourceCall

        with self._serving(link):
            yield ResourceCall(type_name, self.resource_type(type_name), self._api, link, self._memory)

    @contextlib.contextmanager
    def listing(self, type_name: str, link: Link) -> Iterator["ListCall"]:
        from tfplugin.calls.listing import ListCall

        with self._serving(link):
            yield ListCall(type_name, self.resource_type(type_name), self._api, link, self._memory)

    @contextlib.contextmanager
    def action(self, type_name: str, link: Link) -> Iterator["ActionCall"]:
        from tfplugin.calls.action import ActionCall

        with self._serving(link):
            yield ActionCall(type_name, self.action_type(type_name), self._api, link, self._memory)

    def read_data_source(self, type_name: str, config: Object, link: Link) -> Answer:
        from tfplugin.calls.lookup import LookupCall

        with self._serving(link):
            return LookupCall(type_name, self.lookup_type(type_name), self._api, link, self._memory).read(config)

    @contextlib.contextmanager
    def _serving(self, link: Link) -> Iterator[None]:
        if self._api is None:
            raise ProviderError("The provider has not been configured.")
        with self._changed:
            self._links.add(link)
            if self._dropped:
                link.drop()
            elif self._stopped:
                link.stop.set()
        try:
            yield
        finally:
            with self._changed:
                self._links.remove(link)
                self._changed.notify_all()
            if link.dropped:
                log.info("a call that lost its host has ended")


def _find(table: Mapping[str, str], type_name: str) -> type[Any]:
    if type_name not in table:
        raise ProviderError(f"This provider does not serve {type_name}.", f"It serves: {', '.join(sorted(table))}.")
    handler: type[Any] = resolve(table[type_name])
    return handler
