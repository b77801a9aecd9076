"""The flags of `machines`, and its course: list, choose, ask, remove."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from resources.runner import clouds
from resources.runner.model import DEFAULT_REGION, cloud_name, trimmed
from resources.runner.strays import removal, report, verdict
from resources.runner.strays.verdict import Judged
from tfplugin import Problem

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
    options, token = _options(parser, terminal.arguments), removal.ci_token()
    try:
        machines = _survey(terminal, options)
    except Problem as problem:
        terminal.fail(problem)
        return MISUSED if problem.path == ("region",) else FAILED
    documents = [report.document(each) for each in machines]
    if options.delete is None:
        if options.json:
            terminal.dump(documents)
        else:
            terminal.say(*(report.table(machines) if machines else [f"No machines were found {_where(options)}."]))
        return 0
    try:
        chosen = verdict.named(machines, options.delete) if options.delete else [it for it in machines if it.stray]
    except Problem as problem:
        terminal.fail(problem)
        return MISUSED
    for each in documents:
        each.update(outcome=None, messages=[])
    try:
        _preview(terminal, options, chosen, len(machines) - len(chosen), unregisters=bool(token))
        if chosen and not options.yes and not _agrees(terminal, len(chosen)):
            return UNCONFIRMED
        return _remove(terminal, options, [(each, documents[machines.index(each)]) for each in chosen])
    finally:
        if options.json:
            terminal.dump(documents)


def _options(parser: ArgumentParser, arguments: Sequence[str]) -> Namespace:
    parser.epilog = "A stray is a runner that muster's own record proves to be one, and that is stopped or overdue."
    parser.add_argument("--cloud", required=True, help="aws, azure (az), gcp or kubernetes (k8s)")
    parser.add_argument("--region", default=DEFAULT_REGION, help="a region or a zone (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON, and all else to stderr")
    parser.add_argument(
        "--delete", nargs="*", action="extend", metavar="ID", help="remove the strays, or else only these machines"
    )
    parser.add_argument("--yes", action="store_true", help="do not ask before removing")
    options = parser.parse_args(arguments)
    if options.yes and options.delete is None:
        parser.error("--yes means nothing without --delete")
    try:
        options.cloud = cloud_name(options.cloud)
    except Problem as problem:
        parser.error(f"{problem.summary} {problem.detail}".strip())
    options.region = trimmed(options.region).lower() or DEFAULT_REGION
    return options


def _where(options: Namespace) -> str:
    return "in this namespace" if clouds.backend(options.cloud).container else f"in {options.cloud}/{options.region}"


def _survey(terminal: "Terminal", options: Namespace) -> list[Judged]:
    """The oldest is first."""
    ctx = terminal.operation("read", LIST_SECONDS)
    try:
        listed = verdict.without_twins(clouds.backend(options.cloud)(terminal.api, ctx).survey(options.region))
    finally:
        terminal.warn_of(ctx)
    listed.sort(key=lambda each: (each.launch_time or "", each.id))
    now = time.time()
    return [Judged(options.cloud, each, now) for each in listed]


def _preview(terminal: "Terminal", options: Namespace, chosen: list[Judged], others: int, *, unregisters: bool) -> None:
    lines = [f"No strays were found {_where(options)}."]
    if chosen:
        place = f"{clouds.backend(options.cloud).place} {chosen[0].seen.account}"
        lines = [f"To be removed from the {place}, each with its disks and other parts:", *report.table(chosen)]
    if repos := sorted({each.repo for each in chosen if each.repo}):
        how = "CML_TOKEN will be sent to unregister them" if unregisters else "Without CML_TOKEN they stay registered"
        lines.append(f"{how} at: {', '.join(repos)}")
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
        result = removal.remove(terminal.api, ctx, machine, named=bool(options.delete))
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
