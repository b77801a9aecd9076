"""Removing one machine that was listed a while ago, and its entry at the CI service."""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from resources.clients import Clients, variables
from resources.runner import ci, clouds, identity
from resources.runner.ci.registration import Registration
from resources.runner.clouds import Marks, Ref, Sighting
from resources.runner.strays.verdict import Judged
from tfplugin import Cancelled, Context, IdentityMismatchError, NotFoundError, register_secret

Outcome = Literal["removed", "gone", "changed", "failed", "interrupted"]
_LIVE = ("starting", "running")


class Result(NamedTuple):
    outcome: Outcome
    failure: BaseException | None = None
    """With `removed` or `gone`, that of unregistering it."""

    @property
    def is_clean(self) -> bool:
        return self.outcome in ("removed", "gone") and not self.failure


def ci_token() -> str:
    register_secret(token := variables.value("CML_TOKEN"))
    return token


def destination(machine: Judged, repos: Sequence[str]) -> str | None:
    """That of the command line's repositories which the runner's record names. The record itself is never used."""
    return next((each for each in repos if each.lower() == (machine.repo or "").lower()), None)


def remove(clients: Clients, ctx: Context[Any], machine: Judged, repos: Sequence[str], *, named: bool) -> Result:
    """Never raises. What else the user must know is among the warnings of `ctx`."""
    try:
        outcome = _delete(clients, ctx, machine, named=named)
    except (Exception, Cancelled) as error:
        return Result("interrupted") if isinstance(error, Cancelled) else Result("failed", error)
    try:
        if outcome != "changed":
            _unregister(clients, ctx, machine, destination(machine, repos), seen=outcome == "removed")
    except (Exception, Cancelled) as error:
        _warn_of_entry(ctx, machine, "Remove it in the settings of the CI service.")
        return Result(outcome, error)
    return Result(outcome)


def _delete(clients: Clients, ctx: Context[Any], machine: Judged, *, named: bool) -> Outcome:
    cloud, seen = clouds.backend(machine.cloud)(clients, ctx), machine.seen
    if not (namesakes := list(cloud.survey(seen.region, only=seen.id))):
        return "gone"
    if not any(_still_holds(machine, each, named=named) for each in namesakes):
        return "changed"

    def claim(marks: Marks) -> None:
        """A backend that has found nothing shows only the place."""
        if marks not in (seen.marks, Marks(place=seen.account)):
            raise IdentityMismatchError(machine.import_id)

    try:
        cloud.delete(Ref(seen.id, seen.region, seen.account, instance=seen.marks.instance, claim=claim))
    except NotFoundError as error:
        return "changed" if isinstance(error, IdentityMismatchError) else "gone"
    except Cancelled:
        ctx.warn(f"The cloud may go on deleting {seen.id}.")
        if seen.role != "machine":
            _warn_of_entry(ctx, machine)
        raise
    return "removed"


def _still_holds(machine: Judged, fresh: Sighting, *, named: bool) -> bool:
    """Whether the user's answer is about this machine, as it is now."""
    if (fresh.marks, fresh.account) != (machine.seen.marks, machine.seen.account):
        return False
    if fresh.phase in _LIVE and machine.seen.phase not in _LIVE:  # someone has started it
        return False
    return named or Judged(machine.cloud, fresh, time.time()).stray


def _unregister(clients: Clients, ctx: Context[Any], machine: Judged, repo: str | None, *, seen: bool) -> None:
    if machine.seen.role == "machine":
        return
    if not repo:
        _warn_of_entry(ctx, machine, "No --repo names that address." if machine.repo else "No record says where.")
        return
    service = ci.connect(clients, ctx, machine.driver, repo, ci_token())
    entry, certain = Registration(service, machine.seen.id, None, native=False), identity.is_generated(machine.seen.id)
    entry.remove(even_online=seen and certain)  # an id that a user chose may be in use in another region too
    if not (seen and certain) and entry.is_listed():
        _warn_of_entry(ctx, machine, "The runner of that name is listed as online, and may be another machine's.")


def _warn_of_entry(ctx: Context[Any], machine: Judged, detail: str = "") -> None:
    ctx.warn(f"{machine.seen.id} may still be registered at {machine.repo or 'a CI service'}.", detail)
