"""What needs boto3. Importing this package loads it.

Import it inside a function, and only as `from resources.clients.aws import sdk`: then a second thread waits for it.
"""

from typing import Any

from resources.clients.aws.lean import lean

with lean():
    import boto3  # noqa: F401
    import botocore.credentials

from resources.clients.aws.sdk.files import SharedFiles
from resources.clients.aws.sdk.session import Session
from resources.clients.aws.sdk.web import Web

__all__ = ["Session", "SharedFiles", "Web"]


class _LateEC:
    """Renewing the keys of `aws login` is the one use of awscrt."""

    def __getattr__(self, name: str) -> Any:
        from awscrt.crypto import EC

        return getattr(EC, name)


vars(botocore.credentials)["EC"] = _LateEC()
