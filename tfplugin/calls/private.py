"""What the framework keeps beside a state, in the bytes that the host hands back.

The host gives a tainted object's bytes only to its read, and Pulumi none to a delete. So whatever a
delete needs in order to be safe is in attributes.
"""

import json
from typing import Any

from tfplugin.handlers.context import Context
from tfplugin.handlers.once import Doubt

_MARK = b'{"tfplugin":'


def restore(ctx: Context[Any], data: bytes) -> None:
    """Bytes of another provider, or of a release that kept none, say nothing."""
    if data.startswith(_MARK):
        held = json.loads(data)["tfplugin"]
        ctx.importing, ctx.forgotten = held.get("importing", False), held.get("forgotten", False)
        ctx.born, ctx.notes = held.get("born"), held.get("notes", {})
        ctx.doubt = Doubt(*held["doubt"]) if "doubt" in held else None


def keep(ctx: Context[Any]) -> bytes:
    held = {
        name: value for name in ("importing", "forgotten", "born", "notes", "doubt") if (value := vars(ctx).get(name))
    }
    return json.dumps({"tfplugin": held}, separators=(",", ":")).encode() if held else b""
