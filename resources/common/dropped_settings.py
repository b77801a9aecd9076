"""Warnings for a replacement or a new revision that will lose settings which were made outside the configuration."""

from tfplugin import Operation

MAX_LISTED = 20


def warn_of_dropped(ctx: Operation, successor: str, settings: list[str]) -> None:
    """Warn about settings that an argument could keep. `successor` starts a sentence: "The next revision of etl"."""
    if settings:
        more = f" and {len(settings) - MAX_LISTED} more" if len(settings) > MAX_LISTED else ""
        ctx.warn(
            f"{successor} will not have these settings: {', '.join(settings[:MAX_LISTED])}{more}.",
            "They are not in the configuration. To keep one, add it there.",
            code="settings_dropped",
        )


def warn_of_unsupported(ctx: Operation, successor: str, field: str) -> None:
    """Warn about a field of the API for which the provider has no argument."""
    ctx.warn(
        f"{successor} will not have these settings: {field}.",
        "The provider has no argument for it. To keep it, do not replace the object.",
        code="unsupported_setting_dropped",
    )
