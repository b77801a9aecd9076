import contextlib
import resource
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resources.common.documents import MAX_CHARACTERS, MAX_DEPTH, load_json, load_mapping, load_yaml, same_yaml
from tests.paths import ROOT
from tfplugin import ProviderError


@pytest.mark.parametrize("load", [load_json, load_yaml])
def test_text_as_users_save_it(load):
    assert load('\ufeff\r\n{\r\n\t"a": ["é", "[[\\"["]\r\n}\r\n\r\n') == {"a": ["é", '[["[']}


@pytest.mark.parametrize("load", [load_json, load_yaml])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested too deeply"),
        ("[" * 500_000, "nested too deeply|maximum nesting depth"),
        ('"' + "x" * MAX_CHARACTERS + '"', "characters"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        ('{"a": "secret",\n]', "line 2"),
    ],
    ids=["deep", "very deep", "long", "duplicate", "broken"],
)
def test_refusals(load, text, cause):
    with pytest.raises(ProviderError, match=cause) as refusal:
        load(text)
    assert "secret" not in refusal.value.summary


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("```yaml\na: 1\n```\n", "Line 1 is a Markdown fence."),
        ("a:\r\n\tb: secret\r\n", "Line 2 is indented with a tab."),
        ("a:\xa0secret\nb: 2\n", "Line 1 has a no-break space"),
        ("a: 1\nb:\xa02\nc: 3\n", "Line 2 has a no-break space"),
        ("a: x\xa0y\nb: ]\n", "Correct it"),
    ],
)
def test_a_slip_that_no_editor_shows_is_named(text, hint):
    with pytest.raises(ProviderError) as refusal:
        load_yaml(text)
    assert refusal.value.detail.startswith(hint)
    assert "secret" not in refusal.value.summary + refusal.value.detail


@pytest.mark.parametrize("load", [load_json, load_yaml])
def test_the_limit_itself_is_allowed(load):
    assert load("[" * MAX_DEPTH + "]" * MAX_DEPTH)


def test_runaway_aliases_are_refused_under_a_cap_on_memory():
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 40))
    merges = "a0: &a0 {x: 1}\n" + "".join(f"a{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 60))
    chain = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 200))
    program = "import sys; from resources.common.documents import load_yaml; load_yaml(sys.stdin.read())"

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20,) * 2)

    for text, cause in ((laughs, "too many"), (merges, "too many"), ("&a [*a]", "too many"), (chain, "too deeply")):
        command = [sys.executable, "-c", program]
        result = subprocess.run(command, input=text, cwd=ROOT, preexec_fn=cap, capture_output=True, text=True)
        assert cause in result.stderr.splitlines()[-1]


def test_yaml_means_what_it_says():
    assert load_mapping("base: &b {x: 1}\nuse: {<<: *b, x: 2, day: 2026-01-02}")["use"] == {"x": 2, "day": "2026-01-02"}
    assert same_yaml("a: 1 # one\nb: [x]\n", '{"b": ["x"], "a": 1}')
    assert not same_yaml("a: 1", "a: true")
    assert not same_yaml("a: [x, y]", "a: [y, x]")


@given(st.lists(st.sampled_from([*"[]{}:,-\n\"'#? \0é1=", "&a ", "*a", "<<", "!!int ", "!!set ", "!!bool ", "---"])))
def test_any_text_is_a_document_or_a_diagnostic(pieces):
    text = "".join(pieces)
    for load in (load_json, load_yaml):
        with contextlib.suppress(ProviderError):
            assert repr(load(text)) == repr(load("\ufeff" + text.replace("\n", "\r\n")))
