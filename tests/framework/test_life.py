"""An object's life in process: imports, sending once, results, ownership and a host that is gone."""

import re

import pytest

from tests.framework import toy
from tfplugin import ApiError, Cancelled, Context, NotFoundError, OutcomeUnknownError, ProviderError, ThrottlingError
from tfplugin.base.mode import Mode
from tfplugin.calls import private
from tfplugin.handlers.connection import Connection
from tfplugin.handlers.history import History
from tfplugin.schema.shape import shape_of
from tfplugin.testing import UNKNOWN

A = {"name": "a"}


def lost():
    return OutcomeUnknownError("The answer was lost.")


def test_a_newer_state_is_refused(box):
    assert re.search("version 7.* 0", box.open({"id": "a"}, 7, fails=True).error("state_too_new"))


def test_an_import_must_read_and_any_other_refresh_says_that_it_did_not(service, box):
    box.apply(A)
    blind = toy.box(service, account=UNKNOWN)
    assert "setting account" in blind.import_("a", fails=True).error("unknown_provider_setting")
    assert blind.state is None
    blind.state = box.state
    assert blind.refresh().warning("refresh_skipped")
    assert blind.state == box.state


def test_the_first_value_of_what_an_import_cannot_read_replaces_nothing(service, box):
    service.make("a")
    box.import_("a")
    assert box["unread_arguments"] == ["seed"]
    assert box.plan(A).action is None
    assert box.apply(A | {"seed": "1"}, planned_as=A | {"seed": UNKNOWN}).action == "update"
    assert box["unread_arguments"] == []
    assert box.plan(A | {"seed": "2"}).action == "replace"


def test_a_lost_answer_is_looked_for_before_the_request_is_sent_again(service, box):
    service.before["make"], service.after["make"] = [ThrottlingError("Slow down."), lost()], [lost()]
    box.apply(A)
    assert service.calls[:5] == ["make", "make", "get", "make", "get"]
    assert box["uid"] == "u1"


def test_an_unconfirmed_create_claims_only_what_proves_to_be_its_own(service, box):
    service.before["make"] = [lost() for _ in range(9)]
    assert "may exist" in box.apply(A, fails=True).error("request_unconfirmed")
    assert box.tainted and service.calls.count("make") == 4
    service.make("a")
    assert 'the id "a"' in box.destroy().warning("identity_mismatch")
    assert list(service.boxes) == ["a"]


def test_an_unconfirmed_create_finds_its_object_later(service, box):
    service.after["make"], service.before["get"] = [lost()], [ApiError("Expired.") for _ in range(2)]
    assert "failed too" in box.apply(A, fails=True).error("request_unconfirmed")
    assert box.apply(A, refresh=False, fails=True).error("ownership_unverified")
    box.destroy()
    assert not service.boxes


def test_a_young_object_outlasts_a_stale_read_and_an_old_one_goes_at_once(service, box, time_scale):
    time_scale(0.5)
    service.before["get"] = [NotFoundError("Not yet.") for _ in range(3)]
    box.apply(A)
    service.before["get"] = [NotFoundError("Not yet.")]
    assert box.plan(A).action is None
    service.before["get"], box.private = [NotFoundError("Gone.")], b""
    assert box.plan(A).action == "create"


def test_a_lookup_waits_out_what_the_same_apply_has_done(service, box, time_scale):
    time_scale(0.5)
    with box.host.one_process():
        box.apply(A)
        service.before["get"] = [NotFoundError("Not yet.")]
        assert box.host.read_data_source("toy_box", {"id": "a"}).values["size"] == 1
        box.apply(A | {"size": 2})
        service.before["get"] = [lambda size=size: service.boxes["a"].update(size=size) for size in (1, 1, 2)]
        assert box.host.read_data_source("toy_box", {"id": "a"}).values["size"] == 2
    service.calls.clear()
    box.host.read_data_source("toy_box", {"id": "b"}, fails=True)
    assert service.calls == ["get"]


@pytest.mark.parametrize("config", [{"name": "b"}, A | {"size": 2}, None], ids=["create", "update", "delete"])
def test_nothing_starts_after_ctrl_c(service, box, config):
    box.apply(A)
    it = toy.box(service) if config == {"name": "b"} else box
    service.calls.clear()
    with it.host.one_process():
        it.host.stop()
        assert it.apply(config, refresh=False, fails=True).error("interrupted")
    assert service.calls == []


def test_a_failed_update_or_delete_keeps_what_it_saved(service, box):
    box.apply(A)
    service.before = {"update": [ProviderError("No.")], "delete": [ProviderError("No.")]}
    box.apply(A | {"size": 2, "words": ["w"]}, fails=True)
    assert (box["size"], box["words"]) == (2, None)
    box.destroy(fails=True)
    assert box["remark"] == "emptied for None"


def test_a_replacements_notes_reach_its_create_and_its_delete(service, box):
    box.apply(A)
    service.before["delete"] = [ProviderError("No.")]
    assert "This replaces u1." in box.apply({"name": "b"}, fails=True).warnings
    assert box["remark"] == "emptied for u1"


def test_each_way_to_end_an_object_is_reviewed_once(service, box):
    box.apply(A)
    box.plan(A | {"size": 2})
    assert service.ended == []
    box.plan(None)
    box.plan({"name": "b"})
    box.plan(A | {"seed": "1"})
    box.plan(A, replace=True)
    box.tainted = True
    box.apply(A)
    assert service.ended == [("u1", False)] + [("u1", True)] * 4


def test_half_a_character_is_repaired_and_a_misfit_loses_nothing(service, box):
    service.meddle = lambda new: setattr(new, "remark", "cut \ud83d")
    box.apply(A)
    assert box["remark"] == "cut \ufffd"
    service.meddle = lambda new: setattr(new, "remark", 5)
    with pytest.raises(AssertionError, match="This is a fault in the provider"):
        (other := toy.box(service)).apply({"name": "b"}, fails=True)
    assert other.tainted and other["uid"] == "u2"


def test_a_handler_that_changes_a_planned_value_is_caught_in_tests(service, box, monkeypatch):
    service.meddle = lambda new: setattr(new, "size", 9)
    with pytest.raises(AssertionError, match="the handler changed size"):
        box.apply(A)
    monkeypatch.setattr(Mode, "strict", False)
    (released := toy.box(service)).apply({"name": "b"})
    assert released["size"] == 1


def test_an_update_sees_the_planned_value_of_what_is_ignored(service, box):
    box.apply(A | {"words": ["old"]})
    box.apply(A | {"words": ["new"], "size": 2}, ignore=["words"])
    assert service.seen.words == ["old"]


def test_where_we_are_is_asked_only_after_not_found(service, box):
    box.apply(A)
    box.plan(A)
    assert "whoami" not in service.calls
    service.account = "other"
    for theirs in (lambda: None, lambda: service.make("a")):
        theirs()
        for outcome in (box.refresh(fails=True), box.destroy(refresh=False, fails=True)):
            assert "a is in the account home, but the credentials are for other" in outcome.error("scope_mismatch")
    assert box.state and list(service.boxes) == ["a"]


def test_a_state_without_marks_gains_them_and_is_kept_if_it_cannot(service, box):
    service.make("a")
    box.open({"id": "a", "name": "a"})
    box.refresh()
    assert (box["uid"], box["account"]) == ("u1", "home")
    box.open({"id": "b", "name": "b"})
    for outcome in (box.refresh(fails=True), box.destroy(refresh=False, fails=True)):
        assert "state rm" in outcome.error("stored_scope_unknown")
    assert box.state


def test_a_dead_host_has_only_its_unanswered_create_undone(service, box):
    box.apply(A)
    other = toy.box(service)
    service.after["make"] = [other.host.die]
    other.apply({"name": "b"}, fails=True)
    assert list(service.boxes) == ["a"]


def test_a_dead_host_does_not_have_a_living_object_deleted(service, box):
    box.apply(A)
    service.before["delete"] = [Cancelled()]
    service.after["get"] = [box.host.die]
    box.destroy(refresh=False, fails=True)
    assert list(service.boxes) == ["a"]


def test_a_failed_create_is_undone_under_pulumi_alone(service, box, monkeypatch):
    service.before["finish"] = [ProviderError("No."), ProviderError("No.")]
    errors = box.apply(A, fails=True).errors
    assert "tainted" in errors and "Pulumi" not in errors
    monkeypatch.setattr(Mode, "pulumi", True)
    assert "What it had created was deleted." in toy.box(service).apply({"name": "b"}, fails=True).errors
    assert list(service.boxes) == ["a"]


def test_the_private_state_keeps_its_released_keys():
    stored = b'{"tfplugin":{"importing":true,"forgotten":true,"born":5.0,"notes":{"a":"b"},"doubt":["t",1.0,2.0]}}'
    ctx = Context("read", shape_of(toy.Box), Connection(), History(), 60)
    private.restore(ctx, stored)
    assert (ctx.importing, ctx.remote_gone, ctx.created_at, ctx.private) == (True, True, 5.0, {"a": "b"})
    assert (ctx.pending_request.token, private.serialize(ctx)) == ("t", stored)
