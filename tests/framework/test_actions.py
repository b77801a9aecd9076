"""The stream of an action's events."""

import threading

import pytest

from tfplugin import Action, Model, Provider
from tfplugin.calls.session import Session
from tfplugin.handlers.connection import Connection
from tfplugin.wire._pb import tfplugin6_pb2 as pb
from tfplugin.wire.streams import Stream


class Scripted(Action[Model, object]):
    def invoke(self, ctx, new):
        self.api(ctx)


def invoked(script, name="act"):
    session = Session(
        Provider("muster/acts", "1.0.0", Model, lambda _: script, {}, {}, {"act": f"{__name__}:Scripted"})
    )
    session.configure({})
    return session, Stream(session, Connection()).handle("InvokeAction", pb.InvokeAction.Request(action_type=name))


@pytest.mark.parametrize(("name", "code"), [("act", "internal_error"), ("other", "unsupported_type")])
def test_any_failure_ends_it_with_an_error_since_a_bare_end_is_success(name, code):
    (event,) = invoked(lambda ctx: 1 / 0, name)[1]
    assert event.completed.diagnostics[0].detail.endswith(f"Code: {code}")


@pytest.mark.parametrize("stop", [Session.stop, lambda session: setattr(session, "signalled", True)])
def test_no_progress_follows_ctrl_c(stop):
    stopped = threading.Event()

    def script(ctx):
        ctx.progress("one")
        ctx.progress("one")
        ctx.progress("two")
        stopped.wait(60)
        ctx.progress("three")

    session, events = invoked(script)
    assert [next(events).progress.message for _ in range(2)] == ["one", "two"]
    stop(session)
    stopped.set()
    assert [each.WhichOneof("type") for each in events] == ["completed"]
