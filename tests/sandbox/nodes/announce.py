"""Hands a network namespace to the supervisor. As a program, it is the CNI plugin that does so for each Pod."""

import json
import os
import socket
import sys


def announce(supervisor, message, namespace="/proc/self/ns/net"):
    """Returns once the supervisor has done its part."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(supervisor))
        if namespace:
            with open(namespace) as file:
                socket.send_fds(connection, [message.encode()], [file.fileno()])
        else:
            connection.send(message.encode())
        if not connection.recv(16):
            raise OSError(f"the supervisor failed to connect the {message}")


if __name__ == "__main__":
    config, adding = json.load(sys.stdin), os.environ["CNI_COMMAND"] == "ADD"
    announce(config["supervisor"], f"pod {os.environ['CNI_CONTAINERID']}", adding and os.environ["CNI_NETNS"])
    if adding:
        json.dump(config["prevResult"], sys.stdout)
