"""Which SSH key a machine gets, and whether its state holds the private half."""

from typing import Any

from resources.runner import identity, write_only
from resources.runner.model import Shared, if_known, trimmed
from tfplugin import Operation, Plan, ProviderError, known, make_unknown, register_secret


def check(config: Shared) -> None:
    for name in ("ssh_private", "ssh_private_wo"):
        if private := trimmed(if_known(config, name)):
            identity.public_key(private, name)


def choose(new: Shared, config: Shared) -> str:
    """For a new machine. Gives the public half."""
    unstored = trimmed(config.ssh_private_wo)
    private = unstored or trimmed(new.ssh_private) or identity.new_key()
    register_secret(private)
    if new.ssh_private is None:
        new.ssh_private = None if unstored else private
    public = identity.public_key(private)
    new.ssh_public = public + "\n"
    return public


def plan_move(plan: Plan[Any]) -> None:
    """Between the two forms, for a machine that exists."""
    old, config = plan.old, plan.config
    if not old or not known(config, "ssh_private"):
        return
    if trimmed(old.ssh_private) and not trimmed(config.ssh_private):
        _plan_removal(plan, old, config)
    elif not trimmed(old.ssh_private) and _is_own(old, trimmed(config.ssh_private)):
        plan.requires_replace("ssh_private", False)


def _plan_removal(plan: Plan[Any], old: Shared, config: Shared) -> None:
    """A stored key leaves the state once `ssh_private_wo` is given.

    The apply may get a value where the plan had none, or the reverse. So `settle` decides, where the host allows it.
    """
    given = write_only.is_given(config, "ssh_private")
    announced = old.ssh_private_wo_version is None and plan.changed("ssh_private_wo_version")
    if config.ssh_private is None and (given or announced):
        make_unknown(plan.new, "ssh_private")
    elif given:
        plan.new.ssh_private = config.ssh_private
    else:
        return
    plan.requires_replace("ssh_private", False)


def settle(old: Shared, new: Shared, config: Shared) -> None:
    if not known(new, "ssh_private"):
        new.ssh_private = None if write_only.is_given(config, "ssh_private") else old.ssh_private


def review_new(ctx: Operation, config: Shared) -> None:
    keyless = known(config, "ssh_private") and config.ssh_private is None
    versioned = if_known(config, "ssh_private_wo_version") is not None
    if keyless and versioned and not write_only.is_given(config, "ssh_private"):
        ctx.warn(
            "ssh_private_wo has a version but no value, so a key is generated and stored in the state.",
            "Give it a value, or remove the version.",
            at="ssh_private_wo_version",
        )


def review_kept(ctx: Operation, old: Shared, config: Shared) -> None:
    """For a machine that stays while its key changes from one form to the other."""
    name = "ssh_private_wo" if trimmed(old.ssh_private) else "ssh_private"
    if not old.ssh_public or not (private := trimmed(if_known(config, name))) or _is_own(old, private):
        return
    loss = "Its own key leaves the state: copy it from `ssh_private` first, if you need it. " * (name != "ssh_private")
    ctx.warn(
        f"{name} is not the key of {old.id}, which keeps the one that it was made with.",
        f"{loss}For a machine with the new key, use -replace.",
        at=name,
    )


def _is_own(machine: Shared, private: str) -> bool:
    try:
        return bool(private) and identity.public_key(private).split() == (machine.ssh_public or "").split()[:2]
    except ProviderError:
        return False
