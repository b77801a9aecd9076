"""One Kubernetes cluster: its shared session, and the identity by which a state records it."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from resources.clients import Clients
from resources.clients.kube import config
from resources.clients.kube.kubeconfig import read_pem
from tfplugin import ProviderError, RateLimiter

if TYPE_CHECKING:
    from resources.clients.kube.auth import KubeSession


class ClusterIdentity(NamedTuple):
    """What tells one cluster from another.

    `ca` is a fingerprint of its certificate authority. `uid` is that of the namespace kube-system, which not every
    caller may read.
    """

    address: str
    ca: str = ""
    uid: str = ""

    def __str__(self) -> str:
        return " ".join([self.address, *(f"{key}={it}" for key, it in (("ca", self.ca), ("uid", self.uid)) if it)])

    @classmethod
    def parse(cls, text: str) -> "ClusterIdentity":
        address, *parts = text.split(" ")
        fields = dict(part.partition("=")[::2] for part in parts)
        return cls(address, fields.get("ca", ""), fields.get("uid", ""))

    def is_same(self, other: "ClusterIdentity") -> bool:
        """Compare by uid if both have one: a rebuilt cluster may keep its address, and an old one may get a new one."""
        if self.uid and other.uid:
            return self.uid == other.uid
        return self.address == other.address and (self.ca == other.ca or not (self.ca and other.ca))


class Cluster:
    """What all operations on one cluster share. `clients.get(Cluster)` gives the cluster of the provider's settings."""

    def __init__(self, clients: Clients, resolve: Callable[[], config.KubeTarget] | None = None) -> None:
        # Resolved once, so that `kubectl config use-context` cannot move a running apply to another cluster.
        self.target = functools.cache(resolve or (lambda: config.from_settings(clients.settings.kubernetes)))
        self.rate_limiter, self._lock = RateLimiter(), threading.Lock()
        self.uid: str | None = None
        """The uid of kube-system. None until it has been requested, and "" if the caller may not read it."""
        self._session: KubeSession | None = None
        self._last_error: ProviderError | None = None
        self._warned: dict[str, object] = {}

    @classmethod
    def from_text(cls, clients: Clients, kubeconfig: str, source: str) -> "Cluster":
        """Return the cluster of a kubeconfig's text. `source` says where the text is from, for messages."""
        return cls(clients, lambda: config.from_text(kubeconfig, source))

    @functools.cached_property
    def configured_identity(self) -> ClusterIdentity:
        """The part of the identity that the settings give without a request."""
        import hashlib

        entry, ca = self.target().cluster, b""
        with contextlib.suppress(ProviderError):  # `connect` reports it
            ca = read_pem(entry, "certificate-authority")
        address = re.sub(r"//[^/]*@", "//", str(entry.get("server", ""))).strip().rstrip("/").removesuffix(":443")
        return ClusterIdentity(address, hashlib.sha256(b"".join(ca.split())).hexdigest()[:16] if ca else "")

    def is_first_warning(self, warning: str) -> bool:
        """Return True only the first time that any thread passes this text."""
        return self._warned.setdefault(warning, marker := object()) is marker

    def connect(self, rejected: "KubeSession | None" = None) -> "KubeSession":
        """Return the shared session. Sign in again if it has expired, or is the one that the server `rejected`."""
        earlier_error = self._last_error
        with self._lock:
            # Threads that waited for a failed sign-in share its error. Otherwise each would wait for a hung plugin.
            if (error := self._last_error) and error is not earlier_error:
                raise type(error)(error.summary, error.detail, code=error.code)
            if self._session is None or self._session is rejected or self._session.expired:
                target = self.target()

                from resources.clients.kube.auth import KubeSession

                try:
                    self._session = KubeSession(target)
                except ProviderError as failure:
                    self._last_error = failure
                    raise
            return self._session
