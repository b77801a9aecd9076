"""The two methods that answer with a stream of events. A failure is the last event's diagnostic."""

import queue
import threading
from collections.abc import Iterator
from typing import Any

from tfplugin.base.errors import Diagnostic
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.listing import Result
from tfplugin.calls.session import Session
from tfplugin.handlers.context import Link
from tfplugin.wire._pb import tfplugin6_pb2 as pb
from tfplugin.wire.values import Found, decode_config, encode, encode_diagnostics, encode_identity, shown


class Stream:
    """One call. It runs in a thread of its own, which can still clean up when nobody reads the events."""

    def __init__(self, session: Session, link: Link) -> None:
        self._session, self._link = session, link
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def answer(self, method: str, request: Any) -> Iterator[Any]:
        threading.Thread(target=self._run, args=(method, request), daemon=True).start()
        while (event := self._events.get()) is not None:
            if not (method == "InvokeAction" and event.HasField("progress") and self._is_stopping()):
                yield event

    def ListResource(self, request: pb.ListResource.Request) -> Found:
        def emit(item: Result | Diagnostic) -> None:
            if isinstance(item, Diagnostic):
                self._events.put(pb.ListResource.Event(diagnostic=encode_diagnostics([item])))
                return
            event = pb.ListResource.Event(display_name=shown(item.display_name))
            encode_identity(call.handler, item.identity, event.identity)
            if item.state is not None:
                encode(call.shape, item.state, event.resource_object)
            self._events.put(event)

        filters = self._session.filters(request.type_name)
        with self._session.listing(request.type_name, self._link) as call:
            config, whole = decode_config(filters, request.config), request.include_resource_object
            return call.query(filters, config, emit, limit=request.limit, whole=whole).diagnostics

    def InvokeAction(self, request: pb.InvokeAction.Request) -> Found:
        def progress(message: str) -> None:
            self._events.put(pb.InvokeAction.Event(progress=pb.InvokeAction.Event.Progress(message=shown(message))))

        with self._session.action(request.action_type, self._link) as call:
            return call.invoke(decode_config(call.shape, request.config), progress).diagnostics

    def _is_stopping(self) -> bool:
        """Terraform 1.14 and 1.15 crash at an event that follows progress which they got after Ctrl-C."""
        return self._session.signalled or self._link.stop.is_set()

    def _run(self, method: str, request: Any) -> None:
        try:
            found, failure = guard(lambda: getattr(self, method)(request))
            last = list(encode_diagnostics([diagnose(failure)] if failure else found or ()))
            if method == "InvokeAction":  # without this event, the host takes any end for success
                self._events.put(pb.InvokeAction.Event(completed=pb.InvokeAction.Event.Completed(diagnostics=last)))
            elif last:
                self._events.put(pb.ListResource.Event(diagnostic=last))
        finally:
            self._events.put(None)
