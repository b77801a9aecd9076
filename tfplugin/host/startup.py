"""What keeps a launch short. A plan pays for three, so each of these is worth its oddity.

find_directly.py and unpack_late.py are two more. The program itself turns the collector off before its first import.
"""

import contextlib
import gc
import os
import sys
import types
from collections.abc import Iterator, Mapping

from tfplugin.base.imports import called_later, deferred, patterns_deferred

UNUSED_AT_START = (
    *("asyncio", "calendar", "hashlib", "hmac", "inspect", "pkgutil", "random", "socket", "traceback"),
    *("google.protobuf.descriptor_pb2", "google.protobuf.internal.python_message"),
)
"""grpc, protobuf and cryptography import these for features that serving does not use."""
GIVEN_AT_START: Mapping[str, Mapping[str, object]] = {
    **called_later("cryptography.hazmat.asn1.asn1", "decode_der", "encode_der"),
    **called_later("email.utils", "parseaddr"),
    "typing_extensions": {"override": lambda method: method},
}
"""The same, where they import names."""
SLOW_PATTERNS = "cryptography.x509.name"
"""Its parser of distinguished names, which serving does not use, compiles for a twentieth of a launch."""
OLD_BINDINGS = "cryptography.hazmat.backends.openssl.backend"
PROTOBUF_SETTINGS = ("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",)
"""Users set this for their own programs. It would choose a slow protobuf here, or one that does not exist."""
ALLOCATIONS_PER_COLLECTION = 50_000
"""Python's 700 has the collector walk an SDK many times while it is imported."""


@contextlib.contextmanager
def lean() -> Iterator[None]:
    """Build the server inside. Leaving out these modules and `grpc.aio` saves a fifth of a launch from source."""
    sys.modules.setdefault("grpc.aio", types.ModuleType("grpc.aio"))
    users_own = {name: os.environ.pop(name) for name in PROTOBUF_SETTINGS if name in os.environ}
    with deferred(*UNUSED_AT_START, given=GIVEN_AT_START), patterns_deferred(SLOW_PATTERNS):
        yield
    os.environ.update(users_own)
    gc.freeze()  # what is loaded by now lives to the end, so no collection need walk it
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    gc.enable()


def keys_only() -> contextlib.AbstractContextManager[None]:
    """Make the certificate inside. The rest of cryptography's `serialization` is mostly SSH, a tenth of a launch."""
    from cryptography.hazmat.primitives import _serialization

    names = {name: value for name, value in vars(_serialization).items() if isinstance(value, type)}
    backend = {"backend": None}  # ECDSA imports it, and asks it only about deterministic signatures
    return deferred(given={"cryptography.hazmat.primitives.serialization": names, OLD_BINDINGS: backend})
