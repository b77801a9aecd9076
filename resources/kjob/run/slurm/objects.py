"""Turning a Job into a Slurm job, with the ConfigMap and the Service that go with it."""

import copy
import math
import os
import re
import shlex
from collections.abc import Mapping

from resources.clients.kube import Object
from resources.kjob.run import sizes
from resources.kjob.run.flags import INIT_IMAGE, Flags
from resources.kjob.run.slurm import containers, node, options, variables
from resources.kjob.run.slurm.allocation import Allocation, gpus_in
from resources.kjob.run.slurm.verdict import MPI_LAUNCHERS, REPORTS, Verdict, features
from resources.kjob.run.values import DEFAULT_GPU, GPU, Amount, amount
from tfplugin import Key, ProviderError, seconds

SCRIPTS, ENV = "/slurm/scripts", "/slurm/env"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
NOBODY = 65534

_SHELL = ("init-entrypoint", "entrypoint", "prologue", "common", "srun", "step", "task", "tools", "container")
_VISIBLE = {DEFAULT_GPU: "CUDA_VISIBLE_DEVICES", "amd.com/gpu": "ROCR_VISIBLE_DEVICES"}


def convert(job: Object, flags: Flags, asked: Allocation, labels: dict[str, str], job_id: int) -> list[Object]:
    """Edit the Job, and return the objects that belong to it."""
    meta, pod = job["metadata"], job["spec"]["template"]["spec"]
    name, verdict, worker = meta["name"], Verdict(flags, asked), _worker(pod["containers"], flags)
    meta["annotations"] = {"kjobctl.x-k8s.io/script": variables.SCRIPT_NAME, **meta.get("annotations", {})}
    containers.check(verdict.containers, worker.get("image", ""))
    _schedule(job, asked)
    _place(pod, flags, asked)
    _size(worker.setdefault("resources", {}), flags, asked)
    worker["command"] = ["bash", f"{SCRIPTS}/entrypoint.sh"]
    worker.setdefault("volumeMounts", []).extend(_mounts())

    files = {f"{each}.sh": _shell(each) for each in _SHELL} | {"script": flags.script}
    files |= _generated(job, worker, flags, asked, verdict, job_id)
    items = [{"key": key, "path": key, **({"mode": 0o755} if key == "script" else {})} for key in files]
    pod["subdomain"] = name
    pod.setdefault("volumes", []).extend(
        [{"name": "slurm-scripts", "configMap": {"name": name, "items": items}}, {"name": "slurm-env", "emptyDir": {}}]
    )
    pod.setdefault("initContainers", []).append(_init_container(pod, worker, flags))

    def child(kind: str, **content: Object) -> Object:
        metadata = {"name": name, "namespace": meta["namespace"], "labels": dict(labels)}
        return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}

    service = {"clusterIP": "None", "selector": {"job-name": name}, "publishNotReadyAddresses": True}
    return [child("ConfigMap", data=files), child("Service", spec=service)]


def _mounts() -> list[Object]:
    return [{"name": "slurm-scripts", "mountPath": SCRIPTS}, {"name": "slurm-env", "mountPath": ENV}]


def _worker(candidates: list[Object], flags: Flags) -> Object:
    by_name = {each["name"]: each for each in candidates}
    if (wanted := (flags.worker_container or list(by_name))[0]) not in by_name:
        hint = f"Use one of: {', '.join(by_name)}."
        raise ProviderError(f"The template has no container {wanted[:80]!r}.", hint, at="worker_container")
    return by_name[wanted]


def _schedule(job: Object, asked: Allocation) -> None:
    """As in Slurm, nothing is tried again, and an array's elements fail one by one."""
    spec, pod = job["spec"], job["spec"]["template"]["spec"]
    for holder in (spec, pod):
        if (allowed := holder.get("activeDeadlineSeconds", asked.seconds)) < asked.seconds:
            cause = f"It asks for {asked.seconds} seconds, but the template ends the job after {allowed}."
            raise asked.blame("time", cause, "Lower time, or raise activeDeadlineSeconds in the template.")
    at_once = min(asked.pods, (asked.array and asked.array.limit) or asked.pods)
    spec.update(completions=asked.pods, parallelism=at_once, completionMode="Indexed")
    if asked.array:
        spec.pop("backoffLimit", None)
        spec.setdefault("backoffLimitPerIndex", 0)
        if at_once > 1:  # or Kueue would wait for quota for all of them at once
            job["metadata"]["annotations"].setdefault(MIN_PARALLELISM, "1")
    elif "backoffLimitPerIndex" not in spec:
        spec.setdefault("backoffLimit", 0)
    if not spec.get("backoffLimit"):
        pod["restartPolicy"] = "Never"


def _place(pod: Object, flags: Flags, asked: Allocation) -> None:
    wanted = {each.lower() for each in (*asked.gpu_types, *features(asked))}
    chosen: dict[str, str] = {}
    for name, labels in (flags.node_labels or {}).items():
        for key, value in labels.items() if name.lower() in wanted else ():
            if chosen.setdefault(key, value) != value:
                cause = f"No node has {key} with both {chosen[key]!r} and {value!r}."
                raise ProviderError(cause, "Ask for one type of GPU.", at=("node_labels", Key(name)))
    if chosen:
        pod["nodeSelector"] = pod.get("nodeSelector", {}) | chosen


def _size(resources: Object, flags: Flags, asked: Allocation) -> None:
    """Lay the script's wishes over the template's, key by key."""
    template = sizes.reserved(resources)
    whole = node.from_argument(flags, asked) or node.from_template(template, flags, asked)
    gpu = next(iter(node.gpu_names(whole | template)), DEFAULT_GPU)
    wanted = {"cpu": Amount(asked.cpus)}
    wanted |= {gpu if name == GPU else name: amount(str(number)) for name, number in asked.devices.items()}
    for name, size in ("memory", asked.memory), ("ephemeral-storage", asked.scratch):
        wanted |= {name: node.mebibytes(size)} if size else {}
    for name, each in (wanted | whole).items():
        if name in sizes.PLAIN or name in resources.get("requests", {}):
            sizes.request(resources, name, each)
        else:  # a device's limit is its request too
            resources.setdefault("limits", {})[name] = str(each)
    if asked.memory:
        resources.setdefault("limits", {})["memory"] = resources["requests"]["memory"]


def _init_container(pod: Object, worker: Object, flags: Flags) -> Object:
    """What admits the worker admits this too. It adds nothing to the Pod's size, since the two do not overlap."""
    plain = {
        kind: {name: size for name, size in worker["resources"].get(kind, {}).items() if name in sizes.PLAIN}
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
    in_force = pod.get("securityContext", {}) | security
    if in_force.get("runAsNonRoot") and "runAsUser" not in in_force:  # the worker's image names a user; busybox is root
        security["runAsUser"] = NOBODY
    return container | ({"securityContext": security} if security else {})


def _generated(
    job: Object, worker: Object, flags: Flags, asked: Allocation, verdict: Verdict, job_id: int
) -> dict[str, str]:
    """`job.env` is what the script is given, and `settings.sh` what the other scripts need to know."""
    name, held = job["metadata"]["name"], sizes.reserved(worker["resources"])
    kinds, memory = node.gpu_names(held), worker["resources"].get("limits", {}).get("memory")
    cpus, gpus = math.ceil(held["cpu"].value), sum(int(held[each].value) for each in kinds)
    partition = asked.queues.get(job["metadata"]["labels"].get("kueue.x-k8s.io/queue-name"))
    preamble = re.match(r"\ufeff?(?:\s*(?=#!))?", flags.script or "")
    settings = {
        **{key.replace("-", "_"): asked.options.get(key) for key in ("input", "output", "error", "open-mode")},
        "chdir": asked.options.get("container-workdir") or asked.options.get("chdir"),
        "name": name,
        "first_id": job_id,
        "array": asked.array and " ".join(map(str, asked.array.indexes)),
        "job_nodes": asked.nodes,
        "job_tasks": asked.tasks,
        "job_cpus_per_task": variables.whole_cpus_per_task(asked),
        "job_gpus_per_task": gpus_in(asked.per_task) if gpus else 0,
        "job_gpus": (asked.exclusive and min(asked.gpus, gpus)) or gpus,
        "node_cpus": cpus,
        "node_mebibytes": memory and math.ceil(amount(str(memory)).value / 2**20),
        "node_gpus": gpus,
        "node_slots": max(cpus, asked.fullest * variables.whole_cpus_per_task(asked)),
        "gpu_models": " ".join(verdict.gpu_models) if gpus else None,
        "pod_image": worker.get("image"),
        "pod_image_names": " ".join(containers.spellings(worker.get("image", ""))),
        "job_container": "\n".join(f"{it}={asked.options[it]}" for it in options.CONTAINER if it in asked.options),
        "container_options": " ".join(options.CONTAINER),
        "never_a_container": " ".join(options.NEVER_A_CONTAINER),
        "visible": next((_VISIBLE[each] for each in kinds if each in _VISIBLE), None),
        "time_limit": asked.seconds,
        "signal": asked.signal.name if asked.signal and asked.seconds else None,
        "signal_lead": asked.signal and asked.signal.seconds,
        "signal_to_script": asked.signal and asked.signal.to_script,
        "grace": job["spec"]["template"]["spec"].get("terminationGracePeriodSeconds", 30),
        "on_every_node": asked.nodes > 1 and (verdict.on_every_node or flags.skip_script_validation),
        "unchecked": flags.skip_script_validation,
        "loads_mpi": verdict.loads_mpi,
        "one_draw": verdict.draws_in_subshell,
        "script_start": len(preamble[0].encode()) if preamble else 0,
        "first_node_ip": flags.first_node_ip,
        "lookup_seconds": math.ceil(seconds(flags.first_node_ip_timeout or "1m")),
        "tools": " ".join(("scontrol", "scancel", "sbatch", "salloc", "sbcast", *REPORTS)),
        "tools_of_several_nodes": " ".join(("hostname", "mkdir", *MPI_LAUNCHERS)),
        "srun_options": " ".join(f"{each.letter}:{each.name}:{each.value}" for each in options.SRUN.values()),
    }
    return {
        "settings.sh": _assign(settings),
        "job.env": _assign(variables.of(asked, name, job_id, partition, cpus, gpus)),
    }


def _assign(values: Mapping[str, object]) -> str:
    """In the shell, what is unset or false is empty."""
    texts = {key: "" if value is None or value is False else str(value) for key, value in values.items()}
    return "".join(f"{key}={shlex.quote(text)}\n" for key, text in texts.items())


def _shell(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "shell", f"{name}.sh"), encoding="utf-8") as file:
        return file.read()
