"""Decodes and compares a runner's `startup_script`, and removes secrets from a state that the Go provider wrote."""

import base64
from typing import Any

from resources.clients import variables
from resources.common.compute.text import trimmed
from tfplugin import ProviderError

# As startup_script, the Go provider stored its whole boot script, with the user's between these two markers.
_GO_BEFORE, _GO_AFTER = b"while lsof /var/lib/dpkg/lock; do sleep 1; done\n", b'\nHOME="$(mktemp -d)" exec '


def decoded(script: str | None) -> bytes:
    """Decode a runner's `startup_script` from base64. Also serves as a validator."""
    try:
        return base64.b64decode("".join(trimmed(script).split()), validate=True)
    except ValueError:
        raise ProviderError(
            "It is not base64.",
            "A runner takes its script encoded: write base64encode(SCRIPT).",
            code="script_not_base64",
        ) from None


def same_script(stored: str, other: str) -> bool:
    """Return whether the scripts are equal, or the stored one is the Go provider's boot script around the other."""
    prior, configured = (decoded(each).replace(b"\r\n", b"\n").strip() for each in (stored, other))
    by_go = b"--tf-resource" in prior or (
        b"/var/lib/dpkg/lock" in prior and b" runner " in prior and b"--name" in prior
    )
    return prior == configured or (by_go and configured in prior)


def drop_secrets(stored: dict[str, Any]) -> None:
    """Reduce the Go provider's stored boot script to the user's part, which drops the keys around it.

    The state does not say whether its token was configured. One that equals CML_TOKEN probably was not, and is dropped
    now without showing in a plan. Any other is dropped by a plan, which knows the configuration.
    """
    script, after, _ = decoded(stored.get("startup_script")).partition(_GO_BEFORE)[2].rpartition(_GO_AFTER)
    if after:
        stored["startup_script"] = base64.b64encode(script.removesuffix(b"\n")).decode()
    if not stored.get("agent") and trimmed(stored.get("token")) == variables.value("CML_TOKEN") != "":
        stored["token"] = ""  # which a configuration without one, or with "", can keep
