"""`machines` in a process of its own: at a terminal, in a pipe, and under the Go provider's name."""
# ruff: noqa: F811

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.acceptance.runner.strays import on, site  # noqa: F401
from tests.harness import launch
from tests.paths import ROOT
from tests.sandbox import loopback


@contextlib.contextmanager
def started(site, program, *flags, **streams):
    command = [program, "machines", "--cloud", site.cloud, "--region", site.region, "--repo", site.ci.github, *flags]
    env = loopback.environment(program.parent) | site.env
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(command, env=env, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("make", "name"), [(launch.script, "iterative"), (launch.binary, "muster")])
def test_a_sweep(site, make, name):
    stray, plain = site.stray(), site.machine()
    with started(site, make(site.sandbox.dir, name), "--delete", "--yes", "--json") as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    assert {each["id"]: each["outcome"] for each in json.loads(out)} == {stray: "removed", plain: None}
    assert not site.holds(stray) and site.holds(plain) and not site.ci.statuses()


@on("gcp")
@pytest.mark.parametrize(("typed", "code"), [(b"yes\n", 0), (b"\x04", 3), (None, 130)])
def test_the_question_at_a_terminal(site, typed, code):
    stray, (keyboard, terminal) = site.stray(), os.openpty()
    with started(site, launch.script(site.sandbox.dir, "muster"), "--delete", stdin=terminal) as process:
        question = "Remove 1 machine? [y/N] "
        assert process.stderr.read(len(question)) == question and site.holds(stray)
        os.write(keyboard, typed) if typed else process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, site.holds(stray)) == (code, code != 0)
    assert stray in out and "Traceback" not in err


@on("gcp")
def test_an_empty_pipe_gives_no_consent_and_a_closed_one_no_traceback(site):
    stray, program = site.stray(), launch.script(site.sandbox.dir, "muster")
    with started(site, program, "--delete") as process:
        _, err = process.communicate("")
    assert process.returncode == 3 and "--yes" in err and site.holds(stray)
    with started(site, program, "--delete", "--yes") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(), site.holds(stray)) == ("", 0, False)


def test_only_the_command_itself_imports_it():
    script = """import sys
from resources.__main__ import main
try:
    main()
finally:
    print(*sys.modules)"""
    shown = {
        word: subprocess.run(
            [sys.executable, "-c", script, *word.split()], cwd=ROOT, capture_output=True, text=True
        ).stdout
        for word in ("", "--help", "machines --help")
    }
    assert ["resources.runner.strays" in each for each in shown.values()] == [False, False, True]
    assert "argparse" not in shown[""].split() and "remove strays" in shown["--help"]
