"""Delays the import of modules that a library imports at its top and seldom uses."""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any


class _LazyModule(types.ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        _unregister(self)
        return getattr(importlib.import_module(self.__name__), attribute)


@contextlib.contextmanager
def deferred(*names: str) -> Iterator[None]:
    """Make imports of these modules, inside the block, lazy: the real module is loaded when an attribute is read.

    Imports after the block get the real module. Use this only before other threads start.
    """
    lazy = {name: _LazyModule(name) for name in names if name not in sys.modules}
    sys.modules.update(lazy)
    try:
        yield
    finally:
        for module in lazy.values():
            _unregister(module)


def _unregister(module: _LazyModule) -> None:
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]
