"""Deletes one listed machine, after checking that it has not changed, and unregisters its runner."""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from resources.clients import Clients, variables
from resources.common.compute import clouds, machine_ids
from resources.common.compute.clouds import InstanceIdentity, InstanceSummary, MachineRef
from resources.runner import ci
from resources.runner.ci.registration import Registration
from resources.runner.strays.selection import ListedMachine
from tfplugin import Cancelled, Context, IdentityMismatchError, NotFoundError, register_secret

Outcome = Literal["removed", "gone", "changed", "failed", "interrupted"]
_LIVE = ("starting", "running")


class RemovalResult(NamedTuple):
    """What became of one machine."""

    outcome: Outcome
    failure: BaseException | None = None
    """The error. If the outcome is `removed` or `gone`, it comes from unregistering the runner."""

    @property
    def is_clean(self) -> bool:
        return self.outcome in ("removed", "gone") and not self.failure


def ci_token() -> str:
    register_secret(token := variables.value("CML_TOKEN"))
    return token


def destination(machine: ListedMachine, repos: Sequence[str]) -> str | None:
    """Return the `--repo` that matches the runner's record. The record's own address is never contacted."""
    return next((each for each in repos if each.lower() == (machine.repo or "").lower()), None)


def remove(
    clients: Clients, ctx: Context[Any], machine: ListedMachine, repos: Sequence[str], *, named: bool
) -> RemovalResult:
    """Delete the machine and unregister its runner. Never raises; any warnings are left in `ctx`."""
    try:
        outcome = _delete(clients, ctx, machine, named=named)
    except (Exception, Cancelled) as error:
        return RemovalResult("interrupted") if isinstance(error, Cancelled) else RemovalResult("failed", error)
    try:
        if outcome != "changed":
            _unregister(clients, ctx, machine, destination(machine, repos), deleted=outcome == "removed")
    except (Exception, Cancelled) as error:
        _warn_still_registered(ctx, machine, "Remove it in the settings of the CI service.")
        return RemovalResult(outcome, error)
    return RemovalResult(outcome)


def _delete(clients: Clients, ctx: Context[Any], machine: ListedMachine, *, named: bool) -> Outcome:
    cloud, summary = clouds.backend_class(machine.cloud)(clients, ctx), machine.summary
    if not (current := list(cloud.list_instances(summary.region, only=summary.id))):
        return "gone"
    if not any(_is_unchanged(machine, each, named=named) for each in current):
        return "changed"

    def verify(identity: InstanceIdentity) -> None:
        """Accept only the listed machine. A backend that found nothing passes just the scope."""
        if identity not in (summary.identity, InstanceIdentity(scope=summary.account)):
            raise IdentityMismatchError(machine.import_id)

    try:
        cloud.delete(
            MachineRef(
                summary.id, summary.region, summary.account, instance=summary.identity.instance, verify_ownership=verify
            )
        )
    except NotFoundError as error:
        return "changed" if isinstance(error, IdentityMismatchError) else "gone"
    except Cancelled:
        ctx.warn(f"The cloud may continue to delete {summary.id}.", code="deletion_may_continue")
        if summary.role != "machine":
            _warn_still_registered(ctx, machine)
        raise
    return "removed"


def _is_unchanged(machine: ListedMachine, fresh: InstanceSummary, *, named: bool) -> bool:
    """Return whether the user's confirmation still applies to the machine as it is now."""
    if (fresh.identity, fresh.account) != (machine.summary.identity, machine.summary.account):
        return False
    if fresh.phase in _LIVE and machine.summary.phase not in _LIVE:  # someone has started it
        return False
    return named or ListedMachine(machine.cloud, fresh, time.time()).stray


def _unregister(
    clients: Clients, ctx: Context[Any], machine: ListedMachine, repo: str | None, *, deleted: bool
) -> None:
    if machine.summary.role == "machine":
        return
    if not repo:
        _warn_still_registered(
            ctx, machine, "No --repo names that address." if machine.repo else "No record says where."
        )
        return
    service = ci.connect(clients, ctx, machine.driver, repo, ci_token())
    registration, is_unique = (
        Registration(service, machine.summary.id, None, native=False),
        machine_ids.is_generated(machine.summary.id),
    )
    registration.remove(
        even_online=deleted and is_unique
    )  # an id that a user chose may be in use in another region too
    if not (deleted and is_unique) and registration.is_listed():
        _warn_still_registered(
            ctx, machine, "The runner of that name is listed as online, and may be another machine's."
        )


def _warn_still_registered(ctx: Context[Any], machine: ListedMachine, detail: str = "") -> None:
    ctx.warn(
        f"{machine.summary.id} may still be registered at {machine.repo or 'a CI service'}.",
        detail,
        code="runner_still_registered",
    )
