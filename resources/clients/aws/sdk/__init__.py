"""boto3, without the parts that the provider never calls. Importing this package loads it.

Import it inside a function, as `from resources.clients.aws import sdk`, and before any module of botocore.
Python then lets one thread at a time in, and no other code sees the stand-ins.
"""

import sys
import types
from typing import Any

UNUSED = ("boto3.resources.factory", "botocore.docs.docstring", "botocore.docs.service", "s3transfer.manager")
"""boto3 and botocore take classes from these for resources, `help()` and S3. They get one that does nothing."""
ABSENT = ("awscrt", "dateutil.tz.win")
"""Optional imports, made to fail. With awscrt, botocore would load 12 MB at once and sign every call with it."""


class _Inert:
    def __init__(self, *_: object, **__: object) -> None:
        pass


class _Hollow(types.ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Inert


class _LateEC:
    """Renewing the keys of `aws login` is the one use of awscrt."""

    def __getattr__(self, name: str) -> Any:
        from awscrt.crypto import EC

        return getattr(EC, name)


def _load() -> None:
    wanted: dict[str, Any] = {name: _Hollow(name) for name in UNUSED} | dict.fromkeys(ABSENT)
    stand_ins = {name: module for name, module in wanted.items() if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        import boto3  # noqa: F401
        import botocore.credentials
    finally:
        for name in stand_ins:
            sys.modules.pop(name, None)
    vars(botocore.credentials)["EC"] = _LateEC()


_load()

from resources.clients.aws.sdk.files import SharedFiles  # noqa: E402
from resources.clients.aws.sdk.models import MODELS  # noqa: E402
from resources.clients.aws.sdk.session import Session  # noqa: E402
from resources.clients.aws.sdk.web import Web  # noqa: E402

__all__ = ["MODELS", "Session", "SharedFiles", "Web"]
