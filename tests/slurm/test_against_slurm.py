"""Compares muster with the real Slurm where that is installed, and everywhere with its recorded results."""

import json
import os

import pytest

from tests.slurm import directives, real_slurm, record, scripts
from tests.unit.kjob_run.pods import SshPod, needs_openssh, run_job
from tests.unit.kjob_run.support import LAUNCH
from tfplugin import ProviderError

ANSWERS = json.loads(record.FILE.read_text())
LIVE_SEEDS = int(os.environ.get("MUSTER_SLURM_SEEDS", "500"))

real = pytest.mark.skipif(
    not real_slurm.is_installed(), reason="needs root, and `make .tools/slurm/tried` on Debian 12"
)


def agreements(answers):
    """How many scripts get Slurm's totals. The rest are those that it refuses, or that we do for a stated reason."""
    agreed = 0
    for text, theirs in answers:
        try:
            directives.compare(text, theirs) if theirs else directives.make(script=text)
            agreed += bool(theirs)
        except ProviderError as error:
            never_starts = error.code == "inconsistent_counts"  # Slurm accepts such a job, but could not start it
            assert not theirs or never_starts, (text, error.summary)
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


@needs_openssh
@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_a_script_leaves_the_files_that_it_does_under_slurm(tmp_path, name):
    results = run_job(tmp_path, scripts.SCRIPTS[name], SshPod, node_resources=scripts.NODE)
    assert [each.returncode for each in results] == [0] * len(results), results
    assert scripts.files(tmp_path / "work", LAUNCH.job_id) == ANSWERS[scripts.SCRIPTS[name]] != {}


@pytest.mark.parametrize("name", scripts.ON_SEVERAL_NODES)
def test_without_openssh_a_script_leaves_the_same_files_or_starts_nothing(tmp_path, name):
    text = scripts.SCRIPTS[name]
    results = run_job(tmp_path, text, node_resources=scripts.NODE)
    left = scripts.files(tmp_path / "work", LAUNCH.job_id)
    if name in scripts.WITHOUT_OPENSSH:
        assert ([each.returncode for each in results], left) == ([0] * len(results), ANSWERS[text]), results
    else:
        assert left == {} and all(each.returncode == 1 and "OpenSSH" in each.stderr for each in results), results


@real
def test_the_recorded_files_are_the_real_slurms(tmp_path):
    with record.running(tmp_path) as slurm:
        for name, text in scripts.SCRIPTS.items():
            assert record.left_by(slurm, text) == ANSWERS[text], name
