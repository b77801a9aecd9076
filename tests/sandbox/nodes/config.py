"""The configuration files of a node's containerd, CNI plugins and kubelet."""

import json
import os
import shlex
import sys
from pathlib import Path

from tests.paths import NODE_TOOLS
from tests.sandbox.loopback import HOST
from tests.sandbox.nodes import images, layout

_CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = {pause}
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
disable_cgroup = {no_limits}
cni = {{bin_dir = {plugins}, conf_dir = {networks}}}
registry = {{config_path = {registries}}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = {runc}}}
"""
_MIRROR = f'[host."http://{HOST}:{layout.MIRROR_PORT}"]\ncapabilities = ["pull", "resolve"]\n'


def write(folder, number):
    home, limits = folder.node(number), folder.setting("limits")
    paths = {name: home / name for name in ("plugins", "networks", "registries")}
    for each in (*paths.values(), home / "registries/_default"):
        each.mkdir()
    for name in ("bridge", "host-local", "loopback"):
        (home / "plugins" / name).symlink_to(NODE_TOOLS / "lib/cni" / name)
    _program(home / "plugins/announce", *_python("announce.py"))
    wrapper = _python("one_user.py") if folder.setting("one_user") else []
    runc = "runc" if limits and not wrapper else _program(home / "runc", *wrapper, "runc", "--rootless=true")
    values = paths | {"pause": images.PAUSE, "no_limits": not limits, "runc": runc}
    quoted = {name: json.dumps(value, default=str, ensure_ascii=False) for name, value in values.items()}
    (home / "containerd.toml").write_text(_CONTAINERD.format(**quoted))
    only = "" if folder.setting("registries") else f'server = "http://{HOST}:{layout.MIRROR_PORT}"\n'
    (home / "registries/_default/hosts.toml").write_text(only + _MIRROR)
    (home / "networks/pods.conflist").write_text(json.dumps(_network(folder, number)))
    (home / "kubelet.json").write_text(json.dumps(_kubelet(folder, home, limits)))


def environment(*, registries=False):
    """Of a daemon. The user's own proxy is out of its reach, so the supervisor's takes its place."""
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return kept | ({"HTTPS_PROXY": f"http://{HOST}:{layout.PROXY_PORT}"} if registries else {})


def _python(source):
    return [sys.executable, "-IS", str(Path(__file__).with_name(source))]


def _program(path, *command):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)
    return path


def _network(folder, number):
    addresses = {"type": "host-local", "subnet": layout.pod_subnet(number)}
    plugins = [
        {"type": "bridge", "isDefaultGateway": True, "ipam": addresses},
        {"type": "announce", "supervisor": str(folder.socket)},
    ]
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": plugins}


def _kubelet(folder, home, limits):
    clients = {"clientCAFile": str(folder.kubeconfig.with_name("clients.crt"))}
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": True},
        "authentication": {"x509": clients, "anonymous": {"enabled": False}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [layout.HUB],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": limits,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "failCgroupV1": False,
        "makeIPTablesUtilChains": False,
        "serializeImagePulls": False,
        "registryPullQPS": 0,
        "evictionHard": dict.fromkeys(("memory.available", "nodefs.available", "imagefs.available"), "0%"),
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": str(home / "volume-plugins"),
    }
