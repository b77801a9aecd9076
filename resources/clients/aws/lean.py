"""Importing boto3 and botocore without the parts that the provider never calls."""

import contextlib
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from tfplugin import patterns_deferred

UNUSED = ("boto3.resources.factory", "botocore.docs.docstring", "botocore.docs.service", "s3transfer.manager")
"""boto3 and botocore take classes from these for resources, `help()` and S3. They get one that does nothing."""
ABSENT = ("awscrt", "dateutil.tz.win")
"""Optional imports, made to fail. With awscrt, botocore would load 12 MB at once and sign every call with it."""
SLOW_PATTERNS = ("botocore.compat", "botocore.handlers", "botocore.utils", "urllib3.util.url")
"""Most of what these compile is for IPv6 addresses and S3."""

_LOCK = threading.RLock()


class _Inert:
    def __init__(self, *_: object, **__: object) -> None:
        pass


class _Hollow(types.ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Inert


@contextlib.contextmanager
def lean() -> Iterator[None]:
    """The first import of botocore, and of boto3, goes inside. Nothing else asks for these modules meanwhile."""
    wanted: dict[str, Any] = {name: _Hollow(name) for name in UNUSED} | dict.fromkeys(ABSENT)
    with _LOCK, patterns_deferred(*SLOW_PATTERNS):
        stand_ins = {name: module for name, module in wanted.items() if name not in sys.modules}
        sys.modules.update(stand_ins)
        try:
            yield
        finally:
            for name in stand_ins:
                sys.modules.pop(name, None)
