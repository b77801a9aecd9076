"""One cluster: its connection, and the text by which a state records it."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from resources.clients import Clients
from resources.clients.kube import config
from resources.clients.kube.kubeconfig import material
from tfplugin import ProviderError, RateLimiter

if TYPE_CHECKING:
    from resources.clients.kube.session import Session


class Identity(NamedTuple):
    """`uid` is that of the namespace kube-system, which not every caller may read. `ca` is a fingerprint."""

    address: str
    ca: str = ""
    uid: str = ""

    def __str__(self) -> str:
        return " ".join([self.address, *(f"{key}={it}" for key, it in (("ca", self.ca), ("uid", self.uid)) if it)])

    @classmethod
    def parse(cls, text: str) -> "Identity":
        address, *parts = text.split(" ")
        given = dict(part.partition("=")[::2] for part in parts)
        return cls(address, given.get("ca", ""), given.get("uid", ""))

    def is_same(self, other: "Identity") -> bool:
        """A cluster that was rebuilt may have its old address, and one that was not may have a new one."""
        if self.uid and other.uid:
            return self.uid == other.uid
        return self.address == other.address and (self.ca == other.ca or not (self.ca and other.ca))


class Cluster:
    """`clients.get(Cluster)` is the provider's."""

    def __init__(self, clients: Clients, locate: Callable[[], config.Target] | None = None) -> None:
        # Read once, so that a `kubectl config use-context` during an apply does not move it to another cluster.
        self.target = functools.cache(locate or (lambda: config.from_settings(clients.settings.kubernetes)))
        self.pace, self._lock = RateLimiter(), threading.Lock()
        self.uid: str | None = None
        """Once it has been asked for. Empty if the caller may not read it."""
        self._session: Session | None = None
        self._last_failure: ProviderError | None = None
        self._warned: dict[str, object] = {}

    @classmethod
    def from_text(cls, clients: Clients, kubeconfig: str, source: str) -> "Cluster":
        """The cluster of a kubeconfig's text. `source` names where that is from, for messages."""
        return cls(clients, lambda: config.from_text(kubeconfig, source))

    @functools.cached_property
    def settings(self) -> Identity:
        """What the settings tell, without a call."""
        import hashlib

        entry, authority = self.target().cluster, b""
        with contextlib.suppress(ProviderError):  # connecting reports it
            authority = material(entry, "certificate-authority")
        address = re.sub(r"//[^/]*@", "//", str(entry.get("server", ""))).strip().rstrip("/").removesuffix(":443")
        return Identity(address, hashlib.sha256(b"".join(authority.split())).hexdigest()[:16] if authority else "")

    def is_news(self, warning: str) -> bool:
        """True the first time, whichever thread asks."""
        return self._warned.setdefault(warning, mine := object()) is mine

    def connect(self, refused: "Session | None" = None) -> "Session":
        before = self._last_failure
        with self._lock:
            if (
                failure := self._last_failure
            ) and failure is not before:  # or each would wait out a hung plugin in turn
                raise type(failure)(failure.summary, failure.detail)
            if self._session is None or self._session is refused or self._session.expired:
                target = self.target()

                from resources.clients.kube.session import Session

                try:
                    self._session = Session(target)
                except ProviderError as problem:
                    self._last_failure = problem
                    raise
            return self._session
