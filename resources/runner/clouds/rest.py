"""What the two backends on plain REST have in common."""

import os
import shlex
from collections.abc import Mapping

from tfplugin import ApiError, Operation, ProviderError, under_pulumi


def snippet(cloud: str, **variables: str) -> str:
    """A cloud's teardown script, after assignments of the variables that it reads."""
    with open(os.path.join(os.path.dirname(__file__), cloud, "teardown.sh"), encoding="ascii") as script:
        lines = [line for line in script if not line.lstrip().startswith("#")]
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()) + "".join(lines)


def no_zone(machine: str, reasons: Mapping[str, str], hint: str = "") -> ProviderError:
    listed = "; ".join(f"{zone}: {reason}" for zone, reason in reasons.items())
    return ProviderError(
        f"No zone could start {machine}. {listed}", f"{hint}Try later, or choose another region or type."
    )


def cannot_remove(machine: str, lacking: str, hint: str) -> ProviderError:
    """The summary holds the way out, since a CI log may show nothing else."""
    return ProviderError(
        f"{machine} could not remove itself, and would be billed after its end: {lacking.rstrip('.')}. "
        "Grant that, or set manual_removal = true (MUSTER_MANUAL_REMOVAL=true) and remove it yourself.",
        f"{hint} With forward_credentials = true, it removes itself with your own keys instead.",
        at="manual_removal",
    )


def check_denied(ctx: Operation, denied: ApiError) -> None:
    """Stop a replacement that cannot be checked. Pulumi creates first by default, and does not say if it will."""
    if denied.status == 403 and not under_pulumi():
        raise denied
    ctx.warn("The check that the new machine can launch was incomplete.", denied.summary)


def utc(timestamp: str | None) -> str | None:
    import datetime

    if not timestamp:
        return None
    return datetime.datetime.fromisoformat(timestamp).astimezone(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
