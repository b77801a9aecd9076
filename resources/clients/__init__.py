"""API clients for the clouds and Kubernetes. Only this package imports an SDK, and only when a handler first calls."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from resources.clients.environment import clean_environment
from resources.settings import NoSettings, Settings
from tfplugin import Model, convert

T = TypeVar("T")


class Clients:
    """The provider's settings and its shared API clients, which every handler receives.

    Creating it sends no request. Reading a setting that is not known until the apply raises UnknownValueError,
    which the framework handles.
    """

    def __init__(self, config: Model) -> None:
        clean_environment()
        self.settings = convert(config, Settings)
        self.has_provider_arguments = not isinstance(config, NoSettings)
        """False under the name `iterative`, whose provider block takes no arguments."""
        self._instances: dict[object, Any] = {}
        self._lock = threading.RLock()

    def get(self, factory: Callable[["Clients"], T]) -> T:
        """Return `factory(self)`, calling it once for each provider. It runs under a lock, so it must not block."""
        with self._lock:
            if factory not in self._instances:
                self._instances[factory] = factory(self)
            instance: T = self._instances[factory]
            return instance
