"""What the Go provider stored for a runner, and how much of it a state keeps."""

import base64
from typing import Any

from resources.clients import variables
from resources.runner.model import trimmed
from tfplugin import ProviderError

# In place of startup_script the Go provider stored its whole boot script, with the user's between these two.
_GO_BEFORE, _GO_AFTER = b"while lsof /var/lib/dpkg/lock; do sleep 1; done\n", b'\nHOME="$(mktemp -d)" exec '


def decoded(script: str | None) -> bytes:
    try:
        return base64.b64decode("".join(trimmed(script).split()), validate=True)
    except ValueError:
        raise ProviderError(
            "It is not base64.", "A runner takes its script encoded: write base64encode(SCRIPT)."
        ) from None


def same_script(stored: str, other: str) -> bool:
    held, wanted = (decoded(each).replace(b"\r\n", b"\n").strip() for each in (stored, other))
    by_go = b"--tf-resource" in held or (b"/var/lib/dpkg/lock" in held and b" runner " in held and b"--name" in held)
    return held == wanted or (by_go and wanted in held)


def drop_secrets(stored: dict[str, Any]) -> None:
    """Cuts the user's script out of the Go provider's, and so drops the keys around it.

    The state does not say whether its token was configured. One that CML_TOKEN holds probably was not, and goes now,
    unseen. Any other goes in a plan, which knows the configuration.
    """
    script, after, _ = decoded(stored.get("startup_script")).partition(_GO_BEFORE)[2].rpartition(_GO_AFTER)
    if after:
        stored["startup_script"] = base64.b64encode(script.removesuffix(b"\n")).decode()
    if not stored.get("agent") and trimmed(stored.get("token")) == variables.value("CML_TOKEN") != "":
        stored["token"] = ""  # which a configuration without one, or with "", can keep
