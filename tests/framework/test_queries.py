"""What the framework does around a handler's `listing`."""

import pytest

from tests.framework import toy
from tfplugin import ProviderError
from tfplugin.testing import Host


@pytest.fixture
def host(service):
    for name in "abcde":
        service.make(name)
    return Host(toy.provider(service))


def titles(outcome):
    return "".join(each.display_name for each in outcome.results)


@pytest.mark.parametrize(("limit", "pages", "cut"), [(0, 0, False), (1, 2, True), (4, 5, True), (5, 5, False)])
def test_it_looks_one_past_the_limit_and_reads_nothing_unasked(host, service, limit, pages, cut):
    outcome = host.query("toy_box", limit=limit)
    assert (titles(outcome), service.calls) == ("abcde"[:limit], ["page"] * pages)
    assert outcome.warning_codes == ["list_truncated"] * cut and (f"limit of {limit}" in outcome.warnings) == cut


def test_a_failed_look_past_the_limit_costs_no_result(host, service):
    service.before["page"] = [None, None, ProviderError("No more for you.")]
    outcome = host.query("toy_box", limit=2)
    assert titles(outcome) == "ab" and "No more for you." in outcome.warning("list_truncated")


def test_a_failed_page_is_an_error(host, service):
    service.before["page"] = [None, ProviderError("No more for you.")]
    assert "Could not list toy_box" in host.query("toy_box", fails=True).errors


def test_what_has_vanished_or_is_listed_twice_does_not_count(host, service):
    service.pages = "axabc"
    outcome = host.query("toy_box", limit=3, whole=True)
    assert (titles(outcome), outcome.warnings) == ("abc", "")
    assert [each.state["uid"] for each in outcome.results] == ["u1", "u2", "u3"]


def test_an_object_that_cannot_be_read_is_left_out_unless_the_cause_is_common(host, service):
    service.before["get"] = [ProviderError(f"{name} is locked.") for name in "abc"]
    outcome = host.query("toy_box", whole=True)
    assert titles(outcome) == "de" and "b is locked." in outcome.warning("list_result_unreadable")
    service.before["get"] = [ProviderError("Signed out.")] * 5
    assert "Signed out." in host.query("toy_box", whole=True, fails=True).errors
    assert len(service.before["get"]) == 2


def test_ctrl_c_ends_it(host, service):
    service.after["page"] = [None, host.stop]
    outcome = host.query("toy_box", fails=True)
    assert titles(outcome) == "a" and outcome.error("interrupted")


def test_a_state_that_lacks_a_required_part_has_no_identity(box):
    box.open({"id": "", "name": "a"})
    assert box.identity is None
