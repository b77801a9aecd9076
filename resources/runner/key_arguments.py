"""Plans and applies `ssh_private` and `ssh_private_wo`: which key a machine gets, and whether the state holds it."""

from typing import Any

from resources.common.compute import ssh_keys
from resources.common.compute.text import trimmed
from resources.runner.model import MachineModel, if_known
from tfplugin import Operation, Plan, ProviderError, cli_flag, known, make_unknown, register_secret, uses_write_only


def check(config: MachineModel) -> None:
    """Raise ProviderError if a configured key cannot be used."""
    for name in ("ssh_private", "ssh_private_wo"):
        if private := trimmed(if_known(config, name)):
            ssh_keys.public_key(private, name)


def choose(new: MachineModel, config: MachineModel) -> str:
    """Choose or generate a new machine's key, assign it to `new`, and return its public half."""
    unstored = trimmed(config.ssh_private_wo)
    private = unstored or trimmed(new.ssh_private) or ssh_keys.generate_private_key()
    register_secret(private)
    if new.ssh_private is None:
        new.ssh_private = None if unstored else private
    public = ssh_keys.public_key(private)
    new.ssh_public = public + "\n"
    return public


def plan_move(plan: Plan[Any]) -> None:
    """Plan the move of an existing machine's key between the two arguments, without a replacement."""
    old, config = plan.old, plan.config
    if not old or not known(config, "ssh_private"):
        return
    if trimmed(old.ssh_private) and not trimmed(config.ssh_private):
        _plan_removal(plan, old, config)
    elif not trimmed(old.ssh_private) and _is_key_of(old, trimmed(config.ssh_private)):
        plan.requires_replace("ssh_private", False)


def _plan_removal(plan: Plan[Any], old: MachineModel, config: MachineModel) -> None:
    """Plan for the stored key to leave the state, once `ssh_private_wo` is given.

    The apply may get a write-only value where the plan had none, or the reverse. So `ssh_private` is planned as unknown
    if the CLI allows that, and `apply_move` decides.
    """
    given = uses_write_only(config, "ssh_private")
    announced = old.ssh_private_wo_version is None and plan.changed("ssh_private_wo_version")
    if config.ssh_private is None and (given or announced):
        make_unknown(plan.new, "ssh_private")
    elif given:
        plan.new.ssh_private = config.ssh_private
    else:
        return
    plan.requires_replace("ssh_private", False)


def apply_move(old: MachineModel, new: MachineModel, config: MachineModel) -> None:
    """Resolve the `ssh_private` that `plan_move` left unknown."""
    if not known(new, "ssh_private"):
        new.ssh_private = None if uses_write_only(config, "ssh_private") else old.ssh_private


def warn_about_unused_version(ctx: Operation, config: MachineModel) -> None:
    keyless = known(config, "ssh_private") and config.ssh_private is None
    versioned = if_known(config, "ssh_private_wo_version") is not None
    if keyless and versioned and not uses_write_only(config, "ssh_private"):
        ctx.warn(
            "ssh_private_wo has a version but no value, so a key is generated and stored in the state.",
            "Give it a value, or remove the version.",
            code="version_without_value",
            at="ssh_private_wo_version",
        )


def warn_about_other_key(ctx: Operation, old: MachineModel, config: MachineModel) -> None:
    """Warn if a key that moves between the two arguments is not the one that the machine has."""
    name = "ssh_private_wo" if trimmed(old.ssh_private) else "ssh_private"
    if not old.ssh_public or not (private := trimmed(if_known(config, name))) or _is_key_of(old, private):
        return
    loss = (
        "Its own key leaves the state: copy it from `ssh_private` first, if you need it. "
        if name != "ssh_private"
        else ""
    )
    ctx.warn(
        f"{name} is not the key of {old.id}, which keeps the key that it was created with.",
        f"{loss}For a machine with the new key, use {cli_flag('replace')}.",
        code="ssh_key_differs",
        at=name,
    )


def _is_key_of(machine: MachineModel, private: str) -> bool:
    try:
        return bool(private) and ssh_keys.public_key(private).split() == (machine.ssh_public or "").split()[:2]
    except ProviderError:
        return False
