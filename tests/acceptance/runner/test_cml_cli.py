"""Users of the CML CLI, who have no flag for a new argument and see only summaries and the log."""

import pytest

from tests.acceptance.runner.support import MACHINE, RUNNER, machine, runner, tags
from tests.sandbox import ci

VARIABLES = {"MUSTER_RUNNER_AGENT": " CML\r\n", "MUSTER_RUNNER_MAX_LIFETIME": "2H"}


def test_variables_count_for_a_new_runner_and_never_make_a_diff(workspace, ec2, cli):
    w = workspace(ec2, cli=cli, env=VARIABLES)
    w.apply(runner(ec2) + runner(ec2, "own", agent="native", max_lifetime="1h") + machine())
    given = {each: ci.settings(ec2.user_data(w.state(each)["id"])) for each in w.addresses()}
    assert {address: (each.get("MUSTER_AGENT"), each.get("MUSTER_LIFETIME")) for address, each in given.items()} == {
        RUNNER: ("cml", "7200"),
        "muster_cml_runner.own": ("github", "3600"),
        MACHINE: (None, None),
    }
    assert "muster-expires" in tags(ec2.instances(w.state(RUNNER)["id"])[0])
    for others in (("native", "5m", "true"), ("", "", ""), ("wrong", "wrong", "wrong")):
        w.env |= dict(zip([*VARIABLES, "MUSTER_RUNNER_FORWARD_CREDENTIALS"], others, strict=True))
        assert not w.assert_no_changes().warnings
    w.destroy()


@pytest.mark.parametrize(
    "variable",
    ["MUSTER_RUNNER_AGENT", "MUSTER_RUNNER_MAX_LIFETIME", "MUSTER_RUNNER_FORWARD_CREDENTIALS", "MUSTER_MANUAL_REMOVAL"],
)
def test_a_wrong_variable_is_named_before_anything_is_made(manage, ec2, monkeypatch, variable):
    monkeypatch.setenv(variable, "perhaps")
    result = manage(ec2, RUNNER).apply({"cloud": "aws", "driver": "github", "repo": ec2.ci.github}, fails=True)
    assert variable in result.error("invalid_variable") and variable in result.warning("invalid_variable")
    assert not ec2.calls and not ec2.ci.calls


def test_the_log_holds_the_machines_log_and_each_errors_advice(workspace, ec2):
    ec2.guest = lambda _: f"E: Unable to locate package tool with {ci.TOKEN}\n{ci.failed('set-up failed')}\n"
    w = workspace(ec2, mode="source")
    w.env |= {"TF_LOG_PROVIDER": "DEBUG", "TF_LOG_PATH": str(w.dir / "debug.log")}
    w.apply(runner(ec2) + runner(ec2, "retired", instance_gpu="k80"), fails=True)
    log = (w.dir / "debug.log").read_text()
    assert "Unable to locate package tool with (sensitive)" in log
    assert "Change instance_type or instance_gpu" in log


@pytest.mark.parametrize(
    ("kind", "gpu", "launched", "warns"),
    [
        ("m", "nvidia-tesla-t4", "g4dn.xlarge", False),
        ("m+NVIDIA-Tesla-T4", "t4", "g4dn.xlarge", False),
        ("g4dn.xlarge", "nvidia-tesla-t4", "g4dn.xlarge", False),
        ("g4dn.xlarge", "k80", "g4dn.xlarge", True),
        ("g5.xlarge", "v100", "g5.xlarge", True),
    ],
)
def test_gpu_spellings_of_the_go_provider(manage, ec2, kind, gpu, launched, warns):
    it = manage(ec2, MACHINE)
    result = it.apply({"cloud": "aws", "region": "us-east", "instance_type": kind, "instance_gpu": gpu})
    assert (ec2.launches[it["id"]]["InstanceType"], "gpu_ignored" in result.warning_codes) == (launched, warns)
    it.destroy()
