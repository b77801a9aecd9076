"""Addresses that may hold a password, and which proxy a Go program would use for one."""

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
    """Without the login, so it may be shown."""
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None


def address(text: str, what: str, schemes: tuple[str, ...] = ("http", "https")) -> Address:
    """`what` names the setting. No message quotes the text."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(text)
        # A / ? or # in a password ends the host early, and the user's name would be taken for it.
        cut = "@" in parts.query + parts.fragment or ("@" in parts.path and "socks5" in schemes)
        if parts.scheme in schemes and parts.hostname and not cut:
            password = unquote(parts.password or "")
            register_secret([parts.password, password])
            login = (unquote(parts.username), password) if parts.username else None
            url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            return Address(url, parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], login)
    hint = f"Write SCHEME://HOST:PORT, with one of {', '.join(schemes)}. Percent-encode any password in it."
    raise ProviderError(f"{what} is not a usable address.", hint)


def basic(name: str, password: str) -> str:
    """The value of an Authorization header."""
    encoded = base64.b64encode(f"{name}:{password}".encode(errors="replace")).decode()
    register_secret([password, encoded])
    return f"Basic {encoded}"


def proxy_for(server: Address, named: str = "") -> Address | None:
    """One that is `named` is always used. That of the environment is not, for loopback and for NO_PROXY."""
    what, text = "The cluster's proxy-url", named.strip()
    if not text:
        what = f"{server.scheme.upper()}_PROXY"
        if not (text := _variable(what)) or any(_covers(each, server) for each in _direct()):
            return None
    return address(text if "://" in text else f"http://{text}", what, tuple(_PORTS))


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _direct() -> list[str]:
    return ["localhost", "127.0.0.0/8", "::1", *(each.strip() for each in _variable("NO_PROXY").lower().split(","))]


def _covers(rule: str, server: Address) -> bool:
    """Python's own rules, and those of requests, lack `*.NAME`, `ADDRESS:PORT` and some or all networks."""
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
