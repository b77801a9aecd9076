"""Builds the Kubernetes objects of a run as kjobctl would. It makes no requests: the caller fetches the templates."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

from resources.clients.kube import JOB, POD, Kind, Object
from resources.kjob import kinds
from resources.kjob.run import container_resources, ray, values
from resources.kjob.run.flags import MODES_BY_FLAG, Flags, check_mode, is_set
from resources.kjob.run.labels import MODE_LABEL, PRIORITY_LABEL, PROFILE_LABEL, QUEUE_LABEL, TIME_LABEL
from resources.kjob.run.slurm import objects, schedule
from resources.kjob.run.slurm.allocation import Allocation
from tfplugin import ProviderError, fields

KINDS = {"Interactive": POD, "Job": JOB, "Slurm": JOB, "RayJob": ray.JOB, "RayCluster": ray.CLUSTER}
"""The kind of object that each mode launches."""
_TEMPLATES = {
    POD: kinds.POD_TEMPLATE,
    JOB: kinds.JOB_TEMPLATE,
    ray.JOB: kinds.RAY_JOB_TEMPLATE,
    ray.CLUSTER: kinds.RAY_CLUSTER_TEMPLATE,
}


class LaunchValues(NamedTuple):
    """The values that differ between two launches of the same flags. `suffix` is the random end of the name."""

    namespace: str
    user: str
    timestamp: str
    suffix: str
    job_id: int


def _name_prefix(flags: Flags) -> str:
    return f"{flags.profile}-{flags.mode.lower()}-"


def name_of(flags: Flags, suffix: str) -> str:
    """Return the run's name, built as the API server builds one from `generateName`."""
    return _name_prefix(flags)[:58] + suffix


def build(
    flags: Flags, launch: LaunchValues, fetch: Callable[[Kind, str], Object], choose_queue: Callable[[list[str]], str]
) -> list[Object]:
    """Return the root object, then those that it owns.

    `choose_queue` picks the local queue from those that the run names.
    """
    check_mode(flags)
    allocation = Allocation(flags) if flags.mode == "Slurm" else None
    profile = fetch(kinds.APPLICATION_PROFILE, flags.profile).get("spec", {})
    mode = _find_mode(profile, flags)
    _check_required(mode.get("requiredFlags", []), flags, allocation)
    bundles = [fetch(kinds.VOLUME_BUNDLE, name).get("spec", {}) for name in profile.get("volumeBundles", [])]
    root = _from_template(flags, mode["template"], fetch)
    metadata = root["metadata"]
    for pod in pod_templates(root):
        _extend_pod(pod, flags, launch, bundles)
        _set_image_and_env(main_container(pod["spec"], flags), flags)

    kjob_labels = {PROFILE_LABEL: flags.profile, MODE_LABEL: flags.mode}
    labels = metadata.get("labels", {}) | kjob_labels | _kueue_labels(flags, allocation)
    if queues := list(
        (allocation and allocation.queues) or filter(None, [flags.localqueue or labels.get(QUEUE_LABEL)])
    ):
        labels[QUEUE_LABEL] = choose_queue(queues)
    metadata.update(namespace=launch.namespace, labels=labels)
    if allocation:
        metadata["name"] = name_of(flags, launch.suffix)
        return [root, *objects.convert(root, flags, allocation, kjob_labels, launch.job_id)]
    metadata["generateName"] = _name_prefix(flags)
    if flags.mode in ("Interactive", "Job"):
        _apply_flags(root, flags)
    else:
        ray.apply_flags(root, flags)
    return [root]


def sized_root(flags: Flags, fetch: Callable[[Kind, str], Object]) -> Object:
    """Return the template with the resources that `build` would give its containers, and no other flag applied."""
    mode = _find_mode(fetch(kinds.APPLICATION_PROFILE, flags.profile).get("spec", {}), flags)
    root = _from_template(flags, mode["template"], fetch)
    if flags.mode == "Slurm":
        worker = main_container(root["spec"]["template"]["spec"], flags)
        objects.set_resources(worker.setdefault("resources", {}), flags, Allocation(flags))
    elif flags.request:
        _apply_flags(root, flags)
    return root


def main_container(pod: Object, flags: Flags) -> Object:
    """Return the container of a Pod's spec that does the work."""
    first: Object = pod["containers"][0]
    return objects.find_worker(pod["containers"], flags) if flags.mode == "Slurm" else first


def _from_template(flags: Flags, name: str, fetch: Callable[[Kind, str], Object]) -> Object:
    kind = KINDS[flags.mode]
    template = copy.deepcopy(fetch(_TEMPLATES[kind], name).get("template", {}))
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
    if not all(pod.get("spec", {}).get("containers") for pod in pod_templates(root)):
        cause = f"The template {name} has a Pod with no container."
        raise ProviderError(cause, "Add one to it.", code="template_without_container")
    return root


def _find_mode(profile: Object, flags: Flags) -> Object:
    modes: dict[str, Object] = {each["name"]: each for each in profile.get("supportedModes", [])}
    if flags.mode not in modes:
        hint = f"It supports: {', '.join(modes) or 'none'}."
        raise ProviderError(
            f"The profile {flags.profile} does not support the mode {flags.mode}.",
            hint,
            code="mode_not_supported",
            at="mode",
        )
    return modes[flags.mode]


def _check_required(required: list[str], flags: Flags, allocation: Allocation | None) -> None:
    for flag in required:
        name = flag.replace("-", "_")
        if name not in fields(flags) or flags.mode not in MODES_BY_FLAG.get(name, (flags.mode,)):
            cause = f"The profile {flags.profile} requires {flag}, which the mode {flags.mode} does not take."
            raise ProviderError(
                cause, "Remove it from the profile's required flags.", code="invalid_required_flag", at="profile"
            )
        if not is_set(flags, name) and not (
            allocation and {"localqueue": "partition"}.get(flag, flag) in allocation.options
        ):
            hint = f"Set {name}{', or its #SBATCH directive if it has one' if allocation else ''}."
            raise ProviderError(
                f"The profile {flags.profile} requires {name} in the mode {flags.mode}.",
                hint,
                code="missing_required_flag",
                at=name,
            )


def _kueue_labels(flags: Flags, allocation: Allocation | None) -> dict[str, str]:
    limit = schedule.admitted_seconds(allocation) if allocation else values.time_limit(flags.time or "0")
    labels = {PRIORITY_LABEL: flags.priority, TIME_LABEL: limit}
    return {key: str(value) for key, value in labels.items() if value}


def pod_templates(root: Object) -> Iterator[Object]:
    """Yield the root's Pod templates, or the root itself if it is a Pod."""
    if root["kind"] == "Pod":
        yield root
    elif root["kind"] == "Job":
        yield root["spec"].get("template", {})
    elif cluster := ray.cluster_spec(root):
        for group in (cluster.get("headGroupSpec", {}), *cluster.get("workerGroupSpecs", [])):
            yield group.get("template", {})


def _extend_pod(pod: Object, flags: Flags, launch: LaunchValues, bundles: list[Object]) -> None:
    """Add the run's labels and annotations, the volume bundles and kjob's variables to a Pod template."""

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


def _set_image_and_env(container: Object, flags: Flags) -> None:
    """A variable that the container has already keeps its position, since later ones may refer to it."""
    if flags.image:
        container["image"] = flags.image
    given = {name: {"name": name, "value": values.literal(text)} for name, text in (flags.env or {}).items()}
    inherited = {each["name"] for each in container["env"]}
    container["env"] = [given.get(each["name"], each) for each in container["env"]]
    container["env"] += [each for name, each in given.items() if name not in inherited]


def _apply_flags(root: Object, flags: Flags) -> None:
    first = next(pod_templates(root))["spec"]["containers"][0]
    if flags.cmd:
        first["command"] = list(flags.cmd)
    if flags.args:
        first["args"] = [values.literal(each) for each in flags.args]
    if flags.request:
        first.setdefault("resources", {})["requests"] = {}
        for name, text in flags.request.items():
            container_resources.request(first["resources"], name, values.amount(text))
    if flags.mode == "Interactive":
        first.update(tty=True, stdin=True)
    root["spec"].update({name: getattr(flags, name) for name in ("parallelism", "completions") if is_set(flags, name)})
