"""Builds the Kubernetes objects of a Slurm run: an indexed Job, a ConfigMap of scripts and a headless Service."""

import copy
import math
import os
import re
import shlex
from collections.abc import Mapping

from resources.clients.kube import Object
from resources.kjob.run import container_resources
from resources.kjob.run.flags import INIT_IMAGE, Flags
from resources.kjob.run.slurm import containers, options, variables, whole_node
from resources.kjob.run.slurm.allocation import Allocation, count_gpus
from resources.kjob.run.slurm.script_lint import MPI_LAUNCHERS, REPORT_COMMANDS, ScriptLint, features
from resources.kjob.run.values import DEFAULT_GPU, GPU, Quantity, amount
from tfplugin import Key, ProviderError, seconds

SCRIPTS, ENV = "/slurm/scripts", "/slurm/env"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
NOBODY = 65534

_SHELL_FILES = ("init-entrypoint", "entrypoint", "prologue", "common", "srun", "step", "task", "tools", "container")
_VISIBLE_DEVICES_VARIABLES = {DEFAULT_GPU: "CUDA_VISIBLE_DEVICES", "amd.com/gpu": "ROCR_VISIBLE_DEVICES"}


def convert(job: Object, flags: Flags, allocation: Allocation, labels: dict[str, str], job_id: int) -> list[Object]:
    """Make the Job run the script, and return the ConfigMap and the Service that it needs."""
    meta, pod = job["metadata"], job["spec"]["template"]["spec"]
    name, lint, worker = meta["name"], ScriptLint(flags, allocation), find_worker(pod["containers"], flags)
    meta["annotations"] = {"kjobctl.x-k8s.io/script": variables.SCRIPT_NAME, **meta.get("annotations", {})}
    containers.check(lint.containers, worker.get("image", ""))
    _set_scheduling(job, allocation)
    _set_node_selector(pod, flags, allocation)
    set_resources(worker.setdefault("resources", {}), flags, allocation)
    worker["command"] = ["bash", f"{SCRIPTS}/entrypoint.sh"]
    worker.setdefault("volumeMounts", []).extend(_mounts())

    files = {f"{each}.sh": _read_shell_file(each) for each in _SHELL_FILES} | {"script": flags.script}
    files |= _generate_files(job, worker, flags, allocation, lint, job_id)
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


def find_worker(candidates: list[Object], flags: Flags) -> Object:
    by_name = {each["name"]: each for each in candidates}
    if (wanted := (flags.worker_container or list(by_name))[0]) not in by_name:
        hint = f"Use one of: {', '.join(by_name)}."
        raise ProviderError(
            f"The template has no container {wanted[:80]!r}.", hint, code="unknown_container", at="worker_container"
        )
    return by_name[wanted]


def _set_scheduling(job: Object, allocation: Allocation) -> None:
    """Set the Job's Pod counts and retries. As in Slurm, nothing is retried, and array elements fail independently."""
    spec, pod = job["spec"], job["spec"]["template"]["spec"]
    for owner in (spec, pod):
        if (allowed := owner.get("activeDeadlineSeconds", allocation.seconds)) < allocation.seconds:
            cause = f"It asks for {allocation.seconds} seconds, but the template terminates the job after {allowed}."
            raise allocation.option_error(
                "time",
                cause,
                "Lower time, or raise activeDeadlineSeconds in the template.",
                code="time_exceeds_template",
            )
    at_once = min(allocation.pods, (allocation.array and allocation.array.limit) or allocation.pods)
    spec.update(completions=allocation.pods, parallelism=at_once, completionMode="Indexed")
    if allocation.array:
        spec.pop("backoffLimit", None)
        spec.setdefault("backoffLimitPerIndex", 0)
        if at_once > 1:  # otherwise Kueue would wait until it has quota for all elements
            job["metadata"]["annotations"].setdefault(MIN_PARALLELISM, "1")
    elif "backoffLimitPerIndex" not in spec:
        spec.setdefault("backoffLimit", 0)
    if not spec.get("backoffLimit"):
        pod["restartPolicy"] = "Never"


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


def _generate_files(
    job: Object, worker: Object, flags: Flags, allocation: Allocation, lint: ScriptLint, job_id: int
) -> dict[str, str]:
    """Return the generated files: `job.env` has the script's variables, and `settings.sh` configures shell/*.sh."""
    name, reserved = job["metadata"]["name"], container_resources.reserved(worker["resources"])
    kinds, memory = whole_node.gpu_names(reserved), worker["resources"].get("limits", {}).get("memory")
    cpus, gpus = math.ceil(reserved["cpu"].value), sum(int(reserved[each].value) for each in kinds)
    partition = allocation.queues.get(job["metadata"]["labels"].get("kueue.x-k8s.io/queue-name"))
    preamble = re.match(r"\ufeff?(?:\s*(?=#!))?", flags.script or "")
    settings = {
        **{key.replace("-", "_"): allocation.options.get(key) for key in ("input", "output", "error", "open-mode")},
        "chdir": allocation.options.get("container-workdir") or allocation.options.get("chdir"),
        "name": name,
        "first_id": job_id,
        "array": allocation.array and " ".join(map(str, allocation.array.indexes)),
        "job_nodes": allocation.nodes,
        "job_tasks": allocation.tasks,
        "job_cpus_per_task": variables.whole_cpus_per_task(allocation),
        "job_gpus_per_task": count_gpus(allocation.per_task) if gpus else 0,
        "job_gpus": (allocation.exclusive and min(allocation.gpus, gpus)) or gpus,
        "node_cpus": cpus,
        "node_mebibytes": memory and math.ceil(amount(str(memory)).value / 2**20),
        "node_gpus": gpus,
        "node_slots": max(cpus, allocation.most_tasks_on_node * variables.whole_cpus_per_task(allocation)),
        "gpu_models": " ".join(lint.gpu_models) if gpus else None,
        "pod_image": worker.get("image"),
        "pod_image_names": " ".join(containers.image_aliases(worker.get("image", ""))),
        "job_container": "\n".join(
            f"{it}={allocation.options[it]}" for it in options.CONTAINER if it in allocation.options
        ),
        "container_options": " ".join(options.CONTAINER),
        "never_a_container": " ".join(options.REFUSED_CONTAINER),
        "visible": next(
            (_VISIBLE_DEVICES_VARIABLES[each] for each in kinds if each in _VISIBLE_DEVICES_VARIABLES), None
        ),
        "time_limit": allocation.seconds,
        "signal": allocation.signal.name if allocation.signal and allocation.seconds else None,
        "signal_lead": allocation.signal and allocation.signal.seconds,
        "signal_to_script": allocation.signal and allocation.signal.to_script,
        "grace": job["spec"]["template"]["spec"].get("terminationGracePeriodSeconds", 30),
        "on_every_node": allocation.nodes > 1 and (lint.on_every_node or flags.skip_script_validation),
        "unchecked": flags.skip_script_validation,
        "loads_mpi": lint.loads_mpi,
        "constant_random": lint.uses_random_in_subshell,
        "script_start": len(preamble[0].encode()) if preamble else 0,
        "first_node_ip": flags.first_node_ip,
        "lookup_seconds": math.ceil(seconds(flags.first_node_ip_timeout or "1m")),
        "tools": " ".join(("scontrol", "scancel", "sbatch", "salloc", "sbcast", *REPORT_COMMANDS)),
        "tools_of_several_nodes": " ".join(("hostname", "mkdir", *MPI_LAUNCHERS)),
        "srun_options": " ".join(f"{each.letter}:{each.name}:{each.value}" for each in options.SRUN.values()),
    }
    return {
        "settings.sh": _shell_assignments(settings),
        "job.env": _shell_assignments(variables.job_variables(allocation, name, job_id, partition, cpus, gpus)),
    }


def _shell_assignments(values: Mapping[str, object]) -> str:
    """Format the values as shell assignments. None and False become empty strings."""
    texts = {key: "" if value is None or value is False else str(value) for key, value in values.items()}
    return "".join(f"{key}={shlex.quote(text)}\n" for key, text in texts.items())


def _read_shell_file(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "shell", f"{name}.sh"), encoding="utf-8") as file:
        return file.read()
