"""Starts the hub, connects it with the host, and removes all that is left when either it or the sandbox ends.

    python -m tests.sandbox.nodes.supervisor FOLDER

It watches the sandbox's process, so it cleans up even after one that was killed.
"""

import functools
import json
import os
import secrets
import select
import shutil
import signal
import socket
import sys
import traceback

from tests.sandbox.loopback import HOST
from tests.sandbox.nodes import cgroups, egress, hub, kernel, layout, relay
from tests.sandbox.nodes.mirror import Mirror


def main(folder):
    terminated, notify = os.pipe()
    signal.signal(signal.SIGTERM, lambda *_: os.write(notify, b"."))
    sandbox = os.pidfd_open(folder.setting("owner"))
    name, made = f"muster-{secrets.token_hex(4)}", []
    if folder.setting("limits"):
        parents = cgroups.own()
        made = [each / name for each in parents]
        if not cgroups.can_have_children():  # a scope of systemd's, in which this process is alone
            cgroups.split("supervisor")
    inbox = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    inbox.bind(str(folder.socket))
    inbox.listen(64)
    # All Pods together would otherwise get as little CPU time as one other program.
    pid = _start_hub(folder, lambda: made and cgroups.favour(cgroups.join(parents, name), 8))
    try:
        relay.serve(inbox, _Connections(folder, pid).add)
        select.select([terminated, sandbox, os.pidfd_open(pid)], [], [])
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        cgroups.remove(made)
        shutil.rmtree(folder.path, ignore_errors=True)  # outside this user namespace, some files belong to others


def _start_hub(folder, enter_cgroups):
    """Only a child can enter a new PID namespace, and a process that has made one can start no thread."""
    kernel.adopt_orphans()
    reader, writer = os.pipe()
    if not (parent := os.fork()):
        try:
            kernel.unshare(kernel.PIDS)
            if pid := os.fork():
                os.write(writer, str(pid).encode())
            else:
                os.close(writer)
                enter_cgroups()
                hub.main(folder)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(parent, 0)
    return int(os.read(reader, 32))


class _Connections:
    """Each message names the hub, a node or a Pod, and comes with its network namespace unless it has ended."""

    def __init__(self, folder, hub_pid):
        self._folder, self._hub_pid, self._mirror, self._pods = folder, hub_pid, Mirror(folder), {}

    def add(self, connection):
        message, namespaces, _, _ = socket.recv_fds(connection, 1024, 1)
        kind, _, name = message.decode().partition(" ")
        if kind == "hub":
            self._add_hub(*namespaces)
        elif kind == "node":
            relay.serve(kernel.listen(*namespaces, (HOST, layout.MIRROR_PORT)), self._mirror.answer)
            if self._folder.setting("registries"):
                relay.serve(kernel.listen(*namespaces, (HOST, layout.PROXY_PORT)), egress.tunnel)
        elif namespaces:
            self._add_pod(name, *namespaces)
        else:
            for listener in self._pods.pop(name, ()):
                listener.shutdown(socket.SHUT_RDWR)
        connection.send(b"done")

    def _add_hub(self, namespace):
        listener = socket.create_server((HOST, 0), backlog=256)
        relay.forward(listener, functools.partial(kernel.connect, namespace, (layout.API, 443)))
        (draft := self._folder.hub.with_suffix("")).write_text(
            json.dumps({"pid": self._hub_pid, "api_port": listener.getsockname()[1]})
        )
        draft.rename(self._folder.hub)

    def _add_pod(self, name, namespace):
        for address in ((HOST, int(each.name)) for each in self._folder.pod_ports.iterdir()):
            self._pods.setdefault(name, []).append(listener := kernel.listen(namespace, address))
            relay.forward(listener, functools.partial(socket.create_connection, address))
        os.close(namespace)


if __name__ == "__main__":
    main(layout.Folder(sys.argv[1]))
