"""Carries TCP connections between network namespaces."""

import contextlib
import socket
import threading


def in_background(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


def serve(listener, handle):
    """Calls `handle(connection)` in a thread for each connection, until the listener is shut down."""

    def one(connection):
        with connection, contextlib.suppress(OSError):
            handle(connection)

    def accept():
        with listener, contextlib.suppress(OSError):
            while True:
                in_background(one, listener.accept()[0])

    in_background(accept)


def forward(listener, connect):
    serve(listener, lambda near: splice(near, connect()))


def splice(near, far):
    with far:
        for each in (near, far):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = in_background(_copy, far, near)
        _copy(near, far)
        back.join()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
