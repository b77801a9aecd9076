"""Keeping every process of a test on this machine."""

import os
import socket
import sys

HOST, REGION = "127.0.0.1", "us-east-1"

SAFE = {
    "AWS_ACCESS_KEY_ID": "sandbox-key-id",
    "AWS_SECRET_ACCESS_KEY": "sandbox-secret-key",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",  # no managed-identity probe
    "NO_GCE_CHECK": "true",
    "CHECKPOINT_DISABLE": "1",
}


def environment(home):
    """Nothing of the caller's but PATH. An AWS call that no server claims is refused on loopback."""
    closed = f"http://{HOST}:1"
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "AWS_ENDPOINT_URL": closed, **SAFE}


def free_port():
    """Left in TIME_WAIT: for a minute the kernel gives it to nobody else, while a server can still bind it."""
    with socket.create_server((HOST, 0)) as listener, socket.create_connection(address := listener.getsockname()):
        listener.accept()[0].close()
    return address[1]


def guard():
    """Make this Python process refuse any other host."""

    def hook(event, arguments):
        if event == "socket.getaddrinfo":
            host = arguments[0]
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        else:
            return
        if host not in (HOST, "localhost", "::1", None):
            raise OSError(f"the sandbox refuses {host!r}, which is not loopback")

    sys.addaudithook(hook)
