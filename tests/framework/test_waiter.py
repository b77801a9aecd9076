import contextlib
import threading

import pytest

from tfplugin import (
    ApiError,
    Cancelled,
    CredentialsError,
    Operation,
    OperationTimeoutError,
    OutcomeUnknownError,
    PollingError,
    ProviderError,
    RateLimiter,
    RetryableError,
    ThrottlingError,
)


def failing(*errors):
    """Raises each error in turn, then returns "done"."""
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


def test_a_call_that_hung_past_the_window_gets_a_second_try(monkeypatch):
    clock, call = [0.0], failing(RetryableError("hung"))
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def hang():
        clock[0] += 60
        return call()

    assert Operation(threading.Event(), 600).retry(hang, seconds=30) == "done"


def test_retry_ends_with_the_last_failure_and_repeats_only_what_may_pass():
    operation = Operation(threading.Event(), 600)
    with pytest.raises(RetryableError, match="first"):
        operation.retry(failing(RetryableError("first")), seconds=0)
    with pytest.raises(ProviderError, match="final"):
        operation.retry(failing(RetryableError("first"), ProviderError("final")))


def test_a_wait_that_times_out_names_the_failure_that_it_last_saw():
    with pytest.raises(OperationTimeoutError) as late:
        Operation(threading.Event(), 0).wait_until("the queue", failing(RetryableError("Throttled.")))
    assert "Throttled." in late.value.detail


def test_stop_ends_a_wait_except_during_cleanup():
    stop = threading.Event()
    stop.set()
    operation = Operation(stop, 600)
    with operation.cleanup(600):
        assert operation.wait_until("the undo", failing(RetryableError("busy"))) == "done"
    with pytest.raises(Cancelled):
        operation.wait_until("the queue", lambda: None)


def test_throttling_outlasts_the_window_and_sets_the_pace_of_every_caller():
    pace, refusal = RateLimiter(), ThrottlingError("Slow down.")
    refusal.retry_after = 600
    with pytest.raises(ThrottlingError, match="Slow down"):
        Operation(threading.Event(), 60).send("Asking", lambda _: failing(refusal)(), pace, writes=False)
    with pytest.raises(ThrottlingError, match="Asking too was not sent"):
        Operation(threading.Event(), 60).send("Asking too", lambda _: "done", pace, writes=False)
    assert Operation(threading.Event(), 600).retry(failing(*[ThrottlingError("No.")] * 5), seconds=0) == "done"


def test_a_failed_look_does_not_end_a_wait_but_a_lasting_refusal_does():
    operation = Operation(threading.Event(), 600)
    with pytest.raises(PollingError, match="A page"):  # nothing has ever answered
        operation.wait_until("the run", failing(*[OutcomeUnknownError("A page.")] * 1000))
    operation.send("Starting", lambda _: None, RateLimiter(), writes=True)
    assert (
        operation.wait_until(
            "the run", failing(OutcomeUnknownError("503"), CredentialsError("No token."), ApiError("403"))
        )
        == "done"
    )
    with pytest.raises(PollingError, match="403"):
        operation.wait_until("the run", failing(*[ApiError("403")] * 1000))


@pytest.mark.parametrize("writes", [False, True])
def test_ctrl_c_leaves_a_read_at_once_and_hears_a_write_out(writes):
    stop, left = threading.Event(), threading.Event()

    def attempt(sending):
        sending()
        stop.set()
        left.wait(0.5 if writes else 600)
        return "made"

    try:
        with contextlib.nullcontext() if writes else pytest.raises(Cancelled):
            assert Operation(stop, 600).send("Asking", attempt, RateLimiter(), writes=writes) == "made"
    finally:
        left.set()


def test_no_call_waits_past_the_deadline(monkeypatch):
    monkeypatch.setattr("tfplugin.handlers.operation.MIN_RESPONSE_SECONDS", 0)
    left = threading.Event()
    for writes, failure in ((False, OperationTimeoutError), (True, OutcomeUnknownError)):
        with pytest.raises(failure, match="got no response in time"):
            Operation(threading.Event(), 0).send(
                "Asking", lambda go: go() or left.wait(600), RateLimiter(), writes=writes
            )
    left.set()
