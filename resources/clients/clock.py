"""Hints for the errors that a wrong clock on this machine causes."""

import time

TOLERANCE_SECONDS = 240
"""AWS, Entra and Google reject a signature that is five minutes off. The margin allows for a slow response."""


def skew_hint(date: str | None) -> str:
    """Return a hint if a response's `Date` header is far from this machine's time, and otherwise ""."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        ahead = time.time() - mktime_tz(parsed) if (parsed := parsedate_tz(date or "")) else 0
    except (ValueError, OverflowError):
        return ""
    if abs(ahead) < TOLERANCE_SECONDS:
        return ""
    difference = f"{round(abs(ahead) / 60):,} minutes {'ahead of' if ahead > 0 else 'behind'}"
    return f"This machine's clock is {difference} the service's. Correct the clock, and run the command again."


def certificate_date_hint(reason: object) -> str:
    """Return a hint if OpenSSL rejected a certificate as expired or not yet valid, and otherwise ""."""
    if not any(words in str(reason) for words in ("certificate is not yet valid", "certificate has expired")):
        return ""
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    return (
        f"This machine's clock says {now}. If that is wrong, correct it. Otherwise the server needs a new certificate."
    )
