"""Which machines may go without being named, and which one a name means."""

import collections
import contextlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from resources.runner import ci, record
from resources.runner.clouds import Sighting, sightings
from tfplugin import ProviderError, seconds, suggest

SETTLE_SECONDS = 3600
"""For how long a machine that has failed, or is not there, may belong to a create that is still trying."""


class Judged(NamedTuple):
    """A machine at one moment."""

    cloud: str
    seen: Sighting
    now: float

    @property
    def import_id(self) -> str:
        return f"{self.cloud}/{self.seen.region}/{self.seen.id}"

    @property
    def age(self) -> int | None:
        return max(0, self._since(self.seen.launch_time)) if self.seen.launch_time else None

    @property
    def lifetime(self) -> int | None:
        """The record lacks one that a variable gave."""
        with contextlib.suppress(ProviderError):
            return round(seconds(self._argument("max_lifetime")))
        if not (self.seen.launch_time and self.seen.expires):
            return None
        minutes = round((self._since(self.seen.launch_time) - self._since(self.seen.expires)) / 60)
        return minutes * 60 if minutes > 0 else None

    @property
    def stopped(self) -> bool:
        return self.seen.phase == "stopped"

    @property
    def overdue(self) -> bool:
        return self.seen.expires is not None and self._since(self.seen.expires) > 0

    @property
    def is_own_runner(self) -> bool:
        return (self.seen.maker, self.seen.role, self.seen.doubt) == ("muster", "runner", "")

    @property
    def stray(self) -> bool:
        if not self.is_own_runner or self.seen.phase == "starting":
            return False
        if self.seen.phase in ("failed", "remains"):
            begun = self.seen.launch_time or self.seen.expires
            return begun is not None and self._since(begun) > SETTLE_SECONDS
        return self.stopped or self.overdue

    @property
    def repo(self) -> str | None:
        """Where a runner is registered, if its own record says so."""
        with contextlib.suppress(ProviderError):
            return ci.address(self._argument("repo")) if self.is_own_runner else None
        return None

    @property
    def driver(self) -> str:
        return self._argument("driver")

    def _argument(self, name: str) -> str:
        return str(sightings.arguments(self.seen.marks.record).get(name))

    def _since(self, moment: str) -> int:
        return round(self.now - datetime.fromisoformat(moment).timestamp())


def without_twins(listed: Iterable[Sighting]) -> list[Sighting]:
    """One create makes one machine. If two have its record and nothing tells the copy, neither is proved."""
    every = [(each, None if each.doubt else record.request_in(each.marks.record)) for each in listed]
    counts = collections.Counter(str(request) for _, request in every if request)
    twin = "another machine has the same record"
    return [each._replace(role="unknown", doubt=twin) if counts[str(it)] > 1 else each for each, it in every]


def named(machines: Sequence[Judged], names: Iterable[str]) -> list[Judged]:
    """Each name is an id, an import id, or the cloud's own id. Raises unless each means exactly one machine."""
    chosen, faults = [], []
    for name in dict.fromkeys(each.strip().lower() for each in names):
        found = [it for it in machines if name and name in (it.seen.id, it.import_id, it.seen.marks.instance.lower())]
        if len(found) > 1:
            own = ", ".join(each.seen.marks.instance for each in found)
            faults.append(f"{len(found)} machines are named {name}: give the cloud's own id, one of {own}.")
        elif not found:
            hint = suggest(name, [each.seen.id for each in machines])
            faults.append(f"{name[:120]!r} is not among the machines that are listed here. {hint}".strip())
        chosen += [each for each in found if each not in chosen]
    if faults:
        raise ProviderError(" ".join(faults), "Nothing was removed.")
    return chosen
