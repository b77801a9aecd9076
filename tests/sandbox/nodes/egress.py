"""The HTTPS proxy through which containerd reaches registries. It uses the user's own proxy, if there is one."""

import base64
import http.client
import socket
import urllib.parse
import urllib.request

from tests.sandbox.nodes import relay


def tunnel(near):
    with near.makefile("rb") as request:
        method, target, _ = request.readline().decode().split()
        http.client.parse_headers(request)
    try:
        if method != "CONNECT":
            raise OSError("only HTTPS is supported")
        far = _connect(urllib.parse.urlsplit(f"//{target}"))
    except OSError as error:
        near.sendall(f"HTTP/1.1 502 cannot reach {target}: {error}\r\n\r\n".encode())
    else:
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        relay.splice(near, far)


def _connect(target):
    if not (url := urllib.request.getproxies().get("https")) or urllib.request.proxy_bypass(target.netloc):
        return socket.create_connection((target.hostname, target.port))
    proxy = urllib.parse.urlsplit(url if "//" in url else f"//{url}")
    login = base64.b64encode(urllib.parse.unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
    connection.set_tunnel(
        target.hostname, target.port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
    )
    connection.connect()
    return connection.sock
