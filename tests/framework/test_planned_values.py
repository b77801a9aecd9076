"""An apply repeats the values of its own plan, and of no other."""

import itertools

import pytest

from tfplugin import PlannedValues
from tfplugin.base.mode import Mode
from tfplugin.process.parent_process import current_plan


@pytest.fixture
def value(tmp_path, monkeypatch):
    """Returns what a provider process of this command plans. Each value that is computed afresh is one higher."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TF_DATA_DIR", str(tmp_path / "data"))
    for name in ("a", "b"):
        (tmp_path / name).touch()
    fresh, processes = itertools.count(1), itertools.count(1)

    def plan(command, process=None):
        found = current_plan(command.split(), process or str(next(processes)))
        monkeypatch.setattr(Mode, "current_plan", lambda: found)
        return PlannedValues("subject").once("key", lambda: next(fresh))

    return plan


def test_an_apply_without_a_file(value):
    assert [value("apply", "x"), value("apply", "x"), value("apply -var-file a", "y"), value("plan")] == [1, 1, 2, 3]


def test_saved_plans(value):
    assert [value("plan -out=a"), value("plan -out a"), value("-chdir=. plan --out ./b"), value("plan")] == [1, 2, 3, 4]
    assert [value("apply -auto-approve a", "x"), value("apply a", "x"), value("apply b")] == [2, 2, 3]
    assert value("apply a") == 5  # a plan from another folder, under the name of one that has been applied
