"""Whatever the input, a parser returns a result or raises a ProviderError."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resources.kjob.run import values
from resources.kjob.run.slurm import commands, options
from tests.harness.diagnostics import raises
from tests.unit.kjob_run.support import make
from tfplugin import ProviderError

PIECES = [*"0123456789-:,%./ []'\"\\#=\t\r", "G", "Gi", "GB", "m", "e99", "٣", "²", "9" * 12, "nvidia.com/gpu:"]
VALUE = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.integers(0, 9).map(str) | st.text(max_size=8)
SHORT = [f"-{each.letter}" for each in options.SBATCH.values() if each.letter]
WORDS = "<< E (( $( sbatch scontrol srun if fi case esac ;; do done { } function x= RANDOM \ufeff"
OPTION = st.sampled_from([*(f"--{name}" for name in (*options.HONOURED, *options.PLACEMENT)), *SHORT, "-", "--x"])
DIRECTIVE = st.tuples(st.just("#SBATCH "), OPTION, st.sampled_from(["=", " ", ""]), VALUE).map("".join)
SHELL = st.lists(st.sampled_from([*"\n '\"`\\();|#<>&$", *WORDS.split(), *(f"{each} " for each in WORDS.split())])).map(
    "".join
)
PARSERS = (
    "amount array count cpus gpus gres host_count label_name mebibytes node_range one_line queues signal time_limit"
)


@pytest.mark.parametrize("name", PARSERS.split())
@settings(max_examples=150)
@given(text=VALUE)
def test_values(name, text):
    try:
        assert str(getattr(values, name)(text)) or not text
    except ProviderError as error:
        assert error.summary and error.detail


@settings(max_examples=400)
@given(st.lists(DIRECTIVE, max_size=3), SHELL, st.booleans())
def test_scripts(lines, body, ignore):
    text = "\n".join(["#!/bin/bash", "#SBATCH -N2" * ignore, *lines, body])
    try:
        job, files, *_ = make(script=text, ignore_unknown_flags=ignore)
    except ProviderError as error:
        assert (error.path, error.summary[:5]) == (("script",), "Line ")
    else:
        assert files["data"]["script"] == text
        assert 1 <= json.loads(json.dumps(job))["spec"]["completions"] <= values.MAX_PODS


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 30), st.integers(1, 5)), min_size=1, max_size=5))
def test_an_array_is_the_union_of_its_ranges(ranges):
    found = values.array(",".join(f"{first}-{first + span}:{step}" for first, span, step in ranges))
    assert found.indexes == [i for i in range(130) if any(0 <= i - f <= n and (i - f) % s == 0 for f, n, s in ranges)]


UNITS = [
    "'",
    '"\\',
    "(",
    "((a",
    "<<E ",
    "<<E\n",
    " ",
    "#! ",
    "\n",
    "a=",
    "#SBATCH -N1\n",
    "a|",
    "srun a\n",
    "a=$a$$\n",
    "${",
]


@pytest.mark.parametrize("unit", [*UNITS, "srun a|", "rm x;srun a\n", "a=(", "$(a)", "env "])
def test_the_largest_script_is_read_to_its_end(unit):
    """Work that grew with the square of the size would never finish here."""
    text = "#SBATCH -N2\n" + unit * (values.MAX_SCRIPT_BYTES // len(unit) - 20)
    with contextlib.suppress(ProviderError):
        assert make(script=text)[0]["spec"]["completions"] == 2


@pytest.mark.parametrize("unit", ["((", " a[", "/", "$((1))"])
def test_the_largest_word_is_checked_to_its_end(unit):
    text = f'#SBATCH -N2\nx=$(date)\nexport a="$x{unit * (values.MAX_SCRIPT_BYTES // len(unit) - 60)}"\nsrun b'
    assert "needs_ssh=''" not in make(script=text)[1]["data"]["settings.sh"]


def test_nesting_has_a_limit():
    def nested(depth):
        return "$(a " * depth + ")" * depth

    assert len(commands.ParsedScript(nested(commands.MAX_DEPTH)).commands) == commands.MAX_DEPTH + 1
    with raises("script_too_deep", at="script"):
        commands.ParsedScript(nested(commands.MAX_DEPTH + 1))
