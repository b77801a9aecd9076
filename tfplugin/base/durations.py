"""Parses durations as Terraform users write them: "90s", "1h30m" or "1.5h"."""

import re

from tfplugin.base.errors import ProviderError

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12}) ?(ns|us|µs|μs|ms|s|m|h) ?"


def seconds(text: str) -> float:
    """Return a duration in seconds, or raise ProviderError. So this also works as a `validator`."""
    clean = text.strip().lower().removeprefix("+")
    if clean != "0" and not re.fullmatch(f"(?:{_PART}){{1,8}}", clean):
        raise ProviderError(
            f"{text[:80]!r} is not a duration.",
            'Write numbers with the units h, m or s, such as "90s" or "1h30m".',
            code="invalid_duration",
        )
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, clean))
