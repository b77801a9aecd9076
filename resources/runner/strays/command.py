"""The flags of `machines`, and its course: list, choose, ask, remove."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from resources.runner import ci, clouds
from resources.runner.model import cloud_name, trimmed
from resources.runner.strays import coverage, removal, report, verdict
from resources.runner.strays.verdict import Judged
from tfplugin import ProviderError

if TYPE_CHECKING:
    from tfplugin.terminal import Terminal

FAILED, MISUSED, UNCONFIRMED = 1, 2, 3
LIST_SECONDS, DELETE_SECONDS, AT_ONCE = 600, 1200, 8

_SAID = {
    "removed": "Removed {}.",
    "gone": "{} was gone already.",
    "changed": "{} has changed since it was listed, and was left alone.",
    "failed": "{} could not be removed.",
    "interrupted": "{} was not seen to go.",
}


def main(parser: ArgumentParser, terminal: "Terminal") -> int:
    options = _options(parser, terminal.arguments)
    try:
        machines, where, complete = _survey(terminal, options)
    except ProviderError as problem:
        terminal.fail(problem)
        return MISUSED if problem.path == ("region",) else FAILED
    documents = [report.document(each) for each in machines]
    if not options.region and (machines or options.json):
        terminal.say(f"Looked {where}.", aside=True)
    if options.delete is None:
        if options.json:
            terminal.dump(documents)
        else:
            terminal.say(*(report.table(machines) if machines else [f"No machines were found {where}."]))
        return 0 if complete else FAILED
    try:
        chosen = verdict.named(machines, options.delete) if options.delete else [it for it in machines if it.stray]
    except ProviderError as problem:
        terminal.fail(problem)
        return MISUSED
    for each in documents:
        each.update(outcome=None, messages=[])
    try:
        _preview(terminal, options, chosen, len(machines) - len(chosen), where)
        if chosen and not options.yes and not _agrees(terminal, len(chosen)):
            return UNCONFIRMED
        failed = _remove(terminal, options, [(each, documents[machines.index(each)]) for each in chosen])
        return failed or (0 if complete else FAILED)
    finally:
        if options.json:
            terminal.dump(documents)


def _options(parser: ArgumentParser, arguments: Sequence[str]) -> Namespace:
    parser.epilog = "A stray is a runner that muster's own record proves to be one, and that is stopped or overdue."
    parser.add_argument("--cloud", required=True, help="aws, azure (az), gcp or kubernetes (k8s)")
    parser.add_argument("--region", help="a region or a zone (default: every region)")
    parser.add_argument("--json", action="store_true", help="print JSON, and all else to stderr")
    parser.add_argument(
        "--delete", nargs="*", action="extend", metavar="ID", help="remove the strays, or else only these machines"
    )
    parser.add_argument(
        "--repo",
        action="append",
        default=[],
        metavar="URL",
        help="unregister this repository's runners, with CML_TOKEN",
    )
    parser.add_argument("--yes", action="store_true", help="do not ask before removing")
    options = parser.parse_args(arguments)
    if (options.yes or options.repo) and options.delete is None:
        parser.error(f"{'--yes' if options.yes else '--repo'} means nothing without --delete")
    if not removal.ci_token() and options.repo:
        parser.error("--repo needs a token in the environment variable CML_TOKEN")
    try:
        options.repo = [ci.address(each) for each in options.repo]
    except ProviderError as problem:
        parser.error(f"--repo: {problem.summary} {problem.detail}")
    try:
        options.cloud = cloud_name(options.cloud)
    except ProviderError as problem:
        parser.error(f"{problem.summary} {problem.detail}".strip())
    options.region = trimmed(options.region).lower()
    return options


def _survey(terminal: "Terminal", options: Namespace) -> tuple[list[Judged], str, bool]:
    """The machines with the oldest first, where they were looked for, and whether no region failed."""
    ctx = terminal.operation("read", LIST_SECONDS)
    try:
        covered = coverage.survey(terminal, ctx, options.cloud, options.region)
    finally:
        terminal.warn_of(ctx)
    listed = sorted(verdict.without_twins(covered.machines), key=lambda each: (each.launch_time or "", each.id))
    now = time.time()
    return [Judged(options.cloud, each, now) for each in listed], covered.where, covered.complete


def _preview(terminal: "Terminal", options: Namespace, chosen: list[Judged], others: int, where: str) -> None:
    lines = [f"No strays were found {where}."]
    if chosen:
        place = f"{clouds.backend(options.cloud).place} {chosen[0].seen.account}"
        lines = [f"To be removed from the {place}, each with its disks and other parts:", *report.table(chosen)]
    given = {each.repo: removal.destination(each, options.repo) for each in chosen if each.repo}
    if used := sorted({each for each in given.values() if each}):
        lines.append(f"CML_TOKEN will be sent to unregister them at: {', '.join(used)}")
    if unnamed := sorted(each for each in given if not given[each]):
        lines.append(f"No --repo names these, so their runners stay registered: {', '.join(unnamed)}")
    if others and not options.delete:
        lines.append(f"{_count(others)} would go only by name.")
    terminal.say(*lines, aside=options.json)


def _agrees(terminal: "Terminal", count: int) -> bool:
    answer = terminal.ask(f"Remove {_count(count)}? [y/N] ")
    agreed = (answer or "").lower() in ("y", "yes")
    if answer is None:
        terminal.say("Nothing was removed: no answer could be read. Add --yes to go ahead.", aside=True)
    elif not agreed:
        terminal.say("Nothing was removed.", aside=True)
    return agreed


def _remove(terminal: "Terminal", options: Namespace, chosen: list[tuple[Judged, dict[str, Any]]]) -> int:
    def one(machine: Judged, document: dict[str, Any]) -> bool:
        ctx = terminal.operation("delete", DELETE_SECONDS)
        result = removal.remove(terminal.api, ctx, machine, options.repo, named=bool(options.delete))
        document["outcome"] = result.outcome
        with terminal.lock:
            terminal.say(_SAID[result.outcome].format(machine.seen.id), aside=options.json)
            document["messages"] = [terminal.fail(result.failure)] if result.failure else []
            document["messages"] += terminal.warn_of(ctx)
        return result.is_clean

    with ThreadPoolExecutor(AT_ONCE) as pool:
        clean = [pool.submit(one, *each) for each in chosen]
    return 0 if all(each.result() for each in clean) else FAILED


def _count(number: int) -> str:
    return f"{number} machine{'s' * (number != 1)}"
