"""The code that needs boto3 and botocore. Importing this package loads them.

Import it inside a function, and only as `from resources.clients.aws import sdk`. With that form, a second thread waits
until the import is complete.
"""

from typing import Any

from resources.clients.aws.import_botocore import without_awscrt

with without_awscrt():
    import boto3  # noqa: F401
    import botocore.credentials

from resources.clients.aws.sdk.files import SharedFiles
from resources.clients.aws.sdk.session import Session
from resources.clients.aws.sdk.web import AwsHttp

__all__ = ["AwsHttp", "Session", "SharedFiles"]


class _LazyEC:
    """Imports awscrt's elliptic curves on first use. Only renewing the keys of `aws login` needs them."""

    def __getattr__(self, name: str) -> Any:
        from awscrt.crypto import EC

        return getattr(EC, name)


# With awscrt hidden, botocore sets this to None and rejects every `aws login` profile. It has no option for it.
botocore.credentials.EC = _LazyEC()  # type: ignore[attr-defined]
