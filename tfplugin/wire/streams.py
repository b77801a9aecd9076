"""The two RPCs that respond with a stream of events, ListResource and InvokeAction. A failure is the last event."""

import queue
import threading
from collections.abc import Iterator
from typing import Any

from tfplugin.base.errors import Diagnostic
from tfplugin.calls.guard import diagnose, guard
from tfplugin.calls.list_resource import QueryResult
from tfplugin.calls.session import Session
from tfplugin.handlers.connection import Connection
from tfplugin.wire._pb import tfplugin6_pb2 as pb
from tfplugin.wire.values import Diagnostics, decode_config, displayable, encode, encode_diagnostics, encode_identity


class Stream:
    """Serves one RPC in a thread of its own, so that the handler can clean up even if nobody reads the events."""

    def __init__(self, session: Session, connection: Connection) -> None:
        self._session, self._connection = session, connection
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def handle(self, method: str, request: Any) -> Iterator[Any]:
        threading.Thread(target=self._run, args=(method, request), daemon=True).start()
        while (event := self._events.get()) is not None:
            if not (method == "InvokeAction" and event.HasField("progress") and self._is_stopping()):
                yield event

    def ListResource(self, request: pb.ListResource.Request) -> Diagnostics:
        def emit(item: QueryResult | Diagnostic) -> None:
            if isinstance(item, Diagnostic):
                self._events.put(pb.ListResource.Event(diagnostic=encode_diagnostics([item])))
                return
            event = pb.ListResource.Event(display_name=displayable(item.display_name))
            encode_identity(call.handler, item.identity, event.identity)
            if item.state is not None:
                encode(call.shape, item.state, event.resource_object)
            self._events.put(event)

        shape = self._session.list_config(request.type_name)
        with self._session.list_resource(request.type_name, self._connection) as call:
            config, include = decode_config(shape, request.config), request.include_resource_object
            return call.query(shape, config, emit, limit=request.limit, include_resource=include).diagnostics

    def InvokeAction(self, request: pb.InvokeAction.Request) -> Diagnostics:
        def progress(message: str) -> None:
            self._events.put(
                pb.InvokeAction.Event(progress=pb.InvokeAction.Event.Progress(message=displayable(message)))
            )

        with self._session.action(request.action_type, self._connection) as call:
            return call.invoke(decode_config(call.shape, request.config), progress).diagnostics

    def _is_stopping(self) -> bool:
        """Return whether to drop progress events: one that arrives after Ctrl-C makes Terraform 1.14 and 1.15 crash."""
        return self._session.signalled or self._connection.cancelled.is_set()

    def _run(self, method: str, request: Any) -> None:
        try:
            found, failure = guard(lambda: getattr(self, method)(request))
            last = list(encode_diagnostics([diagnose(failure)] if failure else found or ()))
            if method == "InvokeAction":  # without this event, the CLI would report success
                self._events.put(pb.InvokeAction.Event(completed=pb.InvokeAction.Event.Completed(diagnostics=last)))
            elif last:
                self._events.put(pb.ListResource.Event(diagnostic=last))
        finally:
            self._events.put(None)
