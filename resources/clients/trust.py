"""The certificate authorities (CAs) to trust for a server that has none configured."""

import atexit
import contextlib
import functools
import os
from typing import TYPE_CHECKING

from tfplugin import private_folder

if TYPE_CHECKING:
    import ssl

HINT = "If a private authority signed its certificate, name its file in SSL_CERT_FILE (or REQUESTS_CA_BUNDLE, if set)."

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")
_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Alpine
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # RHEL, Rocky, Amazon Linux
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS
)
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


def ca_bundle() -> str:
    """Return the PEM file for an SDK's `verify`. As in the clouds' CLIs, REQUESTS_CA_BUNDLE replaces all other CAs."""
    return os.environ.get("REQUESTS_CA_BUNDLE", "").strip() or system_ca_bundle()


def system_ca_bundle() -> str:
    """Return a PEM file with Mozilla's CAs, the system's, and those that the usual variables name."""
    named = (path.strip() for name in _VARIABLES for path in os.environ.get(name, "").split(os.pathsep))
    return _write_bundle(tuple(filter(None, named)))


def new_tls_context() -> "ssl.SSLContext":
    """Return a client context that has no CAs yet, and that verifies certificates by Go's rules.

    From Python 3.13 the default contexts use strict X.509 checks, which reject many companies' CAs. Go accepts those,
    and also accepts a CA that is not a root.
    """
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    return context


@functools.cache
def _write_bundle(named: tuple[str, ...]) -> str:
    import tempfile
    from pathlib import Path

    import certifi

    bodies: dict[bytes, None] = {}
    for path in map(Path, dict.fromkeys((certifi.where(), *_SYSTEM, *named))):
        for file in (path, *path.glob("*")):
            with contextlib.suppress(OSError):
                bodies |= dict.fromkeys(part.partition(_END)[0] for part in file.read_bytes().split(_BEGIN)[1:])
    merged = tempfile.NamedTemporaryFile(suffix=".pem", dir=private_folder())  # noqa: SIM115
    merged.writelines(_BEGIN + body + _END + b"\n" for body in bodies)
    merged.flush()
    atexit.register(merged.close)  # this also keeps the file alive if two threads have each written one
    return merged.name
