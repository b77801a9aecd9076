"""Gives a Pod a /dev/shm as large as its memory. The runtime's 64 MB is too small for PyTorch's loaders and NCCL."""

import posixpath

from resources.clients.kube import Object

PATH, VOLUME = "/dev/shm", "muster-shm"


def mount_shared_memory(pod: Object, main: Object) -> None:
    """Add the volume to a Pod's spec, unless `main`, the container that does the work, has a /dev/shm of its own.

    Every container gets it, since they share the runtime's too. What it holds counts against the memory limit.
    """
    if _has_own(main) or pod.get("hostIPC") or pod.get("os", {}).get("name") == "windows":
        return
    if any(each["name"] == VOLUME for each in pod.get("volumes", ())):
        return
    limit = main.get("resources", {}).get("limits", {}).get("memory")
    size = {"sizeLimit": str(limit)} if limit else {}  # by default, the Pod's limit or else the node's memory
    pod.setdefault("volumes", []).append({"name": VOLUME, "emptyDir": {"medium": "Memory", **size}})
    for container in (*pod["containers"], *pod.get("initContainers", ())):
        if not _has_own(container):
            container["volumeMounts"] = [*container.get("volumeMounts", ()), {"name": VOLUME, "mountPath": PATH}]


def _has_own(container: Object) -> bool:
    paths = (posixpath.normpath(each["mountPath"]) for each in container.get("volumeMounts", ()))
    return any(path in (PATH, "/dev") for path in paths)
