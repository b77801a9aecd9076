"""Reads and writes the private state: bytes that the CLI stores beside a resource's attributes.

The CLI passes a tainted object's private state only to its read, and Pulumi passes none to a delete. So everything
that a delete needs in order to be safe must be in attributes.
"""

import json
from typing import Any

from tfplugin.handlers.context import Context
from tfplugin.handlers.send_once import PendingRequest

_PREFIX = b'{"tfplugin":'
_KEYS = {
    "importing": "importing",
    "forgotten": "remote_gone",
    "born": "created_at",
    "notes": "private",
    "doubt": "pending_request",
}
"""The attribute of the context that each stored key holds. The keys are in users' states, and must not change."""


def restore(ctx: Context[Any], data: bytes) -> None:
    """Load the private state into the context. Bytes that another provider wrote are ignored."""
    if data.startswith(_PREFIX):
        stored = json.loads(data)["tfplugin"]
        for key in _KEYS.keys() & stored.keys():
            setattr(ctx, _KEYS[key], PendingRequest(*stored[key]) if key == "doubt" else stored[key])


def serialize(ctx: Context[Any]) -> bytes:
    stored = {key: value for key, name in _KEYS.items() if (value := getattr(ctx, name))}
    return json.dumps({"tfplugin": stored}, separators=(",", ":")).encode() if stored else b""
