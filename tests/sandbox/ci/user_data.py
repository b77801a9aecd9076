"""Reading what a machine is given, and the lines that its boot script prints."""

import base64
import binascii
import contextlib
import gzip
import re
import shlex

READY = "muster-status: ready"


def failed(cause):
    return f"muster-status: failed: {cause}"


def text(user_data):
    if isinstance(user_data, str):
        return user_data
    return (gzip.decompress(user_data) if user_data[:2] == b"\x1f\x8b" else user_data).decode()


def settings(user_data):
    """The assignments at the head of a boot script, which may be bytes or gzip. Empty for other user data."""
    lines = re.findall(r"(?m)^MUSTER_\w+=.*", text(user_data).partition("\nmuster_")[0])
    return dict(shlex.split(line)[0].split("=", 1) for line in lines)


def decoded(user_data, name):
    return text(base64.b64decode(settings(user_data).get(f"MUSTER_{name}", "")))


def arguments(user_data):
    """What the agent will be given."""
    return decoded(user_data, "ARGUMENTS").split("\0")[:-1]


def laid_open(data):
    """The data, and after it whatever base64 or gzip hides in it, at any depth."""
    data = data.encode() if isinstance(data, str) else data
    if data[:2] == b"\x1f\x8b":
        return laid_open(gzip.decompress(data))
    inner = []
    for word in re.findall(rb"[A-Za-z0-9+/]{16,}={0,2}", data):
        with contextlib.suppress(binascii.Error):
            inner.append(laid_open(base64.b64decode(word)))
    return "\n".join([data.decode(errors="replace"), *inner])
