"""`pip install` gives the program that the binary is, with no checkout in reach."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.binary import source
from tests.paths import ROOT
from tests.sandbox import loopback
from tests.sandbox.mirror import cli_config, install

NAMES = ["muster", "aws-parallelcluster", "iterative"]
OFFLINE = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check", "--quiet"]
SITE = Path(sysconfig.get_path("purelib"))


def run(folder, *command):
    env = loopback.environment(folder) | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def repository(folder):
    """A commit of the checkout as it is now, less what git ignores, such as the generated messages."""
    git = ["git", f"--git-dir={folder / 'muster.git'}", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(folder, *git, "init", "--bare")
    run(ROOT, *git, "--work-tree=.", "add", "--all")
    run(ROOT, *git, "--work-tree=.", "commit", "--message=Snapshot")
    return folder / "muster.git"


def environment(folder):
    """A virtual environment with the packages of this one, except muster. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    site = folder / SITE.relative_to(sys.prefix)
    for entry in SITE.iterdir():
        if "muster" not in entry.name and entry.suffix != ".pth":
            (site / entry.name).symlink_to(entry)
    return site


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("origin", ["folder", "wheel", "git"])
def test_pip_installs_the_same_program(origin, tmp_path, workspace):
    site, programs = environment(tmp_path / "venv"), tmp_path / "venv" / "bin"
    pip, bare = [programs / "python", "-m", "pip"], repository(tmp_path)
    clone = tmp_path / "clone"
    run(tmp_path, "git", "clone", bare, clone)
    if origin == "wheel":
        run(clone, *pip, "wheel", *OFFLINE, "--no-deps", "--wheel-dir", tmp_path, ".")
    wanted = {"folder": ".", "wheel": next(tmp_path.glob("*.whl"), None), "git": f"git+{bare.as_uri()}"}
    run(clone, *pip, "install", *OFFLINE, "--no-compile", wanted[origin])
    clone.rename(tmp_path / "gone")

    assert [path for path in source.files() if (site / path).read_bytes() != (ROOT / path).read_bytes()] == []
    assert not (site / "tests").exists()
    where = run(tmp_path, programs / "python", "-c", "import resources; print(resources.__file__)")
    assert where.startswith(str(site))

    install(programs / "terraform-provider-muster", tmp_path / "mirror")
    config = {"TF_CLI_CONFIG_FILE": cli_config(tmp_path, tmp_path / "mirror")}
    installed = workspace(mode="source", providers=NAMES, env=config)
    assert installed.schemas() == workspace(mode="binary", providers=NAMES).schemas()
