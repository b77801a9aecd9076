"""What keeps a launch short. A plan pays for three, so each of these is worth its oddity.

unpack_late.py is one more. The program itself turns the collector off before its first import.
"""

import contextlib
import gc
import importlib
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

UNUSED_AT_START = (
    *("asyncio", "calendar", "hashlib", "hmac", "pkgutil", "socket"),
    "google.protobuf.internal.python_message",
)
"""grpc, protobuf and cryptography import these for features that serving does not use."""
PROTOBUF_SETTINGS = ("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",)
"""Users set this for their own programs. It would choose a slow protobuf here, or one that does not exist."""
ALLOCATIONS_PER_COLLECTION = 50_000
"""Python's 700 has the collector walk an SDK many times while it is imported."""


@contextlib.contextmanager
def lean() -> Iterator[None]:
    """Build the server inside. Leaving out these modules and `grpc.aio` saves a fifth of a launch from source."""
    sys.modules.setdefault("grpc.aio", types.ModuleType("grpc.aio"))
    users_own = {name: os.environ.pop(name) for name in PROTOBUF_SETTINGS if name in os.environ}
    with deferred(*UNUSED_AT_START):
        yield
    os.environ.update(users_own)
    gc.freeze()  # what is loaded by now lives to the end, so no collection need walk it
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    gc.enable()


class _Deferred(types.ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), attribute)


@contextlib.contextmanager
def deferred(*names: str) -> Iterator[None]:
    """Code that imports one of these meanwhile gets a stand-in, which loads the module if it is ever read.

    Later imports get the module itself. Use this before other threads start.
    """
    stand_ins = {name: _Deferred(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for stand_in in stand_ins.values():
            _withdraw(stand_in)


def _withdraw(stand_in: _Deferred) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]
