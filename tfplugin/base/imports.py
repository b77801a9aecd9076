"""Putting off modules that a library imports and seldom uses."""

import contextlib
import functools
import importlib
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class _Deferred(types.ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), attribute)


@contextlib.contextmanager
def deferred(*names: str, given: Mapping[str, Mapping[str, object]] = {}) -> Iterator[None]:
    """Code that imports one of these meanwhile gets a stand-in, which loads the module if it is ever read.

    Reading one of the attributes that are `given` for a module does not load it. Later imports get the module
    itself. Use this before other threads start.
    """
    stand_ins = {name: _Deferred(name) for name in (*names, *given) if name not in sys.modules}
    for name, stand_in in stand_ins.items():
        if name in given:
            vars(stand_in).update(given[name], __path__=[])  # `from MODULE import NAME` looks for a path
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for stand_in in stand_ins.values():
            _withdraw(stand_in)


def called_later(module: str, *functions: str) -> dict[str, dict[str, Callable[..., Any]]]:
    """For `given`: functions that load their module when they are called."""

    def call(name: str, /, *args: Any, **options: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*args, **options)

    return {module: {name: functools.partial(call, name) for name in functions}}


class _Pattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._source = pattern, flags

    def __getattr__(self, attribute: str) -> Any:
        return getattr(re.compile(*self._source), attribute)


@contextlib.contextmanager
def patterns_deferred(*modules: str) -> Iterator[None]:
    """What these modules compile meanwhile is compiled when it is used. They must use it only through its methods."""

    def compile_later(pattern: Any, flags: int = 0) -> Any:
        is_theirs = sys._getframe(1).f_globals.get("__name__") in modules
        return _Pattern(pattern, flags) if is_theirs else real(pattern, flags)

    real, re.compile = re.compile, compile_later
    try:
        yield
    finally:
        re.compile = real


def _withdraw(stand_in: _Deferred) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]
