"""Connections to one server, with a kubeconfig's TLS and proxy. Importing this module loads urllib3."""

import contextlib
import re
import ssl
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ProxyError, SSLError

from resources import __version__
from resources.clients import clock, trust
from resources.clients.kube.addresses import Address, basic
from resources.clients.kube.kubeconfig import Entry, material
from tfplugin import ApiError, OutcomeUnknownError, ProviderError, RetryableError, private_folder

CONNECT_SECONDS, READ_SECONDS = 5, 30
_PROXY_CURE = "Check the proxy's address, user and password, in proxy-url or HTTPS_PROXY, and check NO_PROXY."


class Transport:
    """`cluster` has the keys of a kubeconfig's cluster, `pair` is a client certificate with its key, as PEM text.

    `distrust` is the cure for a certificate that is refused.
    """

    def __init__(
        self, server: Address, proxy: Address | None, cluster: Entry, distrust: str, pair: bytes = b""
    ) -> None:
        self._server, self._proxy, self._distrust = server, proxy, distrust
        name = cluster.get("tls-server-name")
        options: dict[str, Any] = {"maxsize": 64}
        if server.scheme == "https":
            options |= {"ssl_context": _tls(cluster, pair), "server_hostname": name}
        if proxy is None:
            manager = urllib3.PoolManager(**options)
        elif proxy.scheme.startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            user, password = proxy.login or (None, None)
            url = f"socks5h://{proxy.url.partition('://')[2]}"  # Go leaves names to the proxy under either scheme
            manager = SOCKSProxyManager(url, user, password, **options)
        else:
            if proxy.scheme == "https":  # Go holds the proxy to the server's settings
                options["proxy_ssl_context"] = _tls(cluster, pair, with_machine=True)
                options["proxy_assert_hostname"] = None if cluster.get("insecure-skip-tls-verify") else name
            login = {"Proxy-Authorization": basic(*proxy.login)} if proxy.login else {}
            manager = urllib3.ProxyManager(proxy.url, proxy_headers=login, **options)
        self._manager = manager
        self._forwarded = isinstance(manager, urllib3.ProxyManager) and server.scheme == "http"

    def send(
        self, operation: str, method: str, path: str, headers: Iterable[tuple[str, str]], body: str | None = None
    ) -> urllib3.BaseHTTPResponse:
        """One try. `path` is added to the server's address."""
        url, lines = self._server.url + path, urllib3.HTTPHeaderDict({"User-Agent": f"muster/{__version__}"})
        for name, value in headers:
            if re.search(r"[\0-\x08\n-\x1f\x7f]", value):
                raise ProviderError(
                    f"{operation} failed: the value for {name} holds a line break or a control character."
                )
            lines.add(name, value.encode(errors="replace").decode("latin-1"))  # so that UTF-8 is sent
        try:  # through the pool, since a proxy's manager would join a repeated header into one line
            return self._manager.connection_from_url(url).urlopen(
                method,
                url if self._forwarded else urllib3.util.parse_url(url).request_uri,
                body,
                lines,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS),
            )
        except (HTTPError, ValueError) as error:
            raise self._failure(operation, error) from None

    def _failure(self, operation: str, error: Exception) -> ApiError:
        """urllib3 blames the proxy for a lost answer too, so only the cause shows that nothing was sent."""
        cause = error.original_error if isinstance(error, ProxyError) else error
        where = self._server.url + (f" through the proxy {self._proxy.url}" if self._proxy else "")
        said, hint = str(cause.__cause__ or cause), _PROXY_CURE if self._proxy else ""
        silence = f"{operation} failed: no answer from {where}: {said}"
        if isinstance(cause, SSLError) and re.search("CERTIFICATE|WRONG_VERSION|RECORD_LAYER_F|UNKNOWN_CA|match", said):
            fix = clock.certificate_dates(said) or self._distrust
            return ApiError(f"No trusted connection to {where}: {said}", fix)
        if isinstance(cause, ValueError):
            return ApiError(f"Cannot call {where}: {said}", "Check the address.")
        if re.search(r"Tunnel connection failed: 40[1357]|SOCKS5 authentication", said):
            return ApiError(f"{operation} failed: no way to {where}: {said}", hint)
        if isinstance(cause, ConnectTimeoutError) or "Tunnel connection failed" in said:  # a refusal is one, too
            return RetryableError(silence, hint)
        return OutcomeUnknownError(silence, hint)


def _tls(cluster: Entry, pair: bytes, *, with_machine: bool = False) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # to Go, an authority need not be a root
    named = "in the settings" if cluster.get("certificate-authority-data") else cluster.get("certificate-authority")
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        if named:
            with _loading(f"the certificate authority {named} holds no certificate.", "Give it as PEM text."):
                pem = material(cluster, "certificate-authority").decode("ascii", "ignore")
                context.load_verify_locations(cadata=pem)
        if with_machine or not named:
            with _loading("one of this machine's authorities is damaged.", "Check SSL_CERT_FILE and SSL_CERT_DIR."):
                context.load_verify_locations(trust.of_machine())
    if pair:
        hint = "They must be PEM text and belong together, and the key must have no passphrase."
        with (
            _loading("its client certificate and key cannot be loaded.", hint),
            tempfile.TemporaryDirectory(dir=private_folder()) as folder,  # OpenSSL takes a key only from a file
        ):
            Path(folder, "pair").write_bytes(pair)
            context.load_cert_chain(Path(folder, "pair"), password="")
    return context


@contextlib.contextmanager
def _loading(summary: str, hint: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, ValueError):
        raise ProviderError(summary, hint) from None
