"""Machines as a table, and as JSON."""

from collections.abc import Sequence
from typing import Any

from resources.runner.strays.verdict import Judged

_HEADINGS = ("ID", "REGION", "MADE BY", "KIND", "TYPE", "AGE", "LIFETIME", "STATUS", "NOTE")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def table(machines: Sequence[Judged]) -> list[str]:
    rows = [_HEADINGS, *map(_row, machines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def document(machine: Judged) -> dict[str, Any]:
    seen = machine.seen
    return {
        "id": seen.id,
        "cloud": machine.cloud,
        "region": seen.region,
        "account": seen.account,
        "import_id": machine.import_id,
        "instance_id": seen.marks.instance or None,
        "made_by": seen.maker,
        "kind": seen.role,
        "instance_type": seen.instance_type or None,
        "launch_time": seen.launch_time,
        "age_seconds": machine.age,
        "lifetime_seconds": machine.lifetime,
        "expires": seen.expires,
        "status": seen.phase,
        "stopped": machine.stopped,
        "overdue": machine.overdue,
        "stray": machine.stray,
        "doubt": seen.doubt or None,
        "repo": machine.repo,
        "metadata": dict(seen.metadata),
    }


def duration(seconds: int | None) -> str:
    """Its largest unit and the next, such as `2d3h`."""
    if seconds is None:
        return "-"
    parts: list[str] = []
    for unit, size in _UNITS:
        amount, seconds = divmod(seconds, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def _row(machine: Judged) -> tuple[str, ...]:
    seen = machine.seen
    doubt = f"{seen.doubt} ({seen.marks.instance})" if seen.doubt and seen.marks.instance else seen.doubt
    return (
        seen.id,
        seen.region,
        seen.maker,
        seen.role,
        seen.instance_type or "-",
        duration(machine.age),
        duration(machine.lifetime),
        seen.phase + ", overdue" * machine.overdue,
        "stray" if machine.stray else doubt,
    )
