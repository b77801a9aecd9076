"""Keeps the start of the process short, since the CLI starts the provider three times for each plan.

See also unpack_late.py. The entry point turns the garbage collector off before its first import.
"""

import contextlib
import gc
import os
import sys
import types
from collections.abc import Iterator

from tfplugin.base.imports import deferred

UNUSED_AT_START = (
    *("asyncio", "calendar", "hashlib", "hmac", "pkgutil", "random", "socket", "traceback"),
    *("google.protobuf.descriptor_pb2", "google.protobuf.internal.python_message"),
)
"""grpc, protobuf and cryptography import these for features that the server does not use."""
PROTOBUF_SETTINGS = ("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",)
"""Users set this for their own programs. Here it would select a slow protobuf, or one that does not exist."""
ALLOCATIONS_PER_COLLECTION = 300_000
"""With Python's default, the collector would walk an SDK many times while it is being imported."""


@contextlib.contextmanager
def fast_imports() -> Iterator[None]:
    """Delay the imports that the server does not need. Build the server inside this block."""
    sys.modules.setdefault("grpc.aio", types.ModuleType("grpc.aio"))
    hidden = {name: os.environ.pop(name) for name in PROTOBUF_SETTINGS if name in os.environ}
    with deferred(*UNUSED_AT_START):
        yield
    os.environ.update(hidden)
    gc.freeze()  # what is loaded by now is never freed, so no collection need walk it
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    gc.enable()
