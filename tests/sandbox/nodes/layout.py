"""The addresses of the real cluster, and the files through which its processes find each other."""

import json
from pathlib import Path

NODES = (1, 2)
HUB = "10.200.0.1"
SERVICES, API = "10.96.0.0/16", "10.96.0.1"
"""There is no kube-proxy. The hub has the address of the Service `kubernetes`, and only headless Services work."""
MIRROR_PORT, PROXY_PORT = 5999, 3128
"""On each node's loopback, where no Pod reaches them."""
CPUS, MEMORY_GIB, GPUS = 64, 512, 16
"""What each node claims to have, so that a Pod that is meant for a large machine is scheduled."""


def node_address(number):
    return f"10.200.0.{10 + number}"


def pod_subnet(number):
    return f"10.244.{number}.0/24"


class Folder:
    """`pod_ports` has an empty file for each port that Pods reach, and `archives` a link to each image's file."""

    def __init__(self, path):
        self.path = path = Path(path)
        self.settings, self.hub, self.socket = path / "settings.json", path / "hub.json", path / "supervisor.sock"
        self.kubeconfig, self.api_is_ready = path.parent / "direct", path / "api-is-ready"
        self.pod_ports, self.archives, self.volumes = path / "pod-ports", path / "archives", path / "volumes"

    def node(self, number):
        return self.path / f"node{number}"

    def setting(self, name):
        return json.loads(self.settings.read_text())[name]
