"""`ctx.on_failure` and `undo_create`: what is undone after a failed create, and what stays in the state."""

import time

import pytest

from tfplugin import (
    Cancelled,
    IdentityMismatchError,
    Model,
    NotFoundError,
    OutcomeUnknownError,
    PollingError,
    Provider,
    ProviderError,
    Resource,
    output,
    undo_create,
)
from tfplugin.testing import Host


class Service:
    """`wait` and `delete` list the exceptions that the next calls raise."""

    def __init__(self, wait, *delete, finished=False, created_at=None):
        self.wait, self.delete, self.finished, self.created_at = wait, list(delete), finished, created_at
        self.deletes, self.results = 0, []


class Machine(Model):
    id: str = output("Constant.", use_state_for_unknown=True)


class Machines(Resource[Machine, Service]):
    def create(self, ctx, new):
        def undo(error):
            if self.api.finished:
                return True
            self.api.results.append(undo_create(ctx, "The machine", lambda: self.delete(ctx, new)))
            return False

        new.id = "m"
        with ctx.on_failure(undo):
            ctx.save(new)
            if isinstance(self.api.wait, OutcomeUnknownError):
                ctx.send_once(new, send=self._fail, find=lambda: None)
            if self.api.wait:
                self._fail()

    def read(self, ctx, state):
        pass

    def delete(self, ctx, old):
        ctx.check_cancelled()
        self.api.deletes += 1
        if self.api.delete:
            raise self.api.delete.pop(0)

    def creation_time(self, state):
        return self.api.created_at

    def _fail(self):
        raise self.api.wait


def machine(service):
    types = {"machine": f"{__name__}:Machines"}
    return Host(Provider("muster/farm", "1.0.0", Model, lambda _: service, types, {})).manage("machine")


FAILED = ProviderError("It did not start.", code="did_not_start")


@pytest.mark.parametrize(("error", "code"), [(FAILED, "did_not_start"), (Cancelled(), "interrupted")])
def test_a_failure_is_undone_and_still_reported(error, code):
    it = machine(service := Service(error))
    assert it.apply({}, fails=True).error_codes == [code]
    assert (it.state, service.results) == (None, ["deleted"])


def test_failed_polling_undoes_nothing():
    it = machine(service := Service(PollingError("No status.")))
    assert it.apply({}, fails=True).error("polling_failed")
    assert it.tainted and service.deletes == 0


def test_an_undo_that_finds_the_work_finished_drops_the_error():
    it = machine(service := Service(FAILED, finished=True))
    it.apply({})
    assert (it["id"], it.tainted, service.deletes) == ("m", False, 0)


def test_a_delete_that_fails_keeps_the_object_and_the_first_error():
    it = machine(service := Service(FAILED, ProviderError("Denied.", code="denied")))
    outcome = it.apply({}, fails=True)
    assert outcome.error_codes == ["did_not_start"] and "Denied." in outcome.warning("rollback_failed")
    assert it.tainted and service.results == ["may_remain"]


def test_a_not_found_that_may_be_eventual_consistency_is_retried():
    it = machine(service := Service(FAILED, NotFoundError("Not yet.")))
    it.apply({}, fails=True)
    assert (it.state, service.deletes) == (None, 2)


def test_another_object_of_the_name_leaves_nothing_in_the_state():
    it = machine(service := Service(FAILED, *[IdentityMismatchError("m")] * 100))
    it.apply({}, fails=True)
    assert (it.state, service.results) == (None, ["not_created"])


def test_a_request_that_may_still_take_effect_keeps_the_state():
    it = machine(service := Service(OutcomeUnknownError("Lost."), *[NotFoundError("Not there.")] * 100))
    assert it.apply({}, fails=True).error("request_unconfirmed")
    assert it.tainted and service.results == ["may_remain"]


@pytest.mark.parametrize(("age", "deletes"), [(0, 2), (3600, 1)])
def test_a_delete_without_private_state_asks_when_the_object_was_created(time_scale, age, deletes):
    time_scale(1)
    it = machine(service := Service(None, NotFoundError("Not yet."), created_at=time.time() - age))
    it.open({"id": "m"})
    it.destroy(refresh=False)
    assert service.deletes == deletes
