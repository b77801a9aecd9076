"""The only package that imports an SDK, and only when a handler first needs it."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from resources.clients.tidy import tidy_environment
from resources.settings import NoSettings, Settings
from tfplugin import Model, convert

T = TypeVar("T")


class Clients:
    """What a configured provider shares among its handlers. Making one contacts nothing.

    Reading a setting that is not known yet raises UnknownValue, which the framework handles.
    """

    def __init__(self, config: Model) -> None:
        tidy_environment()
        self.settings = convert(config, Settings)
        self.has_block = not isinstance(config, NoSettings)
        """False under the name `iterative`, whose provider block takes no arguments."""
        self._made: dict[object, Any] = {}
        self._lock = threading.RLock()

    def get(self, make: Callable[["Clients"], T]) -> T:
        """The one `make(self)` of this provider. `make` must not wait for a service."""
        with self._lock:
            if make not in self._made:
                self._made[make] = make(self)
            made: T = self._made[make]
            return made
