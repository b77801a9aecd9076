"""The README's example and every other, as a user runs it: copied with no edit, in the shell of `make sandbox`."""

import shutil

import pytest

from tests.harness import CLIS, manual
from tests.harness.shell import EXAMPLES, opened
from tests.paths import ROOT

NAMES = sorted(str(path.parent.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("main.tf"))


@pytest.fixture(scope="module")
def shell(sandbox, tmp_path_factory):
    with opened(sandbox, tmp_path_factory.mktemp("shell")) as started:
        yield started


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
    shell.apply_example(name)


def test_opentofu_finds_the_go_providers_names_too(shell, tmp_path):
    shutil.copytree(EXAMPLES / "go-providers", tmp_path, dirs_exist_ok=True)
    assert "2 to add" in shell.run(tmp_path, "tofu init; tofu plan")


def test_the_machines_command_is_there(shell):
    assert shell.run(shell.home, "terraform-provider-muster machines --cloud aws --region eu-north --json") == "[]\n"
