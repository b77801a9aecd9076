"""Measure whole plans, and print the medians as Markdown. The exit code is 1 if a target is missed."""

import argparse
import filecmp
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from tests.bench import rows
from tests.paths import ROOT
from tests.sandbox import Sandbox, loopback

COLUMNS = {
    "cpu": ("CPU s", ".2f"),
    "wall": ("Wall s", ".2f"),
    "memory": ("Memory MiB", ".0f"),
    "calls": ("API calls", ".0f"),
    "provider_cpu": ("Provider CPU s", ".2f"),
    "provider_memory": ("Provider memory MiB", ".0f"),
}


def main():
    by_name = {row.__name__: row for row in rows.ROUNDS}

    def choice(text):
        name, _, rounds = text.partition("=")
        if name not in by_name or (rounds and not (rounds.isdecimal() and int(rounds))):
            raise argparse.ArgumentTypeError(f"{text!r} is not ROW or ROW=ROUNDS; the rows are {', '.join(by_name)}")
        return by_name[name], int(rounds or rows.ROUNDS[by_name[name]])

    defaults = " ".join(f"{row.__name__}={rounds}" for row, rounds in rows.ROUNDS.items())
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("chosen", nargs="*", type=choice, metavar="ROW[=ROUNDS]", help=f"default: {defaults}")
    chosen = parser.parse_args().chosen or rows.ROUNDS.items()
    if sys.platform != "linux":
        parser.error("the benchmark runs on Linux only")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the CLI and the sandbox end too
    install_peers()
    loopback.guard()
    met = [run(prepare, rounds) for prepare, rounds in chosen]
    sys.exit(not all(met))


def install_peers():
    pins, installed = Path(__file__).with_name("peers.txt"), rows.PEERS / "installed"
    if not (installed.exists() and filecmp.cmp(pins, installed, shallow=False)):
        print("Installing the peers (1.5 GB)", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "tfplugin.tools.conda", pins, rows.PEERS], cwd=ROOT, check=True)
        shutil.copyfile(pins, installed)


def run(prepare, rounds):
    """Each row has a sandbox of its own, so that no server of another row takes CPU."""
    with Sandbox() as sandbox:
        print(f"Preparing {prepare.__name__}", file=sys.stderr)
        row = prepare(sandbox)
        costs = {name: [] for name in row.plans}
        for number in range(rounds):
            for name in reversed(costs) if number % 2 else costs:
                costs[name].append(row.plans[name]())
    return report(row, costs, rounds)


def report(row, costs, rounds):
    def values(name, figure):
        return [getattr(cost, figure) for cost in costs[name]]

    print(f"\n### {row.title}, {rounds} rounds\n")
    print(f"| Plan | {' | '.join(title for title, _ in COLUMNS.values())} |\n|---|{'--:|' * len(COLUMNS)}")
    for name in costs:
        cells = (format(statistics.median(values(name, figure)), form) for figure, (_, form) in COLUMNS.items())
        print(f"| {name} | {' | '.join(cells)} |")
    print()
    met = []
    for figure, ours, other, limit in row.targets:
        ratios = [a / b for a, b in zip(values(ours, figure), values(other, figure), strict=True)]
        ratio = statistics.median(ratios)
        met.append(limit is None or ratio <= limit)
        verdict = "" if limit is None else f"; at most {limit:.3g}: {'met' if met[-1] else 'MISSED'}"
        print(f"- {figure}, {ours} / {other}: {ratio:.3g} (rounds: {min(ratios):.3g} to {max(ratios):.3g}){verdict}")
    sys.stdout.flush()
    return all(met)


if __name__ == "__main__":
    main()
