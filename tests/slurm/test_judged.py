"""Slurm is the judge: the real one where it is installed, and everywhere its recorded answers."""

import json
import os

import pytest

from tests.slurm import directives, judge, record, scripts
from tests.unit.kjob_run.support import LAUNCH, run_job
from tfplugin import ProviderError

ANSWERS = json.loads(record.FILE.read_text())
LIVE_SEEDS = int(os.environ.get("MUSTER_SLURM_SEEDS", "500"))
NEVER_RUNS = ("do not fit on", "no multiple of")
"""Slurm holds such a job, but could not start it."""

real = pytest.mark.skipif(not judge.is_installed(), reason="needs root, and `make .tools/slurm/tried` on Debian 12")


def agreements(answers):
    """How many scripts get Slurm's totals. The rest are those that it refuses, or that we do for a stated reason."""
    agreed = 0
    for text, theirs in answers:
        try:
            directives.compare(text, theirs) if theirs else directives.make(script=text)
            agreed += bool(theirs)
        except ProviderError as problem:
            spans = "cannot span several nodes" in problem.summary and theirs and theirs["array"]
            assert not theirs or spans or any(each in problem.summary for each in NEVER_RUNS), (text, problem.summary)
        except AssertionError as error:
            raise AssertionError(f"{text}\n{theirs}") from error
    return agreed


def test_directives_get_the_recorded_totals():
    assert (
        agreements((text, ANSWERS[text]) for text in map(directives.script, range(record.SEEDS))) > record.SEEDS * 0.65
    )


@real
def test_directives_get_the_totals_of_the_real_slurm(tmp_path):
    with record.holding(tmp_path) as slurm:
        texts = map(directives.script, range(record.SEEDS, record.SEEDS + LIVE_SEEDS))
        assert agreements((text, directives.slurms(slurm, text)) for text in texts) > LIVE_SEEDS * 0.65


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_a_script_leaves_the_files_that_it_does_under_slurm(tmp_path, name):
    results = run_job(tmp_path, scripts.SCRIPTS[name], node_resources=scripts.NODE)
    assert [each.returncode for each in results] == [0] * len(results), results
    assert scripts.files(tmp_path / "work", LAUNCH.job_id) == ANSWERS[scripts.SCRIPTS[name]] != {}


@real
def test_the_recorded_files_are_the_real_slurms(tmp_path):
    with record.running(tmp_path) as slurm:
        for name, text in scripts.SCRIPTS.items():
            assert record.left_by(slurm, text) == ANSWERS[text], name
