"""The README's example and every other, as a user runs it: copied with no edit, in the shell of `make sandbox`."""

import re
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.harness import CLIS, manual
from tests.harness.processes import has_ended
from tests.paths import ROOT
from tests.sandbox import loopback

EXAMPLES = ROOT / "examples"
NAMES = sorted(str(path.parent.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("main.tf"))


class Shell:
    def __init__(self, home):
        self.home, self.pasted, self.applied = home, "", []
        self.env = loopback.environment(home) | {"TF_INPUT": "0", "TF_CLI_ARGS": "-no-color"}

    def run(self, folder, commands):
        script = self.pasted + commands
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=self.env, capture_output=True, text=True)
        assert not done.returncode, f"in {folder.name}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def apply(self, folder):
        """What it makes stays to the end, so that two examples which use one name fail."""
        self.applied.append(folder)
        return self.run(folder, "terraform apply -auto-approve; terraform plan -detailed-exitcode")


@pytest.fixture(scope="module")
def shell(sandbox, tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("shell"))
    command = [sys.executable, "-m", "tests.sandbox", shell.home / "sandbox.env"]
    with subprocess.Popen(command, cwd=ROOT, env=shell.env, stdout=subprocess.PIPE, text=True) as servers:
        try:
            while "# Ready" not in shell.pasted:
                line = servers.stdout.readline()
                assert line, shell.pasted
                shell.pasted += line
            children = psutil.Process(servers.pid).children(recursive=True)
            yield shell
            for folder in shell.applied:
                shell.run(folder, "terraform destroy -auto-approve")
        finally:
            servers.terminate()
    assert children
    sandbox.wait(lambda: all(map(has_ended, children)), 10)


@pytest.mark.parametrize("cli", CLIS)
def test_the_readmes_example_runs_as_pasted_and_plans_what_it_shows(shell, tmp_path, cli):
    (config,), (commands,), (shown,) = (
        manual.code(ROOT / "README.md", language, under="A first cluster") for language in ("hcl", "sh", "text")
    )
    (tmp_path / "main.tf").write_text(config)
    printed = shell.run(tmp_path, f'unset TF_INPUT; terraform() {{ echo yes | "{CLIS[cli]}" "$@"; }}\n{commands}')
    rest = iter(printed.splitlines())
    assert [line for line in shown.splitlines() if line and line not in rest] == [], printed
    assert "Destroy complete! Resources: 1 destroyed." in printed


@pytest.mark.parametrize(
    ("guides", "beside"),
    [
        (["batch"], "batch-queue"),
        (["emr"], "emr-spark-job"),
        (["kueue"], None),
        (["kjob", "kjob-runs", "slurm"], None),
        (["runners", "runners-kubernetes"], None),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_guides_first_snippet_works_as_pasted(shell, tmp_path, guides, beside):
    """Each in a folder of its own, after those that it builds on. This comes before the examples take their names."""
    header = manual.code(ROOT / "docs/installation.md", "hcl")[0]
    folders = [tmp_path / guide for guide in guides]
    for folder in folders:
        folder.mkdir()
        (folder / "main.tf").write_text((EXAMPLES / beside / "main.tf").read_text() if beside else header)
        (folder / "pasted.tf").write_text(manual.code(ROOT / f"docs/guides/{folder.name}.md", "hcl")[0])
        shutil.copy(EXAMPLES / "kjob-slurm/sweep.sbatch", folder / "train.sbatch")
        assert "Apply complete!" in shell.run(folder, "terraform init; terraform apply -auto-approve")
    for folder in reversed(folders):
        shell.run(folder, "terraform destroy -auto-approve")


def test_the_manuals_snippets_are_well_formed(shell, tmp_path):
    for page in manual.PAGES:
        for number, snippet in enumerate(manual.code(page, "hcl") + manual.code(page, "terraform")):
            (tmp_path / f"{page.parent.name}-{page.stem}-{number}.tf").write_text(snippet)
    assert any(tmp_path.iterdir()) and shell.run(tmp_path, "terraform fmt -check -diff") == ""


@pytest.mark.parametrize("name", NAMES)
def test_it_applies_and_then_plans_no_change(shell, name):
    folder = shutil.copytree(EXAMPLES / name, shell.home / name.replace("/", "-"))
    shell.run(folder, "terraform fmt -check -diff; terraform init")
    queries = any(folder.glob("*.tfquery.hcl"))
    if queries:
        shell.run(folder, "terraform query -generate-config-out=found.tf")
    applied = shell.apply(folder)
    assert not queries or re.search(r"[1-9]\d* imported, 0 added, 0 changed", applied)
    for action in re.findall(r'^action "(.+)" "(.+)"', (folder / "main.tf").read_text(), re.MULTILINE):
        assert "1 invoked" in shell.run(folder, f"terraform apply -auto-approve -invoke=action.{'.'.join(action)}")


def test_opentofu_finds_the_go_providers_names_too(shell, tmp_path):
    shutil.copytree(EXAMPLES / "go-providers", tmp_path, dirs_exist_ok=True)
    assert "2 to add" in shell.run(tmp_path, "tofu init; tofu plan")


def test_the_machines_command_is_there(shell):
    assert shell.run(shell.home, "terraform-provider-muster machines --cloud aws --region eu-north --json") == "[]\n"
