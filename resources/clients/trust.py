"""Which authorities may vouch for a server that has none named for it."""

import atexit
import contextlib
import functools
import os

from tfplugin import private_folder

CURE = "If a private authority signed its certificate, name its file in SSL_CERT_FILE (or REQUESTS_CA_BUNDLE, if set)."

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")
_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Alpine
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # RHEL, Rocky, Amazon Linux
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS
)
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


def authorities() -> str:
    """A PEM file for an SDK's `verify`. As in the clouds' CLIs, REQUESTS_CA_BUNDLE stands alone."""
    from urllib3.util import ssl_

    # Under Python 3.13 and later it refuses many a company's authority; Go does not.
    vars(ssl_)["VERIFY_X509_STRICT"] = 0
    return os.environ.get("REQUESTS_CA_BUNDLE", "").strip() or of_machine()


def of_machine() -> str:
    """A PEM file of Mozilla's list, the system's, and those that the usual variables name."""
    named = (path.strip() for name in _VARIABLES for path in os.environ.get(name, "").split(os.pathsep))
    return _merged(tuple(filter(None, named)))


@functools.cache
def _merged(named: tuple[str, ...]) -> str:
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
    atexit.register(merged.close)  # and until then it stays, even if two threads have each made one
    return merged.name
