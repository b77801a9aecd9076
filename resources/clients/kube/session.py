"""Requests to an API server under one set of credentials. Importing this module loads urllib3."""

import json
import re
import time
from typing import NamedTuple

from resources.clients.kube.addresses import address, basic, proxy_for
from resources.clients.kube.config import Target
from resources.clients.kube.credentials import credentials, impersonation
from resources.clients.kube.kubeconfig import given
from resources.clients.kube.transport import Transport
from tfplugin import CredentialsError, ProviderError

_DISTRUST = (
    "Check the cluster's address, certificate authority and tls-server-name, and any client certificate, in the "
    "kubeconfig or the provider's `kubernetes` block. With no authority there, the system's and SSL_CERT_FILE count."
)
_WARNING = re.compile(r'(\d{3}) \S+ "((?:[^"\\]|\\.)*)"')


class Answer(NamedTuple):
    status: int
    data: bytes
    wait: str | None
    """The header Retry-After."""
    warnings: list[str]


class Session:
    """The owner makes a new one when its credentials expire or are refused."""

    stranger: tuple[str, str]
    """The cause and the cure, if the server does not know who calls."""

    def __init__(self, target: Target) -> None:
        server = address(target.url, f"The server of {target.source}")
        server = server._replace(url=server.url.rstrip("/"))
        proxy = proxy_for(server, target.cluster.get("proxy-url", ""))
        lead = f"Cannot sign in to Kubernetes with {target.source}"
        try:
            found = credentials(target)
            self._transport = Transport(server, proxy, target.cluster, _DISTRUST, found.pair)
        except ProviderError as problem:
            cause = problem.summary[:1].lower() + problem.summary[1:]
            raise CredentialsError(f"{lead}: {cause}", problem.detail) from None
        authorization = basic(*server.login) if server.login else found.authorization
        headers = given({"Accept": "application/json, */*", "Authorization": authorization})
        self._headers, self._expiry = [*headers.items(), *impersonation(target.user)], found.expiry
        self.warnings = list(filter(None, (target.warning, found.warning)))
        if kind := "password in the server's address" if server.login else found.kind:
            hint = "Renew the Kubernetes credentials and run the command again."
            self.stranger = f"The server refused the {kind} of {target.source}.", hint
        elif server.scheme == "http":
            self.stranger = "A kubeconfig's credentials are not sent to an http:// address.", "Use https://."
        else:
            self.stranger = f"There are no credentials in {target.source}.", "Add a token, a certificate or a plugin."

    @property
    def expired(self) -> bool:
        return self._expiry <= time.time()

    def send(self, operation: str, method: str, target: str, body: object) -> Answer:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = [*self._headers, ("Content-Type", content)]
        answer = self._transport.send(operation, method, target, headers, None if body is None else json.dumps(body))
        said = _WARNING.findall(answer.headers.get("Warning", "").encode("latin-1").decode(errors="replace"))
        warnings = [re.sub(r"\\(.)", r"\1", text) for code, text in said if code == "299" and text]
        return Answer(answer.status, answer.data, answer.headers.get("Retry-After"), warnings)
