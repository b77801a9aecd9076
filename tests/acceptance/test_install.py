"""`install`, and the advice that it prints."""

import re
import subprocess

from tests.paths import BINARY
from tests.sandbox.mirror import cli_config
from tfplugin.tools.mirror import platform


def install(*arguments, home="/nowhere"):
    return subprocess.run([BINARY, "install", *arguments], env={"HOME": str(home)}, capture_output=True, text=True)


def test_both_clis_find_the_default_folder(workspace, cli):
    tf = workspace(cli=cli, mode="binary")
    del tf.env["TF_CLI_CONFIG_FILE"]
    assert install(home=tf.dir).returncode == install(home=tf.dir).returncode == 0
    assert [path.name for path in (tf.dir / ".terraform.d" / "plugins").iterdir()] == ["terraform.local"]
    assert list(tf.schemas()["provider_schemas"]) == ["terraform.local/muster/muster"]


def test_the_advice_replaces_a_go_provider(workspace, cli, tmp_path):
    tf = workspace(cli=cli, mode="binary", providers=["iterative"])
    host = "registry.terraform.io" if cli == "terraform" else "registry.opentofu.org"
    other = (
        tmp_path / "go" / host / "iterative/iterative/0.11.20" / platform() / "terraform-provider-iterative_v0.11.20"
    )
    other.parent.mkdir(parents=True)
    other.write_text("#!/bin/sh\nexit 1\n")
    other.chmod(0o755)
    tf.env["TF_CLI_CONFIG_FILE"] = cli_config(tmp_path, tmp_path / "go")
    tf.run("init")

    advice = install("--drop-in", "--dir", tmp_path / "ours").stdout
    tf.env["TF_CLI_CONFIG_FILE"] = cli_config(tmp_path, tmp_path / "ours")
    subprocess.run(["rm", "-r", re.search(r"Remove (\S+)\. ", advice)[1]], cwd=tf.dir, check=True)
    assert "checksums" in tf.run("init", "-no-color", fails=True).errors
    tf.run(*re.search(r"terraform (providers lock \S+)", advice)[1].split(), "iterative/iterative")
    tf.run("init")
    (served,) = tf.schemas()["provider_schemas"].values()
    assert sorted(served["resource_schemas"]) == ["iterative_cml_runner", "iterative_machine"]


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    result = install("--dir", tmp_path / "file")
    assert result.returncode == 1
    assert re.fullmatch(r"Cannot write the mirror in .*: Not a directory. Choose another --dir.\n", result.stderr)
