"""Ask the real Slurm, and write its answers for the machines that lack it: python -m tests.slurm.record"""

import contextlib
import json
import tempfile
from pathlib import Path

from tests.slurm import directives, real_slurm, scripts

FILE = Path(__file__).with_name("answers.json")
SEEDS = 250


def holding(folder):
    return contextlib.closing(real_slurm.Slurm(folder, nodes=16, gpus=64))


def running(folder):
    return contextlib.closing(real_slurm.Slurm(folder, nodes=3, cpus=8, gpus=4, types=("a100",), running=True))


def left_by(slurm, script):
    folder = Path(tempfile.mkdtemp(dir=slurm.folder))
    return scripts.files(folder, slurm.run(script, folder))


def main():
    with tempfile.TemporaryDirectory() as folder, holding(Path(folder)) as slurm:
        answers = {text: directives.slurms(slurm, text) for text in map(directives.script, range(SEEDS))}
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as slurm:
        answers |= {text: left_by(slurm, text) for text in scripts.SCRIPTS.values()}
    lines = (f"{json.dumps(text)}:{json.dumps(answer, separators=(',', ':'))}" for text, answer in answers.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
