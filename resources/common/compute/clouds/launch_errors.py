"""Builds the errors that several backends raise when a machine cannot be launched."""

from collections.abc import Mapping

from tfplugin import ApiError, Operation, ProviderError, under_pulumi


def check_user_data_size(size: int, limit: int, cloud: str) -> None:
    """Raise ProviderError if the user data is over the limit. `size` is in bytes, as the cloud counts them."""
    if size > limit:
        raise ProviderError(
            f"The user data takes {size:,} bytes, and {cloud} allows {limit:,}.",
            "Shorten startup_script: let it download the rest, or put that in the image.",
            code="user_data_too_large",
            at="startup_script",
        )


def no_zone_error(machine: str, reasons: Mapping[str, str], hint: str = "") -> ProviderError:
    """Return the error for a launch that failed in every zone. `reasons` maps each zone to the cloud's message."""
    listed = "; ".join(f"{zone}: {reason}" for zone, reason in reasons.items())
    return ProviderError(
        f"No zone could start {machine}. {listed}",
        f"{hint}Try later, or choose another region or type.",
        code="no_capacity",
    )


def cannot_self_delete_error(machine: str, lacking: str, hint: str) -> ProviderError:
    """Return the error for a machine that would lack the permission to delete itself.

    The fix is in the summary, because a CI log may show nothing else.
    """
    return ProviderError(
        f"{machine} could not remove itself, and would be billed after it has finished: {lacking.rstrip('.')}. "
        "Grant that, or set manual_removal = true (MUSTER_MANUAL_REMOVAL=true) and remove it yourself.",
        f"{hint} With forward_credentials = true, it removes itself with your own keys instead.",
        code="cannot_self_delete",
        at="manual_removal",
    )


def handle_check_failure(ctx: Operation, denied: ApiError) -> None:
    """Handle a failed pre-launch check: a 403 stops the replacement, and anything else is a warning.

    Under Pulumi a 403 is a warning too. Pulumi creates first by default, and does not tell the provider its order.
    """
    if denied.status == 403 and not under_pulumi():
        raise denied
    ctx.warn(
        "The check that the new machine can launch was incomplete.", denied.summary, code="launch_check_incomplete"
    )
