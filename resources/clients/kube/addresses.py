"""Parses server and proxy URLs, which may hold a password, and chooses a server's proxy as Go does."""

import base64
import contextlib
import ipaddress
import os
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tfplugin import ProviderError, register_secret

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Address(NamedTuple):
    url: str
    """The URL without its user and password, so that messages may show it."""
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None


def parse_address(text: str, what: str, schemes: tuple[str, ...] = ("http", "https")) -> Address:
    """Parse a URL, and register its password for masking. The error names `what`, and never quotes the text."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(text)
        # An unencoded / ? or # in a password cuts the host short, so the user's name would be taken for the host.
        is_cut_short = "@" in parts.query + parts.fragment or ("@" in parts.path and "socks5" in schemes)
        if parts.scheme in schemes and parts.hostname and not is_cut_short:
            password = unquote(parts.password or "")
            register_secret([parts.password, password])
            login = (unquote(parts.username), password) if parts.username else None
            url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            return Address(url, parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], login)
    hint = f"Write SCHEME://HOST:PORT, with one of {', '.join(schemes)}. Percent-encode any password in it."
    raise ProviderError(f"{what} is not a usable address.", hint, code="invalid_address")


def basic_auth(name: str, password: str) -> str:
    """Return the value of a Basic authorization header, in UTF-8 as Go sends it, and register it for masking."""
    encoded = base64.b64encode(f"{name}:{password}".encode(errors="replace")).decode()
    register_secret([password, encoded])
    return f"Basic {encoded}"


def proxy_for(server: Address, proxy_url: str = "") -> Address | None:
    """Return `proxy_url` if it is set. Otherwise return the environment's proxy, except for loopback and NO_PROXY."""
    what, text = "The cluster's proxy-url", proxy_url.strip()
    if not text:
        what = f"{server.scheme.upper()}_PROXY"
        if not (text := _variable(what)) or any(_matches_no_proxy(each, server) for each in _no_proxy_rules()):
            return None
    return parse_address(text if "://" in text else f"http://{text}", what, tuple(_PORTS))


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _no_proxy_rules() -> list[str]:
    return ["localhost", "127.0.0.0/8", "::1", *(each.strip() for each in _variable("NO_PROXY").lower().split(","))]


def _matches_no_proxy(rule: str, server: Address) -> bool:
    """Return whether a NO_PROXY rule covers the server.

    The matchers of Python, requests and the kubernetes package each lack some of Go's forms, such as `*.NAME`.
    """
    if rule == "*":
        return True
    try:
        ip = ipaddress.ip_address(server.host)
    except ValueError:
        name = rule.removesuffix(f":{server.port}")
        if name.startswith((".", "*.")):
            return server.host.endswith(name.removeprefix("*"))
        return bool(name) and f".{server.host}".endswith(f".{name}")
    if rule.count(":") == 1 or rule.startswith("["):
        rule = rule.removesuffix(f":{server.port}").strip("[]")
    try:
        return ip in ipaddress.ip_network(rule, strict=False)
    except ValueError:
        return False
