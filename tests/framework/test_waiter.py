import threading

import pytest

from tfplugin import Cancelled, Operation, Problem, TimedOut, Transient


def failing(*errors):
    """Raises each error in turn, then returns "done"."""
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


def test_a_call_that_hung_past_the_window_gets_a_second_try(monkeypatch):
    clock, call = [0.0], failing(Transient("hung"))
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def hang():
        clock[0] += 60
        return call()

    assert Operation(threading.Event(), 600).retry(hang, seconds=30) == "done"


def test_retry_ends_with_the_last_failure_and_repeats_only_what_may_pass():
    operation = Operation(threading.Event(), 600)
    with pytest.raises(Transient, match="first"):
        operation.retry(failing(Transient("first")), seconds=0)
    with pytest.raises(Problem, match="final"):
        operation.retry(failing(Transient("first"), Problem("final")))


def test_a_wait_that_times_out_names_the_failure_that_it_last_saw():
    with pytest.raises(TimedOut) as late:
        Operation(threading.Event(), 0).until("the queue", failing(Transient("Throttled.")))
    assert "The last look failed: Throttled." in late.value.detail


def test_stop_ends_a_wait_except_during_cleanup():
    stop = threading.Event()
    stop.set()
    operation = Operation(stop, 600)
    with operation.cleanup(600):
        assert operation.until("the undo", failing(Transient("busy"))) == "done"
    with pytest.raises(Cancelled):
        operation.until("the queue", lambda: None)
