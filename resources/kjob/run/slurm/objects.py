"""Builds the Kubernetes objects of a Slurm run.

They are an indexed Job, a ConfigMap of scripts, a headless Service and, on several nodes, a Secret with SSH keys.
"""

import copy

from resources.clients.kube import Object
from resources.kjob.run import container_resources
from resources.kjob.run.flags import INIT_IMAGE, Flags
from resources.kjob.run.slurm import containers, files, schedule, ssh, variables, whole_node
from resources.kjob.run.slurm.allocation import Allocation
from resources.kjob.run.slurm.script_lint import ScriptLint, features
from resources.kjob.run.values import DEFAULT_GPU, GPU, Quantity, amount
from tfplugin import Key, ProviderError

SCRIPTS, ENV = "/slurm/scripts", "/slurm/env"
NOBODY = 65534


def convert(job: Object, flags: Flags, allocation: Allocation, labels: dict[str, str], job_id: int) -> list[Object]:
    """Make the Job run the script, and return the other objects that it needs."""
    meta, pod = job["metadata"], job["spec"]["template"]["spec"]
    name, lint, worker = meta["name"], ScriptLint(flags, allocation), find_worker(pod["containers"], flags)
    meta["annotations"] = {"kjobctl.x-k8s.io/script": variables.SCRIPT_NAME, **meta.get("annotations", {})}
    containers.check(lint.containers, worker.get("image", ""))
    schedule.set_counts(job, allocation)
    schedule.set_time_limits(job, allocation)
    _set_node_selector(pod, flags, allocation)
    set_resources(worker.setdefault("resources", {}), flags, allocation)
    worker["command"] = ["bash", f"{SCRIPTS}/entrypoint.sh"]
    worker.setdefault("volumeMounts", []).extend(_mounts())

    data = files.generate(job, worker, flags, allocation, lint, job_id)
    items = [{"key": key, "path": key, **({"mode": 0o755} if key == "script" else {})} for key in data]
    pod["subdomain"] = name
    pod.setdefault("volumes", []).extend(
        [{"name": "slurm-scripts", "configMap": {"name": name, "items": items}}, {"name": "slurm-env", "emptyDir": {}}]
    )

    def child(kind: str, **content: Object) -> Object:
        metadata = {"name": name, "namespace": meta["namespace"], "labels": dict(labels)}
        return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}

    service = {"clusterIP": "None", "selector": {"job-name": name}, "publishNotReadyAddresses": True}
    children = [child("ConfigMap", data=data), child("Service", spec=service)]
    init = _init_container(pod, worker, flags)
    pod.setdefault("initContainers", [])
    if allocation.nodes > 1:
        # The entrypoint adds the cluster's real domain for glibc. This serves other resolvers, in the usual domain.
        searches = pod.setdefault("dnsConfig", {}).setdefault("searches", [])
        searches.append(f"{name}.{meta['namespace']}.svc.cluster.local")
        children.append(child("Secret", data=ssh.add(job, worker, init, job_id)))
    pod["initContainers"].append(init)
    return children


def _mounts() -> list[Object]:
    return [{"name": "slurm-scripts", "mountPath": SCRIPTS}, {"name": "slurm-env", "mountPath": ENV}]


def find_worker(candidates: list[Object], flags: Flags) -> Object:
    by_name = {each["name"]: each for each in candidates}
    if (wanted := (flags.worker_container or list(by_name))[0]) not in by_name:
        hint = f"Use one of: {', '.join(by_name)}."
        raise ProviderError(
            f"The template has no container {wanted[:80]!r}.", hint, code="unknown_container", at="worker_container"
        )
    return by_name[wanted]


def _set_node_selector(pod: Object, flags: Flags, allocation: Allocation) -> None:
    wanted = {each.lower() for each in (*allocation.gpu_types, *features(allocation))}
    chosen: dict[str, str] = {}
    for name, labels in (flags.node_labels or {}).items():
        for key, value in labels.items() if name.lower() in wanted else ():
            if chosen.setdefault(key, value) != value:
                cause = f"No node has {key} with both {chosen[key]!r} and {value!r}."
                raise ProviderError(
                    cause, "Ask for one type of GPU.", code="conflicting_node_labels", at=("node_labels", Key(name))
                )
    if chosen:
        pod["nodeSelector"] = pod.get("nodeSelector", {}) | chosen


def set_resources(resources: Object, flags: Flags, allocation: Allocation) -> None:
    """Override the template's requests and limits with those of the script, one resource at a time."""
    template = container_resources.reserved(resources)
    whole = whole_node.from_argument(flags, allocation) or whole_node.from_template(template, flags, allocation)
    gpu = next(iter(whole_node.gpu_names(whole | template)), DEFAULT_GPU)
    wanted = {"cpu": Quantity(allocation.cpus)}
    wanted |= {gpu if name == GPU else name: amount(str(number)) for name, number in allocation.devices.items()}
    for name, size in ("memory", allocation.memory), ("ephemeral-storage", allocation.scratch):
        wanted |= {name: whole_node.mebibytes(size)} if size else {}
    for name, each in (wanted | whole).items():
        if name in container_resources.OVERCOMMITTABLE or name in resources.get("requests", {}):
            container_resources.request(resources, name, each)
        else:  # a device's limit is its request too
            resources.setdefault("limits", {})[name] = str(each)
    if allocation.memory:
        resources.setdefault("limits", {})["memory"] = resources["requests"]["memory"]


def _init_container(pod: Object, worker: Object, flags: Flags) -> Object:
    """Return the init container that prepares the script.

    It copies the worker's resources and security context, so that any policy that admits the worker admits it too.
    That does not enlarge the Pod, because the two never run at the same time.
    """
    plain = {
        kind: {
            name: size
            for name, size in worker["resources"].get(kind, {}).items()
            if name in container_resources.OVERCOMMITTABLE
        }
        for kind in ("requests", "limits")
    }
    container = {
        "name": "slurm-init-env",
        "image": flags.init_image or INIT_IMAGE,
        "command": ["sh", f"{SCRIPTS}/init-entrypoint.sh"],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "volumeMounts": _mounts(),
        "resources": {kind: each for kind, each in plain.items() if each},
    }
    security = copy.deepcopy(worker.get("securityContext", {}))
    effective = pod.get("securityContext", {}) | security
    if (
        effective.get("runAsNonRoot") and "runAsUser" not in effective
    ):  # the worker's image names a user; busybox is root
        security["runAsUser"] = NOBODY
    return container | ({"securityContext": security} if security else {})
