"""Gives the Pods of a job on several nodes what OpenSSH needs: keys made for the run, and an entry in /etc/passwd."""

import base64
import copy

from resources.clients.kube import Object
from resources.kjob.run.flags import Flags
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.script_lint import ScriptLint
from tfplugin import ProviderError

PORT = 2222
HOST_PORTS = 100
"""Pods on the host's network share its ports, so there each run picks one of this many."""

_KEY, _STATE, _USERS, _EMPTY = "slurm-key", "slurm-ssh", "slurm-users", "slurm-sshd"
"""The names of the volumes."""


def port(pod: Object, job_id: int) -> int:
    return PORT + (job_id % HOST_PORTS if pod.get("hostNetwork") else 0)


def add(job: Object, worker: Object, init: Object, job_id: int) -> dict[str, str]:
    """Prepare the Job's Pods to log in to each other, and return the data of the Secret that they mount.

    `init` is the init container that prepares the script. It must come after the one that this adds.
    """
    meta, pod = job["metadata"], job["spec"]["template"]["spec"]
    mounts, state = worker["volumeMounts"], {"name": _STATE, "mountPath": "/slurm/ssh"}
    mounts += [state, {"name": _KEY, "mountPath": "/slurm/key", "readOnly": True}]
    init["volumeMounts"].append(state)
    # The keys and the environment are copied to the state volume, so it is kept off the node's disk.
    pod["volumes"] += [
        {"name": _STATE, "emptyDir": {"medium": "Memory"}},
        {"name": _USERS, "emptyDir": {}},
        {"name": _KEY, "secret": {"secretName": meta["name"]}},
    ]
    # It looks for OpenSSH, so it sees what the worker sees.
    inherited = ("image", "imagePullPolicy", "env", "envFrom", "volumeMounts", "securityContext")
    own = {"name": "slurm-init-ssh", "command": ["sh", "/slurm/scripts/init-ssh.sh"], "resources": init["resources"]}
    pod["initContainers"].append(copy.deepcopy(own | {key: worker[key] for key in inherited if key in worker}))
    pod["initContainers"][-1]["volumeMounts"].append({"name": _USERS, "mountPath": "/slurm/users"})

    security = pod.get("securityContext", {}) | worker.get("securityContext", {})
    paths = {each["mountPath"].rstrip("/") for each in mounts}
    if security.get("runAsUser") != 0 and not paths & {"/etc", "/etc/passwd"}:
        # A process that could write to this file could make itself root, so the worker has no other way to it.
        mounts.append({"name": _USERS, "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True})
    may_be_root = not security.get("runAsUser") and not security.get("runAsNonRoot")
    if may_be_root and security.get("readOnlyRootFilesystem") and not paths & {"/run", "/run/sshd"}:
        pod["volumes"].append({"name": _EMPTY, "emptyDir": {}})
        mounts.append({"name": _EMPTY, "mountPath": "/run/sshd"})
    if pod.get("hostNetwork"):  # the scheduler then keeps two Pods with this port apart
        worker.setdefault("ports", []).append({"containerPort": port(pod, job_id)})
        if pod.get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
            pod["dnsPolicy"] = "ClusterFirstWithHostNet"
    return {name: base64.b64encode(text).decode() for name, text in _generate_keys().items()}


def remove_key(objects: list[Object], flags: Flags) -> None:
    """Let the run do without its Secret, for a user who may not create one. Refuse a script that needs it."""
    if obstacle := ScriptLint(flags, Allocation(flags)).prove_single_step().obstacle:
        raise ProviderError(
            f"The run was not started, because it may not create the Secret for its SSH key. {obstacle}",
            "Grant `create` on secrets.",
            code="ssh_key_denied",
        )
    objects[:] = [each for each in objects if each["kind"] != "Secret"]
    pod = objects[0]["spec"]["template"]["spec"]
    pod["volumes"] = [each for each in pod["volumes"] if each["name"] != _KEY]
    for container in (*pod["containers"], *pod["initContainers"]):
        if "volumeMounts" in container:
            container["volumeMounts"] = [each for each in container["volumeMounts"] if each["name"] != _KEY]


def _generate_keys() -> dict[str, bytes]:
    """Return the files of a new key for the client and one for the hosts. ECDSA also works in FIPS mode."""
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import ec

    files = {}
    for name, list_name, prefix in ("client", "authorized_keys", b""), ("host", "known_hosts", b"job "):
        key = ec.generate_private_key(ec.SECP256R1())
        files[name] = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())
        public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
        files[list_name] = prefix + public + b"\n"
    return files
