"""The objects of a run, as kjobctl would build them. Pure: the caller supplies what the cluster holds."""

import copy
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from resources.clients.kube import JOB, POD, Kind, Object
from resources.kjob import kinds
from resources.kjob.run import sizes, values
from resources.kjob.run.flags import MODES_OF, REPLICAS, Flags, check_mode, given
from resources.kjob.run.slurm import objects
from resources.kjob.run.slurm.allocation import Allocation
from tfplugin import ProviderError, fields

PROFILE_LABEL = "kjobctl.x-k8s.io/profile"
MODE_LABEL = "kjobctl.x-k8s.io/mode"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
TIME_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
TURN_SECONDS = 60
"""From the end of one Pod to the start of the next."""

RAY_JOB = Kind("ray.io/v1", "RayJob", "rayjobs")
RAY_CLUSTER = Kind("ray.io/v1", "RayCluster", "rayclusters")
KINDS = {"Interactive": POD, "Job": JOB, "Slurm": JOB, "RayJob": RAY_JOB, "RayCluster": RAY_CLUSTER}
"""What each mode launches."""
_TEMPLATES = {
    POD: kinds.POD_TEMPLATE,
    JOB: kinds.JOB_TEMPLATE,
    RAY_JOB: kinds.RAY_JOB_TEMPLATE,
    RAY_CLUSTER: kinds.RAY_CLUSTER_TEMPLATE,
}


class Launch(NamedTuple):
    """Where, by whom and when, the random end of the name, and the id of a Slurm job."""

    namespace: str
    user: str
    timestamp: str
    suffix: str
    job_id: int


def prefix(flags: Flags) -> str:
    return f"{flags.profile}-{flags.mode.lower()}-"


def name_of(flags: Flags, suffix: str) -> str:
    """As the API server makes a name from `generateName`."""
    return prefix(flags)[:58] + suffix


def build(
    flags: Flags, launch: Launch, fetch: Callable[[Kind, str], Object], choose: Callable[[list[str]], str]
) -> list[Object]:
    """The root object, then those that it owns. `choose` picks the local queue from those that the run names."""
    check_mode(flags)
    asked = Allocation(flags) if flags.mode == "Slurm" else None
    profile = fetch(kinds.APPLICATION_PROFILE, flags.profile).get("spec", {})
    mode = _supported(profile, flags)
    _check_required(mode.get("requiredFlags", []), flags, asked)
    bundles = [fetch(kinds.VOLUME_BUNDLE, name).get("spec", {}) for name in profile.get("volumeBundles", [])]
    kind = KINDS[flags.mode]
    template = copy.deepcopy(fetch(_TEMPLATES[kind], mode["template"]).get("template", {}))

    inherited = template.get("metadata", {})
    metadata = {key: inherited[key] for key in ("labels", "annotations") if inherited.get(key)}
    root: Object = {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": metadata,
        "spec": template.get("spec", {}),
    }
    if flags.raycluster:
        root["spec"].pop("rayClusterSpec", None)
        root["spec"].setdefault("clusterSelector", {})["ray.io/cluster"] = flags.raycluster
        metadata.get("labels", {}).pop(QUEUE_LABEL, None)
    for pod in _pods(root):
        if not pod.get("spec", {}).get("containers"):
            raise ProviderError(f"The template {mode['template']} has a Pod with no container.", "Add one to it.")
        _furnish(pod, flags, launch, bundles)

    own = {PROFILE_LABEL: flags.profile, MODE_LABEL: flags.mode}
    labels = metadata.get("labels", {}) | own | _kueue_labels(flags, asked)
    if queues := list((asked and asked.queues) or filter(None, [flags.localqueue or labels.get(QUEUE_LABEL)])):
        labels[QUEUE_LABEL] = choose(queues)
    metadata.update(namespace=launch.namespace, labels=labels)
    if asked:
        metadata["name"] = name_of(flags, launch.suffix)
        return [root, *objects.convert(root, flags, asked, own, launch.job_id)]
    metadata["generateName"] = prefix(flags)
    if kind in (POD, JOB):
        _override(root, flags)
    else:
        _override_ray(root, flags)
    return [root]


def _supported(profile: Object, flags: Flags) -> Object:
    modes: dict[str, Object] = {each["name"]: each for each in profile.get("supportedModes", [])}
    if flags.mode not in modes:
        hint = f"It supports: {', '.join(modes) or 'none'}."
        raise ProviderError(f"The profile {flags.profile} does not support the mode {flags.mode}.", hint, at="mode")
    return modes[flags.mode]


def _check_required(required: list[str], flags: Flags, asked: Allocation | None) -> None:
    for flag in required:
        name = flag.replace("-", "_")
        if name not in fields(flags) or flags.mode not in MODES_OF.get(name, (flags.mode,)):
            cause = f"The profile {flags.profile} requires {flag}, which the mode {flags.mode} does not take."
            raise ProviderError(cause, "Remove it from the profile's required flags.", at="profile")
        if not given(flags, name) and not (asked and {"localqueue": "partition"}.get(flag, flag) in asked.options):
            hint = f"Set {name}{', or its #SBATCH directive if it has one' if asked else ''}."
            raise ProviderError(f"The profile {flags.profile} requires {name} in the mode {flags.mode}.", hint, at=name)


def _kueue_labels(flags: Flags, asked: Allocation | None) -> dict[str, str]:
    limit = asked.seconds if asked else values.time_limit(flags.time or "0")
    if asked and asked.array and limit and asked.pods > 1:  # Kueue may admit as little as one element at a time
        limit = min(asked.pods * (limit + TURN_SECONDS), 2**31 - 1)
    labels = {PRIORITY_LABEL: flags.priority, TIME_LABEL: limit}
    return {key: str(value) for key, value in labels.items() if value}


def _ray_cluster(root: Object) -> Object:
    cluster: Object = root["spec"] if root["kind"] == "RayCluster" else root["spec"].get("rayClusterSpec", {})
    return cluster


def _pods(root: Object) -> Iterator[Object]:
    """Each thing that has a Pod's metadata and spec."""
    if root["kind"] == "Pod":
        yield root
    elif root["kind"] == "Job":
        yield root["spec"].get("template", {})
    elif cluster := _ray_cluster(root):
        for group in (cluster.get("headGroupSpec", {}), *cluster.get("workerGroupSpecs", [])):
            yield group.get("template", {})


def _furnish(pod: Object, flags: Flags, launch: Launch, bundles: list[Object]) -> None:
    def append(target: Object, key: str, items: list[Object]) -> None:
        if items:
            target[key] = [*target.get(key, []), *copy.deepcopy(items)]

    for key, extra in ("labels", flags.pod_template_label), ("annotations", flags.pod_template_annotation):
        if extra:
            pod.setdefault("metadata", {}).setdefault(key, {}).update(extra)
    task = f"{launch.namespace}_{flags.profile}"
    variables = {
        "USER_ID": launch.user,
        "TASK_NAME": task,
        "TASK_ID": f"{launch.user}_{launch.timestamp}_{task}",
        "PROFILE": task,
        "TIMESTAMP": launch.timestamp,
    }
    spec = pod["spec"]
    for bundle in [*bundles, {"envVars": [{"name": name, "value": value} for name, value in variables.items()]}]:
        append(spec, "volumes", bundle.get("volumes", []))
        for container in (*spec["containers"], *spec.get("initContainers", [])):
            append(container, "volumeMounts", bundle.get("containerVolumeMounts", []))
            append(container, "env", bundle.get("envVars", []))


def _override(root: Object, flags: Flags) -> None:
    first = next(_pods(root))["spec"]["containers"][0]
    if flags.cmd:
        first["command"] = list(flags.cmd)
    if flags.request:
        first.setdefault("resources", {})["requests"] = {}
        for name, text in flags.request.items():
            sizes.request(first["resources"], name, values.amount(text))
    if flags.mode == "Interactive":
        first.update(tty=True, stdin=True)
    root["spec"].update({name: getattr(flags, name) for name in ("parallelism", "completions") if given(flags, name)})


def _override_ray(root: Object, flags: Flags) -> None:
    if flags.cmd:
        root["spec"]["entrypoint"] = shlex.join(flags.cmd)
    groups = {each.get("groupName", ""): each for each in _ray_cluster(root).get("workerGroupSpecs", [])}
    for flag, key in REPLICAS.items():
        for name, number in (getattr(flags, flag) or {}).items():
            if name not in groups:
                hint = f"Its groups are: {', '.join(groups) or 'none'}."
                raise ProviderError(f"The template has no worker group {name[:80]!r}.", hint, at=flag)
            groups[name][key] = number
