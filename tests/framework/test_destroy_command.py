"""Telling a destroy or -replace by the CLI's command line."""

import pytest

from tfplugin.process.parent_process import plan_options


@pytest.mark.parametrize(
    ("command", "variables", "expected"),
    [
        ("destroy -auto-approve", {}, {"destroy"}),
        ("-chdir=prod destroy", {}, {"destroy"}),
        ("plan -destroy -out=p", {}, {"destroy"}),
        ("apply --destroy=true", {}, {"destroy"}),
        ("plan", {"TF_CLI_ARGS_plan": "-lock=false -destroy"}, {"destroy"}),
        ("plan -destroy=false", {"TF_CLI_ARGS": "-destroy"}, set()),
        ("apply", {"TF_CLI_ARGS_plan": "-destroy"}, set()),
        ("apply destroy", {}, set()),
        ("-chdir=destroy plan -out destroy", {}, set()),
        ("apply -replace=a.b", {}, {"replace"}),
        ("plan -replace a.b", {}, {"replace"}),
        ("apply -state=other.tfstate", {}, {"state"}),
        ("test -verbose", {}, {"test"}),
        ("", {}, set()),
    ],
)
def test_what_a_command_asks_for(command, variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert plan_options(command.split()) == expected
