"""Which servers NO_PROXY covers. The expected results are those of Go's http.ProxyFromEnvironment."""

import pytest

from resources.clients.kube.addresses import parse_address, proxy_for

RULES = [
    ("", "localhost:6443", True),
    ("", "127.8.0.1", True),
    ("", "[::1]", True),
    ("", "api.test", False),
    (" , ", "api.test.", False),
    ("*", "api.test", True),
    ("other, API.test", "api.test:6443", True),
    ("api.test", "a.api.test", True),
    ("api.test", "myapi.test", False),
    (".api.test", "api.test", False),
    (".api.test", "a.api.test", True),
    ("*.api.test", "a.api.test", True),
    ("api.test:443", "api.test", True),
    ("api.test:443", "api.test:6443", False),
    ("192.0.2.9/24", "192.0.2.1", True),
    ("192.0.2.0/25", "192.0.2.200", False),
    ("192.0.2.1:6443", "192.0.2.1:6443", True),
    ("192.0.2.1:443", "192.0.2.1:6443", False),
    ("2.1", "192.0.2.1", False),
    ("2001:db8::/32", "[2001:db8::1]:6443", True),
    ("2001:db8::1", "[2001:db8:0::1]", True),
    ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
    ("[2001:db8::1]:443", "[2001:db8::1]:6443", False),
    ("192.0.2.0/24", "[2001:db8::1]", False),
]


@pytest.mark.parametrize(("rules", "server", "direct"), RULES)
def test_no_proxy(monkeypatch, rules, server, direct):
    for name, value in {"HTTPS_PROXY": "upper:1", "https_proxy": "lower:1", "NO_PROXY": "", "no_proxy": rules}.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(parse_address(f"https://{server}", "it"))
    assert (proxy and proxy.url) == (None if direct else "http://upper:1")
