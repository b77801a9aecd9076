"""What holds for every kind of run: docs/guides/runs.md gives the rules."""

import time
from types import SimpleNamespace

import pytest

from resources.catalog import MUSTER
from tests.contract.subject import Subject
from tests.harness.samples import SAMPLES
from tests.harness.sites import EXPIRED, SERVER_ERROR
from tfplugin.handlers import operation
from tfplugin.handlers.provider import resolve

RUNS = [sample for sample in SAMPLES if resolve(MUSTER.resources[sample.type]).outlives_its_object]
each_order = pytest.mark.parametrize("create_first", [False, True], ids=["delete-first", "create-first"])


@pytest.fixture(params=RUNS, ids=lambda sample: sample.name)
def subject(request, sandbox):
    return Subject(request.param, sandbox.get(request.param.site))


@pytest.fixture
def run(bare):
    bare.start_anew()
    bare.waiting = bare.config() | {"wait": True}
    return bare


def is_watching(run, upstream, request):
    return run.made() and upstream.reads(request)


def lose_sight(run, succeeds=True):
    """The apply fails, and the run goes on."""
    with run.answering(lambda up, request: up.refuse(EXPIRED, request) if is_watching(run, up, request) else None):
        assert "may still be going" in run.ours.apply(run.waiting, fails=True).errors
    assert run.ours.tainted
    if succeeds:
        run.site.finish_runs()
    return run.ours["id"]


@each_order
@pytest.mark.parametrize("refresh", [True, False], ids=["refresh", "no-refresh"])
def test_a_tainted_run_that_succeeded_is_never_started_again(run, create_first, refresh):
    first, held = lose_sight(run), run.site.holdings()
    assert (
        "It was not started again" in run.ours.apply(run.waiting, create_first=create_first, refresh=refresh).warnings
    )
    assert (run.made(), run.ours["id"], run.ours.tainted, run.site.holdings()) == (1, first, False, held)
    assert run.ours.plan(run.waiting).action is None


@each_order
@pytest.mark.parametrize("refresh", [True, False], ids=["refresh", "no-refresh"])
def test_a_tainted_run_that_is_still_going_is_cancelled_and_started_anew(run, create_first, refresh):
    first = lose_sight(run, succeeds=False)
    run.ours.apply(run.config(), create_first=create_first, refresh=refresh)
    assert (run.made(), run.ours.tainted) == (2, False) and run.ours["id"] != first
    assert run.ours.plan(run.config()).action is None
    run.ours.destroy()
    assert run.site.holdings() == run.empty


@each_order
def test_a_forgotten_outcome_is_the_users_to_decide(run, create_first):
    lose_sight(run)
    run.remove()
    for _ in range(2):
        errors = run.ours.apply(run.waiting, create_first=create_first, fails=True).errors
        assert "`untaint`" in errors and "`-replace`" in errors
    run.ours.tainted = False
    run.ours.apply(run.waiting)
    assert (run.made(), run.ours.plan(run.waiting).action) == (1, None)
    run.ours.apply(run.config(), replace=True)
    assert run.made() == 2


def test_a_run_that_succeeds_as_its_host_dies_is_not_started_again(run):
    def finish_and_die(upstream, request):
        if is_watching(run, upstream, request):
            run.site.intercept = None
            run.site.finish_runs()
            run.ours.host.die()

    with run.answering(finish_and_die):
        run.ours.apply(run.waiting, fails=True)
    assert run.ours.state is None
    assert "It was not started again" in run.ours.apply(run.waiting).warnings
    assert run.made() == 1


def test_credentials_that_cannot_be_renewed_cancel_nothing(run, patience):
    patience(0.2)
    refusals = []

    def sign_out_for_a_while(upstream, request):
        if is_watching(run, upstream, request) and not refusals:
            refusals.append(run.site.sign_out(seconds=1, then=run.site.finish_runs))

    with run.environment(run.site.renewing()), run.answering(sign_out_for_a_while):
        run.ours.apply(run.waiting)
    assert refusals and run.made() == 1


@pytest.mark.parametrize("timeouts", [None, {"delete": "5m"}], ids=["no-block", "no-create"])
def test_with_no_timeout_set_a_run_outlasts_the_default(run, monkeypatch, timeouts):
    """The provider's clock gains a day at each of the first looks."""
    days, clock = [], time.monotonic
    monkeypatch.setattr(operation, "time", SimpleNamespace(monotonic=lambda: clock() + len(days) * 86400))

    def pass_a_day(upstream, request):
        if is_watching(run, upstream, request) and len(days) < 9:
            answer = upstream.send(request)
            days.append(1)
            if len(days) == 9:
                run.site.finish_runs()
            return answer
        return None

    with run.answering(pass_a_day):
        run.ours.apply(run.waiting | {"timeouts": timeouts})
    assert (len(days), run.made()) == (9, 1)


def test_a_timeout_below_the_runs_own_limit_is_warned_of(run):
    own = {"muster_batch_job": {"timeout": [{"attempt_duration_seconds": 259200}]}, "muster_kjob_run": {"time": "3-0"}}
    if run.sample.type not in own:
        pytest.skip("it has no time limit")
    config = run.waiting | own[run.sample.type]
    assert (
        "after 24h, but its own time limit is 72h" in run.ours.plan(config | {"timeouts": {"create": "24h"}}).warnings
    )
    for calm in ({}, {"timeouts": {"create": "73h"}}, {"timeouts": {"create": "1h"}, "wait": False}):
        assert "time limit" not in run.ours.plan(config | calm).warnings


def test_with_no_timeout_set_an_endless_outage_leaves_the_run_going(run, monkeypatch, patience):
    patience(0.005)
    looks, clock = [], time.monotonic
    monkeypatch.setattr(operation, "time", SimpleNamespace(monotonic=lambda: clock() + len(looks) * 60))

    def fail(upstream, request):
        return (
            (looks.append(1) or upstream.refuse(SERVER_ERROR, request)) if is_watching(run, upstream, request) else None
        )

    with run.answering(fail):
        assert "may still be going" in run.ours.apply(run.waiting, fails=True).errors
    assert run.ours["interrupted"]
